"""Keeps an event file of printed numbers in step with what the output has turned out to mean.

A later line can rename a curve, change its steps or show that it is none. So every point also goes
to a temporary file, from which the next edition of the event file is then written.
"""

import struct
import time
from collections.abc import Iterable, Mapping
from tempfile import SpooledTemporaryFile

from tfruns_py.common import RunPaths
from tfruns_py.printed import NEXT_STEP, Point, Taken
from tfruns_py.rundir import printed_ending, printed_folder
from tfruns_py.tracking import EventWriter

#: A point's series, its three steps, its value and its time.
_POINT = struct.Struct("<I3qdd")
_IN_MEMORY = 2**22
_BLOCK = 1000 * _POINT.size


class PrintedFile:
    def __init__(self, paths: RunPaths) -> None:
        self._folder, self._drafts = printed_folder(paths), paths.meta / ".printed"
        self._points = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._events: EventWriter | None = None
        self._began, self._edition, self._done = time.time_ns(), 0, 0
        #: How the points of each series were written, and None where they were left out.
        self._written: dict[int, Taken | None] = {}
        self._next_steps: dict[str, int] = {}

    def add(self, points: Iterable[Point]) -> None:
        for series, steps, value in points:
            self._points.write(_POINT.pack(series, *steps, value, time.time()))

    def write(self, taken: Mapping[int, Taken]) -> None:
        """Bring the event file up to date, given the series that are curves by now."""
        if all(taken.get(series) == before for series, before in self._written.items()):
            self._append(taken)
        else:
            self._write_anew(taken)

    def close(self) -> None:
        self._points.close()
        if self._events:
            self._events.close()

    def _write_anew(self, taken: Mapping[int, Taken]) -> None:
        outdated = self._events
        self._edition, self._done, self._written = self._edition + 1, 0, {}
        self._events = events = EventWriter(self._drafts, self._ending())
        self._append(taken)
        self._folder.mkdir(exist_ok=True)
        events.path = events.path.rename(self._folder / events.path.name)
        self._drafts.rmdir()
        if outdated:
            outdated.close()
            outdated.path.unlink(missing_ok=True)

    def _append(self, taken: Mapping[int, Taken]) -> None:
        self._points.seek(self._done)
        while block := self._points.read(_BLOCK):
            self._done += len(block)
            for series, *steps, value, when in _POINT.iter_unpack(block):
                self._written[series] = curve = taken.get(series)
                if curve:
                    self._write_point(curve.name, steps[curve.axis], value, when)

    def _write_point(self, name: str, step: int, value: float, when: float) -> None:
        self._events = self._events or EventWriter(self._folder, self._ending())
        if step == NEXT_STEP:
            step = self._next_steps.get(name) or self._events.count_on(name)
        self._next_steps[name] = step + 1
        self._events.write(name, value, step, when)

    def _ending(self) -> str:
        return printed_ending(self._began, self._edition)
