"""Finds and opens a store's index: transactions, upgrades, and recovery from damage."""

import contextlib
import json
import platform
import sqlite3
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from tfruns_py.common import ARCHIVE
from tfruns_py.display import notice
from tfruns_py.errors import StoreError
from tfruns_py.index import postgres
from tfruns_py.index.location import database_path, file_server
from tfruns_py.index.postgres import database_url
from tfruns_py.index.schema import REVISION, metadata
from tfruns_py.store import Store

if TYPE_CHECKING:
    from alembic.config import Config


T = TypeVar("T")

LOCK_SECONDS = 60
_OLDEST_SQLITE = 3, 32  # before which a statement could have only 999 parameters
# What a connection reports when another process has moved the file from under it.
_SIGNS_OF_A_MOVE = ("SQLITE_READONLY_DBMOVED", "SQLITE_IOERR")
#: What helps, by the start of SQLite's code. Deleting the index would cure none of these.
_ADVICE = {
    "SQLITE_BUSY": " Another process is using it: try again.",
    "SQLITE_FULL": " Make room on its disk.",
    "SQLITE_CANTOPEN": " Check who may read and write it and its folder.",
}


def with_index(store: Store, work: Callable[[Connection], T], patience: float = LOCK_SECONDS) -> T:
    """Call `work` on the store's index, and again on a new index if that one proves damaged."""
    if url := database_url():

        def upgrade_and_work(connection: Connection) -> T:
            _upgrade(connection, "in PostgreSQL")
            return work(connection)

        return postgres.use(url, upgrade_and_work, patience, may_wait=patience >= LOCK_SECONDS)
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
            if _inode(path) == inode:  # or else another process has seen to it
                _set_aside(path, fault)
        elif not code.startswith(_SIGNS_OF_A_MOVE):
            break
    advice = "".join(text for start, text in _ADVICE.items() if code.startswith(start))
    raise StoreError(f"Cannot use the index {path}: {fault}. The runs are not affected.{advice}")


@contextlib.contextmanager
def transaction(connection: Connection, *, write: bool = False) -> Iterator[None]:
    """A transaction. A writer takes its lock at once, since SQLite waits for it only then."""
    with connection.begin():
        if is_sqlite(connection):
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        else:
            postgres.begin(connection, write)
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
    """An engine with no pool, so that a fork or a replaced file does no harm."""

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
            # Not WAL, which is unreadable in a read-only folder. And not the default, where the
            # journal's coming and going would make the store's folder look changed.
            connection.exec_driver_sql("PRAGMA journal_mode=TRUNCATE")
    if revision != REVISION:
        from alembic import command

        with transaction(connection, write=True):
            if _revision(connection) == REVISION:  # another process has seen to it
                return
            if not is_sqlite(connection):
                postgres.create_schema(connection)
            command.upgrade(alembic_config(connection), "head")


def _revision(connection: Connection) -> str | None:
    if connection.dialect.has_table(connection, "alembic_version"):
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    return None


def _is_damage(fault: BaseException | None, path: Path) -> bool:
    code = getattr(fault, "sqlite_errorname", None)
    if code is None:  # Python itself could not decode a value
        return isinstance(fault, sqlite3.OperationalError | json.JSONDecodeError)
    if code != "SQLITE_ERROR":
        return bool(code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")))
    # That code stands for a missing table and for a bad statement alike, so see if all is there.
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
    """What the index calls a store's folder. In a shared one, that must tell stores apart."""
    name = ARCHIVE if archived else "."
    if not database_url():
        return name
    address = store.address() or (file_server(store.root) or platform.node(), str(store.root))
    return ascii((*address, name))
