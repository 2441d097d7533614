"""The version of a run's code: a hash of its saved source, without the values of its flags."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common import ARCHIVE, CODE_ENDINGS, Privacy, RunPaths, flatten, saved_request
from tfruns_py.lineage.meaning import Meaning, Setting, meaning_of, value_key
from tfruns_py.rundir import SHORT, Lineage, digest, load_record, read_journal
from tfruns_py.store import fetch
from tfruns_py.workspace import files_below, real_paths


class SourceFile(NamedTuple):
    meaning: Meaning
    #: The keys of its settings that were the run's flags.
    flags: frozenset[str] = frozenset()

    @property
    def fingerprint(self) -> str:
        return self.meaning.without(self.flags)

    def is_same(self, other: "SourceFile") -> bool:
        if self.meaning is other.meaning:
            return True
        keys = self.flags | other.flags
        return self.meaning.without(keys) == other.meaning.without(keys)


@dataclass(frozen=True, eq=False)
class Code:
    #: By their paths from the project's folder.
    files: Mapping[str, SourceFile]

    @property
    def version(self) -> str | None:
        found = sorted((name, file.fingerprint) for name, file in self.files.items())
        return digest(found)[:SHORT] if found else None

    def differs_from(self, other: "Code") -> list[str]:
        """The names of the files that are in both, and differ."""
        both = self.files.keys() & other.files.keys()
        return sorted(name for name in both if not self.files[name].is_same(other.files[name]))


def source_file(file: Path, content: bytes = b"") -> SourceFile:
    return SourceFile(meaning_of(file.suffix.lower(), content or file.read_bytes()))


def saved_code(paths: RunPaths, lineage: Lineage, is_here: bool = False) -> Code:
    """The code that a run saved. An inner run has the whole run's. `is_here` skips fetching it."""
    whole = script_run_of(paths)
    if not is_here:
        fetch([whole.root], lambda name: "/source/" in name or name.endswith("/request.json"))
    journal, privacy, files = read_journal(paths), Privacy(whole), {}
    project, asked = Path(), ""
    with contextlib.suppress(OSError, ValueError, TypeError):
        request = saved_request(whole)
        project = real_paths(request)[0]
        asked = " ".join([*flatten(request.flags), *load_record(paths).command[1:]])
    flags = _Flags([journal.parsed_flags, journal.flags], asked)
    for name, copy in source_names(whole, lineage, journal.written):
        with contextlib.suppress(OSError):  # it is another user's private file
            in_run = copy.relative_to(whole.root).as_posix()
            meaning = source_file(copy, privacy.with_secrets(in_run, project / name)[0]).meaning
            keys = frozenset(key for key, each in meaning.settings.items() if flags.has(each))
            files[name] = SourceFile(meaning, keys)
    return Code(files)


def source_names(
    paths: RunPaths, lineage: Lineage, written: Collection[str]
) -> Iterator[tuple[str, Path]]:
    """Each saved source file's name and copy, except inputs and outputs such as `last.json`."""
    others = {*written, *(r.path for r in lineage.reads or ()), *(w.path for w in lineage.writes)}
    for copy in files_below(paths.source):
        if (name := paths.original_of(copy)).endswith(CODE_ENDINGS) or name not in others:
            yield name, copy


def script_run_of(paths: RunPaths) -> RunPaths:
    """For an inner run, the run of the whole script. For any other run, the run itself."""
    with contextlib.suppress(OSError, ValueError):
        if (record := load_record(paths)).kind == "trial" and record.parent:
            places = (paths.store_root, paths.store_root / ARCHIVE)
            found = (place / record.parent for place in places)
            return RunPaths(next(filter(os.path.isdir, found), paths.root))
    return paths


class _Flags:
    """A run's flags, both as parsed and as used. `asked` has the words that set flags."""

    def __init__(self, values: list[dict[str, Any]], asked: str) -> None:
        self._asked = set(re.findall(r"\w+", _loose(asked).replace("__", " ")))
        self._by_last_part: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        for name, value in (pair for each in values for pair in each.items()):
            self._by_last_part[_loose(name).rpartition(".")[2]].append((_loose(name), value))

    def has(self, setting: Setting) -> bool:
        """Whether a setting gave a flag its value, or would have if the command had not set it."""
        own = _loose(setting.name)
        for name, value in self._by_last_part.get(last := own.rpartition(".")[2], ()):
            is_named = f".{name}".endswith(f".{own}") or f".{own}".endswith(f".{name}")
            is_its = setting.is_default or last in self._asked or value_key(value) == setting.value
            if is_named and is_its:
                return True
        return False


def _loose(name: str) -> str:
    return name.lower().replace("-", "_")
