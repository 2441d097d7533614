"""What a workspace was given, and what to check and say as it closes.

The launcher and every process of the script add to it. It lies beside the workspace, out of sight.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
from collections.abc import Iterator, Mapping
from os import lstat
from pathlib import Path
from typing import Any, Literal, NamedTuple

#: given: the `fingerprint` of each file as we made it, so that the rest is what the script wrote.
#: borrowed: the real path of each inode that the workspace has a hard link to.
#: watched: the `fingerprint` of real paths that the script may change in spite of us.
#: notices: what to tell the user, as keys.
#: lent: for each place that got a file from a run directory, that file and its `fingerprint`.
Kind = Literal["given", "borrowed", "watched", "notices", "lent"]
_thread = threading.local()


class Ledger(NamedTuple):
    folder: Path

    @property
    def disposable(self) -> Path:
        """A file that is there while the workspace is being made or removed, and holds nothing."""
        return self.folder.with_suffix(".disposable")

    def add(self, kind: Kind, values: Mapping[str, Any]) -> None:
        if values:
            with open(self.folder / kind, "ab", buffering=0) as file:
                file.write(f"\n{json.dumps(values)}".encode())

    def read(self, kind: Kind) -> dict[str, Any]:
        file = self.folder / kind
        return _read(file, *fingerprint(file) or ()) if file.exists() else {}

    def watch(self, *paths: Path | str) -> None:
        self.add("watched", {str(path): fingerprint(path) for path in paths})

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield a path to build something at, while the run's other processes wait their turn."""
        draft = self.folder / os.urandom(8).hex()
        with open(self.folder / "lock", "ab") as lock:
            _lock(lock, "LOCK_EX")
            _thread.is_drafting = True
            try:
                yield draft
            finally:
                _thread.is_drafting = False
                _lock(lock, "LOCK_UN")  # closing is not enough if a thread has forked meanwhile


def is_drafting() -> bool:
    """Whether what this thread does to files is our own work, which our hooks must let pass."""
    return getattr(_thread, "is_drafting", False)


def fingerprint(path: Path | str) -> list[int] | None:
    """What any change to a file changes. A folder's changes with its list of names."""
    try:
        found = lstat(path)
    except OSError:
        return None
    return [found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns]


@functools.lru_cache(maxsize=4)
def _read(file: Path, *version: int) -> dict[str, Any]:
    """Merge the lines. Of a watched path the first counts, and of all else the last."""
    lines = []
    for line in file.read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # torn by a kill
            lines.append(json.loads(line))
    lines = lines[::-1] if file.name == "watched" else lines
    return {key: value for line in lines for key, value in line.items()}


def _lock(file: Any, how: str) -> None:
    with contextlib.suppress(OSError):  # some cluster disks have no locks
        import fcntl

        fcntl.flock(file, getattr(fcntl, how))
