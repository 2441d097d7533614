"""Hashes a file, or a folder of many files. The hashes of large ones are cached."""

import contextlib
import fnmatch
import functools
import hashlib
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfruns_py.common import CONFIG_ENDINGS, META, is_config
from tfruns_py.errors import TfrunsError
from tfruns_py.lineage.cache import recall, remember
from tfruns_py.lineage.meaning import meaning_of
from tfruns_py.rundir import Version, digest

BUDGET_VARIABLE = "TFRUNS_HASH_MB"
_DEFAULT_MEGABYTES = 20_000
#: Smaller files are hashed each time, which also finds edits that keep the size and time.
_LEAST_CACHED_BYTES = 8 * 10**6
#: Opening a file takes as long as hashing this many bytes.
_BYTES_PER_FILE = 10**5
#: A large file is hashed in parts, and a folder in batches of files.
_BLOCK, _PART_BYTES, _BATCH = 2**20, 2**28, 1000
#: The resolution of file times, on a disk that has fractions of seconds and on one that does not.
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.02, 2


def hash_budget() -> int:
    return bytes_allowed(BUDGET_VARIABLE, _DEFAULT_MEGABYTES)


def bytes_allowed(variable: str, default: int) -> int:
    """A limit in bytes, from an environment variable or a `default` in megabytes."""
    text = os.environ.get(variable) or str(default)
    if not text.strip().isdecimal():
        raise TfrunsError(f"{variable} must be a whole number of megabytes, not {text!r}.")
    return int(text) * 10**6


def unhashed(size: int, modified: int) -> Version:
    """A file's version by its size and its time in nanoseconds."""
    return Version(size, f"{size} {modified}")


def stamp_of(file: Path) -> Version:
    found = file.stat()
    return unhashed(found.st_size, found.st_mtime_ns)


