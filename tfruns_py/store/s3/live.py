"""A live run's traffic with S3: its own upload, and the logs that its script writes there."""

import contextlib
import os
import re
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tfruns_py.errors import StoreError, require
from tfruns_py.layout.paths import EVENTS, META, RunPaths
from tfruns_py.notices import notice
from tfruns_py.rundir.journal import read_journal
from tfruns_py.store.folder import store_of
from tfruns_py.store.s3.download import fetch_logs
from tfruns_py.store.s3.upload import Upload, send_what_is_owed

INTERVAL_SECONDS = 10
_QUIET_SECONDS = 1


class Uploader:
    """Large files go in a thread of their own, so that they never hold the records up."""

    def __init__(self, paths: RunPaths, project: str, start: float, size_limit: int) -> None:
        self._paths, self._project, self._start, self._size_limit = (
            paths,
            project,
            start,
            size_limit,
        )
        self._store = store_of(paths.root)[0]
        self._upload = Upload(paths.root) if self._store.url else None
        self._failing: set[str] = set()
        self._ended = threading.Event()
        tasks = [self._send_records, self._send_files] if self._upload else []
        self._threads = [
            threading.Thread(target=self._repeat, args=[task], daemon=True)
            for task in (*tasks, self._fetch_own_logs)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Call this before the run's end is recorded, and `finish` after."""
        self._ended.set()
        for thread in self._threads:
            thread.join()
        self._attempt(self._fetch_own_logs)

    def finish(self) -> None:
        try:
            if self._upload:
                self._upload.finish()
                send_what_is_owed(self._store)
        except (StoreError, OSError) as error:
            notice(
                f"{error} Run {self._paths.id} is safe in {self._paths.root}. The rest of it is"
                " uploaded when this machine next uses the store."
            )

    def _repeat(self, task: Callable[[], None]) -> None:
        if task == self._send_records:
            self._attempt(task)
        while not self._ended.wait(INTERVAL_SECONDS):
            self._attempt(task)

    def _attempt(self, task: Callable[[], None]) -> None:
        try:
            task()
        except (StoreError, OSError) as error:
            if not self._failing:
                notice(f"{error} Training goes on, and we keep trying.")
            self._failing.add(task.__name__)
        else:
            self._failing.discard(task.__name__)

    def _send_records(self) -> None:
        assert self._upload
        self._upload.update_results()
        files = self._upload.files()
        self._upload.send({n: f for n, f in files.items() if _is_record(n)}, may_append=True)

    def _send_files(self) -> None:
        """With those in the project, which are copied into the run only as it ends."""
        assert self._upload
        written = read_journal(self._paths, live=True).written
        files = {Path(name).as_posix(): Path(self._project, name) for name in written}
        files |= {name: file for name, file in self._upload.files().items() if not _is_record(name)}
        ready: dict[str, Path] = {}
        for name, file in files.items():
            with contextlib.suppress(OSError):
                stat = file.stat()
                is_quiet = self._start <= stat.st_mtime < time.time() - _QUIET_SECONDS
                fits = stat.st_size <= self._size_limit or file.is_relative_to(self._paths.root)
                ready |= {name: file} if is_quiet and fits and file.is_file() else {}
        self._upload.send(ready)

    def _fetch_own_logs(self) -> None:
        """Other runs may use the same URL. An event file's name says when and where it began."""

        def is_own(name: str) -> bool:
            found = re.search(r"tfevents\.(\d+)\.(.+)", os.path.basename(name))
            return bool(found and int(found[1]) >= int(self._start) and found[2].startswith(host))

        host, journal = socket.gethostname(), read_journal(self._paths, live=True)
        for url in journal.properties.get("log_urls", ()):
            if url.startswith("s3://"):
                require("s3fs", "s3", f"Reading this run's logs from {url}", StoreError)
                last = url.rstrip("/").rpartition("/")[2]
                fetch_logs(url.rstrip("/"), self._paths.logs() / last.strip("."), is_own)


def _is_record(name: str) -> bool:
    return name.startswith(META) or EVENTS in name
