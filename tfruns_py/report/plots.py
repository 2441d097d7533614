"""`plot_runs`: chooses a figure's curves, their x values and its legend. `figure` draws them."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfruns_py.common import RunPaths, StrPath
from tfruns_py.display import counted, notice
from tfruns_py.errors import ColumnError, QueryError, listed, require
from tfruns_py.lineage import record_of, stages_of
from tfruns_py.query import (
    Column,
    OrderBy,
    Run,
    Runs,
    as_columns,
    columns_of,
    curves_named,
    resolve_name,
    select,
    spell,
)
from tfruns_py.report.lines import Numbers, PlotLine, finite, restarts_in, spread_of, steps_of
from tfruns_py.rundir import Curve, attempts_of, first_point_time
from tfruns_py.tables import Group, export_path, groups_of, labels_of, output_flags, save_export
from tfruns_py.text import brief, differences, short_ids

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS, _MOST_CHOICES = 36, 40
_UNITS = {"h": 3600, "min": 60, "s": 1}


@dataclass(frozen=True)
class Style:
    """The options of `plot_runs` that say how each curve is drawn."""

    x: str | Column = "step"
    smooth: float = 0
    log: bool = False
    log_x: bool = False

    def __post_init__(self) -> None:
        require("matplotlib", "plot", "A plot")
        if not (isinstance(self.smooth, int | float) and 0 <= self.smooth < 1):
            raise QueryError(
                f"smooth cannot be {self.smooth!r}. It is a weight from 0 to under 1, such as 0.9,"
                " as in TensorBoard."
            )


def plot_runs(
    runs: Runs,
    names: OrderBy = None,
    *,
    over: OrderBy = None,
    by: OrderBy = None,
    x: str | Column | None = "step",
    smooth: float = 0,
    log: bool = False,
    log_x: bool = False,
    to: StrPath | None = None,
    runs_dir: StrPath | None = None,
) -> "Figure":
    """Draw the curves of `runs`, with a panel for each curve, and return the Matplotlib figure.

    Args:
        names: The curves. The default is all that have more than one point.
        over, by: Draw each configuration's mean and deviation, as in `summarize_runs`.
        x: The x axis: `"step"`, `"time"` or another curve.
        smooth: A smoothing weight from 0 to under 1, as in TensorBoard.
        log, log_x: Use a log scale for the values, or for the x axis.
        to: Save the figure as this PDF, SVG or PNG file.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        plot_runs(ls_runs(), "loss, val_acc", over="seed", smooth=0.6, to="curves.pdf")
    """
    path = None if to is None else figure_path(to)
    style = Style("step" if x is None else x, smooth or 0, log, log_x)
    found = select(runs, runs_dir=runs_dir).runs()
    figure = figure_of(groups_of(found, over, by) if over or by else found, names, style)
    if path:
        save_figure(figure, path)
    return figure


def figure_path(to: StrPath) -> Path:
    return export_path(to, (".pdf", ".svg", ".png"))


def save_figure(figure: "Figure", path: Path) -> None:
    save_export(path, lambda draft: figure.savefig(draft, format=path.suffix[1:].lower()))


def figure_of(shown: Sequence[Run] | Sequence[Group], names: OrderBy, style: Style) -> "Figure":
    from tfruns_py.report.figure import draw

    groups = [each if isinstance(each, Group) else Group({}, [each]) for each in shown]
    if not (runs := [run for group in groups for run in group.runs]):
        raise QueryError("There are no runs to plot. A mean takes only those that completed.")
    is_averaged, axis = isinstance(shown[0], Group), _XAxis(style.x, runs)
    wanted, curves = _curves(runs, names, axis)
    panels = {}
    for heading, spellings in wanted.items():
        points = [list(axis.points(group.runs, spellings, curves, is_averaged)) for group in groups]
        lines = {n: _line(own, is_averaged, style.smooth) for n, own in enumerate(points) if own}
        if not lines:
            raise QueryError(f"No run has {heading!r} and {axis.name!r} together.")
        panels[heading] = lines
    if lacking := [run.id[-4:] for run in runs if run.id in axis.lacking]:
        notice(f"Left out curves of {listed(lacking, 5)}, which have no matching {axis.name}.")
    if diverged := [run.id[-4:] for run in runs if run.id in axis.diverged]:
        notice(f"The lines have gaps where {listed(diverged, 5)} logged NaN or an infinity.")
    all_lines = [line for lines in panels.values() for line in lines.values()]
    counts = sorted({count for line in all_lines for count in line.runs})
    note = f"mean ± std of {f'{counts[0]} to ' * (len(counts) > 1)}{counted(counts[-1], 'run')}"
    labels = labels_of(groups) if is_averaged else _legend(runs)
    longest = max(np.nanmax(line.x, initial=0) for line in all_lines)
    return draw(panels, labels, note * is_averaged, *axis.label(longest), style.log, style.log_x)


class _XAxis:
    """What curves are drawn against: the step, the time, or another curve."""

    def __init__(self, x: str | Column, runs: Sequence[Run]) -> None:
        self.name, self.spellings = x.name if isinstance(x, Column) else str(x), list[str]()
        if self.name not in ("step", "time"):
            self.spellings = _spellings_of(Column(self.name), runs, "step", "time")
            self.name = self.spellings[0]
        #: The ids of runs with a curve that has no x values, and of runs that logged NaN or inf.
        self.lacking: set[str] = set()
        self.diverged: set[str] = set()

    def label(self, longest: float) -> tuple[str, float]:
        """Return the axis label and its unit, which for a time axis is in seconds."""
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
        """Yield the x and y values of each run that has this curve."""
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


def _curve_names(runs: Sequence[Run]) -> list[str]:
    return list({name: None for run in runs for name in run.metrics})


def _spellings_of(column: Column, runs: Sequence[Run], *others: str) -> list[str]:
    """Return the names under which the runs have a curve. An error also suggests `others`."""
    if column.name.startswith("system/"):
        return [column.name]
    known = _curve_names(runs)
    with contextlib.suppress(ColumnError):
        if column.statistic == "value":
            found = resolve_name(column.name, [f"metric_{name}" for name in known])
            return [name.removeprefix("metric_") for name in found]
    choices = [*others, *known]
    ending = f"The choices are {listed(choices, _MOST_CHOICES)}." if choices else "There are none."
    raise ColumnError(f"No curve {spell(column)!r}. {ending}")


def _curves(
    runs: Sequence[Run], names: OrderBy, axis: _XAxis
) -> tuple[dict[str, list[str]], dict[Path, dict[str, Curve]]]:
    """Return each panel's heading with the names of its curve, and each run's curves."""
    known = _curve_names(runs)
    wanted = {name: [name] for name in known if name not in axis.spellings}
    if asked := as_columns(names or None):
        wanted = {found[0]: found for found in (_spellings_of(c, runs) for c in asked)}
    needed = {name for spellings in wanted.values() for name in (*spellings, *axis.spellings)}
    if len(wanted) > _MOST_PANELS:
        raise QueryError(
            f"These runs have {len(wanted)} curves. Name up to {_MOST_PANELS} of {listed(wanted)}."
        )
    curves = curves_named([run.run_dir for run in runs], needed)
    lengths = Counter[str]()
    for own in curves.values():
        lengths |= Counter({name: len(curve.steps) for name, curve in own.items()})
    if not asked:  # a final result that was logged as a curve has one point
        wanted = {name: [name] for name in wanted if lengths[name] > 1} or wanted
    if not wanted:
        raise QueryError("These runs have no curves to plot.")
    if missing := [name for name, own in wanted.items() if not any(map(lengths.get, own))]:
        raise ColumnError(f"No curve {missing[0]!r}. The choices are {listed(known)}.")
    return wanted, curves


def _training_time(run: Run, curve: Curve) -> Numbers:
    """Return each point's seconds since the run's first point, without pauses between attempts."""
    times, attempts = np.asarray(curve.times), attempts_of(record_of(run.run_dir), None)
    start = min(first_point_time(RunPaths(run.run_dir)) or math.inf, times.min())
    seconds = times - start
    for earlier, later in pairwise(attempts):
        pause = later.start - max(earlier.end or later.start, start)
        seconds[times >= later.start] -= max(pause, 0)
    return np.asarray(seconds)


def _logged_with(axis: Curve, curve: Curve) -> Numbers:
    """Return the value of the curve `axis` at each point of `curve`, or NaN if that is unknown.

    Points are matched by step if both curves count the same thing. If one counts epochs and the
    other batches, they are matched by the time at which they were logged.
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


