"""The ranges of numbers from which a search takes a flag's values."""

import math
import random
from dataclasses import dataclass
from typing import Any

from tfruns_py.common import Untyped, plain
from tfruns_py.errors import FlagError

_LARGEST_WHOLE = 2**53


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float
    is_whole: bool
    is_log: bool

    def __str__(self) -> str:
        notes = ", ".join(["whole"] * self.is_whole + ["log scale"] * self.is_log)
        return f"{self.low:g} to {self.high:g}" + (f" ({notes})" if notes else "")

    def __contains__(self, value: Any) -> bool:
        is_number = type(value) is int or (type(value) is float and not self.is_whole)
        return is_number and self.low <= value <= self.high

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.is_whole else math.inf

    def draw(self, chance: random.Random) -> float:
        margin = 0.5 * self.is_whole  # or each end would come up half as often as it should
        low, high = self.low - margin, self.high + margin
        if self.is_log:
            value = math.exp(chance.uniform(math.log(low), math.log(high)))
        else:
            value = chance.uniform(low, high)
        return min(max(round(value) if self.is_whole else value, self.low), self.high)


def int_range(low: int, high: int, *, log: bool = False) -> Range:
    """The whole numbers from `low` to `high`, both included. With `log`, on a log scale.

    Example:
        tune("train.py", {"hidden": int_range(16, 512, log=True)}, trials=20)
    """
    return _checked(low, high, is_whole=True, is_log=log)


def float_range(low: float, high: float) -> Range:
    """The numbers from `low` to `high`, as a flag's range in `tune`.

    Example:
        tune("train.py", {"dropout": float_range(0, 0.5)}, trials=20, maximize="eval_acc")
    """
    return _checked(low, high, is_whole=False, is_log=False)


def log_range(low: float, high: float) -> Range:
    """The numbers from `low` to `high` on a log scale, as a flag's range in `tune`.

    Example:
        tune("train.py", {"lr": log_range(1e-5, 1e-1)}, trials=20, minimize="val_loss")
    """
    return _checked(low, high, is_whole=False, is_log=True)


def parse_range(text: str) -> Range:
    """Parse `2:8`, `0:0.5` or `1e-5:1e-1:log`. Two integer ends give a range of integers."""
    ends = [Untyped(word.strip()).guess() for word in text.removesuffix(":log").split(":")]
    if len(ends) != 2:
        raise FlagError(f"{text!r} is not a range. Write LOW:HIGH, or LOW:HIGH:log.")
    is_whole = all(type(end) is int for end in ends)
    found = _checked(ends[0], ends[1], is_whole, is_log=text.endswith(":log"))
    if is_whole and ends == [0, 1]:
        raise FlagError("0:1 would be just 0 and 1. Write 0.0:1.0, or give those two as a grid.")
    return found


def _checked(low: Any, high: Any, is_whole: bool, is_log: bool) -> Range:
    low, high = plain([low, high])
    for end in (low, high):
        if type(end) not in (int, float) or not abs(end) < 1e300:
            raise FlagError(f"A range's ends must be finite numbers, and {end!r:.60} is not.")
        if is_whole and (end % 1 or abs(end) > _LARGEST_WHOLE):
            raise FlagError(f"{end!r} cannot end a range of whole numbers. Use a float range.")
    if low >= high:
        raise FlagError(f"A range goes from less to more, and {low!r} is not below {high!r}.")
    if is_log and low <= 0:
        raise FlagError(f"A range on a log scale must begin above 0, and not at {low!r}.")
    kind = int if is_whole else float
    return Range(kind(low), kind(high), is_whole, is_log)
