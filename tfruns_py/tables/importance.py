"""Ranks flags by their effect on a result, with permutation importance in a random forest."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfruns_py.common import StrPath
from tfruns_py.display import counted, notice, warn
from tfruns_py.errors import QueryError, listed, require
from tfruns_py.query import (
    OrderBy,
    Run,
    Runs,
    Table,
    as_orders,
    column_values,
    columns_of,
    is_numeric,
    select,
    to_frame,
)
from tfruns_py.rundir import MISSING, NUMBER, Cell, cell
from tfruns_py.store import store_of
from tfruns_py.tables.results import better_in, completed_runs, results_of
from tfruns_py.text import differing_columns

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_RUNS, _RUNS_PER_FLAG = 10, 3
_LEAST_EXPLAINED = 0.2
_MOST_SAMPLES, _MOST_CATEGORIES = 1000, 30
_LABEL = re.compile(r"(seed|(\b|_)(p?id|idx|index|port|stamp|timestamp|random_state))$", re.I)
_DAY = 86_400


@dataclass(frozen=True)
class Importance:
    result: str
    #: The number of runs that were used.
    count: int
    #: The columns `flag`, `importance` and `best`, with the most important flag first.
    table: Table


def flag_importance(
    runs: Runs, result: OrderBy = None, *, runs_dir: StrPath | None = None
) -> "pd.DataFrame":
    """Return a row for each `flag` of `runs`, with its `importance` and the `best` run's value.

    Args:
        result: A column or an expression. Write `"energy asc"` to say that lower is better. The
            default is the first result that has a known direction.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        flag_importance(ls_runs(), "eval_acc")
    """
    return to_frame(find_importance(select(runs, runs_dir=runs_dir).runs(), result).table)


def find_importance(runs: Sequence[Run], result: OrderBy) -> Importance:
    require("sklearn", "importance", "Flag importance")
    runs, notes = completed_runs(runs)
    for note in notes:
        notice(note)
    name, values, sign = _result(runs, result)
    scores = _scores(name, values, sign)
    runs, y = [runs[index] for index in scores], list(scores.values())
    if len(set(y)) < 2:
        raise QueryError(f"{name} is the same in all {len(y)} runs, so no flag mattered to it.")
    flags = _settings(runs)
    shares, explained = _permutation_importance(list(flags.values()), y)

    if len(runs) < (enough := max(_FEWEST_RUNS, _RUNS_PER_FLAG * len(flags))):
        warn(
            f"{len(runs)} runs are too few to tell which of {counted(len(flags), 'flag')} mattered."
            f" Take this as a guess until there are {enough}."
        )
    elif explained < _LEAST_EXPLAINED:
        warn(f"The flags predict little of {name} in these {len(runs)} runs, so this may be noise.")
    if not sign:
        notice(f"No run is shown as best. Say which way is better: '{name} desc' or '{name} asc'.")
    best = runs[max(range(len(y)), key=lambda index: sign * y[index])].flags if sign else {}
    ranked = sorted(zip(flags, shares, strict=True), key=lambda pair: -pair[1])
    rows = [{"flag": flag, "importance": share, "best": best.get(flag)} for flag, share in ranked]
    return Importance(name, len(runs), columns_of(rows))


def _result(runs: Sequence[Run], result: OrderBy) -> tuple[str, list[Any], int]:
    """Return the result's name, its values, and its sign as `Better.sign` defines it."""
    if len(runs) < 2:
        raise QueryError(f"There are too few runs to tell what mattered: {len(runs)} completed.")
    better, orders = better_in(store_of(runs[0].run_dir)), as_orders(result)
    found = column_values(runs, orders) if orders else results_of(runs)
    names = [name for name in found if orders or better.sign(name)]
    if not names or (orders and len(names) > 1):
        raise QueryError(f"Name one result. The runs have {listed(results_of(runs)) or 'none'}.")
    name, decreasing = names[0], orders[0].decreasing if orders else None
    return name, found[name], better.sign(name) if decreasing is None else 2 * decreasing - 1


