"""File permissions in a run, and the notes on which files are private or hold a secret.

A run keeps each file unchanged, so that it can be rerun and resumed. A file with a secret is made
unreadable to other users, and the positions of its secrets are noted. Copies, uploads and pages
have those positions masked. A file is *private* if fewer users could read it than can read a new
file. A private file does not *leave* the run: it is never copied, uploaded or shown.
"""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfruns_py.common.paths import EVENTS, META, RunPaths, replacing
from tfruns_py.common.secrets import (
    RANDOM,
    Span,
    known,
    known_as,
    known_in,
    knows_any,
    learn,
    merged,
    secrets_in,
    variable_for,
)
from tfruns_py.common.source import MAX_CONFIG_BYTES, has_source_ending

#: The mode of a file that others cannot read until it is searched. No script would choose it.
HELD = 0o610
LOG_ENDINGS = (".err", ".log", ".out", ".txt")
_GROUP, _OTHERS = 0o040, 0o004
_CHUNK, _OVERLAP, _CONTEXT = 2**24, 2**14, 2**12
#: In a larger binary file only the two ends are searched, where checkpoints keep their settings.
_LARGEST_BINARY = 2 * _CHUNK
#: A larger private binary file is taken for a checkpoint that is private by accident.
_LARGEST_KEY = 10**6
#: These files hold samples, such as generated code, where `password="example"` is not a secret.
_TABLES = (".csv", ".jsonl", ".tsv")


class Privacy:
    """A run's privacy notes. Each file is named by its path from the run directory."""

    def __init__(self, paths: RunPaths) -> None:
        self.paths, self.has_grown = paths, False
        self._notes: dict[str, dict[str, Any]] = defaultdict(dict)
        self._read(paths, "")
        for kept in sorted(paths.evaluations.glob("*")):
            self._read(RunPaths(kept), f"{kept.relative_to(paths.root).as_posix()}/")

    def may_leave(self, name: str, file: Path | None = None) -> bool:
        """Whether a file is not private, or only by accident. Pass `file` if it lies elsewhere."""
        file, parts = file or self.paths.root / name, Path(name).parts
        if not is_the_users(name):
            return True
        if self._notes["unsearched"].get(name):
            return False
        if any("/".join(parts[: n + 1]) in self._notes["draft"] for n in range(len(parts))):
            return True
        with contextlib.suppress(OSError):
            if _is_held(file):
                return True
            if name in self._notes["private"]:
                is_private = self._notes["private"][name]
            else:
                usual = _default_access(self.paths)[1]
                usual &= self._notes["usual"].get("", usual)
                is_private = usual & ~_readers(file, None, file.parents[len(parts) - 1])
            is_large = is_private and file.stat().st_size > _LARGEST_KEY
            return not is_private or file.suffix == ".safetensors" or (is_large and is_binary(file))
        return False

    def may_show(self, name: str) -> bool:
        """Whether a file can be shown unmasked: it is not private and has no secret."""
        with contextlib.suppress(OSError):
            return self.may_leave(name) and not self.secrets_of(name)
        return False

    def secrets_of(self, name: str, file: Path | None = None) -> list[Span]:
        """The positions of a file's secrets: those noted earlier, and those found now."""
        file = file or self.paths.root / name
        is_source = self.paths.source in file.parents
        is_settings = has_source_ending(name) and not name.endswith(".json")
        return merged([*self._noted(name, file), *_search(file, name * (is_source or is_settings))])

    def protect(self, name: str, file: Path | None = None) -> list[Span]:
        """Note a file's secrets. If it has any and is in the run, only its owner may read it."""
        own = self.paths.root / name
        spans = self.secrets_of(name, file := file or own)
        if spans and spans != self._noted(name, file):
            if self.may_leave(name, file):
                self._note("private", name, False)
            self._note("secrets", name, [_fingerprint(file, spans), spans])
        if spans and file == own and file.stat().st_mode & 0o077:
            with contextlib.suppress(PermissionError):  # it is another user's
                file.chmod(file.stat().st_mode & 0o700)
        return spans

    def note_umask(self) -> None:
        """Note a strict umask. Otherwise all files would look private on another machine."""
        _, usual = _default_access(self.paths)
        if usual != _GROUP | _OTHERS and not self._notes["usual"]:
            self._note("usual", "", usual)

    def with_secrets(self, name: str, twin: Path) -> tuple[bytes, list[Span]]:
        """Return a masked file's content with the secrets put back, and the secrets not found.

        Secrets are taken from `twin`, the project's file of the same name, or from flags and
        environment variables. For a file that is not masked, both results are empty.
        """
        spans = self._noted(name, file := self.paths.root / name)
        if not spans or _read(file, *spans[0][:2]).strip(b'*"'):
            return b"", []
        content, other = bytearray(file.read_bytes()), twin.read_bytes() if twin.is_file() else b""
        theirs, missing = defaultdict(list), []
        for start, end, key in merged(_search(twin, name)) if other else ():
            theirs[key].append(other[start:end])
        between = zip([0, *(span[1] for span in spans)], [*(span[0] for span in spans), None])
        is_alike = all(other[start:end] == content[start:end] for start, end in between)
        for start, end, key in reversed(spans):
            offers = [other[start:end]] * is_alike + theirs[key][-1:]
            del theirs[key][-1:]
            given = [*values] if len(values := known_as(key)) == 1 else []
            offers += [text.encode() for text in (*given, os.environ.get(variable_for(key), ""))]
            fitting = [s for s in offers if len(s) == end - start or not is_binary(file)]
            if secret := next((s for s in fitting if s.strip(b'*"')), None):
                content[start:end] = secret
                learn(key, secret.decode("latin-1"))
            else:
                missing.append((start, end, key))
        return bytes(content), missing

    def pass_on(self, heir: RunPaths) -> None:
        """Learn the secrets in this run's files, for a run that builds on it and may save them.

        Also note in `heir` that its copies of those files are not private, although their mode is.
        """
        for name in (name for name in self.noted_files() if not name.startswith(META)):
            with contextlib.suppress(OSError):
                for start, end, key in self._noted(name, file := self.paths.root / name):
                    learn(key, _read(file, start, end).decode("latin-1"))
                if self.may_leave(name):
                    note_privacy(heir, "draft", name)

    def unsearched_files(self) -> list[str]:
        """The files that may hold a secret that was not known when they were gathered."""
        return [name for name, is_so in self._notes["unsearched"].items() if is_so]

    def noted_files(self) -> list[str]:
        return list(self._notes["secrets"])

    def _noted(self, name: str, file: Path) -> list[Span]:
        version, spans = self._notes["secrets"].get(name, (None, []))
        return list(map(tuple, spans)) if spans and version == _fingerprint(file, spans) else []

    def _note(self, kind: str, name: str, value: Any) -> None:
        self._notes[kind][name], self.has_grown = value, True
        note_privacy(self.paths, kind, name, value)

    def _read(self, paths: RunPaths, folder: str) -> None:
        """Load a run's notes. An evaluation's files are in `folder`, unless they were moved up."""
        with contextlib.suppress(OSError):
            for line in paths.privacy.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # a line cut off by a kill
                    kind, name, value = json.loads(line)
                    self._notes[kind][folder * (paths.root / name).exists() + name] = value


