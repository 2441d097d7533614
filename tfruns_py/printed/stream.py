"""Cuts a stream of text into lines, for a reader of points."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from tfruns_py.printed.words import TQDM_TIMES

LONGEST_LINE = 2000
#: In place of a step: the one after the curve's last.
NEXT_STEP = -1
_LINE_END = re.compile(r"(\r*\n|\r)")


class Point(NamedTuple):
    #: The number of its series.
    series: int
    #: Its step on each of three axes. Only later lines can tell which of them holds.
    steps: tuple[int, int, int]
    value: float


class Taken(NamedTuple):
    """How a series is recorded: its curve's name, and which of each point's steps counts."""

    name: str
    axis: int


class Reader(ABC):
    def __init__(self) -> None:
        self._unfinished = ""

    def read(self, text: str) -> Iterator[Point]:
        """The points in some more output, in which a line that will be redrawn ends in `\\r`."""
        *parts, rest = _LINE_END.split(self._unfinished + text)
        if rest.rstrip().endswith("]") and TQDM_TIMES.search(rest[:LONGEST_LINE]):
            parts, rest = [*parts, rest, "\r"], ""  # tqdm ends a state only by drawing the next
        self._unfinished = rest[: LONGEST_LINE + 1]
        for line, end in zip(parts[::2], parts[1::2], strict=True):
            if len(line) <= LONGEST_LINE:
                # A bar that is not to stay is wiped with spaces.
                yield from self._read_line(line, is_redrawn=end == "\r" and not line.isspace())

    def finish(self) -> Iterator[Point]:
        """The points that were held back in case their lines were redrawn."""
        yield from self.read("\n")

    @abstractmethod
    def taken(self) -> dict[int, Taken]:
        """The series that are curves, by all the output so far. A later line may change that."""

    @abstractmethod
    def _read_line(self, line: str, is_redrawn: bool) -> Iterator[Point]: ...