def _scores(name: str, values: list[Any], sign: int) -> dict[int, float]:
    """Return the usable results by the run's index. NaN counts as worse than every number."""
    numbers = {index: float(v) for index, v in enumerate(values) if is_numeric([v])}
    finite = [value for value in numbers.values() if math.isfinite(value)]
    if len(finite) < 2:
        raise QueryError(f"Too few runs have a number as {name} to tell what mattered to it.")
    low, high = min(finite), max(finite)
    # Widen the range, so that a diverged run scores worse than the worst finite one.
    low, high = low - (high - low) / 10, high + (high - low) / 10
    worst = low if sign > 0 else high
    scores = {
        index: worst if math.isnan(value) else min(max(value, low), high)
        for index, value in numbers.items()
        if sign or not math.isnan(value)
    }
    if lacking := len(values) - len(scores):
        notice(f"Left out {counted(lacking, 'run')} with no {name}.")
    return scores


def _settings(runs: Sequence[Run]) -> dict[str, list[Cell]]:
    """Return the flags that differ between the runs, except those that only label a run."""
    table = columns_of([run.flags for run in runs])
    flags = {name: list(map(_cell, table[name])) for name in differing_columns(table)}
    starts = [run["start"].timestamp() if run["start"] else math.nan for run in runs]
    if labels := [name for name, cells in flags.items() if _is_label(name, cells, starts)]:
        notice(f"Left out {listed(labels)}, which no two runs share.")
    flags = {name: cells for name, cells in flags.items() if name not in labels}
    if not flags:
        raise QueryError(f"No setting differs between these {len(runs)} runs.")

    together: dict[tuple[int, ...], list[str]] = {}
    for name, cells in flags.items():
        firsts: dict[Cell, int] = {}
        pattern = tuple(firsts.setdefault(each, len(firsts)) for each in cells)
        if len(firsts) < len(cells):
            together.setdefault(pattern, []).append(name)
    for names in (names for names in together.values() if len(names) > 1):
        notice(f"{listed(names)} always change together, so any of them may be the cause.")
    return flags


def _cell(value: Any) -> Cell:
    """Read numeric text as a number, since an argparse option with no `type=` gives text."""
    with contextlib.suppress(ValueError):
        value = float(value) if isinstance(value, str) else value
    return cell(value)


def _is_label(name: str, cells: list[Cell], starts: list[float]) -> bool:
    """Whether a flag differs in every run and is a text, a seed, an id, a counter or a time.

    Other numbers are kept, since their order carries information, as with the learning rate in a
    random search.
    """
    present = [each for each in cells if each.kind != MISSING]
    if len(present) < 2 or len(set(present)) < len(present):
        return False
    if any(each.kind != NUMBER for each in present) or _LABEL.search(name):
        return True
    numbers = sorted(each.number for each in present)
    is_counter = len(numbers) >= _FEWEST_RUNS and numbers == list(range(len(numbers)))
    return is_counter or all(abs(c.number - t) < _DAY for c, t in zip(cells, starts, strict=True))


def _permutation_importance(
    flags: list[list[Cell]], scores: list[float]
) -> tuple[list[float], float]:
    """Return each flag's share of the importance, and the forest's out-of-bag R²."""
    import numpy as np
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    # Values are replaced by their ranks, so that a flag's scale makes no difference.
    ranks = [{each: rank for rank, each in enumerate(sorted(set(cells)))} for cells in flags]
    x = np.array([[rank[c] for c in cells] for rank, cells in zip(ranks, flags, strict=True)]).T
    is_ordered = np.array([any(each.kind == NUMBER for each in rank) for rank in ranks])
    forest = RandomForestRegressor(
        oob_score=len(scores) >= _FEWEST_RUNS,
        max_samples=min(len(scores), _MOST_SAMPLES),
        random_state=0,
    )
    encoder = make_column_transformer(
        ("passthrough", is_ordered),
        (OneHotEncoder(max_categories=_MOST_CATEGORIES, sparse_output=False), ~is_ordered),
    )
    y = _without_outliers(np.array(scores))
    model = make_pipeline(encoder, forest).fit(x, y)
    losses = permutation_importance(
        model,
        x,
        y,
        scoring="neg_mean_squared_error",
        n_repeats=5,
        max_samples=min(len(scores), _MOST_SAMPLES),
        random_state=0,
    ).importances_mean.clip(1e-12)
    return (losses / losses.sum()).tolist(), getattr(forest, "oob_score_", math.nan)


def _without_outliers(y: Any) -> Any:
    """Scale to about 0 to 1 and clip, so that one loss of 1e9 does not decide the answer."""
    ordered, trimmed = sorted(y), math.ceil(len(y) / 20)
    low, high = ordered[trimmed], ordered[-1 - trimmed]
    if len(y) < _FEWEST_RUNS or low == high:
        low, high = ordered[0], ordered[-1]
    return ((y - low) / (high - low)).clip(-1, 2)
