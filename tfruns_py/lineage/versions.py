"""Works out the version of a file, or of a folder of many. A large one is hashed only once."""

import contextlib
import fnmatch
import hashlib
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

from tfruns_py.common import CONFIG_ENDINGS, META, is_config
from tfruns_py.errors import TfrunsError
from tfruns_py.lineage.cache import recall, remember
from tfruns_py.lineage.meaning import meaning_of
from tfruns_py.rundir import Version, digest

BUDGET_VARIABLE = "TFRUNS_HASH_MB"
_DEFAULT_MEGABYTES = 20_000
#: What is smaller is hashed each time, which also finds an edit that has kept its size and time.
_LEAST_CACHED_BYTES = 8 * 10**6
#: To open a file takes as long as to hash this much.
_BYTES_PER_FILE = 10**5
_BLOCK = 2**20
#: For how long after a write a second one may leave a file's time as it is, on a disk with
#: fractions of seconds and on one without.
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.02, 2


def hash_budget() -> int:
    text = os.environ.get(BUDGET_VARIABLE) or str(_DEFAULT_MEGABYTES)
    if not text.strip().isdecimal():
        raise TfrunsError(f"{BUDGET_VARIABLE} must be a whole number of megabytes, not {text!r}.")
    return int(text) * 10**6


def unhashed(size: int, modified: int) -> Version:
    """A file's version by its size and its time in nanoseconds."""
    return Version(size, f"{size} {modified}")


def stamp_of(file: Path) -> Version:
    found = file.stat()
    return unhashed(found.st_size, found.st_mtime_ns)


class Hasher:
    """Past its budget of bytes or its deadline, a version goes by size and time alone."""

    def __init__(self, budget: float = math.inf) -> None:
        self._room = budget
        #: By `time.monotonic`. Another thread may set it.
        self.deadline = math.inf

    def of_file(self, file: Path, real: Path | None = None) -> Version:
        """Raises `OSError` if it cannot be reached. `real` is the file that it is a copy of."""
        found = file.stat()
        plain = unhashed(found.st_size, found.st_mtime_ns)
        if not self._spend(found.st_size):
            return plain
        try:
            content = self._content(file, found, real or file)
        except TimeoutError:
            return plain
        return Version(plain.size, plain.stamp, content if stamp_of(file) == plain else None)

    def of_folder(
        self, folder: Path, pattern: str, real: Path | None = None, as_of: float = math.inf
    ) -> Version | None:
        """Of all its files that fit, in any order. None if some have changed since `as_of`.

        Raises `OSError` if it cannot be reached, or listed by the deadline.
        """
        stamps = size = count = newest = 0
        for name, _, found in self._members(folder, pattern):
            stamps += int(digest([name, found.st_size, found.st_mtime_ns]), 16)
            size, count, newest = size + found.st_size, count + 1, max(newest, found.st_mtime_ns)
        if not count:
            raise FileNotFoundError(folder / pattern)  # as where a disk is not mounted
        if as_of < newest / 1e9 <= time.time():
            return None
        stamp, cost = digest(stamps), size + count * _BYTES_PER_FILE
        if not self._spend(cost):
            return Version(size, stamp)
        key, is_large = (str(real or folder), pattern), cost >= _LEAST_CACHED_BYTES
        if is_large and (known := recall(key)) and known[0] == stamp:
            return Version(size, stamp, known[1])
        is_settled, contents = _is_settled(newest), 0
        with contextlib.suppress(TimeoutError):
            for name, file, found in self._members(folder, pattern):
                own = self._of_bytes(Path(file), found, (real or folder) / name)
                contents += int(digest([name, own]), 16)
                stamps -= int(digest([name, found.st_size, found.st_mtime_ns]), 16)
        if stamps:  # time ran out, or it has changed meanwhile
            return Version(size, stamp)
        if is_large and is_settled:
            remember(key, [stamp, digest(contents)])
        return Version(size, stamp, digest(contents))

    def _spend(self, cost: int) -> bool:
        """What is in the cache counts too, so that each run makes the same choice."""
        if fits := cost <= self._room:
            self._room -= cost
        return fits

    def _content(self, file: Path, found: os.stat_result, real: Path) -> str:
        if is_source(real.name, found.st_size):
            return meaning_of(real.suffix.lower(), file.read_bytes()).without()
        return self._of_bytes(file, found, real)

    def _of_bytes(self, file: Path, found: os.stat_result, real: Path) -> str:
        if found.st_size < _LEAST_CACHED_BYTES:
            return self._hash(file)
        stamp, is_settled = stamp_of(file).stamp, _is_settled(found.st_mtime_ns)
        if (known := recall(str(real))) and known[0] == stamp:
            return str(known[1])
        content = self._hash(file)
        if is_settled and stamp_of(file).stamp == stamp:
            remember(str(real), [stamp, content])
        return content

    def _hash(self, file: Path) -> str:
        """A file of one block is hashed whatever the deadline."""
        found = hashlib.sha256()
        with open(file, "rb", buffering=0) as content:
            while block := content.read(_BLOCK):
                found.update(block)
                if len(block) == _BLOCK:
                    self._check_deadline()
        return found.hexdigest()[:32]

    def _members(
        self, folder: Path | str, pattern: str, above: str = ""
    ) -> Iterator[tuple[str, str, os.stat_result]]:
        """Each file's path in the folder, its whole path and its status. Hidden ones are none."""
        first, _, rest = pattern.partition("/")
        with os.scandir(folder) as entries:
            for entry in entries:
                self._check_deadline()
                if entry.name.startswith(".") or entry.name == META:
                    continue
                if rest and entry.is_dir() and not os.path.isdir(os.path.join(entry, META)):
                    yield from self._members(entry.path, rest, f"{above}{entry.name}/")
                elif not rest and fnmatch.fnmatchcase(entry.name, first) and entry.is_file():
                    yield above + entry.name, entry.path, entry.stat()

    def _check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError


def is_source(name: str, size: int) -> bool:
    """Whether a file goes by its meaning, so that its size may change while its version stays."""
    return name.endswith(".py") or (name.lower().endswith(CONFIG_ENDINGS) and is_config(name, size))


def _is_settled(modified: int) -> bool:
    """Whether any later write will show in the time. If that is about to be so, it waits."""
    tick = _TICK_SECONDS if modified % 10**9 else _COARSE_TICK_SECONDS
    if 0 <= time.time() - modified / 1e9 < _TICK_SECONDS:
        time.sleep(_TICK_SECONDS)
    return abs(time.time() - modified / 1e9) >= tick
