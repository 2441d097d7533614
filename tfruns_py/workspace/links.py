"""Our links, each of which stands for a file or folder of the project, and their disguise.

Python learns that something is a link from just four calls. Once those report what our links
stand for, so do `os.walk`, `glob`, `resolve`, `tarfile` and all else that is built on them.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import stat
import sys
from collections.abc import Callable, Iterator
from os import lstat, readlink, scandir, stat as true_stat  # as they are before `disguise_links`
from pathlib import Path
from typing import Any

from tfruns_py.common import BYTECODE

# A way to spell a target that no script would choose, and that stays with a link that is moved.
_MARK = f"{os.sep}.{os.sep}.{os.sep}"


def make_link(link: Path, real: Path | str) -> None:
    os.symlink(os.fspath(real).replace(os.sep, _MARK, 1), link)


def target_of(path: Any) -> str:
    """Where any link points, or nothing if this is no link."""
    try:
        return os.fsdecode(readlink(path))
    except OSError:
        return ""


def stands_for(path: Any) -> Path | None:
    """The real path that one of our links stands for. None for anything else."""
    target = target_of(path)
    return Path(target) if target.startswith(_MARK) else None


def entries_below(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """All that is below `folder` but bytecode, each folder before its content. Links are leaves."""
    waiting = [folder]
    while waiting:
        with contextlib.suppress(OSError), scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.name != BYTECODE:
                    yield entry
                    waiting += [entry.path] if entry.is_dir(follow_symlinks=False) else []


@functools.cache
def disguise_links() -> None:
    """Make this process see through our links.

    Calls that take a folder's descriptor still see them. `rmtree` works that way, and the audit
    events of such calls have no path by which we could keep it out of the project.
    """
    # Some versions of Python keep these functions in classes of their own.
    holders = [
        os,
        getattr(sys.modules["pathlib"], "_NormalAccessor", None),
        getattr(sys.modules.get("glob"), "_StringGlobber", None),
    ]
    pairs: Any = {lstat: _lstat, true_stat: _stat, readlink: _readlink, scandir: _Listing}
    for original, function in pairs.items():
        replacement = _Builtin(original, function)
        name = original.__name__
        for holder in holders:
            if getattr(holder, name, None) is original:
                setattr(holder, name, replacement)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            able.update([replacement] if original in able else [])


class _Builtin:
    """Like the function that it replaces, this is pickled by name and never becomes a method."""

    def __init__(self, original: Callable[..., Any], function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._function, self._name, self.__module__ = function, original.__name__, "os"

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._function(*args, **options)

    def __reduce__(self) -> str:
        return self._name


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


class _Listing:
    """What `os.scandir` returns."""

    def __init__(self, path: Any = None) -> None:
        self._entries, self._has_paths = scandir(path), not isinstance(path, int)
        self.close = self._entries.close

    def __iter__(self) -> _Listing:
        return self

    __enter__ = __iter__

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> Any:
        entry = next(self._entries)
        is_ours = entry.is_symlink() and self._has_paths and stands_for(entry.path)
        return _Entry(entry) if is_ours else entry


class _Entry:
    """The `os.DirEntry` of one of our links, which answers for what the link stands for."""

    def __init__(self, link: os.DirEntry[Any]) -> None:
        self._link, self.name, self.path = link, link.name, link.path

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return repr(self._link)

    def inode(self) -> int:
        return self._link.stat().st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._link.is_dir()

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._link.is_file()

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._link.stat()
