"""Connects to an index in PostgreSQL, which a team shares. Its tables have their own schema."""

import atexit
import json
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import lru_cache
from typing import TypeVar

from sqlalchemy import Connection, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from tfruns_py.errors import StoreError, require

URL_VARIABLE = "TFRUNS_DATABASE_URL"
SCHEMA = "tfruns"
_LOCK_KEY = int.from_bytes(b"tfruns")
#: The longest that a finished run waits for the server.
_DEADLINE_SECONDS = 10
# Timeouts for a server that has become unreachable. The URL can override them.
_TIMEOUTS = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
_REBUILD = f" It is damaged: run DROP SCHEMA {SCHEMA} CASCADE, and it will be rebuilt."
#: Advice, by the error's SQLSTATE.
_ADVICE = {
    "22P05": " It needs a database whose encoding is UTF8.",
    "42703": _REBUILD,
    "42P01": _REBUILD,
    "42P07": _REBUILD,
    "55P03": " Another process is using it: try again.",
}

T = TypeVar("T")


def database_url() -> str | None:
    return os.environ.get(URL_VARIABLE) or None


def with_postgres(url: str, work: Callable[[Connection], T], patience: float, may_wait: bool) -> T:
    """Call `work` on a connection that waits `patience` seconds for a lock."""
    engine = _engine(url, os.getpid())

    def connect_and_work() -> T:
        with engine.connect() as connection:
            connection.info["patience"] = patience
            return work(connection)

    try:
        return connect_and_work() if may_wait else _with_deadline(connect_and_work)
    except json.JSONDecodeError:
        cause, advice = "a row cannot be read", _REBUILD
    except TimeoutError as error:
        cause, advice = str(error), ""
    except DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
        advice = _ADVICE.get(getattr(error.orig, "sqlstate", ""), "")
    where = f"{engine.url.host or 'localhost'}/{engine.url.database or ''}"
    raise StoreError(
        f"Cannot use the index in PostgreSQL at {where}: {cause}.{advice} The runs are not"
        f" affected. Without {URL_VARIABLE}, a local index is used."
    )


def begin_in_postgres(connection: Connection, write: bool) -> None:
    """Begin a transaction in which, as in SQLite, writers take turns and readers see a snapshot.

    Settings are made per transaction, since behind a pooler each may get another session.
    """
    kind = (
        f"SELECT pg_advisory_xact_lock({_LOCK_KEY})"
        if write
        else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
    )
    connection.exec_driver_sql(
        f"SET LOCAL search_path = {SCHEMA}; SET LOCAL jit = off;"
        " SET LOCAL random_page_cost = 1.1;"  # or the planner prefers a full scan to an index
        " SET LOCAL extra_float_digits = 3;"  # a server may be configured to round floats
        f" SET LOCAL lock_timeout = {connection.info['patience'] * 1000:.0f}; {kind}"
    )


def create_schema(connection: Connection) -> None:
    """Create our schema if it is missing. An administrator may have made it for the user."""
    if not connection.exec_driver_sql(f"SELECT to_regnamespace('{SCHEMA}')").scalar():
        connection.exec_driver_sql(f"CREATE SCHEMA {SCHEMA}")


def _with_deadline(work: Callable[[], T]) -> T:
    """Run `work` in a thread that is abandoned on timeout. libpq has no timeout for a reply."""
    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:  # noqa: BLE001 - it is raised in the caller's thread
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    if not wait([outcome], _DEADLINE_SECONDS).done:
        raise TimeoutError(f"no answer in {_DEADLINE_SECONDS} seconds")
    return outcome.result()


@lru_cache(maxsize=4)
def _engine(text: str, pid: int) -> Engine:
    """Return this process's engine. No message quotes the URL, since it may hold a password."""
    try:
        url = make_url(text)
        is_valid = re.match(r"postgres(ql)?\b", url.drivername) and text.count("@") <= 1
    except (ArgumentError, ValueError):
        is_valid = False
    if not is_valid:
        raise StoreError(
            f"{URL_VARIABLE} must look like postgresql://user:password@host:port/database, with"
            " any @ in the password written as %40."
        )
    require("psycopg", "postgres", URL_VARIABLE, StoreError)
    # Without `client_encoding`, a database in SQL_ASCII would return bytes.
    query = {**_TIMEOUTS, **url.query, "client_encoding": "utf8"}
    url = url.set(drivername="postgresql+psycopg", query=query)
    # Statements are not prepared, since the best plan depends on which column is asked about.
    options = {"pool_size": 1, "pool_pre_ping": True, "connect_args": {"prepare_threshold": None}}
    engine = create_engine(url, **options)
    atexit.register(lambda: engine.dispose(close=os.getpid() == pid))
    return engine