def _line(points: Sequence[tuple[Numbers, Numbers]], is_averaged: bool, smooth: float) -> PlotLine:
    (x, raw), band, runs = points[0], None, np.ones(1)
    smoothed = [(own_x, _smoothed(own_x, own_y, smooth)) for own_x, own_y in points]
    y = smoothed[0][1]
    if is_averaged:
        x, y, deviation, runs = spread_of(smoothed)
        raw, band = spread_of(points).mean if smooth else y, (y - deviation, y + deviation)
    cuts = restarts_in(x)

    def broken(values: Numbers) -> Numbers:
        """Insert a gap before each stage of training, so that no line runs backwards."""
        return np.insert(finite(values), cuts, np.nan)

    return PlotLine(
        np.insert(x, cuts, x[cuts]),
        broken(y),
        broken(raw) if smooth else None,
        band and (broken(band[0]), broken(band[1])),
        (int(runs.min()), int(runs.max())),
    )


def _smoothed(x: Numbers, values: Numbers, weight: float) -> Numbers:
    """Apply TensorBoard's debiased exponential moving average. Gaps stay gaps."""
    values = finite(values)
    if not weight:
        return values
    import pandas as pd

    stages = map(pd.Series, np.split(values, restarts_in(x)))
    averages = np.concatenate([s.ewm(alpha=1 - weight, ignore_na=True).mean() for s in stages])
    return np.where(np.isnan(values), np.nan, averages)


def _legend(runs: Sequence[Run]) -> list[str]:
    """Label runs by the flags that differ. Where labels are equal, add names, and then ids."""
    rows = [{n: v for n, v in run.to_dict().items() if n.startswith("flag_")} for run in runs]
    outputs = set(output_flags(columns_of(rows), [stages_of(run.run_dir) for run in runs]))
    for row, run in zip(rows, runs, strict=True):
        for name in outputs & row.keys():
            del row[name]
        row |= {"script": run["script"]} if row else {}
    labels, ids = differences(rows), [run.id for run in runs]
    for more in ([brief(run.name) for run in runs], short_ids(ids, ids)):
        uses = Counter(labels) + Counter([""] * (len(runs) > 1))
        pairs = zip(labels, more, strict=True)
        labels = [f"{own} {word}".strip() if uses[own] > 1 else own for own, word in pairs]
    return labels
