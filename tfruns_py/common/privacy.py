"""Who may read the files of a run, and which of them are private or hold a secret.

A run keeps each file as it was, so that it can be rerun and resumed. One that holds a secret is
made unreadable to other users, and the places of its secrets are noted. Whatever leaves the run
has those places masked. A *private* file is one that was less readable than a new file would be,
and it does not leave at all.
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

#: The mode of a file that is closed until we have searched it. No script would choose it.
HELD = 0o610
LOG_ENDINGS = (".err", ".log", ".out", ".txt")
_GROUP, _OTHERS = 0o040, 0o004
_CHUNK, _OVERLAP, _CONTEXT = 2**24, 2**14, 2**12
#: Of a larger binary file only the ends are searched, where checkpoints have their settings.
_LARGEST_BINARY = 2 * _CHUNK
#: A private binary file that is larger is a checkpoint, from a writer that we do not see.
_LARGEST_KEY = 10**6
#: These hold samples, such as generated code, in which `password="example"` is nobody's secret.
_TABLES = (".csv", ".jsonl", ".tsv")


class Privacy:
    """What a run has noted of its files, each under its path in the run."""

    def __init__(self, paths: RunPaths) -> None:
        self.paths, self.has_grown = paths, False
        self._notes: dict[str, dict[str, Any]] = defaultdict(dict)
        self._read(paths, "")
        for kept in sorted(paths.evaluations.glob("*")):
            self._read(RunPaths(kept), f"{kept.relative_to(paths.root).as_posix()}/")

    def may_leave(self, name: str, file: Path | None = None) -> bool:
        """Whether the file is not private, or only by accident. `file` is where it is for now."""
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
                usual = _usual(self.paths)[1]
                usual &= self._notes["usual"].get("", usual)
                is_private = usual & ~_readers(file, None, file.parents[len(parts) - 1])
            is_large = is_private and file.stat().st_size > _LARGEST_KEY
            return not is_private or file.suffix == ".safetensors" or (is_large and is_binary(file))
        return False

    def may_show(self, name: str) -> bool:
        """Whether the file may leave as it is, with no masks."""
        with contextlib.suppress(OSError):
            return self.may_leave(name) and not self.secrets_of(name)
        return False

    def secrets_of(self, name: str, file: Path | None = None) -> list[Span]:
        """The places of its secrets: those that were noted, and any that we can find now."""
        file = file or self.paths.root / name
        is_source = self.paths.source in file.parents
        is_settings = has_source_ending(name) and not name.endswith(".json")
        return merged([*self._noted(name, file), *_search(file, name * (is_source or is_settings))])

    def protect(self, name: str, file: Path | None = None) -> list[Span]:
        """Note a file's secrets, and if it is in the run, close it to other users."""
        own = self.paths.root / name
        spans = self.secrets_of(name, file := file or own)
        if spans and spans != self._noted(name, file):
            if self.may_leave(name, file):
                self._note("private", name, False)
            self._note("secrets", name, [_version(file, spans), spans])
        if spans and file == own and file.stat().st_mode & 0o077:
            with contextlib.suppress(PermissionError):  # it is another user's
                file.chmod(file.stat().st_mode & 0o700)
        return spans

    def note_umask(self) -> None:
        """Note it if it is strict, or elsewhere all of the run's files would pass for private."""
        if (usual := _usual(self.paths)[1]) != _GROUP | _OTHERS and not self._notes["usual"]:
            self._note("usual", "", usual)

    def with_secrets(self, name: str, twin: Path) -> tuple[bytes, list[Span]]:
        """A file that came here masked, with its secrets put back. Nothing for any other file.

        They come from its `twin` in the project, or from flags and variables of the same names.
        It also returns those that none of these has.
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
        """For a run that builds on this one, and may save the secrets in its files again.

        The heir's copy of such a file is closed as ours is, which does not make it private.
        """
        for name in (name for name in self.noted_files() if not name.startswith(META)):
            with contextlib.suppress(OSError):
                for start, end, key in self._noted(name, file := self.paths.root / name):
                    learn(key, _read(file, start, end).decode("latin-1"))
                if self.may_leave(name):
                    note_privacy(heir, "draft", name)

    def unsearched_files(self) -> list[str]:
        """Those that may hold a secret which was not known when they were gathered."""
        return [name for name, is_so in self._notes["unsearched"].items() if is_so]

    def noted_files(self) -> list[str]:
        return list(self._notes["secrets"])

    def _noted(self, name: str, file: Path) -> list[Span]:
        version, spans = self._notes["secrets"].get(name, (None, []))
        return [tuple(span) for span in spans] if spans and version == _version(file, spans) else []

    def _note(self, kind: str, name: str, value: Any) -> None:
        self._notes[kind][name], self.has_grown = value, True
        note_privacy(self.paths, kind, name, value)

    def _read(self, paths: RunPaths, folder: str) -> None:
        """An evaluation's own files have moved up into the run, unless their names were taken."""
        with contextlib.suppress(OSError):
            for line in paths.privacy.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # torn by a kill
                    kind, name, value = json.loads(line)
                    self._notes[kind][folder * (paths.root / name).exists() + name] = value


def is_the_users(name: str) -> bool:
    """Whether this is the script's source or one of its files. We mask the rest as we write it."""
    _, is_in_meta, rest = name.rpartition(f"{META}/")
    return EVENTS not in name and (not is_in_meta or rest.startswith(("source/", "evaluations/")))


