"""Curves as charts: SVG for pages and for the board's table, and matplotlib for `plot_runs`.

All draw the same `thinned` points. Pages and plots also share their `Line`s and `line_style`.
"""

import colorsys
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tfruns_py.common import StrPath
from tfruns_py.display import in_notebook
from tfruns_py.errors import QueryError, require
from tfruns_py.query import OrderBy, Runs, chosen_curves, select
from tfruns_py.rundir import Curve
from tfruns_py.store import store_of
from tfruns_py.tables import Better, best_places, better_in, brief, differences, short_ids

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH, HEIGHT = 300, 150
MOST_CHARTS = 200
_SMALL_WIDTH, _SMALL_HEIGHT = 56, 18
_POINTS_ON_A_PAGE = 80_000
#: The room for one character of a tick's label, in the widest of the usual fonts.
_CHARACTER = 7
_LOG_SCALE_RATIO = 200
_LARGEST = 1e300  # so that the range of an axis is finite
_COLOURS = ("2f7ed8", "e8710a", "1e9e6a", "d0459b", "8b62d9", "c9a100", "17a2b8", "8a8f98")
_DASHES = ((), (5, 2), (1, 2))
MOST_PANELS = 36
_POINTS_IN_A_PLOT = 4000
_LEGEND_ROWS = 40
_TITLE_CHARACTERS = 32

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Line:
    """One run's curve, as it is drawn. A NaN in `values` is a gap."""

    #: The run's place among those of the chart.
    run: int
    steps: Numbers
    values: Numbers
    #: The last, least and greatest value of the whole curve.
    ends: list[float]
    is_best: bool

    @property
    def is_lone(self) -> NDArray[np.bool_]:
        """The points that no line reaches, since they have a gap or an end on both sides."""
        is_gap = np.isnan(np.pad(self.values, 1, constant_values=np.nan))
        return ~is_gap[1:-1] & is_gap[:-2] & is_gap[2:]


