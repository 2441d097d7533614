"""Means, deviations, and differences with Welch's 95% interval, as numbers and as text."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from tfruns_py.tables.text import brief

_CONFIDENCE = 0.95
_MOST_DECIMALS = 6
#: A result of one configuration: each run's seed and value.
Sample = Sequence[tuple[Hashable, float]]


class Difference(NamedTuple):
    """Each field fills the column of its name. The interval is missing where nobody can tell."""

    diff: float | None
    low: float | None = None
    high: float | None = None

    def verdict(self, sign: int) -> str:
        """`sign` is 1 if higher is better, -1 if lower is, and 0 if that is not known."""
        if self.low is None or self.high is None:
            is_finite = self.diff is not None and math.isfinite(self.diff)
            return "cannot tell with one seed" if is_finite else "cannot tell"
        if self.low <= 0 <= self.high:
            return "no clear difference"
        way = 1 if self.low > 0 else -1
        return ("higher" if way > 0 else "lower", "better", "worse")[sign * way]

    def sentence(self, sign: int) -> str:
        """Such as `+0.021 (95%: 0.008 to 0.034), better`."""
        if self.diff is None:
            return "nothing to compare"
        diff, *ends = self.texts(decimals_for([self]))
        interval = f" (95%: {ends[0]} to {ends[1]})" if ends else ""
        return ", ".join(filter(None, [diff + interval, self.verdict(sign)]))

    def texts(self, decimals: float) -> list[str]:
        """The numbers that it has. None is rounded to 0, which would change the verdict."""
        found = [value for value in self if value is not None]
        texts = [fixed(value, decimals) for value in found]
        pairs = zip(found, texts, strict=True)
        texts = [brief(value, 1) if value and not float(text) else text for value, text in pairs]
        return [f"+{texts[0]}", *texts[1:]] if found and found[0] > 0 else texts


def difference(sample: Sample, baseline: Sample) -> Difference:
    """Runs that repeat a seed are no new evidence, so for the interval they count as one."""
    if not (sample and baseline):
        return Difference(None)
    diff = mean([value for _, value in sample]) - mean([value for _, value in baseline])
    sides = [_by_seed(sample), _by_seed(baseline)]
    if not math.isfinite(diff) or min(map(len, sides)) < 2:
        return Difference(diff)
    errors = [statistics.stdev(side) / math.sqrt(len(side)) for side in sides]
    if not (error := math.hypot(*errors)):
        return Difference(diff, diff, diff)
    from scipy.special import stdtrit

    shares = ((own / error) ** 4 / (len(side) - 1) for own, side in zip(errors, sides, strict=True))
    half = error * float(stdtrit(1 / sum(shares), (1 + _CONFIDENCE) / 2))
    return Difference(diff, diff - half, diff + half)


def _by_seed(sample: Sample) -> list[float]:
    values = defaultdict(list)
    for seed, value in sample:
        values[seed].append(value)
    return list(map(statistics.mean, values.values()))


def mean(values: Sequence[float]) -> Any:
    """It is NaN if any run diverged. Values that are all alike give that very value."""
    if not values:
        return None
    return float(statistics.mean(values)) if all(map(math.isfinite, values)) else sum(values)


def deviation(values: Sequence[float]) -> float | None:
    """The sample standard deviation."""
    if len(values) < 2:
        return None
    centre = mean(values)
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)


def decimals_for(differences: Sequence[Difference]) -> float:
    """Those at which the typical interval's half has two digits."""
    return decimals_of(
        [(d.high - d.low) / 2 for d in differences if d.low is not None and d.high is not None]
    )


def decimals_of(spreads: Sequence[float | None]) -> float:
    """Those at which the typical spread has two digits. With no spread, there is no limit."""
    known = [each for each in spreads if each and math.isfinite(each)]
    return 1 - math.floor(math.log10(statistics.median(known))) if known else math.inf


def fixed(value: float | None, decimals: float) -> str:
    """To so many decimals, or to four digits if that would be unreadable."""
    if value is None or decimals > _MOST_DECIMALS or not abs(value) < 1e9:
        return brief(value, 4)
    return f"{value:.{max(int(decimals), 0)}f}"
