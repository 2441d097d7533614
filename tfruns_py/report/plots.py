"""Curves as a matplotlib figure."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

from tfruns_py.common import StrPath
from tfruns_py.display import in_notebook
from tfruns_py.errors import QueryError, require
from tfruns_py.query import OrderBy, Runs, chosen_curves, select
from tfruns_py.report.charts import Line, curve_names, line_style, lines_of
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
    curves = list(chosen_curves([run.run_dir for run in found], names).values())
    panels = curve_names(curves)
    if not 0 < len(panels) <= MOST_PANELS:
        raise QueryError(f"These runs have {len(panels)} curves to plot. Name 1 to {MOST_PANELS}.")

    ids, better = [run.id for run in found], better_in(store_of(found[0].run_dir))
    shorts, flags = short_ids(ids, ids), differences([run.flags for run in found])
    labels = [f"{short} {own}".strip() for short, own in zip(shorts, flags, strict=True)]
    across, stacks = min(len(panels), 3), math.ceil(len(found) / _LEGEND_ROWS)
    down, room = math.ceil(len(panels) / across), stacks * (0.9 + 0.085 * max(map(len, labels)))
    height = max(3 * down, 0.3 + 0.22 * len(found) / stacks)
    figure = pyplot.figure(figsize=(4 * across + room, height), layout="constrained")
    drawn: dict[int, Any] = {}
    for place, name in enumerate(panels, 1):
        panel = figure.add_subplot(down, across, place)
        lines = lines_of(name, curves, _MOST_POINTS, better, [run.status for run in found])
        drawn |= {line.run: _draw(panel, line) for line in lines}
        if best := [line for line in lines if line.is_best]:
            x, y = [line.steps[-1] for line in best], [line.values[-1] for line in best]
            star = panel.scatter(x, y, marker="*", s=90, color="black", zorder=3)
            who = shorts[best[0].run] if len(best) == 1 else f"{len(best)} runs"
            panel.legend([star], [f"best at the end: {who}"], fontsize="small")
        panel.set_title(textwrap.fill(brief(name), _TITLE_CHARACTERS), parse_math=False)
        panel.set_xlabel("step")
        panel.grid(alpha=0.3)
    handles, texts = zip(*((drawn[n], labels[n]) for n in sorted(drawn)), strict=True)
    legend = figure.legend(
        handles, texts, loc="outside right upper", ncols=stacks, handlelength=3, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    if in_notebook():
        pyplot.close(figure)  # or it would show twice
    return figure


def _draw(panel: "Axes", line: Line) -> Any:
    colour, dashes = line_style(line.run)
    if (is_lone := line.is_lone).any():
        panel.scatter(line.steps[is_lone], line.values[is_lone], s=12, color=colour)
    style = (0, dashes) if dashes else "-"
    return panel.plot(line.steps, line.values, color=colour, linestyle=style)[0]
