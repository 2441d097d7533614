"""An index in PostgreSQL, which a team shares. Its tables are in a schema of their own."""

import atexit
import contextlib
import os
import re
from collections.abc import Iterator
from functools import lru_cache

from sqlalchemy import Connection, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from tfruns_py.errors import StoreError, require

URL_VARIABLE = "TFRUNS_DATABASE_URL"
SCHEMA = "tfruns"
_LOCK_KEY = int.from_bytes(b"tfruns")


def database_url() -> str | None:
    return os.environ.get(URL_VARIABLE) or None


@contextlib.contextmanager
def connect(url: str, patience: float) -> Iterator[Connection]:
    engine = _engine(url, os.getpid())
    try:
        with engine.connect() as connection:
            with connection.begin():
                connection.exec_driver_sql(
                    f"SET search_path = {SCHEMA}; SET lock_timeout = {patience * 1000:.0f};"
                    " SET jit = off"
                )
            yield connection
    except DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
        where = f"{engine.url.host or 'localhost'}/{engine.url.database or ''}"
        raise StoreError(
            f"Cannot use the index in PostgreSQL at {where}: {cause}. The runs are not affected."
            f" Without {URL_VARIABLE}, a local index is used."
        ) from None


def begin(connection: Connection, write: bool) -> None:
    """Begin a transaction in which, as in SQLite, writers take turns and readers see one moment."""
    if write:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK_KEY})")
    else:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")


def create_schema(connection: Connection) -> None:
    """Create our schema if it is missing. An administrator may have made it for the user."""
    if not connection.exec_driver_sql(f"SELECT to_regnamespace('{SCHEMA}')").scalar():
        connection.exec_driver_sql(f"CREATE SCHEMA {SCHEMA}")


@lru_cache(maxsize=4)
def _engine(text: str, pid: int) -> Engine:
    """This process's engine. No message quotes the URL, since any part may be a password."""
    try:
        url = make_url(text)
        is_sound = re.match(r"postgres(ql)?\b", url.drivername) and text.count("@") <= 1
    except (ArgumentError, ValueError):
        is_sound = False
    if not is_sound:
        raise StoreError(
            f"{URL_VARIABLE} must look like postgresql://user:password@host:port/database, with"
            " any @ in the password written as %40."
        )
    require("psycopg", "postgres", URL_VARIABLE, StoreError)
    url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "5", **url.query})
    # Statements are not prepared, since the best plan depends on which column is asked about.
    options = {"pool_size": 1, "pool_pre_ping": True, "connect_args": {"prepare_threshold": None}}
    engine = create_engine(url, **options)
    atexit.register(lambda: engine.dispose(close=os.getpid() == pid))
    return engine