def is_the_users(name: str) -> bool:
    """Whether a file is source or was written by the script. Ours are masked when written."""
    _, is_in_meta, rest = name.rpartition(f"{META}/")
    return EVENTS not in name and (not is_in_meta or rest.startswith(("source/", "evaluations/")))


def note_privacy(paths: RunPaths, kind: str, name: str, value: Any = True) -> None:
    """Note that a file is `private` or `unsearched`, has `secrets`, or began as a `draft`.

    A draft comes from `tempfile`, which makes private files. So it is private only by accident.
    """
    with open(paths.privacy, "ab", buffering=0) as notes:
        notes.write(f"\n{json.dumps([kind, name, value])}".encode())


def copy_into_run(paths: RunPaths, file: Path, copy: Path, project: Path, real: Path) -> None:
    """Copy a project file into the run. The copy is never more readable than the original.

    For an isolated run, `project` is the workspace's copy, and `real` is the user's project.
    """
    copy.parent.mkdir(parents=True, exist_ok=True)
    with replacing(copy) as draft:
        draft.touch(0o600)
        with file.open("rb") as original, draft.open("wb") as content:  # shutil is slow to import
            content.writelines(iter(lambda: original.read(2**20), b""))
        found = file.stat()  # a script may find its latest checkpoint by modification time
        os.utime(draft, ns=(found.st_atime_ns, found.st_mtime_ns))
        _set_mode(draft, mode_in_run(paths, file, copy, project, real))


def write_privately(file: Path, content: bytes) -> None:
    """Replace a file's content, keep its modification time, and let only its owner read it."""
    found = file.stat()
    with replacing(file) as draft:
        draft.touch(found.st_mode & 0o700 | 0o600)
        draft.write_bytes(content)
        os.utime(draft, ns=(found.st_atime_ns, found.st_mtime_ns))


