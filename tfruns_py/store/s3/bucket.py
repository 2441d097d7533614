"""The objects under one prefix, with every fault as one clear message."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tfruns_py.errors import StoreError
from tfruns_py.layout import replacing

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 16
_CHUNK_BYTES = 32 * 2**20
_SMALLEST_PART = 5 * 2**20  # S3 can add to an object only by copying it as a part


class Stored(NamedTuple):
    size: int
    version: str


class Bucket:
    def __init__(self, url: str) -> None:
        self.url = url
        self._name, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/".lstrip("/")

    def objects(self, folder: str = "") -> dict[str, Stored]:
        """The objects below `folder`, which ends in a slash, less any with `..` in its name."""
        found = {
            entry["Key"][len(self._prefix + folder) :]: Stored(entry["Size"], entry["ETag"])
            for entry in self._list("Contents", Prefix=self._prefix + folder)
        }
        return {name: stored for name, stored in found.items() if _is_plain(name)}

    def folders(self) -> set[str]:
        found = self._list("CommonPrefixes", Prefix=self._prefix, Delimiter="/")
        return set(filter(_is_plain, (entry["Prefix"][len(self._prefix) : -1] for entry in found)))

    def download(self, name: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with (
            self._file_system() as s3,
            contextlib.suppress(FileNotFoundError),
            replacing(file) as draft,
        ):
            s3.get_file(self._path(name), str(draft))

    def download_rest(self, name: str, file: Path, size: int) -> None:
        """Append the new bytes in place, since TensorBoard does not follow a replaced file."""
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        with (
            self._file_system() as s3,
            contextlib.suppress(FileNotFoundError),
            file.open("r+b") as copy,
        ):
            for start in range(copy.seek(0, os.SEEK_END), size, _CHUNK_BYTES):
                end = min(size, start + _CHUNK_BYTES)
                copy.write(s3.cat_file(self._path(name), start=start, end=end))

    def upload(self, file: Path, name: str, known_size: int = 0) -> None:
        """Upload a file or, if `known_size` bytes of it are there already, append the rest."""
        with self._file_system() as s3:
            if known_size < _SMALLEST_PART:
                s3.put_file(str(file), self._path(name))
                return
            with file.open("rb") as source, s3.open(self._path(name), "ab") as target:
                source.seek(target.tell())
                shutil.copyfileobj(source, target)

    def write(self, name: str, content: bytes) -> None:
        with self._file_system() as s3:
            s3.pipe_file(self._path(name), content)

    def remove(self, names: Iterable[str]) -> None:
        def remove_one(name: str) -> None:
            with self._file_system() as s3:
                s3.call_s3("delete_object", Bucket=self._name, Key=self._prefix + name)

        in_parallel(remove_one, names)

    def _list(self, part: str, **options: str) -> Iterator[dict[str, Any]]:
        """List by S3's own call, since fsspec would take a missing bucket for an empty one."""
        with self._file_system() as s3:
            while True:
                page = s3.call_s3("list_objects_v2", Bucket=self._name, **options)
                yield from page.get(part, ())
                if not page.get("IsTruncated"):
                    return
                options["ContinuationToken"] = page["NextContinuationToken"]

    def _path(self, name: str) -> str:
        return f"{self._name}/{self._prefix}{name}"

    @contextlib.contextmanager
    def _file_system(self) -> Iterator[Any]:
        from aiohttp import ClientError
        from botocore.exceptions import BotoCoreError, NoCredentialsError

        settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        try:
            yield _connect(settings, os.getpid())
        except (OSError, BotoCoreError, ClientError) as error:
            is_about_keys = isinstance(error, NoCredentialsError | PermissionError)
            hint = " Check your AWS credentials, and what they may do." if is_about_keys else ""
            cause = str(error).rstrip(".") or type(error).__name__
            raise StoreError(f"Cannot use {self.url}: {cause}.{hint}") from None


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map `work` over `items` in threads. The first error ends it, and is raised."""
    if len(items := list(items)) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, items))


@lru_cache(maxsize=8)
def _connect(settings: tuple[tuple[str, str], ...], pid: int) -> Any:
    """A client, which is made anew when the settings change and after a fork."""
    import fsspec

    patience = {"connect_timeout": 3, "read_timeout": 10, "retries": {"total_max_attempts": 2}}
    s3 = fsspec.filesystem(
        "s3",
        skip_instance_cache=True,
        use_listings_cache=False,
        config_kwargs={**patience, "max_pool_connections": _REQUESTS_AT_ONCE},
    )
    s3.retries = 1
    s3.connect()  # now, or each thread would make a session of its own
    return s3


def _is_plain(name: str) -> bool:
    is_drive = os.name == "nt" and ":" in name
    return not is_drive and not {"", ".", ".."} & set(name.replace("\\", "/").split("/"))
