"""A curve: the points logged under one name."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress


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

    def extend(self, later: "Curve") -> None:
        self.is_float32 = later.is_float32 and (self.is_float32 or not self.steps)
        self.steps += later.steps
        self.times += later.times
        self.values += later.values

    def rewind(self, step: int, written_by: float = math.inf) -> None:
        """Drop the points from `step` on, of those that were there at the time `written_by`."""
        if max(self.steps, default=step - 1) >= step:
            keep = [s < step or t > written_by for s, t in zip(self.steps, self.times, strict=True)]
            self.steps = array("q", compress(self.steps, keep))
            self.times = array("d", compress(self.times, keep))
            self.values = array("d", compress(self.values, keep))

    def last_min_max(self) -> tuple[float, ...]:
        """NaN can be the last value, but is the least or greatest only if there is no other."""
        numbers = array("d", (value for value in self.values if value == value)) or [math.nan]
        return tuple(self.readable([self.values[-1], min(numbers), max(numbers)]))

    def readable(self, values: Iterable[float]) -> list[float]:
        return [as_meant(value, self.is_float32) for value in values]


def as_meant(value: float, is_float32: bool = False) -> float:
    """A float32, or a fraction widened from one, as its shortest decimal.

    So 0.9800000190734863 is 0.98 again. Any other value is returned as it is.
    """
    is_fraction = value % 1 != 0
    if not (math.isfinite(value) and (is_float32 or is_fraction) and _narrow(value) == value):
        return value
    # Except in a subnormal, six digits are as good as fewer. Nine always suffice.
    fewest = 6 if abs(value) > 1.2e-38 else 1
    decimals = (float(f"{value:.{digits}g}") for digits in range(fewest, 10))
    return next(decimal for decimal in decimals if _narrow(decimal) == value)


def _narrow(value: float) -> float:
    return array("f", [value])[0]
