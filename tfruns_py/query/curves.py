"""Reads runs' curves for queries and `history`, and computes `at`, `argmin`, `argmax`, `mean`."""

import math
import os
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

from tfruns_py.common import EVENTS, RunPaths
from tfruns_py.display import warn, with_progress
from tfruns_py.errors import QueryError
from tfruns_py.query.arguments import OrderBy, as_columns
from tfruns_py.query.expressions import Formula
from tfruns_py.query.names import Known, resolve_name
from tfruns_py.rundir import (
    LIVE,
    Curve,
    as_meant,
    curve_sources,
    event_files,
    look_at,
    read_curves,
    result_columns,
    run_curves,
    system_files,
)
from tfruns_py.store import fetch

_FETCHED_AT_ONCE, _MOST_THREADS = 64, 4


def curves_of(folder: Path) -> dict[str, Curve]:
    """Return the curves of a run or a log folder, by name."""
    return fetched_curves(next(with_events([folder])))


def with_events(folders: Sequence[Path]) -> Iterator[Path]:
    """Yield each folder once its event files are fetched. Several are fetched at a time."""
    for start in range(0, len(folders), _FETCHED_AT_ONCE):
        fetch(some := folders[start : start + _FETCHED_AT_ONCE], lambda name: EVENTS in name)
        yield from some


def fetched_curves(folder: Path) -> dict[str, Curve]:
    """Like `curves_of`, for a folder whose event files are already fetched."""
    if not folder.is_dir():
        raise QueryError(f"There is no run or folder {folder}.")
    state = look_at(folder)
    live = state is None or state.record.status in LIVE
    logged = state.event_files if state else event_files(folder)
    curves = run_curves(curve_sources(RunPaths(folder), logged, live))
    for problem in curves.problems:
        warn(f"Run {folder.name}: {problem}")
    return curves.by_name


def system_curves(folder: Path) -> dict[str, Curve]:
    """Return the curves of CPU, memory and GPU use. The event files must be fetched already."""
    return read_curves(folder, system_files(RunPaths(folder)), live=True)[0]


def chosen_curves(folders: Iterable[Path], names: OrderBy) -> dict[Path, dict[str, Curve]]:
    """Return each folder's curves that match `names` as a query would, or all for None."""
    by_folder = {folder: fetched_curves(folder) for folder in with_events(list(folders))}
    if names is None:
        return by_folder
    if any("system" in column.name.lower() for column in as_columns(names)):
        by_folder = {folder: system_curves(folder) | own for folder, own in by_folder.items()}
    columns = {c for curves in by_folder.values() for name in curves for c in result_columns(name)}
    wanted = [resolve_name(column.name, columns) for column in as_columns(names) if columns]

    def chosen(curves: dict[str, Curve]) -> dict[str, Curve]:
        curve_in = {column: name for name in curves for column in result_columns(name)}
        found = (next((curve_in[c] for c in fits if c in curve_in), "") for fits in wanted)
        return {name: curves[name] for name in found if name}

    return {folder: chosen(curves) for folder, curves in by_folder.items()}


def curves_named(folders: Sequence[Path], names: Collection[str]) -> dict[Path, dict[str, Curve]]:
    """Return each run's curves with exactly these names, which may include system curves.

    Threads help here, since long curves are read by NumPy, which releases the GIL.
    """

    def read(folder: Path) -> dict[str, Curve]:
        system = system_curves(folder) if any(n.startswith("system/") for n in names) else {}
        return {n: curve for n, curve in (system | fetched_curves(folder)).items() if n in names}

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        found = pool.map(read, with_events(folders))
        return {folder: next(found) for folder in with_progress(folders, "Reading curves")}


