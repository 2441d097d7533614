"""The files under one prefix.

S3 cannot add to an object, so the newest bytes of a growing file are *pieces*: hidden objects
beside it, each named for the offset at which it begins. Here such a file looks whole.
"""

import contextlib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common import META, replacing
from tfruns_py.errors import StoreError
from tfruns_py.store.s3.client import (
    PART_BYTES,
    NoSuchObject,
    ObjectChanged,
    call,
    endpoint,
    in_parallel,
)

_MOST_PARTS = 10_000
_PIECE = re.compile(r"(.*\.tfruns-piece\.\w+)\.(\d+)", re.DOTALL)


class Stored(NamedTuple):
    size: int
    version: str
    #: The name of each object that has some of the file, and where those bytes begin and end.
    spans: list[tuple[str, int, int]]


class Bucket:
    def __init__(self, url: str) -> None:
        self.url, self._endpoint = url, endpoint()
        self._name, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/".lstrip("/")

    def objects(self, folder: str = "") -> dict[str, Stored]:
        """The files below `folder`, which ends in a slash, less any with `..` in its name."""
        whole, pieces = {}, defaultdict(list)
        for name, entry in self._entries(folder).items():
            if piece := _PIECE.fullmatch(name):
                pieces[piece[1]].append((int(piece[2]), entry["Size"], folder + name))
            else:
                whole[name] = entry
        found = {}
        for name, entry in whole.items():
            size, spans = entry["Size"], [(folder + name, 0, entry["Size"])]
            for start, length, key in sorted(pieces.get(_stem(name), ())) if pieces else ():
                if start <= size < start + length:
                    size = start + length
                    spans.append((key, start, size))
            found[name] = Stored(size, entry["ETag"], spans)
        return found

    def folders(self) -> set[str]:
        found = self._list("CommonPrefixes", Prefix=self._prefix, Delimiter="/")
        return set(filter(_is_plain, (entry["Prefix"][len(self._prefix) : -1] for entry in found)))

    def download(self, name: str, file: Path, size: int) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(NoSuchObject), replacing(file) as draft:
            self._call("_get_file", self._path(name), str(draft), size=size, chunksize=PART_BYTES)
            if not name.startswith(META):  # a script may tell its latest checkpoint by the time
                with contextlib.suppress(KeyError, ValueError, OverflowError):
                    said = self._object("head_object", name)["Metadata"]
                    os.utime(draft, (float(said["mtime"]),) * 2)
                    draft.chmod(draft.stat().st_mode & (int(said["mode"], 8) | 0o600))

    def download_rest(self, name: str, file: Path, stored: Stored) -> None:
        """Append the new bytes in place, since TensorBoard does not follow a replaced file."""
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        try:
            with file.open("r+b") as copy:
                for key, offset, last in stored.spans:
                    for at in range(copy.seek(0, os.SEEK_END), last, PART_BYTES):
                        size = min(last - at, PART_BYTES)
                        span = {"start": at - offset, "end": at - offset + size}
                        copy.write(self._call("_cat_file", self._path(key), size=size, **span))
        except NoSuchObject:  # its writer has joined some pieces since they were listed
            if (now := self.objects().get(name, stored)) != stored:
                self.download_rest(name, file, now)

    def upload(self, file: Path, name: str, size: int) -> None:
        part = max(PART_BYTES, size // _MOST_PARTS + 1)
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
        for spelling in (version, version.strip('"')):  # Ceph and Spaces take only the second
            with contextlib.suppress(ObjectChanged):
                self._object("put_object", name, Body=new, IfMatch=spelling)
                return True
        if (now := self.read(name)) == old:
            raise StoreError(
                f"Cannot use {self.url}: its server refuses a conditional write (If-Match) to an"
                " object that has not changed. That write keeps two machines from resuming one run."
            )
        return now == new  # the answer was lost, and the client's retry was refused

    def remove(self, names: Iterable[str]) -> None:
        in_parallel(lambda name: self._object("delete_object", name), names)

    def remove_pieces(self) -> None:
        self.remove(filter(_PIECE.fullmatch, self._entries("")))

    def remove_folder(self, folder: str) -> None:
        self.remove(folder + name for name in self._entries(folder))

    def _entries(self, folder: str) -> dict[str, dict[str, Any]]:
        listed = self._list("Contents", Prefix=self._prefix + folder)
        found = {entry["Key"][len(self._prefix + folder) :]: entry for entry in listed}
        return {name: entry for name, entry in found.items() if _is_plain(name)}

    def _list(self, part: str, **options: str) -> Iterator[dict[str, Any]]:
        """List by S3's own call, since fsspec would take a missing bucket for an empty one."""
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

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        return call(self.url, self._endpoint, method, *args, **options)


def piece_name(name: str, start: int) -> str:
    return f"{_stem(name)}.{start}"


def _stem(name: str) -> str:
    """It hides the file's name, or TensorBoard would take a piece for an event file."""
    folder, slash, base = name.rpartition("/")
    return f"{folder}{slash}.tfruns-piece.{hashlib.sha256(os.fsencode(base)).hexdigest()[:12]}"


def _is_plain(name: str) -> bool:
    is_drive = os.name == "nt" and ":" in name
    return not is_drive and not {"", ".", ".."} & set(name.replace("\\", "/").split("/"))
