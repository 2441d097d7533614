"""The base class that splits output into lines, and the reader for the user's own patterns."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tfruns_py.errors import TfrunsError
from tfruns_py.printed.line import TQDM_TIMES

LONGEST_LINE = 2000
#: A step that means: the step after the curve's last point.
NEXT_STEP = -1
_RETURNS = re.compile(r"\r+$", re.MULTILINE)

Patterns = Iterable[str | re.Pattern[str]] | str | re.Pattern[str]


class Point(NamedTuple):
    #: The number of its series.
    series: int
    #: Its step on each of the three axes. Only later lines show which axis is right.
    steps: tuple[int, int, int]
    value: float


class Taken(NamedTuple):
    """How a series is recorded: the name of its curve, and the axis that gives its steps."""

    name: str
    axis: int


class Reader(ABC):
    def __init__(self) -> None:
        self._unfinished = ""

    def read(self, text: str) -> Iterator[Point]:
        """Yield the points in the next piece of output. A line to be redrawn ends in `\\r`."""
        lines, end, rest = (self._unfinished + text).rpartition("\n")
        if end:
            yield from self._read_lines(_RETURNS.sub("", lines) if "\r" in lines else lines)
        last = rest.rpartition("\r")[2]
        if last.rstrip().endswith("]") and TQDM_TIMES.search(last[:LONGEST_LINE]):
            rest += "\r"  # tqdm ends a state only by drawing the next
        *states, last = rest.split("\r")
        self._unfinished = last[: LONGEST_LINE + 1]
        yield from self._read_states(states, is_final=False)

    def finish(self) -> Iterator[Point]:
        """Yield the points that were held back in case their lines were redrawn."""
        yield from self.read("\n")

    @abstractmethod
    def taken(self) -> dict[int, Taken]:
        """The series that are curves so far, by number. Later lines may change this."""

    def _read_lines(self, lines: str) -> Iterator[Point]:
        for line in lines.split("\n"):
            yield from self._read_states(line.split("\r"))

    def _read_states(self, states: list[str], is_final: bool = True) -> Iterator[Point]:
        """Read the successive states of one line. All are redrawn, except a final last one."""
        for left, state in enumerate(states, 1 - len(states)):
            if len(state) <= LONGEST_LINE:
                # A temporary progress bar is erased with spaces.
                is_redrawn = (left < 0 or not is_final) and not state.isspace()
                yield from self._read_line(state, is_redrawn)

    @abstractmethod
    def _read_line(self, line: str, is_redrawn: bool) -> Iterator[Point]: ...


def checked_patterns(metrics: Patterns) -> list[str]:
    """`train`'s `metrics` as strings. Raises unless each compiles and has a named group."""
    patterns = []
    for given in [metrics] if isinstance(metrics, str | re.Pattern) else metrics or ():
        try:
            pattern = re.compile(given)
            pattern.search("")  # raises for a bytes pattern
        except (re.error, TypeError, OverflowError) as error:
            raise TfrunsError(f"The metric {given!r} is an invalid pattern: {error}.") from None
        if not pattern.groupindex.keys() - {"step"}:
            raise TfrunsError(
                f"The metric {given!r} names no curve. Give it a group, as in"
                r" 'loss (?P<loss>\S+)'."
            )
        lost = pattern.flags & ~re.compile(pattern.pattern).flags if given is pattern else 0
        letters = "".join(c for c in "aisx" if lost & getattr(re, c.upper()))
        patterns.append(f"(?{letters}){pattern.pattern}" if letters else pattern.pattern)
    return patterns


class PatternReader(Reader):
    """Each named group is a curve. A line that is redrawn gives its last state at each step."""

    def __init__(self, patterns: Sequence[str]) -> None:
        super().__init__()
        self._patterns = list(map(re.compile, patterns))
        names = dict.fromkeys(name for each in self._patterns for name in each.groupindex)
        self._numbers = {name: number for number, name in enumerate(names)}
        self._held: dict[str, Point] = {}

    def taken(self) -> dict[int, Taken]:
        return {number: Taken(name, 0) for name, number in self._numbers.items()}

    def _read_line(self, line: str, is_redrawn: bool) -> Iterator[Point]:
        for match in (match for pattern in self._patterns for match in pattern.finditer(line)):
            values = {}
            for name, text in match.groupdict("").items():
                with contextlib.suppress(ValueError):
                    values[name] = float(re.sub(r",(?=\d{3}\b)|[,;%]$", "", text))
            count = values.pop("step", NEXT_STEP)
            step = int(count) if 0 <= count < 2**53 else NEXT_STEP
            for name, value in values.items():
                if name in self._held and self._held[name].steps[0] != step:
                    yield self._held[name]
                self._held[name] = Point(self._numbers[name], (step, step, step), value)
        if not is_redrawn:
            yield from self._held.values()
            self._held.clear()
