"""Turns the numbers that a script prints into curves, while it runs.

Whether they count is decided when the run is read, in `rundir/observed.py`.
"""

import contextlib
import functools
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tfruns_py.display import notice
from tfruns_py.errors import TfrunsError
from tfruns_py.launch.observed.context import TQDM_BAR, Context
from tfruns_py.launch.observed.guessing import Reading, as_step
from tfruns_py.layout import Request, RunPaths, write_failed
from tfruns_py.record import EventWriter
from tfruns_py.rundir import printed_folder, read_journal

Patterns = Iterable[str | re.Pattern[str]] | str | re.Pattern[str]

_POLL_SECONDS = 0.25
_LONGEST_LINE = 2000
_MOST_CURVES = 200
#: How many characters may wait to be read, before the script has to wait too.
_LONGEST_BACKLOG = 2**26
_LINE_END = re.compile(r"(\r*\n|\r)")


def checked_patterns(metrics: Patterns) -> list[str]:
    """`train`'s `metrics` as texts, each of which compiles and names a curve."""
    patterns = []
    for given in [metrics] if isinstance(metrics, str | re.Pattern) else metrics or ():
        try:
            pattern = re.compile(given)
            pattern.search("")  # which one of bytes cannot
        except (re.error, TypeError, OverflowError) as error:
            raise TfrunsError(f"The metric {given!r} is no regular expression: {error}.") from None
        if not pattern.groupindex.keys() - {"step"}:
            raise TfrunsError(
                f"The metric {given!r} names no curve. Give it a group, as in"
                r" 'loss (?P<loss>\S+)'."
            )
        lost = pattern.flags & ~re.compile(pattern.pattern).flags if given is pattern else 0
        letters = "".join(c for c in "aisx" if lost & getattr(re, c.upper()))
        patterns.append(f"(?{letters}){pattern.pattern}" if letters else pattern.pattern)
    return patterns


@dataclass
class _Axis:
    """What a curve's steps count, and how far they have got."""

    counter: str
    last: int = 0
    offset: int = 0
    epoch: int | None = None


class LineReader:
    """Finds the points in a stream of text, and gives each to `add`. A step of None is the next.

    A line that is redrawn gives one point for each step that it shows: its last state there.
    """

    def __init__(self, add: Callable[[str, float, int | None], None], patterns: Sequence[str] = ()):
        self._add, self._patterns = add, list(map(re.compile, patterns))
        self._unfinished, self._context = "", Context()
        self._axes: dict[str, _Axis] = {}
        #: The points of a line that may yet be redrawn.
        self._held: dict[str, tuple[float, int | None]] = {}

    def read(self, text: str) -> None:
        *parts, rest = _LINE_END.split(self._unfinished + text)
        if len(rest) <= _LONGEST_LINE and rest.rstrip().endswith("]") and TQDM_BAR.search(rest):
            parts, rest = [*parts, rest, "\r"], ""  # tqdm ends a state only by drawing the next
        self._unfinished = rest[: _LONGEST_LINE + 1]
        for line, end in zip(parts[::2], parts[1::2], strict=True):
            if len(line) <= _LONGEST_LINE:
                for reading in (self._matches if self._patterns else self._context.readings)(line):
                    self._hold(reading)
            if end != "\r" or line.isspace():  # a bar that is not to stay is wiped with spaces
                self._release()

    def finish(self) -> None:
        self.read("\n")
        for reading in self._context.rest():
            self._hold(reading)
        self._release()

    def _matches(self, line: str) -> Iterator[Reading]:
        for match in (match for pattern in self._patterns for match in pattern.finditer(line)):
            values = {}
            for name, text in match.groupdict("").items():
                with contextlib.suppress(ValueError):
                    values[name] = float(re.sub(r",(?=\d{3}\b)|[,;%]$", "", text))
            step = as_step(values.pop("step", -1))
            yield Reading(values, step=step)

    def _hold(self, reading: Reading) -> None:
        counts = {"step": reading.step, "epoch": reading.epoch, "bar": reading.bar, "": None}
        counter = next(name for name in counts if counts[name] is not None or not name)
        for name, value in reading.values.items():
            step = counts[counter]
            if name not in self._axes and len(self._axes) >= _MOST_CURVES:
                continue
            axis = self._axes.get(name) or self._axes.setdefault(name, _Axis(counter))
            if axis.counter not in (counter, "") and not self._patterns:
                if not counter:  # it is not known what this is the loss of
                    continue
                name = f"{counter}_{name}"
                axis = self._axes.setdefault(name, _Axis(counter))
            if step is not None:
                starts_over = counter == "bar" or (counter == "step" and reading.epoch is not None)
                is_new_epoch = axis.epoch not in (None, reading.epoch)
                if starts_over and step + axis.offset < axis.last + is_new_epoch:
                    axis.offset = axis.last + (step == 0)
                step = axis.last = step + axis.offset
                axis.epoch = reading.epoch
            if name in self._held and self._held[name][1] != step:
                self._add(name, *self._held[name])
            self._held[name] = value, step

    def _release(self) -> None:
        for name, point in self._held.items():
            self._add(name, *point)
        self._held.clear()


def _is_a_flag(paths: RunPaths, name: str) -> bool:
    """Whether a numeric flag has this name. The learning rate is a flag and a curve."""
    flags = read_journal(paths, live=True).flags if name not in ("lr", "learning_rate") else {}
    numeric = [flag.lower() for flag, value in flags.items() if type(value) in (int, float)]
    return any(name in (flag.replace(".", "_"), flag.rpartition(".")[2]) for flag in numeric)


class PrintedCurves:
    """Reads a run's output in a thread of its own, so that the script's `print` does not wait."""

    def __init__(self, paths: RunPaths, request: Request) -> None:
        self._paths, self._pid = paths, os.getpid()
        self._is_on = "output" in request.capture or bool(request.metrics)
        self._reader = LineReader(self._add, request.metrics)
        self._is_guessing = not request.metrics
        self._is_a_flag = functools.cache(functools.partial(_is_a_flag, paths))
        self._backlog: deque[str] = deque()
        self._backlog_size = 0
        self._events: EventWriter | None = None
        self._next_steps: dict[str, int] = {}
        self._reading, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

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
            if self._events:
                self._events.close()

    def _follow(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            self._catch_up()

    def _catch_up(self, is_last: bool = False) -> None:
        with self._reading:
            text = "".join([self._backlog.popleft() for _ in range(len(self._backlog))])
            self._backlog_size = 0
            try:
                if self._is_on:
                    self._reader.read(text)
                if self._is_on and is_last:
                    self._reader.finish()
            except OSError as error:
                self._is_on = False
                write_failed(self._paths, "the printed numbers", error)
            except Exception as error:  # noqa: BLE001 - no printed text may end a run
                self._is_on = False
                notice(f"Printed numbers are no longer read in run {self._paths.id}: {error!r}.")

    def _add(self, name: str, value: float, step: int | None) -> None:
        if step is None and self._is_guessing and self._is_a_flag(name):
            return  # the script is showing its settings
        self._events = self._events or EventWriter(printed_folder(self._paths))
        if step is None:
            step = self._next_steps.get(name) or self._events.count_on(name)
        self._next_steps[name] = step + 1
        self._events.write(name, value, step)
