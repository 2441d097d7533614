"""Curves as SVG charts, for pages and for the board's table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from tfruns_py.report.lines import Numbers, finite, is_lone, steps_of, telling_places
from tfruns_py.rundir import Curve
from tfruns_py.tables import Better, best_places

WIDTH, HEIGHT = 300, 150
MOST_CHARTS = 200
_SMALL_WIDTH, _SMALL_HEIGHT = 56, 18
_POINTS_ON_A_PAGE = 80_000
#: The room for one character of a tick's label, in the widest of the usual fonts.
_CHARACTER = 7
_LOG_SCALE_RATIO = 200
_LARGEST = 1e300  # so that the range of an axis is finite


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
    values = _thinned(curve, 2 * _SMALL_WIDTH)[1] if curve else np.empty(0)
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
        Line(run, *_thinned(c, most_points), ends[run], run in best) for run, c in curves.items()
    ]


def _thinned(curve: Curve, most: int) -> tuple[Numbers, Numbers]:
    values = finite(curve.values)
    kept = telling_places(values, most)
    return steps_of(curve)[kept], values[kept]


def _chart(name: str, lines: Sequence[Line]) -> Chart:
    steps = np.concatenate([line.steps for line in lines])
    values = np.concatenate([line.values for line in lines])
    known = np.clip(values[~np.isnan(values)], -_LARGEST, _LARGEST)
    low, high = (known.min(), known.max()) if len(known) else (0, 1)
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
        has_dot = is_lone(line.values)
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
