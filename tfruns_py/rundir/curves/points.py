"""The two forms of a curve: `Curve` with every point, and `Outline` for the runs table."""

import heapq
import math
import operator
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count, pairwise
from typing import Any, Self, TypeVar

_TAIL = 32
_FEWEST_FOR_NUMPY = 5000
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass
class Curve:
    """Points in the order in which they were logged, with their values as stored."""

    steps: "array[int]" = field(default_factory=lambda: array("q"))
    times: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    #: Whether the writer kept only 32 bits of each value.
    is_float32: bool = False

    def add(self, step: int, time: float, value: float) -> None:
        self.steps.append(step)
        self.times.append(time)
        self.values.append(value)

    def __bool__(self) -> bool:
        return bool(self.steps)

    @property
    def tail(self) -> list[float]:
        return self.values[-_TAIL:].tolist()

    @property
    def last_time(self) -> float:
        return self.times[-1]

    def extend(self, later: "Curve") -> None:
        self.is_float32 = later.is_float32 and (self.is_float32 or not self)
        self.steps += later.steps
        self.times += later.times
        self.values += later.values

    def keep(self, chosen: Any) -> Self:
        """Keep only the points that the NumPy index `chosen` picks."""
        import numpy as np

        self.steps = array("q", np.asarray(self.steps)[chosen].tobytes())
        self.times = array("d", np.asarray(self.times)[chosen].tobytes())
        self.values = array("d", np.asarray(self.values)[chosen].tobytes())
        return self

    @staticmethod
    def merged(pieces: Sequence[tuple[float, "Curve"]]) -> "Curve":
        """Merge several writers' curves in order of time. Each piece is (its file's start, curve).

        A writer's own points keep their order, whatever its clock says. Merging starts from the
        end, so that the last points of the result depend only on the last points of each piece.
        """

        def backwards(start: float, curve: Curve) -> Iterator[tuple[float, int, float, float]]:
            points = zip(curve.steps[::-1], curve.times[::-1], curve.values[::-1], strict=True)
            return ((max(start, time), step, time, value) for step, time, value in points)

        whole = Curve()
        if all(max(start, one.times[-1]) < then for (start, one), (then, _) in pairwise(pieces)):
            for _, curve in pieces:
                whole.extend(curve)
            return whole
        each = [backwards(*piece) for piece in reversed(pieces)]
        for _, *point in reversed(list(heapq.merge(*each, key=lambda p: p[:2], reverse=True))):
            whole.add(*point)  # type: ignore[arg-type]
        whole.is_float32 = all(curve.is_float32 for _, curve in pieces)
        return whole

    def outline(self) -> "Outline":
        ends = self.steps[0], extremes(self.steps)[1], *extremes(self.values), self.times[-1]
        places = self.steps[-_TAIL:].tolist(), self.times[-_TAIL:].tolist()
        return Outline(self.tail, *ends, self.is_float32, *places)

    def readable(self) -> "array[float]":
        """Return the values, with each float32 as its shortest decimal."""
        values = self.values[:]
        for place in compress(count(), map(operator.eq, values, array("f", values))):
            values[place] = as_meant(values[place], self.is_float32)
        return values


@dataclass
class Outline:
    """The few numbers of a curve that the runs table needs."""

    #: The curve's last few values.
    tail: list[float] = field(default_factory=list)
    first_step: int = 0
    last_step: int = 0
    least: float = math.nan
    greatest: float = math.nan
    last_time: float = math.nan
    is_float32: bool = False
    tail_steps: list[int] = field(default_factory=list)
    tail_times: list[float] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.tail)

    def extend(self, later: "Outline") -> None:
        self.first_step = self.first_step if self else later.first_step
        self.last_step = max(self.last_step, later.last_step) if self else later.last_step
        self.is_float32 = later.is_float32 and (self.is_float32 or not self)
        both = [self.least, self.greatest, later.least, later.greatest]
        self.least, self.greatest = extremes(both)
        self.tail, self.last_time = [*self.tail, *later.tail][-_TAIL:], later.last_time
        self.tail_steps = [*self.tail_steps, *later.tail_steps][-_TAIL:]
        self.tail_times = [*self.tail_times, *later.tail_times][-_TAIL:]

    @staticmethod
    def merged(pieces: Sequence[tuple[float, "Outline"]]) -> "Outline":
        """Merge outlines, with the same result as the outline of `Curve.merged`."""
        if len(pieces) == 1:
            return pieces[0][1]
        whole, tails = Outline(), []
        for start, one in pieces:
            whole.extend(one)
            columns = array("q", one.tail_steps), array("d", one.tail_times), array("d", one.tail)
            tails.append((start, Curve(*columns)))
        end = Curve.merged(tails).outline()
        whole.tail, whole.tail_steps, whole.tail_times = end.tail, end.tail_steps, end.tail_times
        whole.last_time = end.last_time
        return whole

    def last_min_max(self) -> list[float]:
        return [as_meant(v, self.is_float32) for v in (self.tail[-1], self.least, self.greatest)]


#: A curve in either form: every point, or its outline.
C = TypeVar("C", Curve, Outline)


def extremes(values: Sequence[Any]) -> tuple[Any, Any]:
    """Return the least and greatest value. They are NaN only if all values are NaN."""
    if len(values) >= _FEWEST_FOR_NUMPY:
        import numpy as np

        return np.fmin.reduce(values).item(), np.fmax.reduce(values).item()
    if values[0] != values[0]:
        values = [value for value in values if value == value] or values
    return min(values), max(values)


def as_meant(value: float, is_float32: bool = False) -> float:
    """Return a float32, or a fraction that came from one, as its shortest decimal.

    So 0.9800000190734863 is 0.98 again. Any other value is returned as it is.
    """
    is_fraction = value % 1 != 0
    if not (math.isfinite(value) and (is_float32 or is_fraction) and _as_float32(value) == value):
        return value
    # Six digits also find any shorter decimal, except for a subnormal. Nine always suffice.
    fewest = 6 if abs(value) > 1.2e-38 else 1
    decimals = (float(f"{value:.{digits}g}") for digits in range(fewest, 10))
    return next(decimal for decimal in decimals if _as_float32(decimal) == value)


def _as_float32(value: float) -> float:
    return array("f", [value])[0]


def sampled(curve: Curve, most: int) -> Curve:
    """Pick at most `most` evenly spread points, always with the last. If `most` is 0, pick all.

    As the curve grows, few of the chosen points change, so its chart does not flicker.
    """
    import numpy as np

    chosen: Any = slice(None)
    if 0 < most < len(curve.steps):
        ranks = np.arange(len(curve.steps)) * _GOLDEN_RATIO % 1
        ranks[-1] = -1
        chosen = np.sort(ranks.argpartition(most)[:most])
    return replace(curve).keep(chosen)
