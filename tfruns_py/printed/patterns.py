"""Reads the numbers that the user's own patterns match, with no guessing."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

from tfruns_py.errors import TfrunsError
from tfruns_py.printed.stream import NEXT_STEP, Point, Reader, Taken

Patterns = Iterable[str | re.Pattern[str]] | str | re.Pattern[str]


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
