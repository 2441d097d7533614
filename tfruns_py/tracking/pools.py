"""Leads a pool's workers to the `start_run` block that is open now, since they outlive blocks.

The process that opens blocks lists them in a file, whose name only its own workers can work out.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path

_POOLS = ("multiprocessing.pool", "futures.process", "loky.process_executor", "_utils.worker")


def announce_blocks(threads: Mapping[Path, int]) -> None:
    """Say which runs are open in this process, oldest first, and in which thread each is."""
    with _own_file(os.getpid()).open("a") as file:
        file.write(json.dumps({str(run_dir): n for run_dir, n in threads.items()}) + "\n")


class Follower:
    """In a worker, tells which of its parent's blocks it is working for."""

    def __init__(self, parent: int, birth_run: Path | None) -> None:
        self._file, self._size, self._birth_run = str(_file_of(parent)), 0, str(birth_run)
        frame, modules = sys._current_frames().get(threading.main_thread().ident or 0), []
        while frame:
            modules.append(frame.f_globals.get("__name__", ""))
            frame = frame.f_back
        self._is_in_pool = any(name.endswith(_POOLS) for name in modules)
        # A fork server hands on the environment that it was itself started with.
        self._is_looking = self._is_in_pool or "multiprocessing.forkserver" in modules
        #: The block's run directory, or None if the parent has no block open for this worker.
        self.run_dir: Path | None = None

    def has_news(self) -> bool:
        if not self._is_looking:
            return False
        self._is_looking = self._is_in_pool
        try:
            size = os.stat(self._file).st_size
        except OSError:
            return False
        if size == self._size:
            return False
        self._size = size
        threads = json.loads(["{}", *Path(self._file).read_text().split("\n")][-2])
        own = {threads[self._birth_run]} if self._birth_run in threads else set(threads.values())
        blocks = [run_dir for run_dir, thread in threads.items() if {thread} == own]
        self.run_dir = Path(blocks[-1]) if blocks else None
        return True


@cache
def _own_file(pid: int) -> Path:
    file = _file_of(pid)
    file.touch(0o600)
    atexit.register(lambda: file.unlink(missing_ok=True) if os.getpid() == pid else None)
    return file


def _file_of(pid: int) -> Path:
    import hashlib
    import multiprocessing
    import tempfile

    family = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:20]
    return Path(tempfile.gettempdir(), f"tfruns-blocks-{family}-{pid}")