@dataclass(frozen=True)
class SvgLine:
    line: Line
    path: str
    #: The last point, and those that no line reaches.
    dots: list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    name: str
    lines: list[SvgLine]
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]
    is_log: bool

    @property
    def left(self) -> int:
        """The margin that the labels need."""
        return max(52, 8 + _width(self.y_ticks.values()), _width(self.x_ticks.values()) // 2)

    @property
    def right(self) -> int:
        return max(16, _width(self.x_ticks.values()) // 2)


def charts(
    curves_by_run: Sequence[Mapping[str, Curve]],
    better: Better | None = None,
    statuses: Sequence[str] = (),
) -> list[Chart]:
    """A page's chart for each curve's name, with a line for each run. `better` marks the best."""
    names = _curve_names(curves_by_run)[:MOST_CHARTS]
    share = _POINTS_ON_A_PAGE // max(1, len(names) * len(curves_by_run))
    most = min(max(share, 8), 2 * WIDTH)
    return [_chart(name, _lines_of(name, curves_by_run, most, better, statuses)) for name in names]


def sparkline(curve: Curve) -> str:
    """A curve's finite values as a tiny SVG image, with no axes, for a cell of a table."""
    values = thinned(curve, 2 * _SMALL_WIDTH)[1] if curve else np.empty(0)
    values, path = np.clip(values[~np.isnan(values)], -_LARGEST, _LARGEST), ""
    if len(values) > 1:
        x = np.linspace(0, _SMALL_WIDTH, len(values)).round(1)
        y = np.interp(values, _range(values.min(), values.max(), 0), (_SMALL_HEIGHT, 0)).round(1)
        style = 'fill="none" stroke="#4a90d9" stroke-width="1.3" stroke-linejoin="round"'
        path = f'<path d="{_path(zip(x, y, strict=True))}" {style}/>'
    box = f"-2 -2 {_SMALL_WIDTH + 4} {_SMALL_HEIGHT + 4}"
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}">{path}</svg>'


def _curve_names(curves_by_run: Iterable[Mapping[str, Curve]]) -> list[str]:
    return list({name: None for curves in curves_by_run for name in curves})


def _lines_of(
    name: str,
    curves_by_run: Sequence[Mapping[str, Curve]],
    most_points: int,
    better: Better | None,
    statuses: Sequence[str],
) -> list[Line]:
    """A line for each run that has the curve.

    Among three lines or more, the completed runs with the best last value are marked.
    """
    curves = {run: own[name] for run, own in enumerate(curves_by_run) if name in own}
    ends = {run: curve.outline().last_min_max() for run, curve in curves.items()}
    sign = better.sign(f"metric_{name}") if better and len(curves) > 2 else 0
    lasts = [ends[run][0] if run in ends else None for run in range(len(statuses))]
    best = best_places(sign, lasts, statuses)
    return [
        Line(run, *thinned(c, most_points), ends[run], run in best) for run, c in curves.items()
    ]


def line_style(run: int) -> tuple[str, tuple[int, ...]]:
    """A run's colour and dashes. Each round of the colours has new dashes, and other shades."""
    turn, place = divmod(run, len(_COLOURS))
    hue, light, vivid = colorsys.rgb_to_hls(*(n / 255 for n in bytes.fromhex(_COLOURS[place])))
    shift = (turn * 0.382 + 0.5) % 1 - 0.5  # which never comes back to a value
    shade = colorsys.hls_to_rgb((hue + shift / 8) % 1, light + shift / 3, vivid)
    dashes = _DASHES[turn] if turn < len(_DASHES) else (6, 2, *(1, 2) * (turn - len(_DASHES) + 1))
    return f"#{bytes(round(255 * part) for part in shade).hex()}", dashes


def thinned(curve: Curve, most: int) -> tuple[Numbers, Numbers]:
    """The steps and values of each stretch's least and greatest point, so that spikes stay."""
    steps, values = np.array(curve.steps, float), np.array(curve.values)
    values[~np.isfinite(values)] = np.nan
    if steps.min() == steps.max() and len(steps) > 1:  # the script gave no steps
        steps = np.arange(len(steps), dtype=float)
    if len(values) <= most:
        return steps, values
    width = math.ceil(len(values) / (most // 2))
    stretches = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    starts, is_gap = np.arange(len(stretches)) * width, np.isnan(stretches)
    lows = np.where(is_gap, np.inf, stretches).argmin(axis=1)
    highs = np.where(is_gap, -np.inf, stretches).argmax(axis=1)
    kept = np.unique([0, *(starts + lows), *(starts + highs), len(values) - 1])
    return steps[kept], values[kept]


def _chart(name: str, lines: Sequence[Line]) -> Chart:
    steps = np.concatenate([line.steps for line in lines])
    values = np.concatenate([line.values for line in lines])
    finite = np.clip(values[~np.isnan(values)], -_LARGEST, _LARGEST)
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
    is_log = bool(low > 0 and high > _LOG_SCALE_RATIO * low)
    scale = np.log10 if is_log else np.positive
    x_range, y_range = _range(steps.min(), steps.max(), 0), _range(scale(low), scale(high), 0.05)

    def x(step: Numbers) -> Numbers:
        return np.interp(step, x_range, (0, WIDTH)).round(1)

    def y(scaled: Numbers) -> Numbers:
        return np.interp(scaled, y_range, (HEIGHT, 0)).round(1)

    drawn = []
    for line in lines:
        places = list(zip(x(line.steps).tolist(), y(scale(line.values)).tolist(), strict=True))
        has_dot = line.is_lone
        has_dot[-1] = not math.isnan(line.values[-1])
        drawn.append(SvgLine(line, _path(places), list(compress(places, has_dot))))
    x_ticks, y_ticks = _ticks(*x_range, least_gap=1), _ticks(*y_range, least_gap=is_log)
    x_labels = _step_labels(x_ticks)
    apart = math.ceil((_width(x_labels) + _CHARACTER) / np.diff(x(x_ticks)).min(initial=WIDTH))
    x_ticks, x_labels = x_ticks[::apart], x_labels[::apart]
    y_labels = [_label(10**tick if is_log else tick) for tick in y_ticks]
    return Chart(
        name,
        drawn,
        dict(zip(x(x_ticks).tolist(), x_labels, strict=True)),
        dict(zip(y(y_ticks).tolist(), y_labels, strict=True)),
        is_log,
    )


def _path(places: Iterable[tuple[float, float]]) -> str:
    """The `d` of an SVG path through these places, which is broken at each NaN."""
    words = " ".join("M" if math.isnan(y) else f"{x:g},{y:g}" for x, y in places)
    return "".join(f"M{piece.strip()}" for piece in words.split("M") if piece.strip())


def _step_labels(ticks: Numbers) -> list[str]:
    """In thousands, millions or billions, whichever is the shortest."""
    units = {"": 1, "k": 1e3, "M": 1e6, "B": 1e9}
    ways = [
        [f"{_label(tick / size)}{unit}" if tick else "0" for tick in ticks]
        for unit, size in units.items()
        if not unit or ticks.max(initial=0) >= max(size, 10_000)
    ]
    return min(ways, key=_width)


def _label(tick: float) -> str:
    """A tick is a round number, so these are all of its digits and none of a float's noise."""
    return f"{tick + 0:.14g}" if abs(tick) < 1e9 else np.format_float_scientific(tick, 13, trim="-")


def _width(labels: Iterable[str]) -> int:
    return _CHARACTER * max(map(len, labels), default=0)


def _range(low: float, high: float, margin: float) -> tuple[float, float]:
    room = (high - low) * margin if high > low else max(abs(low) / 10, 1e-300 if low else 1)
    return low - room, high + room


def _ticks(low: float, high: float, least_gap: float) -> Numbers:
    """Some three to six round numbers."""
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = max(least_gap, next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= 5))
    return np.arange(math.ceil(low / gap), math.floor(high / gap) + 1, dtype=float) * gap


def plot_runs(runs: Runs, names: OrderBy = None, *, runs_dir: StrPath | None = None) -> "Figure":
    """A panel for each curve, or each of `names`, with a line for each run.

    Example:
        plot_runs(ls_runs(latest_n=3), "loss, val_loss").savefig("curves.pdf")
    """
    require("matplotlib", "plot", "plot_runs")
    from matplotlib import pyplot

    found = select(runs, runs_dir=runs_dir).runs()
    curves = list(chosen_curves([run.run_dir for run in found], names).values())
    panels = _curve_names(curves)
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
        lines = _lines_of(name, curves, _POINTS_IN_A_PLOT, better, [run.status for run in found])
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
