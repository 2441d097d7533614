"""Curves as a matplotlib figure."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

from tfruns_py.common import StrPath
from tfruns_py.display import in_notebook
from tfruns_py.errors import QueryError, require
from tfruns_py.query import OrderBy, Runs, chosen_curves, select
from tfruns_py.report.charts import best_lines, line_style, lone_points, thinned
from tfruns_py.rundir import Curve
from tfruns_py.store import store_of
from tfruns_py.tables import better_in, brief, differences, short_ids

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 36
_MOST_POINTS = 4000
_LEGEND_ROWS = 40
_TITLE_CHARACTERS = 32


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

    ids, better = [run.id for run in found], better_in(store_of(found[0].run_dir))
    shorts, flags = short_ids(ids, ids), differences([run.flags for run in found])
    labels = [f"{short} {own}".strip() for short, own in zip(shorts, flags, strict=True)]
    across, stacks = min(len(panels), 3), math.ceil(len(found) / _LEGEND_ROWS)
    down, room = math.ceil(len(panels) / across), stacks * (0.9 + 0.085 * max(map(len, labels)))
    height = max(3 * down, 0.3 + 0.22 * len(found) / stacks)
    figure = pyplot.figure(figsize=(4 * across + room, height), layout="constrained")
    lines: dict[int, Any] = {}
    for place, name in enumerate(panels, 1):
        panel = figure.add_subplot(down, across, place)
        own = {n: curves[r.run_dir][name] for n, r in enumerate(found) if name in curves[r.run_dir]}
        drawn = {number: _draw(panel, curve, number) for number, curve in own.items()}
        lines |= drawn
        if best := best_lines(name, own, better, [run.status for run in found]):
            x, y = zip(*(drawn[number].get_xydata()[-1] for number in best), strict=True)
            star = panel.scatter(x, y, marker="*", s=90, color="black", zorder=3)
            who = shorts[best[0]] if len(best) == 1 else f"{len(best)} runs"
            panel.legend([star], [f"best at the end: {who}"], fontsize="small")
        panel.set_title(textwrap.fill(brief(name), _TITLE_CHARACTERS), parse_math=False)
        panel.set_xlabel("step")
        panel.grid(alpha=0.3)
    handles, texts = zip(*((lines[n], labels[n]) for n in sorted(lines)), strict=True)
    legend = figure.legend(
        handles, texts, loc="outside right upper", ncols=stacks, handlelength=3, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    if in_notebook():
        pyplot.close(figure)  # or it would show twice
    return figure


def _draw(panel: "Axes", curve: Curve, number: int) -> Any:
    (steps, values), (colour, dashes) = thinned(curve, _MOST_POINTS), line_style(number)
    if (is_lone := lone_points(values)).any():
        panel.scatter(steps[is_lone], values[is_lone], s=12, color=colour)
    return panel.plot(steps, values, color=colour, linestyle=(0, dashes) if dashes else "-")[0]
