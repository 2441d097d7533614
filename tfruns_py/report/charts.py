"""Curves as the lines and ticks of a chart, in the coordinates of a page's SVG."""

import colorsys
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from tfruns_py.rundir import Curve
from tfruns_py.tables import Better, best_places, brief

WIDTH, HEIGHT = 300, 150
MOST_CHARTS = 200
_POINTS_ON_A_PAGE = 80_000
#: The room for one character of a tick's label, in the widest of the usual fonts.
_CHARACTER = 7
_LOG_SCALE_RATIO = 200
_COLOURS = ("2f7ed8", "e8710a", "1e9e6a", "d0459b", "8b62d9", "c9a100", "17a2b8", "8a8f98")
_DASHES = ((), (5, 2), (1, 2))

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Line:
    run: int
    path: str
    #: The last point, and those that no line reaches.
    dots: list[tuple[float, float]]
    last: str
    extremes: str
    is_best: bool


@dataclass(frozen=True)
class Chart:
    name: str
    lines: list[Line]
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
    """A chart for each curve's name, with a line for each run. `better` marks the best."""
    names = list({name: None for curves in curves_by_run for name in curves})[:MOST_CHARTS]
    most = _POINTS_ON_A_PAGE // max(1, len(names) * len(curves_by_run))
    found = []
    for name in names:
        own = {run: curves[name] for run, curves in enumerate(curves_by_run) if name in curves}
        best = best_lines(name, own, better, statuses) if better else []
        found.append(_chart(name, own, most, best))
    return found


def line_style(run: int) -> tuple[str, tuple[int, ...]]:
    """A run's colour and dashes. Each round of the colours has new dashes, and other shades."""
    turn, place = divmod(run, len(_COLOURS))
    hue, light, vivid = colorsys.rgb_to_hls(*(n / 255 for n in bytes.fromhex(_COLOURS[place])))
    shift = (turn * 0.382 + 0.5) % 1 - 0.5  # which never comes back to a value
    shade = colorsys.hls_to_rgb((hue + shift / 8) % 1, light + shift / 3, vivid)
    dashes = _DASHES[turn] if turn < len(_DASHES) else (6, 2, *(1, 2) * (turn - len(_DASHES) + 1))
    return f"#{bytes(round(255 * part) for part in shade).hex()}", dashes


def best_lines(
    name: str, curves: Mapping[int, Curve], better: Better, statuses: Sequence[str]
) -> list[int]:
    """The completed runs whose last value is the best, where there are three lines or more."""
    ends = {run: curve.outline().last_min_max()[0] for run, curve in curves.items()}
    lasts = list(map(ends.get, range(len(statuses))))
    return best_places(better.sign(f"metric_{name}"), lasts, statuses) if len(ends) > 2 else []


def lone_points(values: Numbers) -> NDArray[np.bool_]:
    """The points that no line reaches, since they have a gap or an end on both sides."""
    is_gap = np.isnan(np.pad(values, 1, constant_values=np.nan))
    return ~is_gap[1:-1] & is_gap[:-2] & is_gap[2:]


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


def _chart(name: str, curves: Mapping[int, Curve], most: int, best: list[int]) -> Chart:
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
        has_dot = lone_points(own_values)
        has_dot[-1] = not math.isnan(own_values[-1])
        dots = list(compress(pairs, has_dot))
        lines.append(Line(run, path, dots, last, f"min {least}, max {greatest}", run in best))
    x_ticks, y_ticks = _ticks(*x_range, least_gap=1), _ticks(*y_range, least_gap=is_log)
    x_labels = _step_labels(x_ticks)
    apart = math.ceil((_width(x_labels) + _CHARACTER) / np.diff(x(x_ticks)).min(initial=WIDTH))
    x_ticks, x_labels = x_ticks[::apart], x_labels[::apart]
    y_labels = [_label(10**tick if is_log else tick) for tick in y_ticks]
    return Chart(
        name,
        lines,
        dict(zip(x(x_ticks).tolist(), x_labels, strict=True)),
        dict(zip(y(y_ticks).tolist(), y_labels, strict=True)),
        is_log,
    )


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
