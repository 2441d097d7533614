"""The numbers of one name in the lines of one shape, and what their steps are.

A series can count in three ways. Each is given up at the first line at which it does not go
forward, and the first that is left holds. If none is, the lines are those of several loops, folds
or models, and the series is no curve.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfruns_py.printed.line import Field, Layout
from tfruns_py.printed.words import is_setting, may_be_metric

#: The counter as it is printed, the counter added up over the epochs, and the epoch.
AS_PRINTED, ADDED_UP, BY_EPOCH = 0, 1, 2


class Epoch(NamedTuple):
    number: int
    #: How often the script had gone back to an earlier epoch by then, as for another fold.
    restarts: int


class Reading(NamedTuple):
    value: float
    #: The counter on its line, and the epoch on its line or else the last one before it.
    step: int | None
    epoch: Epoch | None


@dataclass
class Series:
    number: int
    field: Field
    layout: Layout
    #: Its counter's total, if the line has one.
    total: int | None
    is_tqdm: bool
    #: Whether it began before any curve had, as a printed setting does.
    is_early: bool
    is_measured: bool = False
    #: The axes that may still hold.
    axes: Sequence[int] = ()
    points: int = 0
    #: How far its counter goes in an epoch, as far as has been seen.
    length: int = 0
    _last: Reading | None = None
    _offset: int = 0
    _stride: int = 1

    def __post_init__(self) -> None:
        if self.layout.step is None:
            self.axes = [BY_EPOCH]
        elif not self.layout.is_evaluating:
            self.axes = [AS_PRINTED, ADDED_UP, *([] if self.is_tqdm else [BY_EPOCH])]

    @property
    def is_lone(self) -> bool:
        """Whether it came once, on a line with no counter: a result, or else a setting."""
        return self.points == 1 and not self.layout.counter

    @property
    def is_worth_naming(self) -> bool:
        """Whether a number of unknown name may be a metric: it has decimals, and keeps coming."""
        name = self.field.name
        return self.is_measured and self.points > 1 and may_be_metric(name) and not is_setting(name)

    @property
    def is_like_a_setting(self) -> bool:
        """Whether it is as round as `aux_loss: 0.4`, and its name does not show it is a result."""
        value = self._last.value if self._last else 0
        is_result = self.field.split or self.field.name in ("loss", "acc", "accuracy")
        return not is_result and float(f"{value:.2g}") == value

    def add(self, now: Reading, first_epoch: int) -> tuple[int, int, int] | None:
        """The reading's step on each axis, or None if it only repeats the last."""
        last, count, epoch = self._last, now.step or 0, now.epoch.number if now.epoch else 0
        if last is None:  # a script that is resumed has some epochs behind it
            self._offset = max(0, epoch - first_epoch) * (self.total or self.length)
        elif now[1:] == last[1:] and (
            now.value == last.value or math.isnan(now.value + last.value)
        ):
            return None
        else:
            holds = self._follow(last, now)
            self.axes = [axis for axis in self.axes if holds[axis]]
        self._last, self.points = now, self.points + 1
        return count, count + self._offset, epoch

    def _follow(self, last: Reading, now: Reading) -> tuple[bool, bool, bool]:
        """Go on to the next reading, and say on which axes that is forward."""
        before, count = last.step or 0, now.step or 0
        epochs = int(now.epoch is not None)
        if now.epoch and last.epoch:
            is_same_loop = now.epoch.restarts == last.epoch.restarts
            epochs = now.epoch.number - last.epoch.number if is_same_loop else -1
        if count > before:
            self._stride = count - before
            adds_up = epochs == 0
        elif adds_up := epochs > 0 and (count < before or bool(self.total)):
            # With no total, a counter from 0 would reach the step that the last epoch ended on.
            self.length = self.length or before + self._stride * (count == 0)
            self.length = max(self.length, before + (count == 0))
            self._offset += (epochs if last.epoch else 1) * (self.total or self.length)
        elif adds_up := now.epoch is None and bool(self.total):
            self._offset += self.total or 0
        return count > before, adds_up, epochs > 0 and last.epoch is not None
