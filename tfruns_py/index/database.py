"""Finds and opens a store's index: transactions, upgrades, and recovery from damage.

An SQLite index is always put on a local disk, since locks on network disks cannot be trusted.
"""

import contextlib
import getpass
import hashlib
import json
import os
import platform
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import psutil
from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from tfruns_py.common import ARCHIVE, INDEX
from tfruns_py.display import notice
from tfruns_py.errors import StoreError
from tfruns_py.index.postgres import begin_in_postgres, create_schema, database_url, with_postgres
from tfruns_py.index.schema import REVISION, alembic_version, metadata
from tfruns_py.store import Store, has_locks

if TYPE_CHECKING:
    from alembic.config import Config


T = TypeVar("T")

LOCK_SECONDS = 60
_OLDEST_SQLITE = 3, 32  # older versions allow only 999 parameters in a statement
# The errors of a connection whose file another process has moved.
_FILE_MOVED_CODES = ("SQLITE_READONLY_DBMOVED", "SQLITE_IOERR")
#: Advice, by the start of SQLite's error code. Deleting the index would fix none of these.
_ADVICE = {
    "SQLITE_BUSY": " Another process is using it: try again.",
    "SQLITE_FULL": " Make room on its disk.",
    "SQLITE_CANTOPEN": " Check who may read and write it and its folder.",
}
_NETWORK_FILE_SYSTEMS = frozenset(
    "9p afs beegfs blobfuse2 ceph ceph-fuse cifs dvs gcsfuse gfs2 glusterfs gpfs juicefs"  # noqa: SIM905
    " lustre mountpoint-s3 nfs nfs4 ocfs2 panfs pvfs2 rclone s3fs smb3 smbfs sshfs wekafs".split()
)
# File systems that may or may not be on a network: automounts, FUSE, and a VM's shared folders.
_MAY_BE_REMOTE = frozenset(["autofs", "fuse", "vboxsf", "virtiofs"])
_LOCAL_FUSE = frozenset(["encfs", "fuse-overlayfs", "gocryptfs", "mergerfs"])


def with_index(store: Store, work: Callable[[Connection], T], patience: float = LOCK_SECONDS) -> T:
    """Call `work` on the store's index, and again on a new index if that one proves damaged."""
    if url := database_url():

        def upgrade_and_work(connection: Connection) -> T:
            _upgrade(connection, "in PostgreSQL")
            return work(connection)

        return with_postgres(url, upgrade_and_work, patience, may_wait=patience >= LOCK_SECONDS)
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StoreError(
            f"The index needs SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or later, and this Python"
            f" has {sqlite3.sqlite_version}. The runs are not affected. Use a Python that brings"
            " its own SQLite, as conda's and uv's do."
        )
    path = database_path(store)
    for _ in range(3):
        inode = _inode(path)
        try:
            if path.parent != store.root:
                path.parent.mkdir(parents=True, exist_ok=True)
            with _engine(path, patience).connect() as connection:
                _upgrade(connection, path)
                return work(connection)
        except (DBAPIError, json.JSONDecodeError) as error:
            fault = getattr(error, "orig", error)
        code = getattr(fault, "sqlite_errorname", "")
        if _is_damage(fault, path):
            if _inode(path) == inode:  # otherwise another process has replaced it already
                _set_aside(path, fault)
        elif not code.startswith(_FILE_MOVED_CODES):
            break
    advice = "".join(text for start, text in _ADVICE.items() if code.startswith(start))
    raise StoreError(f"Cannot use the index {path}: {fault}. The runs are not affected.{advice}")


@contextlib.contextmanager
def transaction(connection: Connection, *, write: bool = False) -> Iterator[None]:
    """Open a transaction. A writer locks at once, since SQLite waits for a lock only then."""
    with connection.begin():
        if is_sqlite(connection):
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        else:
            begin_in_postgres(connection, write)
        yield


def is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    package = Path(__file__).parents[1]
    installed = package / "_migrations"
    folder = installed if installed.is_dir() else package.parent / "migrations"
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return config


@lru_cache(maxsize=32)
def _engine(path: Path, patience: float) -> Engine:
    """Return an engine with no pool, so that a fork or a replaced file does no harm."""

    def connect() -> sqlite3.Connection:
        return sqlite3.connect(path, timeout=patience, isolation_level=None)

    return create_engine("sqlite://", creator=connect, poolclass=NullPool)


