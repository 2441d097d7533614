"""Where a store's SQLite index goes: on a disk of this machine, whose locks can be trusted."""

import getpass
import hashlib
import os
import platform
import tempfile
from functools import cache
from pathlib import Path

import psutil

from tfruns_py.common import INDEX
from tfruns_py.errors import StoreError
from tfruns_py.store import Store, has_locks

_NETWORK_FILE_SYSTEMS = frozenset(
    "9p afs beegfs blobfuse2 ceph ceph-fuse cifs dvs gcsfuse gfs2 glusterfs gpfs juicefs"  # noqa: SIM905
    " lustre mountpoint-s3 nfs nfs4 ocfs2 panfs pvfs2 rclone s3fs smb3 smbfs sshfs wekafs".split()
)
# These may stand for anything: a mount that is yet to be made, a program, or a VM's host.
_MAY_BE_REMOTE = frozenset(["autofs", "fuse", "vboxsf", "virtiofs"])
_LOCAL_FUSE = frozenset(["encfs", "fuse-overlayfs", "gocryptfs", "mergerfs"])


def database_path(store: Store) -> Path:
    """The SQLite file: in the store, or else in the cache, or else in a temporary folder."""
    if _can_hold(inside := store.root / INDEX):
        return inside

    from platformdirs import user_cache_path

    name = f"{hashlib.sha256(os.fsencode(store.root)).hexdigest()[:16]}.db"
    if _can_hold(cached := user_cache_path("tfruns_py").resolve() / name):
        return cached
    choices = [Path(folder).resolve() for folder in (tempfile.gettempdir(), "/var/tmp")]
    temporary = next((folder for folder in choices if _can_hold(folder / name)), choices[0])
    if not has_locks(temporary / f"{name}-journal"):
        raise StoreError(
            f"The index needs file locks, and there are none in {store.root}, in the cache or in"
            f" {temporary}. The runs are not affected. Set TMPDIR to a folder on a local disk."
        )
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return _private(temporary / f"tfruns_py-{user}-{platform.node()}") / name


@cache
def file_server(folder: Path) -> str | None:
    """What serves a folder on a network file system. It is this host, if that cannot be told."""
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    if not mounts:
        return folder.drive if folder.drive.startswith("\\\\") else None
    mount = max(reversed(mounts), key=lambda m: len(m.mountpoint))  # a later mount hides an earlier
    family, kind = mount.fstype.partition(".")[0], mount.fstype.removeprefix("fuse.")
    names_a_server = ":/" in mount.device or mount.device.startswith("//")
    if kind in _NETWORK_FILE_SYSTEMS or names_a_server or "remote" in mount.opts.split(","):
        return mount.device or kind
    return platform.node() if family in _MAY_BE_REMOTE and kind not in _LOCAL_FUSE else None


def _can_hold(file: Path) -> bool:
    folder = next(filter(os.path.exists, file.parents))
    journal = Path(f"{file}-journal")
    needed = [path for path in (folder, file, journal) if os.path.exists(path)]
    is_writable = folder.is_dir() and all(os.access(path, os.W_OK) for path in needed)
    return is_writable and not file_server(file.parent) and has_locks(journal)


def _private(folder: Path) -> Path:
    """Make a folder that only this user can use, in a place where anyone may write."""
    try:
        folder.mkdir(0o700, exist_ok=True)
        is_own = not hasattr(os, "getuid") or folder.lstat().st_uid == os.getuid()
    except OSError as error:
        raise StoreError(f"Cannot keep an index in {folder}: {error.strerror}.") from None
    if not is_own:
        raise StoreError(f"Cannot keep an index in {folder}, which is another user's. Set TMPDIR.")
    return folder
