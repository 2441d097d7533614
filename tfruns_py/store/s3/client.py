"""Calls to S3 that always end: with an answer, or with a `StoreError` that names the cause.

Keys, the server and the rules for retrying are the AWS client's own. What is added here is a limit
on waiting, since the client waits for ever on a server that takes no more of an upload.
"""

import contextlib
import contextvars
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from functools import lru_cache
from typing import Any, TypeVar

from tfruns_py.errors import StoreError

T = TypeVar("T")
R = TypeVar("R")

#: How long a call may get nowhere, with all its retries.
PATIENCE_SECONDS = 30
#: A large upload goes in parts, and only the end of one shows that it is getting anywhere.
PART_BYTES = 16 * 2**20
_SLOWEST_BYTES_A_SECOND = 50_000
_REQUESTS_AT_ONCE = 16
_AWS_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
}

_stop_signs = contextvars.ContextVar[tuple[threading.Event, ...]]("stop_signs", default=())
#: By process id, since a fork may inherit a lock that is held.
_client_locks: dict[int, threading.Lock] = {}


class NoSuchObject(StoreError):
    """The object or its bucket is not there."""


class ObjectChanged(StoreError):
    """A write on condition was refused, since another came first."""


def call(url: str, server: str, method: str, *args: Any, size: int = 0, **options: Any) -> Any:
    """Await a coroutine method of s3fs. One that moves `size` bytes gets the time for that."""
    import asyncio

    from botocore.exceptions import NoCredentialsError
    from fsspec.callbacks import Callback

    progress = Callback()
    options |= {"callback": progress} if method in ("_get_file", "_put_file") else {}
    patience = PATIENCE_SECONDS + min(size, 2 * PART_BYTES) / _SLOWEST_BYTES_A_SECOND
    try:
        with _client_locks.setdefault(os.getpid(), threading.Lock()):
            s3, connecting = _client(_settings(), os.getpid())
        if not wait([connecting], PATIENCE_SECONDS).done:
            raise TimeoutError(f"No answer in {PATIENCE_SECONDS} seconds while looking for keys")
        connecting.result()
        if endpoint() != server:  # asked last, since a script may set AWS_PROFILE at any moment
            raise ConnectionError("the AWS settings now name another server")
        future = asyncio.run_coroutine_threadsafe(getattr(s3, method)(*args, **options), s3.loop)
        try:
            moved, since = 0, time.monotonic()
            while not wait([future], timeout=0.1).done:
                if progress.value != moved:
                    moved, since = progress.value, time.monotonic()
                if time.monotonic() - since > patience or _must_stop():
                    raise TimeoutError(f"No answer in {time.monotonic() - since:.0f} seconds")
            return future.result()
        finally:
            future.cancel()
    except FileNotFoundError as error:
        raise NoSuchObject(f"Cannot use {url}: {_cause(error)}.") from None
    except Exception as error:  # noqa: BLE001 - for stale keys alone, the client has five classes
        answer = getattr(error.__cause__, "response", None) or {}
        if answer.get("ResponseMetadata", {}).get("HTTPStatusCode") in (409, 412):
            raise ObjectChanged(f"Cannot use {url}: {_cause(error)}.") from None
        _client.cache_clear()  # the next one looks for keys anew
        is_refused = isinstance(error, PermissionError) and not error.filename
        is_about_keys = is_refused or isinstance(error, NoCredentialsError)
        hint = " Check your AWS credentials, and what they may do." if is_about_keys else ""
        raise StoreError(f"Cannot use {url}: {_cause(error)}.{hint}") from None


@contextlib.contextmanager
def stopped_by(sign: threading.Event) -> Iterator[None]:
    """Have the calls in this block, and in the threads of its `in_parallel`, fail at `sign`."""
    token = _stop_signs.set((*_stop_signs.get(), sign))
    try:
        yield
    finally:
        _stop_signs.reset(token)


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map `work` over `items` in threads. The first error stops the others, and is raised."""
    if len(items := list(items)) < 2:
        return list(map(work, items))
    pool, is_over = ThreadPoolExecutor(_REQUESTS_AT_ONCE), threading.Event()
    try:
        with stopped_by(is_over):
            futures = [pool.submit(contextvars.copy_context().run, work, item) for item in items]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        return [future.result() for future in futures]
    finally:
        is_over.set()
        pool.shutdown(cancel_futures=True)


def endpoint() -> str:
    """The server that the environment or the AWS profile names. It is empty for Amazon's."""
    return _endpoint(_settings())


def _must_stop() -> bool:
    return any(sign.is_set() for sign in _stop_signs.get())


def _cause(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__


def _settings() -> tuple[object, ...]:
    """What changes when the user's AWS settings do. A client reads them only once."""
    found: list[object] = [(name, os.getenv(name)) for name in os.environ if name[:4] == "AWS_"]
    for variable, default in _AWS_FILES.items():
        with contextlib.suppress(OSError):
            stat = os.stat(os.path.expanduser(os.environ.get(variable, default)))
            found.append((stat.st_ino, stat.st_size, stat.st_mtime_ns))
    return tuple(found)


@lru_cache(maxsize=8)
def _endpoint(settings: tuple[object, ...]) -> str:
    """In botocore's order. It has no public way to ask, short of making a client."""
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    named = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
    with contextlib.suppress(BotoCoreError):  # the first call tells of a missing profile
        session = Session()
        if session.get_config_variable("ignore_configured_endpoint_urls"):
            return ""
        profile = session.get_scoped_config()
        services = session.full_config.get("services", {}).get(profile.get("services"), {})
        return str(named or (profile | services.get("s3", {})).get("endpoint_url", ""))
    return named


@lru_cache(maxsize=8)
def _client(settings: tuple[object, ...], pid: int) -> tuple[Any, Future[Any]]:
    """A client, which is made anew when the settings change and after a fork, and its connecting.

    That is slow, so threads wait for the same one. Left alone, each would make its own session.
    """
    import asyncio

    import fsspec

    log = logging.getLogger("aiobotocore")  # which would print a traceback for each stale key
    log.handlers = log.handlers or [logging.NullHandler()]
    limits = {"connect_timeout": 5, "read_timeout": 10, "max_pool_connections": _REQUESTS_AT_ONCE}
    s3 = fsspec.filesystem(
        "s3", skip_instance_cache=True, use_listings_cache=False, config_kwargs=limits
    )
    s3.retries = 1  # or it would repeat each of the AWS client's rounds of tries
    return s3, asyncio.run_coroutine_threadsafe(s3.set_session(), s3.loop)
