"""Records the numbers that a script prints as curves, while it runs.

Whether they count is decided when the run is read, in `rundir/observed.py`.
"""

import functools
import os
import threading
from collections import deque
from dataclasses import replace

from tfruns_py.common import Request, RunPaths, write_failed
from tfruns_py.display import notice
from tfruns_py.launch.observed.printed_file import PrintedFile
from tfruns_py.printed import Guesser, PatternReader, Reader
from tfruns_py.rundir import read_journal, read_printed_notes, save_printed_notes

_POLL_SECONDS = 0.25
#: How many characters may wait to be read, before the script has to wait too.
_LONGEST_BACKLOG = 2**26


class PrintedCurves:
    """Reads a run's output in a thread of its own, so that the script's `print` does not wait."""

    def __init__(self, paths: RunPaths, request: Request) -> None:
        self._paths, self._pid = paths, os.getpid()
        self._is_on = "output" in request.capture or bool(request.metrics)
        self._notes = read_printed_notes(paths)
        is_a_flag = functools.cache(functools.partial(_is_a_flag, paths))
        self._reader: Reader = (
            PatternReader(request.metrics)
            if request.metrics
            else Guesser(is_a_flag, self._notes.memory)
        )
        self._backlog: deque[str] = deque()
        self._backlog_size = 0
        self._reading, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    @functools.cached_property
    def _file(self) -> PrintedFile:
        return PrintedFile(self._paths)

    def write(self, text: str) -> None:
        """Take text in which a redrawn line ends in `\\r`. Calls must not overlap."""
        if self._is_on and os.getpid() == self._pid:  # a fork has no thread to read it
            self._backlog.append(text)
            self._backlog_size += len(text)
            if self._backlog_size > _LONGEST_BACKLOG:
                self._catch_up()
            if self._thread.ident is None:
                self._thread.start()

    def close(self) -> None:
        if self._thread.ident is not None and os.getpid() == self._pid:
            self._closed.set()
            self._catch_up(is_last=True)
            self._is_on = False
            self._file.close()

    def _follow(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            self._catch_up()

    def _catch_up(self, is_last: bool = False) -> None:
        with self._reading:
            texts = [self._backlog.popleft() for _ in range(len(self._backlog))]
            self._backlog_size = 0
            try:
                if self._is_on and (texts or is_last):
                    self._record(texts, is_last)
            except OSError as error:
                self._is_on = False
                write_failed(self._paths, "the printed numbers", error)
            except Exception as error:  # noqa: BLE001 - no printed text may end a run
                self._is_on = False
                notice(f"Printed numbers are no longer read in run {self._paths.id}: {error!r}.")

    def _record(self, texts: list[str], is_last: bool) -> None:
        for text in texts:
            self._file.add(self._reader.read(text))
        if is_last:
            self._file.add(self._reader.finish())
        self._file.write(self._reader.taken())
        if isinstance(self._reader, Guesser):
            not_taken = self._reader.not_taken() if is_last else {}
            notes = replace(self._notes, memory=self._reader.memory(), not_taken=not_taken)
            if notes != self._notes:
                save_printed_notes(self._paths, notes)
                self._notes = notes


def _is_a_flag(paths: RunPaths, name: str) -> bool:
    """Whether a numeric flag has this name."""
    flags = read_journal(paths, live=True).flags
    numeric = [flag.lower() for flag, value in flags.items() if type(value) in (int, float)]
    return any(name in (flag.replace(".", "_"), flag.rpartition(".")[2]) for flag in numeric)
