"""Curves as the lines and ticks of a chart, in the coordinates of a page's SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfruns_py.rundir import Curve
from tfruns_py.tables import brief

WIDTH, HEIGHT = 300, 150
MOST_CHARTS = 200
_POINTS_ON_A_PAGE = 80_000
_LOG_SCALE_RATIO = 200

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Line:
    run: int
    path: str
    #: Where the last point is, since a curve of one point draws no line.
    end: tuple[float, float]
    last: str
    extremes: str


@dataclass(frozen=True)
class Chart:
    name: str
    lines: list[Line]
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]
    is_log: bool


def charts(curves_by_run: Sequence[Mapping[str, Curve]]) -> list[Chart]:
    """A chart for each curve's name, with a line for each run."""
    names = list({name: None for curves in curves_by_run for name in curves})[:MOST_CHARTS]
    most = _POINTS_ON_A_PAGE // max(1, len(names) * len(curves_by_run))
    found = (
        _chart(name, {n: c[name] for n, c in enumerate(curves_by_run) if name in c}, most)
        for name in names
    )
    return list(found)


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


def _chart(name: str, curves: Mapping[int, Curve], most: int) -> Chart:
    points = {run: thinned(curve, min(max(most, 8), 2 * WIDTH)) for run, curve in curves.items()}
    steps, values = (np.concatenate(axis) for axis in zip(*points.values(), strict=True))
    finite = np.clip(values[~np.isnan(values)], -1e300, 1e300)
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
    is_log = bool(low > 0 and high > _LOG_SCALE_RATIO * low)
    scale = np.log10 if is_log else np.positive
    x_range, y_range = _range(steps.min(), steps.max(), 0), _range(scale(low), scale(high), 0.05)

    def x(step: Numbers) -> Numbers:
        return np.interp(step, x_range, (0, WIDTH)).round(1)

    def y(scaled: Numbers) -> Numbers:
        return np.interp(scaled, y_range, (HEIGHT, 0)).round(1)

    lines = []
    for run, (own_steps, own_values) in points.items():
        pairs = list(zip(x(own_steps).tolist(), y(scale(own_values)).tolist(), strict=True))
        words = " ".join("M" if math.isnan(b) else f"{a:g},{b:g}" for a, b in pairs)
        path = "".join(f"M{piece.strip()}" for piece in words.split("M") if piece.strip())
        last, least, greatest = (brief(value, 4) for value in curves[run].outline().last_min_max())
        lines.append(Line(run, path, pairs[-1], last, f"min {least}, max {greatest}"))
    x_ticks, y_ticks = _ticks(*x_range, least_gap=1), _ticks(*y_range, least_gap=is_log)
    x_labels = [f"{t / 1000:g}k" if x_ticks[-1] >= 10_000 and t else f"{t:g}" for t in x_ticks]
    y_labels = [f"{10**t if is_log else t + 0:.6g}" for t in y_ticks]
    return Chart(
        name,
        lines,
        dict(zip(x(x_ticks).tolist(), x_labels, strict=True)),
        dict(zip(y(y_ticks).tolist(), y_labels, strict=True)),
        is_log,
    )


def _range(low: float, high: float, margin: float) -> tuple[float, float]:
    room = (high - low) * margin if high > low else max(abs(low) / 10, 1e-300 if low else 1)
    return low - room, high + room


def _ticks(low: float, high: float, least_gap: float) -> Numbers:
    """Some three to six round numbers."""
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = max(least_gap, next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= 5))
    return np.arange(math.ceil(low / gap), math.floor(high / gap) + 1, dtype=float) * gap
