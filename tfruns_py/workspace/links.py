"""Makes the symlinks that stand for real files and folders, and hides them from the script.

Python tells a symlink only through `lstat`, `stat`, `readlink` and `scandir`. When those four
report the link's target, so do `os.walk`, `glob`, `resolve`, `tarfile` and the rest.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from os import lstat, readlink, scandir, stat as true_stat  # the originals
from pathlib import Path
from typing import Any

from tfruns_py.common import BYTECODE, META

# The targets of our symlinks start with this. No script writes it, and it moves with the link.
_MARK = f"{os.sep}.{os.sep}.{os.sep}"
_hiding, _undoers = threading.Lock(), list[Callable[[], None]]()


def make_link(link: Path | str, real: Path | str) -> None:
    os.symlink(marked(real), link)


def marked(real: Path | str) -> str:
    """The target of our symlink to `real`."""
    return os.fspath(real).replace(os.sep, _MARK, 1)


def target_of(path: Any) -> str:
    """The target of a symlink, or "" if `path` is not a symlink."""
    try:
        return os.fsdecode(readlink(path))
    except OSError:
        return ""


def stands_for(path: Any) -> Path | None:
    """The real path that one of our links stands for. None for anything else."""
    target = target_of(path)
    return Path(target) if target.startswith(_MARK) else None


def entries_below(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """Walk a folder, parents first. Skips `__pycache__`, and does not follow symlinks."""
    waiting = [folder]
    while waiting:
        with contextlib.suppress(OSError), scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.name != BYTECODE:
                    yield entry
                    waiting += [entry.path] if entry.is_dir(follow_symlinks=False) else []


def paths_at(top: Path) -> Iterator[Path]:
    """`top` and, unless it is a symlink, every path below it."""
    yield top
    yield from map(Path, () if target_of(top) else entries_below(top))


def files_below(
    root: Path, unless: Callable[[os.DirEntry[str]], bool] = lambda _: False
) -> Iterator[Path]:
    """Every file and symlink below `root`, except those in a run's `tfruns.d`."""
    entries = (e for e in entries_below(root) if not (e.is_dir(follow_symlinks=False) or unless(e)))
    return (file for file in map(Path, entries) if META not in file.parts[len(root.parts) :])


def hide_links() -> Callable[[], None]:
    """Make our symlinks look like their targets. Returns the function that undoes this.

    Calls with a `dir_fd` still see the symlinks. `rmtree` uses such calls, and their audit events
    have no path, so we could not stop it from following a link into the project.
    """
    with _hiding:  # blocks may begin and end in several threads
        if not _undoers:
            calls: Any = {lstat: _lstat, true_stat: _stat, readlink: _readlink, scandir: _scandir}
            _undoers.append(replace_calls(calls, "os pathlib._NormalAccessor glob._StringGlobber"))
        else:
            _undoers.append(lambda: None)

    def undo() -> None:
        with _hiding:
            _undoers.pop()()

    return undo


def replace_calls(
    calls: Mapping[Callable[..., Any], Callable[..., Any]], holders: str
) -> Callable[[], None]:
    """Replace built-in functions. Returns the function that undoes this.

    `holders` names the modules and classes that refer to them, separated by spaces.
    """
    builtins = {id(original): _Builtin(original, function) for original, function in calls.items()}
    replaced = []
    for module, _, name in (holder.partition(".") for holder in holders.split()):
        holder = getattr(sys.modules.get(module), name, None) if name else sys.modules.get(module)
        for attribute in list(getattr(holder, "__dict__", ())):
            if builtin := builtins.get(id(getattr(holder, attribute, None))):
                setattr(holder, attribute, builtin)
                replaced.append((holder, attribute, builtin))
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        able.update([builtin for builtin in builtins.values() if builtin.original in able])

    def undo() -> None:
        for holder, attribute, builtin in replaced:
            builtin.function = builtin.original  # a module may have imported it meanwhile
            if getattr(holder, attribute) is builtin:
                setattr(holder, attribute, builtin.original)

    return undo


class _Builtin:
    """A replacement for a built-in function. It too pickles by name and never binds as a method."""

    def __init__(self, original: Callable[..., Any], function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original, updated=())
        self.original, self.function = original, function
        self.__module__ = original.__module__.replace("posix", "os")

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)

    def __reduce__(self) -> str:
        return self.original.__name__


def _lstat(path: Any, *, dir_fd: int | None = None) -> os.stat_result:
    found = lstat(path, dir_fd=dir_fd)
    real = stat.S_ISLNK(found.st_mode) and dir_fd is None and stands_for(path)
    return lstat(real) if real else found


def _stat(path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
    return true_stat(path, dir_fd=dir_fd) if follow_symlinks else _lstat(path, dir_fd=dir_fd)


def _readlink(path: Any, *, dir_fd: int | None = None) -> Any:
    if dir_fd is None and stands_for(path):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), os.fspath(path))
    return readlink(path, dir_fd=dir_fd)


def _scandir(path: Any = None) -> Any:
    entries = scandir(path)
    if isinstance(path, int):
        return entries
    seen = (ListedAs(e, e.path) if e.is_symlink() and stands_for(e.path) else e for e in entries)
    return Listing(seen, entries.close)


class Listing:
    """Stands in for the iterator that `os.scandir` returns."""

    def __init__(self, entries: Iterator[Any], close: Callable[[], None]) -> None:
        self._entries, self.close = entries, close

    def __iter__(self) -> Listing:
        return self

    __enter__ = __iter__

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> Any:
        return next(self._entries)


class ListedAs:
    """An `os.DirEntry` with the given `path`, and the type and `stat` of another entry's target."""

    def __init__(self, entry: os.DirEntry[Any], path: Any) -> None:
        self._entry, self.name, self.path = entry, os.path.basename(path), path

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return repr(self._entry)

    def inode(self) -> int:
        return self._entry.stat().st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_dir()

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_file()

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._entry.stat()
