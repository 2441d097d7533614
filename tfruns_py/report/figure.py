"""Draws a figure of publication quality. Only this file imports matplotlib."""

import math
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import pyplot, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tfruns_py.display import in_notebook, notice
from tfruns_py.errors import QueryError
from tfruns_py.report.lines import Numbers, PlotLine, downsampled, is_isolated, line_style
from tfruns_py.text import brief

#: In inches: the width of one column of a two-column paper, and of both columns.
_COLUMN, _PAGE = 3.3, 6.8
_FONT_POINTS = 8
#: In inches, in the legend: a character's width, a key's width with margins, and a row's height.
_CHARACTER, _KEY, _ROW = 0.068, 0.55, 0.165
_POINTS_IN_A_PANEL = 60_000
#: One line of an axis label. It ends after a slash, an underscore or the like, where it can.
_LABEL_LINE = re.compile(r".{1,32}$|.{8,31}[\W_]|.{32}")
#: With more lines than this, the legend's keys are too short to show how their dashes differ.
_MOST_STYLES = 30
_STYLE: Any = {
    "font.size": _FONT_POINTS,
    "text.parse_math": False,  # the labels are users' text
    "axes.spines.top": False,
    "axes.spines.right": False,
}
#: Publishers refuse matplotlib's usual Type 3 fonts.
_SAVING: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}
#: A panel's lines, by their index in the legend.
Lines = Mapping[int, PlotLine]


class PrintFigure(Figure):
    def savefig(self, *args: Any, **options: Any) -> None:
        with matplotlib.rc_context(_SAVING):
            super().savefig(*args, **{"dpi": 300, **options})


