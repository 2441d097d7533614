"""Follows which files a script reads, and hashes them while the script trains.

The script's processes note most of them. Native code does not, so on Linux this also looks at the
files that the processes have open or memory-mapped.
"""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from tfruns_py.common import (
    CODE_ENDINGS,
    WRITES,
    RunPaths,
    Touch,
    may_be_an_input,
    note_touch,
    saved_request,
    touches_in,
)
from tfruns_py.display import notice
from tfruns_py.lineage import Hasher, Places, hash_budget, unhashed
from tfruns_py.rundir import Version
from tfruns_py.tracking.capture import unrecorded

_POLL_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 10
#: How long a completed run waits for hashes, how long any other run waits, and when the user is
#: told. A file that is not hashed by then is identified by its size and time.
_PATIENCE_SECONDS, _HURRIED_SECONDS, _SILENT_SECONDS = 30, 3, 4
_MOST_HELD = 1000
#: A line of /proc/PID/maps. The groups are the executable flag and the file.
_MAPPED = re.compile(rb" [r-][w-](?:(x)|-)[ps] \S+ \S+ \S+ +(/.*)")


class FileWatch:
    def __init__(self, paths: RunPaths) -> None:
        self._paths, self._offset, self._pid = paths, 0, 0
        self.hasher = Hasher(hash_budget())
        self.touches: list[Touch] = []
        self._versions: dict[tuple[object, ...], Version | None] = {}
        #: How many of the `touches` have been hashed, and how many have been added to `_noted`.
        self._measured = self._resolved = 0
        #: For each path, the `owners` of its last write.
        self._last_writers: dict[str, list[str]] = {}
        #: The real path of each file or folder that has been read or written.
        self._noted: set[str] = set()
        self._held = 0
        self._ended, self._working = threading.Event(), threading.Lock()

    def watch_process(self, pid: int) -> None:
        self._pid = pid

    def follow(self) -> None:
        """Keep hashing until the run ends. Call this in a thread of its own."""
        began = looked = time.monotonic()
        while not self._ended.wait(_POLL_SECONDS):
            with self._working, unrecorded(), contextlib.suppress(OSError, ValueError):
                if self._ended.is_set():
                    return
                pause = min(_LONGEST_PAUSE_SECONDS, (looked - began) / 10)
                if self._pid and time.monotonic() - looked >= pause:
                    looked = time.monotonic()
                    self._note_held_files()
                self._catch_up()

    @contextlib.contextmanager
    def finishing(self, has_completed: bool) -> Iterator[None]:
        """Hash the remaining files, within a deadline. The block may use the `hasher`."""
        patience = _PATIENCE_SECONDS if has_completed else _HURRIED_SECONDS
        self.hasher.deadline = time.monotonic() + patience
        self._ended.set()
        message = f"Hashing the run's files, for at most {patience} s."
        (timer := threading.Timer(_SILENT_SECONDS, notice, [message])).start()
        try:
            with self._working:
                self._catch_up()
            yield
        finally:
            timer.cancel()

    def version_of(self, read: Touch) -> Version | None:
        """The version that the script read, even if the file has changed since."""
        plain = None if read.pattern else unhashed(read.size, read.modified)
        return self._versions.get(_identity(read)) or plain

    def _catch_up(self) -> None:
        """Hash the newly read files, and then the folders, which can take long."""
        self._read_notes()
        new, self._measured = self.touches[self._measured :], len(self.touches)
        reads, places = [], Places(self._paths, saved_request(self._paths)) if new else None
        for touch in new:
            is_read_back = self._last_writers.get(touch.path) == touch.owners and not touch.rival
            if touch.how in WRITES:
                self._last_writers[touch.path] = touch.owners
            elif touch.how == "read" and not is_read_back:
                reads.append(touch)
        for read in sorted(reads, key=lambda read: (bool(read.pattern), -read.pattern.count("/"))):
            if places and _identity(read) not in self._versions:
                self._versions[_identity(read)] = self._measure(read, places)

    def _measure(self, read: Touch, places: Places) -> Version | None:
        place = places.of(read.path)
        with contextlib.suppress(OSError):
            if read.pattern:
                return self.hasher.of_folder(place.file, read.pattern, (), place.real, read.time)
            now = self.hasher.of_file(place.file, place.real)
            return now if now.stamp == unhashed(read.size, read.modified).stamp else None
        return None

    def _read_notes(self) -> None:
        file = self._paths.touches
        with contextlib.suppress(FileNotFoundError), file.open("rb") as notes:
            notes.seek(self._offset)
            self.touches += touches_in(notes)
            self._offset = notes.tell()

    def _note_held_files(self) -> None:
        """Note the open files that no process has noted."""
        # A process notes a file before it opens it, so the notes are read after the open files.
        held, request = set(_files_held_by(self._pid)), saved_request(self._paths)
        self._read_notes()
        if "files" not in request.capture:
            return
        new, self._resolved = self.touches[self._resolved :], len(self.touches)
        for touch in new:
            if touch.how not in ("folder", "list"):  # these say nothing about the folder's files
                self._noted.add(os.path.realpath(os.path.join(request.project, touch.path)))
        for file in sorted(held - self._noted) if self._held < _MOST_HELD else ():
            is_new = self._noted.isdisjoint(map(str, Path(file).parents))
            is_users = may_be_an_input(file, request.project, self._paths.store_root)
            if is_new and is_users and not file.endswith(CODE_ENDINGS):
                with contextlib.suppress(OSError):
                    found, self._held = os.stat(file), self._held + 1
                    facts = found.st_size, found.st_mtime_ns
                    note_touch(self._paths, Touch("read", file, time.time(), [], *facts))


def _identity(read: Touch) -> tuple[object, ...]:
    return read.path, read.pattern, read.size, read.modified


def _files_held_by(pid: int) -> Iterator[str]:
    """The files that a process and its children have open for reading, or have mapped as data."""
    processes = []
    with contextlib.suppress(psutil.Error):
        processes = [script := psutil.Process(pid), *script.children(recursive=True)]
    for process in processes if sys.platform == "linux" else ():
        with contextlib.suppress(psutil.Error, OSError):
            # Not psutil's `memory_maps`, which has the kernel walk all of the process's pages.
            maps = Path(f"/proc/{process.pid}/maps").read_bytes()
            mapped = {(x, os.fsdecode(file)) for x, file in set(_MAPPED.findall(maps))}
            code = {file for is_executable, file in mapped if is_executable}
            opened = {file.path for file in process.open_files() if file.mode in ("r", "r+")}
            yield from filter(os.path.isfile, (opened | {file for _, file in mapped}) - code)