def note_privacy(paths: RunPaths, kind: str, name: str, value: Any = True) -> None:
    """Note that a file is `private` or `unsearched`, has `secrets`, or began as a `draft`.

    `tempfile` makes private files, so one that is saved by way of a draft is private by accident.
    """
    with open(paths.privacy, "ab", buffering=0) as notes:
        notes.write(f"\n{json.dumps([kind, name, value])}".encode())


def copy_into_run(paths: RunPaths, file: Path, copy: Path, project: Path, real: Path) -> None:
    """Copy a file of the project, for no more users to read than can read it now.

    In a workspace, `project` stands for the `real` one.
    """
    copy.parent.mkdir(parents=True, exist_ok=True)
    with replacing(copy) as draft:
        draft.touch(0o600)
        with file.open("rb") as original, draft.open("wb") as content:  # shutil is slow to import
            content.writelines(iter(lambda: original.read(2**20), b""))
        found = file.stat()  # a script may tell its latest checkpoint by the time
        os.utime(draft, ns=(found.st_atime_ns, found.st_mtime_ns))
        _set_mode(draft, mode_in_run(paths, file, copy, project, real))


def write_privately(file: Path, content: bytes) -> None:
    """Replace a file by one of the same age that no other user can read."""
    found = file.stat()
    with replacing(file) as draft:
        draft.touch(found.st_mode & 0o700 | 0o600)
        draft.write_bytes(content)
        os.utime(draft, ns=(found.st_atime_ns, found.st_mtime_ns))


def mode_in_run(paths: RunPaths, file: Path, copy: Path, project: Path, real: Path) -> int:
    """The mode that a file's copy may have. If that is less than usual, the run notes why."""
    group, usual = _usual(paths)
    allowed = _readers(file, group, project, real) & _readers(real, group, copy, need=0o011)
    if usual & ~allowed:
        is_private = bool(usual & ~_readers(file, None, project, real))
        note_privacy(paths, "private", copy.relative_to(paths.root).as_posix(), is_private)
    return file.stat().st_mode & _mode_for(allowed) | 0o600


def close_like(copy: Path, original: Path) -> None:
    """Close a file or folder to those who cannot read the `original`, or get to it."""
    found = copy.stat()
    _set_mode(copy, found.st_mode & (0o7000 | _mode_for(_readers(original, found.st_gid, copy))))


def is_owners_alone(paths: RunPaths, file: Path, *tops: Path) -> bool:
    """Whether no other user can read it, though they could read a new file."""
    return bool(_usual(paths)[1]) and not _readers(file, None, *tops)


def is_binary(file: Path) -> bool:
    head = _read(file, 0, _CONTEXT)
    return b"\0" in head or head.startswith(b"\x80")  # as a pickle does


def open_if_held(paths: RunPaths, file: Path) -> None:
    with contextlib.suppress(OSError):
        if _is_held(file):
            file.chmod(paths.record.stat().st_mode & 0o666)


def _is_held(file: Path) -> bool:
    return file.stat().st_mode & 0o777 == HELD


def _usual(paths: RunPaths) -> tuple[int, int]:
    """The group of a new file in the run, and who can read one."""
    found = (paths.record if paths.record.exists() else paths.meta).stat()
    return found.st_gid, found.st_mode & (_GROUP | _OTHERS)


def _readers(path: Path, group: int | None, *tops: Path, need: int = 0o044) -> int:
    """Whether `group`, or else the file's own, and other users can read a file, as mode bits.

    The folders on its way count too, other than those that lead to any of `tops`.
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
    with contextlib.suppress(OSError):  # some disks have no modes
        path.chmod(mode)


def _search(file: Path, source: str) -> Iterator[Span]:
    """A byte is taken for a character, so that places are those in the file."""
    size, is_text = file.stat().st_size, not is_binary(file)
    if is_text and (size <= MAX_CONFIG_BYTES or source or file.suffix in LOG_ENDINGS):
        text = _read(file, 0, _CHUNK).decode("latin-1")
        for start, end, name in secrets_in(text, source, is_data=True):
            value = text[start:end]
            if file.suffix not in _TABLES or value in known or RANDOM.fullmatch(value):
                # Another machine is likelier to have the variable that it came from.
                is_from_variable = META not in file.parts and known.get(value, "") in os.environ
                yield start, end, known[value] if is_from_variable else name
    starts = range(0, size, _CHUNK) if is_text or size <= _LARGEST_BINARY else (0, size - _CHUNK)
    for at in starts if knows_any() else ():
        found = known_in(_read(file, at, at + _CHUNK + _OVERLAP).decode("latin-1"), is_data=True)
        yield from ((at + start, at + end, name) for start, end, name in found)


def _version(file: Path, spans: list[Span]) -> list[int]:
    """What tells a file from a later one of its name, and is the same once it is masked."""
    first, last = spans[0][0], spans[-1][1]
    is_text = not is_binary(file)  # or there may be checksums nearby, which masking changes
    around = _read(file, max(0, first - _CONTEXT), first) + _read(file, last, last + _CONTEXT)
    return [file.stat().st_size, zlib.crc32(around if is_text else _read(file, first - 8, first))]


def _read(file: Path, start: int, end: int) -> bytes:
    with file.open("rb") as content:
        content.seek(start := max(start, 0))
        return content.read(end - start)
