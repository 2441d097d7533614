"""Mean curves over the runs of a configuration, and their spread."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from statistics import mean

import numpy as np
from tensorboard.plugins.custom_scalar import layout_pb2

from tfruns_py.board.server.entries import Entry, results_of
from tfruns_py.query.history import curves_of
from tfruns_py.rundir.points import Curve
from tfruns_py.tables.means import Group

METHOD = "Each step's mean is over the runs that reach that step, as counted under ~count."
# The tilde sorts these charts after the means.
_SPREAD, _COUNT, _LOWER, _UPPER = "~sd/", "~count/", "~mean-sd/", "~mean+sd/"


def mean_entry(group: Group, label: str) -> Entry:
    pieces, results = defaultdict(list), defaultdict(list)
    for run in group.runs:
        for name, curve in curves_of(run.run_dir).items():
            pieces[name].append(curve)
        for name, value in results_of(run).items():
            results[name].append(value)
    return Entry(
        label,
        status="completed",
        flags={name.removeprefix("flag_"): value for name, value in group.configuration.items()},
        results={name: mean(v) for name, v in results.items()} | {"count": len(group.runs)},
        curves={k + name: c for name in pieces for k, c in _statistics(pieces[name]).items()},
    )


def bands(entries: Sequence[Entry]) -> bytes:
    """The layout in which the Custom Scalars tab shades the spread around each mean."""
    names = {n.removeprefix(_LOWER) for e in entries for n in e.curves if n.startswith(_LOWER)}
    category = layout_pb2.Category(title="Mean and standard deviation")
    for name in sorted(names):
        chart = category.chart.add(title=name)
        chart.margin.series.add(value=name, lower=_LOWER + name, upper=_UPPER + name)
    return bytes(layout_pb2.Layout(category=[category]).SerializeToString()) if names else b""


def _statistics(curves: Sequence[Curve]) -> dict[str, Curve]:
    """A run counts from its first step to its last, and is interpolated between its own points."""
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    values, times = np.zeros((2, len(curves), len(steps)))
    reach = np.zeros(values.shape, bool)
    for row, curve in enumerate(curves):
        own, last = np.unique(curve.steps[::-1], return_index=True)  # a repeated step's last point
        values[row] = np.interp(steps, own, np.array(curve.values[::-1])[last])
        times[row] = np.interp(steps, own, np.array(curve.times[::-1])[last])
        reach[row] = (own[0] <= steps) & (steps <= own[-1])
    count = reach.sum(axis=0)
    with np.errstate(all="ignore"):
        centre, when = values.mean(axis=0, where=reach), times.mean(axis=0, where=reach)
        squares = np.sum((values - centre) ** 2, axis=0, where=reach)
        spread = np.sqrt(squares / np.maximum(count - 1, 1))
        found = {"": centre, _COUNT: count, _SPREAD: spread}
        found |= {_LOWER: centre - spread, _UPPER: centre + spread}
    axes = array("q", steps.tolist()), array("d", when.tolist())
    return {kind: Curve(*axes, array("d", line.tolist())) for kind, line in found.items()}