class Hasher:
    """Works out versions. Past its byte budget or its deadline, it uses only size and time."""

    def __init__(self, budget: float = math.inf) -> None:
        self._room = budget
        #: By `time.monotonic`. Another thread may set it.
        self.deadline = math.inf

    def of_file(self, file: Path, real: Path | None = None) -> Version:
        """A file's version. `real` is the file that it is a copy of. May raise `OSError`."""
        plain, real = stamp_of(file), real or file
        with contextlib.suppress(TimeoutError):
            if self._spend(plain.size):
                if is_source(real.name, plain.size):
                    content = meaning_of(real.suffix.lower(), file.read_bytes()).without()
                else:
                    content = self._of_bytes(str(file), str(real))
                return replace(plain, content=content if stamp_of(file) == plain else None)
        return plain

    def of_folder(
        self,
        folder: Path,
        pattern: str,
        besides: Sequence[str] = (),
        real: Path | None = None,
        as_of: float = math.inf,
    ) -> Version | None:
        """The version of the files in a folder that match `pattern` and none of `besides`.

        Returns None if a file is newer than `as_of`. Raises `OSError` if the folder cannot be
        listed by the deadline.
        """
        plain, count, newest = self._survey(folder, pattern, besides)
        if as_of < newest / 1e9 <= time.time():
            return None
        if not self._spend(cost := plain.size + count * _BYTES_PER_FILE):
            return plain
        with contextlib.suppress(TimeoutError):
            names = sorted(name for name, _ in self._members(folder, pattern, besides))
            here, there = (os.path.join(path, "") for path in (folder, real or folder))

            def of_batch(number: int) -> str:
                self._check_deadline()
                batch = names[number * _BATCH : (number + 1) * _BATCH]
                return digest([(n, self._of_bytes(here + n, there + n)) for n in batch])

            is_kept = cost >= _LEAST_CACHED_BYTES and _is_settled(newest)
            key = (str(real or folder), pattern, *besides) if is_kept else None
            content, is_new = _in_parts(of_batch, math.ceil(count / _BATCH), key, plain.stamp)
            if not is_new or self._survey(folder, pattern, besides)[0] == plain:
                return replace(plain, content=content)
        return plain

    def _survey(
        self, folder: Path, pattern: str, besides: Sequence[str]
    ) -> tuple[Version, int, int]:
        """A folder's version by sizes and times, its file count, and its newest file's time."""
        stamps = size = count = newest = 0
        for name, entry in self._members(folder, pattern, besides):
            own, modified = (found := entry.stat()).st_size, found.st_mtime_ns
            stamps += int(digest([name, own, modified]), 16)
            size, count, newest = size + own, count + 1, max(newest, modified)
        if not count:
            raise FileNotFoundError(folder / pattern)  # as where a disk is not mounted
        return Version(size, digest(stamps)), count, newest

    def _spend(self, cost: int) -> bool:
        """Take `cost` from the budget, if it fits. Cached hashes count too, so all runs agree."""
        if fits := cost <= self._room:
            self._room -= cost
        return fits

    def _of_bytes(self, file: str, real: str) -> str:
        if (size := (found := os.stat(file)).st_size) < _LEAST_CACHED_BYTES:
            return self._hash(file, 0)
        key = real if _is_settled(found.st_mtime_ns) else None
        stamp, parts = unhashed(size, found.st_mtime_ns).stamp, math.ceil(size / _PART_BYTES)
        return _in_parts(lambda number: self._hash(file, number), parts, key, stamp)[0]

    def _hash(self, file: str, part: int) -> str:
        """Hash one part of a file. A file under one block is hashed even after the deadline."""
        found, left = hashlib.sha256(), _PART_BYTES
        with open(file, "rb", buffering=0) as content:
            if part:
                content.seek(part * _PART_BYTES)
            while block := content.read(min(_BLOCK, left)):
                found.update(block)
                left -= len(block)
                if len(block) == _BLOCK:
                    self._check_deadline()
        return found.hexdigest()[:32]

    def _members(
        self, folder: Path | str, pattern: str, besides: Sequence[str], above: str = ""
    ) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Each matching file, with its path in the folder. Hidden files and runs are skipped."""
        first, _, rest = pattern.partition("/")
        is_named = _name_test(first, *besides)
        with os.scandir(folder) as entries:
            for entry in entries:
                self._check_deadline()
                if (name := entry.name)[0] == "." or name == META:
                    continue
                if rest and entry.is_dir() and not os.path.isdir(os.path.join(entry, META)):
                    yield from self._members(entry.path, rest, besides, f"{above}{name}/")
                elif not rest and is_named(name) and entry.is_file():
                    yield above + name, entry

    def _check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError


@functools.lru_cache(maxsize=64)
def _name_test(pattern: str, *besides: str) -> Callable[[str], object]:
    others = "".join(f"(?!{fnmatch.translate(each)})" for each in besides)
    return re.compile(others + fnmatch.translate(pattern)).match


def _in_parts(
    hash_of: Callable[[int], str], count: int, key: object, stamp: str
) -> tuple[str, bool]:
    """Combine the hashes of `count` parts. Also returns whether any part had to be read.

    With a `key`, each part's hash is cached, so the next run continues where a short one stopped.
    """
    known = recall(key) if key else None
    parts = known[1] if known and known[0] == stamp else []
    for number in (missing := range(len(parts), count)):
        parts.append(hash_of(number))
        if key:
            remember(key, [stamp, parts])
    return parts[0] if count == 1 else digest(parts), bool(missing)


def is_source(name: str, size: int) -> bool:
    """Whether a file is hashed by its meaning, so that its size can change but its version stay."""
    return name.endswith(".py") or (name.lower().endswith(CONFIG_ENDINGS) and is_config(name, size))


def _is_settled(modified: int) -> bool:
    """Whether any later write would change this modification time. Waits up to one short tick."""
    tick = _TICK_SECONDS if modified % 10**9 else _COARSE_TICK_SECONDS
    if 0 <= time.time() - modified / 1e9 < _TICK_SECONDS:
        time.sleep(_TICK_SECONDS)
    return abs(time.time() - modified / 1e9) >= tick
