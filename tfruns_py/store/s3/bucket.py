"""Reads and writes the files under one S3 prefix. Every call returns or raises `StoreError`.

Credentials, the endpoint and retries are left to the AWS client. This module adds a time limit,
since the client waits for ever on a server that stops accepting an upload.

S3 cannot append to an object. So the newest bytes of a growing file are stored as *pieces*: hidden
objects beside it, each named for its offset. `Bucket` shows such a file as one whole.
"""

import contextlib
import contextvars
import hashlib
import logging
import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tfruns_py.common import META, replacing
from tfruns_py.errors import StoreError

T = TypeVar("T")
R = TypeVar("R")

#: How long a call may make no progress, including its retries.
PATIENCE_SECONDS = 30
#: A large upload goes in parts of this size. Progress shows only when a part is complete.
_PART_BYTES = 16 * 2**20
_MOST_PARTS = 10_000
_PIECE = re.compile(r"(.*\.tfruns-piece\.\w+)\.(\d+)", re.DOTALL)
_SLOWEST_BYTES_A_SECOND = 50_000
_REQUESTS_AT_ONCE = 16
_AWS_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
}

_stop_events = contextvars.ContextVar[tuple[threading.Event, ...]]("stop_signs", default=())
#: By process id, since a fork may inherit a lock that is held.
_client_locks: dict[int, threading.Lock] = {}


class NoSuchObject(StoreError):
    """The object or its bucket does not exist."""


class ObjectChanged(StoreError):
    """A conditional write was refused, because another writer came first."""


class Stored(NamedTuple):
    size: int
    version: str
    #: For each object that holds part of the file: its name, and that part's start and end.
    spans: list[tuple[str, int, int]]


