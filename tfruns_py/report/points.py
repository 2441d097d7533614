"""The points of a plot: which curve a name means, and the x of each of its values."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from tfruns_py.common import RunPaths
from tfruns_py.errors import ColumnError, QueryError, listed
from tfruns_py.lineage import record_of
from tfruns_py.query import Column, Run, resolve_name, spell
from tfruns_py.report.lines import Numbers, finite, steps_of
from tfruns_py.rundir import Curve, attempts_of, first_point_time

_MOST_CHOICES = 40
_UNITS = {"h": 3600, "min": 60, "s": 1}


def curve_names(runs: Sequence[Run]) -> list[str]:
    return list({name: None for run in runs for name in run.metrics})


def curve_called(column: Column, runs: Sequence[Run], *others: str) -> list[str]:
    """Each name that runs have for it, as a query finds them. `others` are further choices."""
    if column.name.startswith("system/"):
        return [column.name]
    known = curve_names(runs)
    with contextlib.suppress(ColumnError):
        if column.statistic == "value":
            found = resolve_name(column.name, [f"metric_{name}" for name in known])
            return [name.removeprefix("metric_") for name in found]
    choices = [*others, *known]
    ending = f"The choices are {listed(choices, _MOST_CHOICES)}." if choices else "There are none."
    raise ColumnError(f"No curve {spell(column)!r}. {ending}")


class XAxis:
    """What curves are drawn against."""

    def __init__(self, x: str | Column, runs: Sequence[Run]) -> None:
        self.name, self.spellings = x.name if isinstance(x, Column) else str(x), list[str]()
        if self.name not in ("step", "time"):
            self.spellings = curve_called(Column(self.name), runs, "step", "time")
            self.name = self.spellings[0]
        #: The ids of the runs that have a curve with no place on this axis, and with a gap.
        self.lacking: set[str] = set()
        self.diverged: set[str] = set()

    def label(self, longest: float) -> tuple[str, float]:
        """The axis' label, and how many seconds its unit is."""
        if self.spellings or self.name != "time":
            return self.name, 1
        unit = next((unit for unit, seconds in _UNITS.items() if longest > 3 * seconds), "s")
        return f"time ({unit})", _UNITS[unit]

    def points(
        self,
        runs: Sequence[Run],
        spellings: Sequence[str],
        curves: Mapping[Path, Mapping[str, Curve]],
        is_averaged: bool,
    ) -> Iterator[tuple[Numbers, Numbers]]:
        """The x and y of each run that has this curve."""
        for run in runs:
            own = curves[run.run_dir]
            if not (curve := next(filter(None, map(own.get, spellings)), None)):
                continue
            if self.spellings:
                x = _logged_with(next(filter(None, map(own.get, self.spellings)), Curve()), curve)
            else:
                x = steps_of(curve) if self.name == "step" else _training_time(run, curve)
            if not (is_known := np.isfinite(x)).any():
                self.lacking.add(run.id)
                continue
            if is_averaged and self.spellings and (np.diff(x[is_known]) < 0).any():
                raise QueryError(
                    f"{self.name!r} goes down in run {run.id}, so there is no mean at each of its"
                    " values. For x, take step, time or a curve that only rises."
                )
            values = np.asarray(curve.values)[is_known]
            self.diverged |= set() if np.isfinite(values).all() else {run.id}
            yield x[is_known], values


def _training_time(run: Run, curve: Curve) -> Numbers:
    """Seconds since the run's first point, less the pauses between its attempts."""
    times, attempts = np.asarray(curve.times), attempts_of(record_of(run.run_dir), None)
    start = min(first_point_time(RunPaths(run.run_dir)) or math.inf, times.min())
    seconds = times - start
    for earlier, later in pairwise(attempts):
        pause = later.start - max(earlier.end or later.start, start)
        seconds[times >= later.start] -= max(pause, 0)
    return np.asarray(seconds)


def _logged_with(axis: Curve, curve: Curve) -> Numbers:
    """The value of `axis` at each point of `curve`, or NaN where nothing shows what that is.

    Steps show it if both count the same thing. If one counts epochs and the other batches, the
    times at which they were logged do.
    """
    values = np.asarray(axis.values)
    if not axis or axis.steps == curve.steps:
        return values if axis else np.full(len(curve.steps), math.nan)
    (steps, times), (own_steps, own_times) = (
        (np.asarray(each.steps), np.asarray(each.times)) for each in (axis, curve)
    )
    order = np.concatenate([times, own_times]).argsort(kind="stable")
    in_time = np.concatenate([steps, own_steps])[order]
    is_together = times.min() < own_times.max() and own_times.min() < times.max()
    if is_together and (np.diff(in_time) < 0).any():
        return finite(np.interp(own_times, times, values, left=math.nan))
    stride = np.diff(own_steps, prepend=0).max()
    if (np.diff(steps) < 0).any() or not (is_together or own_steps[-1] + stride >= steps[-1]):
        return np.full(len(own_steps), math.nan)
    return finite(np.interp(own_steps, steps, values, left=math.nan, right=math.nan))
