"""Draws curves as SVG, for the HTML pages and for the cells of the board's table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from tfruns_py.query import columns_of
from tfruns_py.report.lines import Numbers, downsampled, finite, is_isolated, steps_of
from tfruns_py.rundir import Curve
from tfruns_py.tables import Better, best_indices

WIDTH, HEIGHT = 300, 150
MOST_CHARTS = 200
_SMALL_WIDTH, _SMALL_HEIGHT = 56, 18
_POINTS_ON_A_PAGE = 80_000
#: The width in pixels of one character of a tick's label, in the widest of the usual fonts.
_CHARACTER = 7
_LOG_SCALE_RATIO = 200
_LARGEST = 1e300  # so that the range of an axis is finite


@dataclass(frozen=True)
class SvgLine:
    #: The run's index among the runs of the page.
    run: int
    path: str
    #: The last point, and each point that has a gap on both sides.
    dots: list[tuple[float, float]]
    #: The last, minimum and maximum value of the whole curve.
    ends: list[float]
    is_best: bool


@dataclass(frozen=True)
class Chart:
    name: str
    lines: list[SvgLine]
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]
    is_log: bool

    @property
    def left(self) -> int:
        """The left margin that the tick labels need."""
        return max(52, 8 + _width(self.y_ticks.values()), _width(self.x_ticks.values()) // 2)

    @property
    def right(self) -> int:
        return max(16, _width(self.x_ticks.values()) // 2)


def charts(
    curves_by_run: Sequence[Mapping[str, Curve]],
    better: Better | None = None,
    statuses: Sequence[str] = (),
) -> list[Chart]:
    """Return a chart for each curve name, with a line for each run. `better` marks the best."""
    by_name = [*columns_of(curves_by_run).items()][:MOST_CHARTS]
    share = _POINTS_ON_A_PAGE // max(1, len(by_name) * len(curves_by_run))
    most = min(max(share, 8), 2 * WIDTH)
    return [
        _chart(name, row, most, better.sign(f"metric_{name}") if better else 0, statuses)
        for name, row in by_name
    ]


def sparkline(curve: Curve) -> str:
    """Draw a curve's finite values as a tiny SVG image with no axes, for a cell of a table."""
    values = _thinned(curve, 2 * _SMALL_WIDTH)[1] if curve else np.empty(0)
    values, path = np.clip(values[~np.isnan(values)], -_LARGEST, _LARGEST), ""
    if len(values) > 1:
        x = np.linspace(0, _SMALL_WIDTH, len(values)).round(1)
        y = np.interp(values, _range(values.min(), values.max(), 0), (_SMALL_HEIGHT, 0)).round(1)
        style = 'fill="none" stroke="#4a90d9" stroke-width="1.3" stroke-linejoin="round"'
        path = f'<path d="{_path(zip(x, y, strict=True))}" {style}/>'
    box = f"-2 -2 {_SMALL_WIDTH + 4} {_SMALL_HEIGHT + 4}"
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}">{path}</svg>'


def _thinned(curve: Curve, most: int) -> tuple[Numbers, Numbers]:
    values = finite(curve.values)
    kept = downsampled(values, most)
    return steps_of(curve)[kept], values[kept]


def _chart(
    name: str, row: Sequence[Curve | None], most_points: int, sign: int, statuses: Sequence[str]
) -> Chart:
    """`row` has each run's curve. The best last value is marked only among three lines or more."""
    curves = {run: curve for run, curve in enumerate(row) if curve is not None}
    ends = {run: curve.outline().last_min_max() for run, curve in curves.items()}
    lasts = [ends[run][0] if run in ends else None for run in range(len(statuses))]
    best = best_indices(sign, lasts, statuses) if len(curves) > 2 else []

    points = {run: _thinned(curve, most_points) for run, curve in curves.items()}
    steps, values = map(np.concatenate, zip(*points.values(), strict=True))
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
    for run, (own_steps, own_values) in points.items():
        pixels = list(zip(x(own_steps).tolist(), y(scale(own_values)).tolist(), strict=True))
        has_dot = is_isolated(own_values)
        has_dot[-1] = not math.isnan(own_values[-1])
        dots = list(compress(pixels, has_dot))
        drawn.append(SvgLine(run, _path(pixels), dots, ends[run], run in best))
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


def _path(pixels: Iterable[tuple[float, float]]) -> str:
    """Return the `d` attribute of an SVG path through these points, with a gap at each NaN."""
    words = " ".join("M" if math.isnan(y) else f"{x:g},{y:g}" for x, y in pixels)
    return "".join(f"M{piece.strip()}" for piece in words.split("M") if piece.strip())


def _step_labels(ticks: Numbers) -> list[str]:
    """Label steps plainly or in thousands, millions or billions, whichever is shortest."""
    units = {"": 1, "k": 1e3, "M": 1e6, "B": 1e9}
    ways = [
        [f"{_label(tick / size)}{unit}" if tick else "0" for tick in ticks]
        for unit, size in units.items()
        if not unit or ticks.max(initial=0) >= max(size, 10_000)
    ]
    return min(ways, key=_width)


def _label(tick: float) -> str:
    """Format a tick with 14 digits at most, which hides floating-point noise."""
    return f"{tick + 0:.14g}" if abs(tick) < 1e9 else np.format_float_scientific(tick, 13, trim="-")


def _width(labels: Iterable[str]) -> int:
    return _CHARACTER * max(map(len, labels), default=0)


def _range(low: float, high: float, margin: float) -> tuple[float, float]:
    room = (high - low) * margin if high > low else max(abs(low) / 10, 1e-300 if low else 1)
    return low - room, high + room


def _ticks(low: float, high: float, least_gap: float) -> Numbers:
    """Return about three to six round numbers between `low` and `high`."""
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = max(least_gap, next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= 5))
    return np.arange(math.ceil(low / gap), math.floor(high / gap) + 1, dtype=float) * gap