def _upgrade(connection: Connection, path: Path | str) -> None:
    with transaction(connection):
        revision = _revision(connection)
    if revision is not None and revision > REVISION:
        raise StoreError(
            f"The index {path} is from a newer tfruns_py (schema {revision}; this one knows"
            f" {REVISION}). It was left as it is. Upgrade tfruns_py to use this store."
        )
    if is_sqlite(connection):
        with connection.begin():
            # WAL is unreadable in a read-only folder. The default mode creates and deletes the
            # journal file, which would make the store's folder look changed.
            connection.exec_driver_sql("PRAGMA journal_mode=TRUNCATE")
    if revision != REVISION:
        with transaction(connection, write=True):
            revision = _revision(connection)  # another process may have upgraded it
            if revision is None:
                _create(connection)
            elif revision != REVISION:
                from alembic import command

                command.upgrade(alembic_config(connection), "head")


def _create(connection: Connection) -> None:
    """Create the current schema directly, which is much quicker than running every migration."""
    if not is_sqlite(connection):
        create_schema(connection)
    metadata.create_all(connection, checkfirst=False)
    connection.execute(alembic_version.insert().values(version_num=REVISION))


def _revision(connection: Connection) -> str | None:
    if connection.dialect.has_table(connection, alembic_version.name):
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    return None


def _is_damage(fault: BaseException | None, path: Path) -> bool:
    code = getattr(fault, "sqlite_errorname", None)
    if code is None:  # Python itself could not decode a value
        return isinstance(fault, sqlite3.OperationalError | json.JSONDecodeError)
    if code != "SQLITE_ERROR":
        return bool(code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")))
    # That code can mean a missing table or a bad statement, so check that all tables are there.
    try:
        with _engine(path, LOCK_SECONDS).connect() as connection:
            for table in metadata.tables.values():
                connection.execute(table.select().limit(0))
            return _revision(connection) != REVISION
    except DBAPIError as error:
        return getattr(error.orig, "sqlite_errorname", None) == "SQLITE_ERROR"


def _inode(path: Path) -> int | None:
    with contextlib.suppress(OSError):
        return path.stat().st_ino
    return None


def _set_aside(path: Path, fault: object) -> None:
    aside = path.with_name(f"{path.name}.damaged")
    try:
        path.replace(aside)
    except FileNotFoundError:
        return
    except OSError as error:
        raise StoreError(
            f"The index {path} is damaged ({fault}), and cannot be moved aside: {error.strerror}."
            " The runs are not affected. Once that file is deleted, it will be rebuilt."
        ) from None
    notice(f"The index is damaged ({fault}), and will be rebuilt. The old one is {aside}.")


def folder_name(store: Store, archived: bool) -> str:
    """Return the index's name for a store's folder. In PostgreSQL it identifies the store too."""
    name = ARCHIVE if archived else "."
    if not database_url():
        return name
    address = store.address() or (_file_server(store.root) or platform.node(), str(store.root))
    return ascii((*address, name))


def database_path(store: Store) -> Path:
    """Choose the SQLite file: in the store, or else the user's cache, or a temporary folder."""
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
    return _private_folder(temporary / f"tfruns_py-{user}-{platform.node()}") / name


@cache
def _file_server(folder: Path) -> str | None:
    """Return the server of a folder on a network disk, or this host if unsure. None if local."""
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
    """Whether an index can be at this path: it must be writable and local, and have locks."""
    folder = next(filter(os.path.exists, file.parents))
    journal = Path(f"{file}-journal")
    needed = [path for path in (folder, file, journal) if os.path.exists(path)]
    is_writable = folder.is_dir() and all(os.access(path, os.W_OK) for path in needed)
    return is_writable and not _file_server(file.parent) and has_locks(journal)


def _private_folder(folder: Path) -> Path:
    """Create a folder that only this user can use, inside a world-writable one."""
    try:
        folder.mkdir(0o700, exist_ok=True)
        is_own = not hasattr(os, "getuid") or folder.lstat().st_uid == os.getuid()
    except OSError as error:
        raise StoreError(f"Cannot keep an index in {folder}: {error.strerror}.") from None
    if not is_own:
        raise StoreError(f"Cannot keep an index in {folder}, which is another user's. Set TMPDIR.")
    return folder
