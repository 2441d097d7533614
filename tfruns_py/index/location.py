"""Where a store's index is kept."""

import hashlib
import os
import platform
from functools import cache
from pathlib import Path

import psutil

from tfruns_py.index.postgres import database_url
from tfruns_py.rundir.remote.mirror import endpoint
from tfruns_py.rundir.store import ARCHIVE, Store

# SQLite's locks cannot be trusted on these.
_NETWORK_FILE_SYSTEMS = frozenset(
    "9p afs beegfs blobfuse2 ceph cifs gcsfuse glusterfs gpfs lustre mountpoint-s3 nfs nfs4"  # noqa: SIM905
    " panfs rclone s3fs smb3 smbfs sshfs wekafs".split()
)


def database_path(store: Store) -> Path:
    """In the store, or in the user's cache where the store is read-only or on a network."""
    needed = (
        store.root,
        store.database,
        store.database.with_name(f"{store.database.name}-journal"),
    )
    is_writable = all(os.access(path, os.W_OK) or not os.path.exists(path) for path in needed)
    if is_writable and not _network_source(store.root):
        return store.database

    from platformdirs import user_cache_path

    digest = hashlib.sha256(os.fsencode(store.root)).hexdigest()[:16]
    return user_cache_path("tfruns_py") / f"{digest}.db"


def folder_name(store: Store, archived: bool) -> str:
    """What the index calls a store's folder. In a shared one, that must tell stores apart."""
    name = ARCHIVE if archived else "."
    if not database_url():
        return name
    if store.url:
        return ascii((endpoint(), store.url, name))
    return ascii((_network_source(store.root) or platform.node(), str(store.root), name))


@cache
def _network_source(folder: Path) -> str | None:
    """The server's share, for a folder on a network file system."""
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    if not mounts:
        return folder.drive if folder.drive.startswith("\\\\") else None
    mount = max(reversed(mounts), key=lambda m: len(m.mountpoint))  # a later mount hides an earlier
    kind = mount.fstype.removeprefix("fuse.")
    is_remote = kind in _NETWORK_FILE_SYSTEMS or "remote" in mount.opts.split(",")
    return mount.device or kind if is_remote else None
