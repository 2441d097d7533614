"""File locks between processes, which also work on cluster disks that have no kernel locks."""

import contextlib
import errno
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfruns_py.display import notice

#: Errors that mean "no locks": from NFS without a lock daemon, Lustre without `flock`, FUSE, and
#: Cray's DVS (524, which has no name).
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)
_QUIET_SECONDS = 10


@contextlib.contextmanager
def locked(file: Path) -> Iterator[None]:
    """Hold the kernel's lock on a file. On a disk without locks, use a marker file instead."""
    from filelock import FileLock, SoftFileLock, Timeout

    file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(file) if has_locks(file) else SoftFileLock(f"{file}.held")
    try:
        held = lock.acquire(_QUIET_SECONDS if isinstance(lock, SoftFileLock) else -1)
    except Timeout:  # a holder that was killed on another machine cannot be detected
        notice(f"Waiting for {lock.lock_file}. If the command that made it is gone, delete it.")
        held = lock.acquire()
    with held:
        yield


def has_locks(near: Path) -> bool:
    """Whether the disk of this path supports both `flock` and SQLite's POSIX locks.

    Never pass a file that SQLite locks: closing it here would release SQLite's locks.
    """
    if sys.platform == "win32":
        return True
    import fcntl

    folder = next(filter(Path.is_dir, near.parents))
    try:
        with near.open("rb") if near.exists() else tempfile.TemporaryFile(dir=folder) as probe:
            for lock in (fcntl.lockf, fcntl.flock):
                lock(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
                lock(probe, fcntl.LOCK_UN)
    except OSError as error:
        return error.errno not in _NO_LOCKS
    return True
