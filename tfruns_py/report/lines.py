"""Turns curves into the lines that pages, plots and the board draw: points, means and styles."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfruns_py.rundir import Curve

Numbers = NDArray[np.float64]

#: From Okabe and Ito's palette, which people with any common colour blindness can tell apart.
_COLOURS = ("0072b2", "d55e00", "009e73", "e69f00", "56b4e9", "cc79a7")
#: Each colour is shaded towards black or white, whichever keeps it distinct from the others.
_SHADED_TOWARDS = (0, 0, 255, 0, 255, 255)
_DASHES = ((), (5, 2), (1, 2))
#: The most steps at which runs are averaged, if they logged at different steps.
_MOST_PLACES = 200_000


class PlotLine(NamedTuple):
    """One line of a figure. A NaN is drawn as a gap."""

    x: Numbers
    y: Numbers
    #: For a smoothed line, the values before smoothing.
    raw: Numbers | None
    #: For a mean, the lower and upper edge of its band.
    band: tuple[Numbers, Numbers] | None
    #: The smallest and the largest number of runs behind any of its points.
    runs: tuple[int, int]


class Spread(NamedTuple):
    """The `mean` and sample `deviation` at each `x`, and the number of `runs` that reach it."""

    x: Numbers
    mean: Numbers
    deviation: Numbers
    runs: Numbers


def spread_of(lines: Sequence[tuple[ArrayLike, ArrayLike]]) -> Spread:
    """Average several lines. Each is interpolated, and counts only from its first x to its last.

    If x restarts, as in a second stage of training, each stage is averaged separately.
    """
    stages: dict[int, list[tuple[Numbers, Numbers]]] = defaultdict(list)
    for x, y in ((np.asarray(x), np.asarray(y)) for x, y in lines):
        cuts = restarts_in(x)
        for number, stage in enumerate(zip(np.split(x, cuts), np.split(y, cuts), strict=True)):
            stages[number].append(stage)
    return Spread(*map(np.concatenate, zip(*map(_spread, stages.values()), strict=True)))


def restarts_in(x: Numbers) -> NDArray[np.intp]:
    """Return the indices at which x falls back to its first value or below."""
    return np.flatnonzero((x[1:] < x[:-1]) & (x[1:] <= x[0])) + 1


def _spread(lines: Sequence[tuple[Numbers, Numbers]]) -> Spread:
    known = []
    for x, y in lines:
        if not (x[1:] > x[:-1]).all():
            x, last = np.unique(x[::-1], return_index=True)  # a repeated step's last point
            y = y[::-1][last]
        known.append((x, y))
    places = known[0][0]
    if others := [x for x, _ in known if not np.array_equal(x, places)]:
        places = np.unique(np.concatenate([places, *others]))
    if len(places) > (most := max(_MOST_PLACES, *(len(x) for x, _ in known))):
        places = places[np.linspace(0, len(places) - 1, most).astype(int)]

    def reached(x: Numbers, y: Numbers) -> tuple[slice, Numbers]:
        reach = slice(places.searchsorted(x[0]), places.searchsorted(x[-1], "right"))
        return reach, np.interp(places[reach], x, y)

    count, total, squares = np.zeros((3, len(places)))
    with np.errstate(all="ignore"):
        for reach, values in (reached(*line) for line in known):
            count[reach] += 1
            total[reach] += values
        mean = total / count
        for reach, values in (reached(*line) for line in known):
            squares[reach] += (values - mean[reach]) ** 2
        return Spread(places, mean, np.sqrt(squares / np.maximum(count - 1, 1)), count)


def steps_of(curve: Curve) -> Numbers:
    """Return the curve's steps, or 0, 1, 2... if the script gave every point the same step."""
    steps = np.array(curve.steps, float)
    is_same = len(steps) > 1 and steps.min() == steps.max()
    return np.arange(len(steps), dtype=float) if is_same else steps


def finite(values: ArrayLike) -> Numbers:
    """Replace each infinity by NaN, which is drawn as a gap."""
    return np.where(np.isfinite(values), values, np.nan)


def downsampled(values: Numbers, most: int) -> NDArray[np.intp]:
    """Return the indices of about `most` points: each bucket's extremes, so that spikes stay."""
    if len(values) <= most:
        return np.arange(len(values))
    width = math.ceil(len(values) / (most // 2))
    stretches = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    starts, is_gap = np.arange(len(stretches)) * width, np.isnan(stretches)
    lows = np.where(is_gap, np.inf, stretches).argmin(axis=1)
    highs = np.where(is_gap, -np.inf, stretches).argmax(axis=1)
    return np.unique(np.concatenate([[0, len(values) - 1], starts + lows, starts + highs]))


def is_isolated(values: Numbers) -> NDArray[np.bool_]:
    """Mark the points with a gap or an end on both sides, which a line would not show."""
    is_gap = np.isnan(np.pad(values, 1, constant_values=np.nan))
    return ~is_gap[1:-1] & is_gap[:-2] & is_gap[2:]


def line_style(run: int) -> tuple[str, tuple[int, ...]]:
    """Return a run's colour and dashes. When the colours repeat, the shade and dashes change."""
    turn, place = divmod(run, len(_COLOURS))
    dashes = _DASHES[turn] if turn < len(_DASHES) else (6, 2, *(1, 2) * (turn - len(_DASHES) + 1))
    share, end = turn * 0.618 % 1 / 2, _SHADED_TOWARDS[place]  # golden ratio: no repeats
    shade = bytes(round(part + share * (end - part)) for part in bytes.fromhex(_COLOURS[place]))
    return f"#{shade.hex()}", dashes