def mode_in_run(paths: RunPaths, file: Path, copy: Path, project: Path, real: Path) -> int:
    """The mode for a file's copy in the run. If that is stricter than usual, note the reason."""
    group, usual = _default_access(paths)
    allowed = _readers(file, group, project, real) & _readers(real, group, copy, need=0o011)
    if usual & ~allowed:
        is_private = bool(usual & ~_readers(file, None, project, real))
        note_privacy(paths, "private", copy.relative_to(paths.root).as_posix(), is_private)
    return file.stat().st_mode & _mode_for(allowed) | 0o600


def close_like(copy: Path, original: Path) -> None:
    """Take away access to `copy` from the users who cannot read or reach `original`."""
    found = copy.stat()
    _set_mode(copy, found.st_mode & (0o7000 | _mode_for(_readers(original, found.st_gid, copy))))


def is_owners_alone(paths: RunPaths, file: Path, *tops: Path) -> bool:
    """Whether only the owner can read `file`, although other users could read a new file."""
    return bool(_default_access(paths)[1]) and not _readers(file, None, *tops)


def is_binary(file: Path) -> bool:
    head = _read(file, 0, _CONTEXT)
    return b"\0" in head or head.startswith(b"\x80")  # as a pickle does


def open_if_held(paths: RunPaths, file: Path) -> None:
    with contextlib.suppress(OSError):
        if _is_held(file):
            file.chmod(paths.record.stat().st_mode & 0o666)


def _is_held(file: Path) -> bool:
    return file.stat().st_mode & 0o777 == HELD


def _default_access(paths: RunPaths) -> tuple[int, int]:
    """The group id of a new file in the run, and its read bits for group and others."""
    found = (paths.record if paths.record.exists() else paths.meta).stat()
    return found.st_gid, found.st_mode & (_GROUP | _OTHERS)


def _readers(path: Path, group: int | None, *tops: Path, need: int = 0o044) -> int:
    """The read bits that `group` (by default the file's own) and other users have for a file.

    Parent folders must let them through too, except for `tops` and the folders above those.
    """
    real, ends = Path(os.path.realpath(path)), [Path(os.path.realpath(top)) for top in tops]
    readers = _GROUP | _OTHERS
    for step in (real, *real.parents):
        if step.is_dir() and any(end.is_relative_to(step) for end in ends):
            break
        found = step.stat()
        if not found.st_mode & need & 0o007:
            readers &= _GROUP if found.st_mode & need and group in (None, found.st_gid) else 0
        need = 0o011
    return readers


def _mode_for(readers: int) -> int:
    return 0o700 | (0o070 if readers & _GROUP else 0) | (0o007 if readers & _OTHERS else 0)


def _set_mode(path: Path, mode: int) -> None:
    with contextlib.suppress(OSError):  # some file systems have no modes
        path.chmod(mode)


def _search(file: Path, source: str) -> Iterator[Span]:
    """Yield a file's secrets. It is decoded as Latin-1, so positions are byte offsets."""
    size, is_text = file.stat().st_size, not is_binary(file)
    if is_text and (size <= MAX_CONFIG_BYTES or source or file.suffix in LOG_ENDINGS):
        text = _read(file, 0, _CHUNK).decode("latin-1")
        for start, end, name in secrets_in(text, source, is_data=True):
            value = text[start:end]
            if file.suffix not in _TABLES or value in known or RANDOM.fullmatch(value):
                # Prefer the environment variable's name, which another machine is likelier to have.
                is_from_variable = META not in file.parts and known.get(value, "") in os.environ
                yield start, end, known[value] if is_from_variable else name
    starts = range(0, size, _CHUNK) if is_text or size <= _LARGEST_BINARY else (0, size - _CHUNK)
    for at in starts if knows_any() else ():
        found = known_in(_read(file, at, at + _CHUNK + _OVERLAP).decode("latin-1"), is_data=True)
        yield from ((at + start, at + end, name) for start, end, name in found)


def _fingerprint(file: Path, spans: list[Span]) -> list[int]:
    """A file's size and checksum, which identify its version and are not changed by masking."""
    first, last = spans[0][0], spans[-1][1]
    is_text = not is_binary(file)  # a binary file may have checksums that masking changes
    around = _read(file, max(0, first - _CONTEXT), first) + _read(file, last, last + _CONTEXT)
    return [file.stat().st_size, zlib.crc32(around if is_text else _read(file, first - 8, first))]


def _read(file: Path, start: int, end: int) -> bytes:
    with file.open("rb") as content:
        content.seek(start := max(start, 0))
        return content.read(end - start)
