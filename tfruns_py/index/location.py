"""Where a store's index is kept."""

import hashlib
import os
from functools import cache
from pathlib import Path

import psutil

from tfruns_py.rundir.store import Store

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
    if is_writable and not _is_on_network(store.root):
        return store.database

    from platformdirs import user_cache_path

    digest = hashlib.sha256(os.fsencode(store.root)).hexdigest()[:16]
    return user_cache_path("tfruns_py") / f"{digest}.db"


@cache
def _is_on_network(folder: Path) -> bool:
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    if not mounts:
        return folder.drive.startswith("\\\\")
    mount = max(reversed(mounts), key=lambda m: len(m.mountpoint))  # a later mount hides an earlier
    return mount.fstype.removeprefix(
        "fuse."
    ) in _NETWORK_FILE_SYSTEMS or "remote" in mount.opts.split(",")
