"""Where a workspace's files lie, and the ledger in which its processes note what they did."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from os import lstat
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from tfruns_py.common import BYTECODE, moved
from tfruns_py.workspace.links import entries_below, stands_for, target_of

#: On a scratch disk, the folder that has a folder for each run that wrote there. In a workspace,
#: our link to `/`, through which the project's own symlinks lead to what is not below `origin`.
SCRATCH = ".tfruns-scratch"
#: given: the `fingerprint` of each file as we made it, so that the rest is what the script wrote.
#: hard links: the real path of each inode that the workspace has a hard link to.
#: from runs: for each copy of a file in a run directory, that file and its `fingerprint`.
#: scratch: for each folder that a symlink of the project leads out to, that link in the workspace.
#: own folders: those that the run has made on scratch disks, as keys.
#: watched: the `fingerprint` of real paths that the script may change in spite of us.
#: source: the name in the ledger's folder of each real file's saved copy.
#: written, read by programs: the source files that the run changed, and gave to other programs.
#: notices: what to tell the user, as keys.
Kind = Literal[
    "given",
    "hard links",
    "from runs",
    "scratch",
    "own folders",
    "watched",
    "source",
    "written",
    "read by programs",
    "notices",
]


class _Thread(threading.local):
    has_lock = False


_thread = _Thread()


class Layout(NamedTuple):
    """A path in the workspace is the *twin* of the real path that it stands for."""

    #: The private folder, and the real one that it stands for. The project lies below both.
    root: str
    origin: str
    #: The project's folder in `root`.
    project: str
    #: Whether the script works in there. If not, just its source is read from there.
    isolates: bool
    #: Paths in `root` that stay links, so that writes go through.
    shared: list[str]
    #: The old and the new path of each real folder that has been renamed during the run.
    renamed: Sequence[Sequence[str]] = ()

    @property
    def ledger(self) -> Ledger:
        return Ledger(Path(f"{self.root}.ledger"))

    @property
    def real_project(self) -> Path:
        return self.original(Path(self.project))

    def twin(self, real: Any) -> Path:
        path = Path(os.path.abspath(real))
        for old, new in reversed(self.renamed):
            path = moved(path, new, old)
        if path.is_relative_to(self.origin):
            return moved(path, self.origin, self.root)
        return Path(self.root, SCRATCH, *path.parts[1:])

    def original(self, twin: Path) -> Path:
        if own := self.own_folder(twin):
            return moved(twin, own, own.parents[1])
        names = twin.relative_to(self.root).parts
        path = Path(os.sep, *names[1:]) if names[:1] == (SCRATCH,) else Path(self.origin, *names)
        for old, new in self.renamed:
            path = moved(path, old, new)
        return path

    def own_folder(self, path: Path) -> Path | None:
        """The run's folder on a scratch disk, if `path` is or lies in one."""
        start = f"{os.sep}{SCRATCH}{os.sep}{os.path.basename(self.root)}"
        above, found, rest = str(path).partition(start)
        is_own = found and not path.is_relative_to(self.root)
        return Path(above + found + rest.partition(os.sep)[0]) if is_own else None

    def is_private(self, path: Path) -> bool:
        path = self.twin(self.original(path)) if self.own_folder(path) else path
        is_inside = path.is_relative_to(self.root) and BYTECODE not in path.parts
        return is_inside and not any(map(path.is_relative_to, self.shared))

    def is_placeholder(self, path: Path) -> bool:
        """Whether this is one of our links, which must be replaced before a change."""
        real = stands_for(path)
        return bool(real and self.is_private(path) and not self.own_folder(real))

    def placeholders_at(self, top: Path) -> Iterator[Path]:
        """Those at or below a path."""
        below = () if target_of(top) else entries_below(top)
        links = (Path(entry) for entry in below if entry.is_symlink())
        return filter(self.is_placeholder, itertools.chain([top], links))

    @contextlib.contextmanager
    def draft(self, place: Path) -> Iterator[Path]:
        """Yield a path on the disk of `place` to build something at, while holding the lock."""
        own = self.own_folder(place)
        draft = (own.parent if own else self.ledger.folder) / os.urandom(8).hex()
        with self.ledger.locked():
            try:
                yield draft
            finally:
                if target_of(draft):  # the link that it was swapped for
                    draft.unlink()


class Ledger(NamedTuple):
    """It lies beside the workspace. The launcher and every process of the script add to it."""

    folder: Path

    @property
    def disposable(self) -> Path:
        """A file that is there while the workspace is being made or removed, and holds nothing."""
        return self.folder.with_suffix(".disposable")

    def original_of(self, file: Path) -> Path:
        """Where a source file is kept as it was, if paths in it have been replaced."""
        return self.folder / f"original {zlib.crc32(os.fsencode(file)):08x}"

    def add(self, kind: Kind, values: Mapping[str, Any]) -> None:
        if values:
            with open(self.folder / kind, "ab", buffering=0) as file:
                file.write(f"\n{json.dumps(values)}".encode())

    def read(self, kind: Kind) -> dict[str, Any]:
        version = fingerprint(file := os.path.join(self.folder, kind))
        return _read(file, *version) if version else {}

    def give(self, *files: Path) -> None:
        """Note that these files, as they are now, were not written by the script."""
        self.add("given", {str(file): fingerprint(file) for file in files})

    def watch(self, *paths: Path | str) -> None:
        self.add("watched", {str(path): fingerprint(path) for path in paths})

    def rename(self, old: Path, new: Path) -> None:
        """Give each path at or below the folder `old` its new name."""
        before, after = (json.dumps(str(folder))[:-1] for folder in (old, new))
        for file in (self.folder / kind for kind in get_args(Kind)):
            if file.exists() and before in (text := file.read_text()):
                text = text.replace(f"{before}/", f"{after}/").replace(f'{before}"', f'{after}"')
                (draft := self.folder / "draft").write_text(text)
                draft.replace(file)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep the run's other processes waiting, and our own hooks out of this thread's work."""
        with open(self.folder / "lock", "ab") as lock:
            _lock(lock, "LOCK_EX")
            _thread.has_lock = True
            try:
                yield
            finally:
                _thread.has_lock = False
                _lock(lock, "LOCK_UN")  # closing is not enough if a thread has forked meanwhile


def has_lock() -> bool:
    """Whether what this thread does to files is our own work, which our hooks must let pass."""
    return _thread.has_lock


def full_path(*parts: Path | str) -> Path:
    """Join the parts and remove each `..`, without looking at the disk."""
    return Path(os.path.normpath(os.path.join(*parts)))


def fingerprint(path: Path | str) -> list[int] | None:
    """What any change to a file changes. A folder's changes with its list of names."""
    try:
        found = lstat(path)
    except OSError:
        return None
    return [found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns]


@functools.lru_cache(maxsize=8)
def _read(file: str, *version: int) -> dict[str, Any]:
    """Merge the lines. Of a watched path the first counts, and of all else the last."""
    lines = []
    for line in Path(file).read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # torn by a kill
            lines.append(json.JSONDecoder().decode(line.decode()))  # capture hooks `loads`
    lines = lines[::-1] if file.endswith("watched") else lines
    return {key: value for line in lines for key, value in line.items()}


def _lock(file: Any, how: str) -> None:
    with contextlib.suppress(OSError):  # some cluster disks have no locks
        import fcntl

        fcntl.flock(file, getattr(fcntl, how))
