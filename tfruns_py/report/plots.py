"""Curves as a matplotlib figure."""

import math
from typing import TYPE_CHECKING, Any

from tfruns_py.display import in_notebook
from tfruns_py.errors import QueryError, require
from tfruns_py.layout import StrPath
from tfruns_py.query import OrderBy, Runs, chosen_curves, select
from tfruns_py.report.charts import thinned
from tfruns_py.tables import brief, differences, short_ids

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS = 36
_MOST_POINTS = 4000
_DASHES = ("-", "--", ":", "-.")


def plot_runs(runs: Runs, names: OrderBy = None, *, runs_dir: StrPath | None = None) -> "Figure":
    """A panel for each curve, or each of `names`, with a line for each run.

    Example:
        plot_runs(ls_runs(latest_n=3), "loss, val_loss").savefig("curves.pdf")
    """
    require("matplotlib", "plot", "plot_runs")
    from matplotlib import pyplot

    found = select(runs, runs_dir=runs_dir).runs()
    curves = chosen_curves([run.run_dir for run in found], names)
    panels = list({name: None for own in curves.values() for name in own})
    if not 0 < len(panels) <= MOST_PANELS:
        raise QueryError(f"These runs have {len(panels)} curves to plot. Name 1 to {MOST_PANELS}.")

    across = min(len(panels), 3)
    down = math.ceil(len(panels) / across)
    figure = pyplot.figure(figsize=(4 * across + 2.5, 3 * down), layout="constrained")
    axes = {name: figure.add_subplot(down, across, n + 1) for n, name in enumerate(panels)}
    ids, flags, lines = [run.id for run in found], differences([run.flags for run in found]), {}
    for number, (run, short) in enumerate(zip(found, short_ids(ids, ids), strict=True)):
        style: dict[str, Any] = {
            "color": f"C{number}",
            "linestyle": _DASHES[number // 10 % len(_DASHES)],
        }
        for name, curve in curves[run.run_dir].items():
            marker = "o" if len(curve.steps) == 1 else ""
            [line] = axes[name].plot(*thinned(curve, _MOST_POINTS), marker=marker, **style)
            lines[f"{short} {flags[number]}".strip()] = line
    for name, panel in axes.items():
        panel.set_title(brief(name), parse_math=False)
        panel.set_xlabel("step")
        panel.grid(alpha=0.3)
    legend = figure.legend(lines.values(), lines, loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    if in_notebook():
        pyplot.close(figure)  # or it would show twice
    return figure