def history_table(folders: Iterable[Path], names: OrderBy = None) -> dict[str, Any]:
    """Return all points as columns. Times are in seconds, which `as_shown` converts."""
    table: dict[str, Any] = {"id": [], "name": []}
    table |= {"step": array("q"), "time": array("d"), "value": array("d")}
    chosen = chosen_curves(folders, names)
    uses = Counter(folder.name for folder in chosen)
    for folder, curves in chosen.items():
        label = folder.name if uses[folder.name] == 1 else str(folder)
        for name, curve in curves.items():
            table["id"] += [label] * len(curve.steps)
            table["name"] += [name] * len(curve.steps)
            table["step"] += curve.steps
            table["time"] += curve.times
            table["value"] += curve.readable()
    return table


def of_curves(formula: Formula, points: Callable[[Known], Curve | None]) -> float | None:
    """Compute a function of curves for one run. `points` gives its curves. NaN becomes None."""
    subject, *more = formula.operands
    if not (curve := points(subject)):
        return None
    if formula.function in ("argmin", "argmax"):
        place = _place_of(curve, formula.function.removeprefix("arg"))
        return None if place is None else curve.steps[place]
    if formula.function == "mean":
        import statistics

        last = curve.values[-more[0] :] if more else curve.values
        value = statistics.mean(as_meant(value, curve.is_float32) for value in last)
    elif isinstance(step := more[0], Known):
        other = points(step) or Curve()
        place = _place_of(other, step.statistic)
        value = math.nan if place is None else _logged_with(curve, other, place)
    else:
        value = _at(curve, step if step <= max(curve.steps) else None)
    return None if math.isnan(value) else value


def _place_of(curve: Curve, extreme: str) -> int | None:
    """Return the index of the first point that has the curve's `min` or `max`."""
    numbers = [value for value in curve.values if not math.isnan(value)]
    if not numbers:
        return None
    return curve.values.index(min(numbers) if extreme == "min" else max(numbers))


def _at(curve: Curve, step: float | None) -> float:
    """Return the value at the greatest step up to `step`. In a tie, the last one logged wins."""
    points = ((s, place) for place, s in enumerate(curve.steps) if step is not None and s <= step)
    found = max(points, default=None)
    return as_meant(curve.values[found[1]], curve.is_float32) if found else math.nan


def _logged_with(curve: Curve, other: Curve, place: int) -> float:
    """Return the value of `curve` that belongs with point `place` of `other`. NaN if unclear.

    Points are paired by step if both curves count the same steps, or else by the order of logging.
    """
    if curve.steps == other.steps:
        return as_meant(curve.values[place], curve.is_float32)
    both = (other, curve)
    order = sorted((t, which, n) for which in (0, 1) for n, t in enumerate(both[which].times))
    rise = all(a <= b for each in both for a, b in pairwise(each.steps))
    overlap = min(curve.times) < max(other.times) and min(other.times) < max(curve.times)
    if rise and overlap:
        timed = sorted(pair for each in both for pair in zip(each.times, each.steps, strict=True))
        if all(a <= b for (_, a), (_, b) in pairwise(timed)):
            return _at(curve, other.steps[place])
    if rise and _reaches(curve, other) and _reaches(other, curve):
        if not overlap:
            return _at(curve, other.steps[place])
        if any(a[1] == b[1] for a, b in pairwise(order)):  # one curve may just be lagging
            return math.nan
    # The order within each round is clear only if one curve is logged first and the other last.
    if not overlap or order[0][1] == order[-1][1]:
        return math.nan
    if order[0][1]:
        order.reverse()
    at = order.index((other.times[place], 0, place))
    # If `curve` has several points in a row, the adjacent one is the latest only if they come
    # first.
    beside = [which for _, which, _ in order[at + 1 : at + 3]]
    is_first = curve.times[0] < other.times[0]
    if beside in ([1], [1, 0]) or (beside == [1, 1] and is_first):
        return as_meant(curve.values[order[at + 1][2]], curve.is_float32)
    return math.nan


def _reaches(curve: Curve, other: Curve) -> bool:
    """Whether `curve` would reach the last step of `other` by one more of its longest strides."""
    stride = max(b - a for a, b in pairwise([0, *curve.steps]))
    return curve.steps[-1] + stride >= other.steps[-1]