def draw(
    panels: Mapping[str, Lines],
    labels: Sequence[str],
    note: str,
    x_label: str,
    x_unit: float,
    log: bool,
    log_x: bool,
) -> Figure:
    """`note` is the legend's title. The x values are divided by `x_unit`."""
    for name, lines in panels.items():
        _check_scales(name, lines.values(), log, log_x)
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    down = math.ceil(len(panels) / across)
    drawn = sorted({index for lines in panels.values() for index in lines if labels[index]})
    if len(drawn) > _MOST_STYLES:
        notice(
            f"Of {len(drawn)} lines, some will look alike. Take means with `over`, or fewer runs."
        )
    wrapped = [
        textwrap.wrap(labels[index], int((_PAGE - _KEY) / _CHARACTER) - 1) for index in drawn
    ]
    entry = _KEY + _CHARACTER * max((len(line) for own in wrapped for line in own), default=0)
    is_narrow = across == 1 and entry < _COLUMN and len(drawn) <= 6 * (_COLUMN // entry)
    width = _COLUMN if is_narrow else _PAGE
    rows = math.ceil(len(drawn) / (width // entry))
    height = down * min(0.72 * width / across + 0.2, 3.2) + _ROW * (rows + bool(note)) + 0.1
    height += _ROW * sum(len(own) - 1 for own in wrapped)
    with matplotlib.rc_context(_STYLE):
        figure = pyplot.figure(
            FigureClass=PrintFigure, figsize=(width, height), dpi=150, layout="constrained"
        )
        for number, (name, lines) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(down, across, number)
            _draw_panel(axes, lines, x_unit, log, log_x)
            axes.set_xlabel(brief(x_label))
            axes.set_ylabel("\n".join(_LABEL_LINE.findall(brief(name))))
        if drawn or note:
            figure.legend(
                [Line2D([], [], linewidth=1.6, **_style_of(index)) for index in drawn],
                list(map("\n".join, wrapped)),
                title=note or None,
                loc="outside lower center",
                ncols=math.ceil(len(drawn) / rows) if rows else 1,
                handlelength=2.6,
                columnspacing=1.2,
                frameon=False,
            )
    if in_notebook():
        pyplot.close(figure)  # or the notebook would show it twice
    return figure


def _check_scales(name: str, lines: Collection[PlotLine], log: bool, log_x: bool) -> None:
    if log and not any((line.y > 0).any() for line in lines):
        raise QueryError(f"{name!r} has no value above 0, so it cannot have a log scale.")
    if log_x and not any((line.x > 0).any() for line in lines):
        raise QueryError(f"{name!r} has no x above 0, so that cannot have a log scale.")
    if log and any((line.y <= 0).any() for line in lines):
        notice(f"The log scale leaves out the values of {name!r} that are not above 0.")


def _draw_panel(axes: Axes, panel: Lines, x_unit: float, log: bool, log_x: bool) -> None:
    lines = panel.values()
    most = min(max(_POINTS_IN_A_PANEL // len(lines), 500), 4000)
    for index, line in panel.items():
        _draw_line(axes, line, _style_of(index), line.x / x_unit, most, log, log_x)
    if log:
        axes.set_yscale("log")
        least = min(line.y[line.y > 0].min(initial=math.inf) for line in lines)
        axes.set_ylim(bottom=max(axes.get_ylim()[0], least / 3))  # a band may reach down to 0
    if log_x:
        axes.set_xscale("log")
    is_whole = all((line.x % x_unit == 0).all() for line in lines)
    _set_ticks(axes.xaxis, log_x, is_whole, most=5)
    _set_ticks(axes.yaxis, log, is_whole=False, most=7)
    axes.grid(alpha=0.3, linewidth=0.5)
    axes.tick_params(which="both", labelsize=_FONT_POINTS)


def _draw_line(
    axes: Axes, line: PlotLine, style: dict[str, Any], x: Numbers, most: int, log: bool, log_x: bool
) -> None:
    def thinned(*columns: Numbers) -> list[Numbers]:
        kept = [downsampled(column, most // len(columns)) for column in columns]
        kept += [np.geomspace(1, len(x), most).astype(int) - 1] * log_x  # log x needs early points
        indices = np.unique(np.concatenate(kept))
        indices = indices[x[indices] > 0] if log_x else indices
        return [column[indices] for column in (x, *columns)]

    def positive(values: Numbers) -> Numbers:
        return np.where(values > 0, values, np.nan) if log else values

    colour = style["color"]
    if line.band:
        own_x, lower, upper = thinned(*line.band)
        axes.fill_between(own_x, lower, upper, color=colour, alpha=0.2, linewidth=0)
        if (lone := is_isolated(lower)).any():
            axes.vlines(own_x[lone], lower[lone], upper[lone], colour, alpha=0.4)
    if line.raw is not None:
        axes.plot(*thinned(positive(line.raw)), color=colour, alpha=0.25, linewidth=0.6, zorder=1)
    own_x, y = thinned(positive(line.y))
    axes.plot(own_x, y, linewidth=1.2, **style)
    if (lone := is_isolated(y)).any():
        axes.scatter(own_x[lone], y[lone], s=8, color=colour)


def _style_of(index: int) -> dict[str, Any]:
    colour, dashes = line_style(index)
    return {"color": colour, "linestyle": (0, dashes) if dashes else "-"}


def _set_ticks(axis: Axis, is_log: bool, is_whole: bool, most: int) -> None:
    """Give an axis a few round ticks, written in full or as in `20k`."""
    low, high = axis.get_view_interval()
    if is_log and high > 8 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 60 * low else (1, 2, 5)))
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    else:
        axis.set_major_locator(ticker.MaxNLocator(most, steps=[1, 2, 5, 10], integer=is_whole))
        axis.set_major_formatter(ticker.ScalarFormatter(useOffset=False))
    if 10_000 <= high < 1e12 and (low > 0.1 or not is_log) and high - low > high / 100:
        axis.set_major_formatter(ticker.FuncFormatter(_in_thousands))
    axis.set_minor_formatter(ticker.NullFormatter())


def _in_thousands(value: float, _: int) -> str:
    power = min(int(math.log10(abs(value))) // 3, 3) if abs(value) >= 1000 else 0
    return f"{value / 1000**power:g}{['', 'k', 'M', 'B'][power]}"
