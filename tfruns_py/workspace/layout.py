"""Maps real paths to a workspace's paths, and keeps the ledger of what its processes did."""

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

#: On a scratch disk, the folder that has a subfolder for each run that wrote there. In a workspace,
#: the name of our link to `/`, through which paths outside `origin` are reached.
SCRATCH = ".tfruns-scratch"
#: The files of a ledger, each of which holds a dictionary:
#: given: the `fingerprint` of each file that we made. All other files were written by the script.
#: hard links: the real path of each inode that the workspace has a hard link to.
#: from runs: for each file copied from a run directory, the original and its `fingerprint`.
#: scratch: for each outside folder that a project's symlink points to, that symlink's twin.
#: own folders (keys only): the folders that the run has made on scratch disks.
#: watched: the first `fingerprint` of real paths that the script may change despite isolation.
#: source: for each real source file, the name of the ledger's symlink to its saved copy.
#: written, read by programs (keys only): source files that the run changed, or gave to programs.
#: notices (keys only): messages for the user.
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
    """Where a workspace is. A path in it is the *twin* of the real path that it stands for."""

    #: The workspace's top folder, and the real folder that it copies. Both contain the project.
    root: str
    origin: str
    #: The project's folder in `root`.
    project: str
    #: Whether the script works in the workspace. If not, it only reads its source from there.
    isolates: bool
    #: Paths in `root` that stay symlinks, so that writes reach the real files.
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
        """Whether `path` is one of our symlinks, which must be replaced before it is changed."""
        real = stands_for(path)
        return bool(real and self.is_private(path) and not self.own_folder(real))

    def placeholders_at(self, top: Path) -> Iterator[Path]:
        """The placeholders at or below `top`."""
        below = () if target_of(top) else entries_below(top)
        links = (Path(entry) for entry in below if entry.is_symlink())
        return filter(self.is_placeholder, itertools.chain([top], links))

    @contextlib.contextmanager
    def draft(self, place: Path) -> Iterator[Path]:
        """Hold the lock, and yield a temporary path on the same disk as `place`."""
        own = self.own_folder(place)
        draft = (own.parent if own else self.ledger.folder) / os.urandom(8).hex()
        with self.ledger.locked():
            try:
                yield draft
            finally:
                if target_of(draft):  # `_swap` has left the old link here
                    draft.unlink()


class Ledger(NamedTuple):
    """A folder of notes beside the workspace. The launcher and the script's processes add to it."""

    folder: Path

    @property
    def disposable(self) -> Path:
        """A marker file: the workspace is being made or removed, and has nothing worth keeping."""
        return self.folder.with_suffix(".disposable")

    def original_of(self, file: Path) -> Path:
        """Where the original of a source file is kept, if paths in its text were rewritten."""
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
        """Update the noted paths after the folder `old` has been renamed to `new`."""
        before, after = (json.dumps(str(folder))[:-1] for folder in (old, new))
        for file in (self.folder / kind for kind in get_args(Kind)):
            if file.exists() and before in (text := file.read_text()):
                text = text.replace(f"{before}/", f"{after}/").replace(f'{before}"', f'{after}"')
                (draft := self.folder / "draft").write_text(text)
                draft.replace(file)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock out the run's other processes, and turn off our hooks in this thread."""
        with open(self.folder / "lock", "ab") as lock:
            _lock(lock, "LOCK_EX")
            _thread.has_lock = True
            try:
                yield
            finally:
                _thread.has_lock = False
                _lock(lock, "LOCK_UN")  # closing is not enough if a thread has forked meanwhile


def has_lock() -> bool:
    """Whether this thread holds a ledger's lock, so that our hooks must ignore its file access."""
    return _thread.has_lock


def full_path(*parts: Path | str) -> Path:
    """Join the parts and remove each `..`, without looking at the disk."""
    return Path(os.path.normpath(os.path.join(*parts)))


def fingerprint(path: Path | str) -> list[int] | None:
    """A path's inode, mode, size and modification time. None if it does not exist."""
    try:
        found = lstat(path)
    except OSError:
        return None
    return [found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns]


@functools.lru_cache(maxsize=8)
def _read(file: str, *version: int) -> dict[str, Any]:
    """Merge a ledger file's lines. The last value of a key wins, but in "watched" the first."""
    lines = []
    for line in Path(file).read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # a kill cut this line short
            lines.append(json.JSONDecoder().decode(line.decode()))  # `loads` is hooked
    lines = lines[::-1] if file.endswith("watched") else lines
    return {key: value for line in lines for key, value in line.items()}


def _lock(file: Any, how: str) -> None:
    with contextlib.suppress(OSError):  # some cluster disks have no locks
        import fcntl

        fcntl.flock(file, getattr(fcntl, how))