class Bucket:
    def __init__(self, url: str) -> None:
        self.url, self._endpoint = url, endpoint()
        self._name, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/".lstrip("/")

    def objects(self, folder: str = "") -> dict[str, Stored]:
        """List the files below `folder`, which ends in a slash. Unsafe names are left out."""
        whole, pieces = {}, defaultdict(list)
        for name, entry in self._entries(folder).items():
            if piece := _PIECE.fullmatch(name):
                pieces[piece[1]].append((int(piece[2]), entry["Size"], folder + name))
            else:
                whole[name] = entry
        found = {}
        for name, entry in whole.items():
            size, spans = entry["Size"], [(folder + name, 0, entry["Size"])]
            for start, length, key in sorted(pieces.get(_piece_prefix(name), ())) if pieces else ():
                if start <= size < start + length:
                    size = start + length
                    spans.append((key, start, size))
            found[name] = Stored(size, entry["ETag"], spans)
        return found

    def folders(self) -> set[str]:
        found = self._list("CommonPrefixes", Prefix=self._prefix, Delimiter="/")
        return set(filter(_is_safe, (entry["Prefix"][len(self._prefix) : -1] for entry in found)))

    def download(self, name: str, file: Path, size: int) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(NoSuchObject), replacing(file) as draft:
            self._call("_get_file", self._path(name), str(draft), size=size, chunksize=_PART_BYTES)
            if not name.startswith(META):  # scripts may find their last checkpoint by mtime
                with contextlib.suppress(KeyError, ValueError, OverflowError):
                    metadata = self._object("head_object", name)["Metadata"]
                    os.utime(draft, (float(metadata["mtime"]),) * 2)
                    draft.chmod(draft.stat().st_mode & (int(metadata["mode"], 8) | 0o600))

    def download_rest(self, name: str, file: Path, stored: Stored) -> None:
        """Append the new bytes in place, since TensorBoard does not follow a replaced file."""
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        try:
            with file.open("r+b") as copy:
                for key, offset, last in stored.spans:
                    for at in range(copy.seek(0, os.SEEK_END), last, _PART_BYTES):
                        size = min(last - at, _PART_BYTES)
                        span = {"start": at - offset, "end": at - offset + size}
                        copy.write(self._call("_cat_file", self._path(key), size=size, **span))
        except NoSuchObject:  # the writer has merged some pieces since they were listed
            if (now := self.objects().get(name, stored)) != stored:
                self.download_rest(name, file, now)

    def upload(self, file: Path, name: str, size: int) -> None:
        part = max(_PART_BYTES, size // _MOST_PARTS + 1)
        options = {"size": size, "chunksize": part, "max_concurrency": 4}
        written = {"mtime": repr(file.stat().st_mtime), "mode": f"{file.stat().st_mode & 0o777:o}"}
        self._call("_put_file", str(file), self._path(name), Metadata=written, **options)

    def upload_piece(self, file: Path, name: str, start: int, end: int) -> None:
        with file.open("rb") as source:
            source.seek(start)
            self.write(piece_name(name, start), source.read(end - start))

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(NoSuchObject):
            return bytes(self._call("_cat_file", self._path(name)))
        return None

    def write(self, name: str, content: bytes) -> None:
        self._call("_pipe_file", self._path(name), content, size=len(content))

    def swap(self, name: str, old: bytes, new: bytes) -> bool:
        """Replace an object if it holds `old`. Of several that try at once, one succeeds."""
        version = self._object("head_object", name)["ETag"]
        if self.read(name) != old:
            return False
        for spelling in (version, version.strip('"')):  # Ceph and Spaces want no quotes
            with contextlib.suppress(ObjectChanged):
                self._object("put_object", name, Body=new, IfMatch=spelling)
                return True
        if (now := self.read(name)) == old:
            raise StoreError(
                f"Cannot use {self.url}: its server refuses a conditional write (If-Match) to an"
                " object that has not changed. That write keeps two machines from resuming one run."
            )
        return now == new  # our write succeeded, its reply was lost, and the retry failed

    def remove(self, names: Iterable[str]) -> None:
        in_parallel(lambda name: self._object("delete_object", name), names)

    def remove_pieces(self) -> None:
        self.remove(filter(_PIECE.fullmatch, self._entries("")))

    def remove_folder(self, folder: str) -> None:
        self.remove(folder + name for name in self._entries(folder))

    def _entries(self, folder: str) -> dict[str, dict[str, Any]]:
        listed = self._list("Contents", Prefix=self._prefix + folder)
        found = {entry["Key"][len(self._prefix + folder) :]: entry for entry in listed}
        return {name: entry for name, entry in found.items() if _is_safe(name)}

    def _list(self, part: str, **options: Any) -> Iterator[dict[str, Any]]:
        """Call S3's listing directly, since fsspec would report a missing bucket as empty."""
        while True:
            page = self._call("_call_s3", "list_objects_v2", Bucket=self._name, **options)
            yield from page.get(part, ())
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _object(self, operation: str, name: str, **options: Any) -> Any:
        key = self._prefix + name
        return self._call("_call_s3", operation, Bucket=self._name, Key=key, **options)

    def _path(self, name: str) -> str:
        return f"{self._name}/{self._prefix}{name}"

    def _call(self, method: str, *args: Any, size: int = 0, **options: Any) -> Any:
        """Run a coroutine method of s3fs, with a time limit that allows for `size` bytes."""
        import asyncio

        from botocore.exceptions import NoCredentialsError
        from fsspec.callbacks import Callback

        progress = Callback()
        options |= {"callback": progress} if method in ("_get_file", "_put_file") else {}
        patience = PATIENCE_SECONDS + min(size, 2 * _PART_BYTES) / _SLOWEST_BYTES_A_SECOND
        try:
            with _client_locks.setdefault(os.getpid(), threading.Lock()):
                s3, connecting = _client(_settings(), os.getpid())
            if not wait([connecting], PATIENCE_SECONDS).done:
                raise TimeoutError(
                    f"No answer in {PATIENCE_SECONDS} seconds while looking for credentials"
                )
            connecting.result()
            if endpoint() != self._endpoint:  # checked last: a script may change AWS_PROFILE
                raise ConnectionError("the AWS settings now name another server")
            future = asyncio.run_coroutine_threadsafe(
                getattr(s3, method)(*args, **options), s3.loop
            )
            try:
                moved, since = 0, time.monotonic()
                while not wait([future], timeout=0.1).done:
                    if progress.value != moved:
                        moved, since = progress.value, time.monotonic()
                    is_stopped = any(event.is_set() for event in _stop_events.get())
                    if time.monotonic() - since > patience or is_stopped:
                        raise TimeoutError(f"No answer in {time.monotonic() - since:.0f} seconds")
                return future.result()
            finally:
                future.cancel()
        except FileNotFoundError as error:
            raise NoSuchObject(f"Cannot use {self.url}: {_cause(error)}.") from None
        except Exception as error:  # noqa: BLE001 - expired credentials raise five classes
            answer = getattr(error.__cause__, "response", None) or {}
            if answer.get("ResponseMetadata", {}).get("HTTPStatusCode") in (409, 412):
                raise ObjectChanged(f"Cannot use {self.url}: {_cause(error)}.") from None
            _client.cache_clear()  # the next client loads the credentials again
            is_refused = isinstance(error, PermissionError) and not error.filename
            is_denied = is_refused or isinstance(error, NoCredentialsError)
            hint = " Check your AWS credentials and their permissions." if is_denied else ""
            raise StoreError(f"Cannot use {self.url}: {_cause(error)}.{hint}") from None


def piece_name(name: str, start: int) -> str:
    return f"{_piece_prefix(name)}.{start}"


def _piece_prefix(name: str) -> str:
    """Hash the file's name, or TensorBoard would mistake a piece for an event file."""
    folder, slash, base = name.rpartition("/")
    return f"{folder}{slash}.tfruns-piece.{hashlib.sha256(os.fsencode(base)).hexdigest()[:12]}"


def _is_safe(name: str) -> bool:
    is_drive = os.name == "nt" and ":" in name
    return not is_drive and not {"", ".", ".."} & set(name.replace("\\", "/").split("/"))


@contextlib.contextmanager
def stopped_by(event: threading.Event) -> Iterator[None]:
    """Make the S3 calls in this block and its `in_parallel` threads fail once `event` is set."""
    token = _stop_events.set((*_stop_events.get(), event))
    try:
        yield
    finally:
        _stop_events.reset(token)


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
    """Return the S3 server that the environment or the AWS profile names. Empty for Amazon's."""
    return _endpoint(_settings())


def _cause(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__


def _settings() -> tuple[object, ...]:
    """Return a cache key that changes with the user's AWS settings, which a client reads once."""
    found: list[object] = [(name, os.getenv(name)) for name in os.environ if name[:4] == "AWS_"]
    for variable, default in _AWS_FILES.items():
        with contextlib.suppress(OSError):
            stat = os.stat(os.path.expanduser(os.environ.get(variable, default)))
            found.append((stat.st_ino, stat.st_size, stat.st_mtime_ns))
    return tuple(found)


@lru_cache(maxsize=8)
def _endpoint(settings: tuple[object, ...]) -> str:
    """Look the endpoint up as botocore does. It has no public way short of making a client."""
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    named = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
    with contextlib.suppress(BotoCoreError):  # the first S3 call reports a missing profile
        session = Session()
        if session.get_config_variable("ignore_configured_endpoint_urls"):
            return ""
        profile = session.get_scoped_config()
        services = session.full_config.get("services", {}).get(profile.get("services"), {})
        return str(named or (profile | services.get("s3", {})).get("endpoint_url", ""))
    return named


@lru_cache(maxsize=8)
def _client(settings: tuple[object, ...], pid: int) -> tuple[Any, Future[Any]]:
    """Return a client and the future of its connection. New settings or a fork get a new client.

    Connecting is slow, so all threads wait for this one future instead of each making a session.
    """
    import asyncio

    import fsspec

    log = logging.getLogger("aiobotocore")  # it would print tracebacks for expired credentials
    log.handlers = log.handlers or [logging.NullHandler()]
    limits = {"connect_timeout": 5, "read_timeout": 10, "max_pool_connections": _REQUESTS_AT_ONCE}
    s3 = fsspec.filesystem(
        "s3", skip_instance_cache=True, use_listings_cache=False, config_kwargs=limits
    )
    s3.retries = 1  # the AWS client retries already
    return s3, asyncio.run_coroutine_threadsafe(s3.set_session(), s3.loop)
