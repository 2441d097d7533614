"""Means, deviations, and differences with Welch's 95% interval, as numbers and as text."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from tfruns_py.text import brief

_CONFIDENCE = 0.95
_MOST_DECIMALS = 6
#: A standard error below this fraction of the mean is only floating-point rounding.
_ROUNDING = 1e-13
#: One result of one configuration, as each run's seed and value.
Sample = Sequence[tuple[Hashable, float]]


class Difference(NamedTuple):
    """A difference of means, and its confidence interval if that can be estimated."""

    diff: float | None
    low: float | None = None
    high: float | None = None

    def verdict(self, sign: int) -> str:
        """`sign` is 1 if higher is better, -1 if lower is, and 0 if that is not known."""
        if self.low is None or self.high is None:
            return "cannot tell"
        if self.low <= 0 <= self.high:
            return "no clear difference"
        way = 1 if self.low > 0 else -1
        return ("higher" if way > 0 else "lower", "better", "worse")[sign * way]

    def sentence(self, sign: int) -> str:
        """Format it as in `+0.021 (95%: 0.008 to 0.034), better`."""
        if self.diff is None:
            return "nothing to compare"
        diff, *ends = difference_texts([self])[0]
        interval = f" (95%: {ends[0]} to {ends[1]})" if ends else ""
        return f"{diff}{interval}, {self.verdict(sign)}"


def difference(sample: Sample, baseline: Sample) -> Difference:
    """Return the difference of the means, with Welch's interval.

    Runs that repeat a seed are not independent, so they count as one. If the seeds of each side all
    give the same value, the noise cannot be estimated, and there is no interval.
    """
    if not (sample and baseline):
        return Difference(None)
    sides = [_by_seed(sample), _by_seed(baseline)]
    own, base = map(mean, sides)
    if not math.isfinite(diff := own - base) or min(map(len, sides)) < 2:
        return Difference(diff)
    errors = [statistics.stdev(side) / math.sqrt(len(side)) for side in sides]
    if (error := math.hypot(*errors)) <= _ROUNDING * max(abs(own), abs(base)):
        return Difference(diff)
    from scipy.special import stdtrit

    shares = ((e / error) ** 4 / (len(side) - 1) for e, side in zip(errors, sides, strict=True))
    half = error * float(stdtrit(1 / sum(shares), (1 + _CONFIDENCE) / 2))
    return Difference(diff, diff - half, diff + half)


def _by_seed(sample: Sample) -> list[float]:
    values = defaultdict(list)
    for seed, value in sample:
        values[seed].append(value)
    return list(map(mean, values.values()))


def mean(values: Sequence[float]) -> Any:
    """Return the mean: None of no values, NaN if any is NaN, and exact if all are equal."""
    if not values:
        return None
    return float(statistics.mean(values)) if all(map(math.isfinite, values)) else sum(values)


def deviation(values: Sequence[float]) -> float | None:
    """Return the sample standard deviation. Unlike `statistics.stdev`, it accepts NaN."""
    if len(values) < 2:
        return None
    centre = mean(values)
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)


def mean_texts(means: Sequence[float | None], deviations: Sequence[float | None]) -> list[str]:
    """Format a column of cells such as `0.912 ± 0.014`."""
    rows = _rounded(list(zip(means, deviations, strict=True)), deviations)
    return list(map(" ± ".join, rows))


def difference_texts(differences: Sequence[Difference]) -> list[list[str]]:
    """Format each difference and the ends of its interval. A positive difference gets a `+`."""
    halves = [None if d.low is None or d.diff is None else d.diff - d.low for d in differences]
    pairs = zip(differences, _rounded(differences, halves), strict=True)
    return [[f"+{own[0]}", *own[1:]] if (d.diff or 0) > 0 else own for d, own in pairs]


def _rounded(
    rows: Sequence[Sequence[float | None]], spreads: Sequence[float | None]
) -> list[list[str]]:
    """Round so that the median spread shows two digits, and each row's own spread at least one."""

    def decimals(spread: float) -> int:
        return -math.floor(math.log10(spread))

    known = [spread if spread and math.isfinite(spread) else 0 for spread in spreads]
    typical = statistics.median(filter(None, known)) if any(known) else 0
    found = []
    for row, spread in zip(rows, known, strict=True):
        places = max(1 + decimals(typical), decimals(spread or typical)) if typical else None
        found.append([_fixed(value, places) for value in row if value is not None])
    return found


def _fixed(value: float, places: int | None) -> str:
    """Format with `places` decimals, but never round to 0, which could change a verdict."""
    if places is None or not abs(value) < 1e9:
        return brief(value, 4)
    if places > _MOST_DECIMALS:
        return brief(value, min(max(places + 1 + math.floor(math.log10(abs(value or 1))), 1), 15))
    text = f"{value:.{max(places, 0)}f}"
    return brief(value, 2) if value and not float(text) else text
