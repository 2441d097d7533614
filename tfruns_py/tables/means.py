"""Groups the runs that differ only by a seed, and gives each group's means and deviations."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfruns_py.display import counted, notice
from tfruns_py.errors import QueryError, listed
from tfruns_py.layout import StrPath
from tfruns_py.query import (
    Column,
    Order,
    OrderBy,
    Run,
    Runs,
    Selection,
    Table,
    as_columns,
    columns_of,
    in_table_order,
    resolve_name,
    select,
    to_frame,
)
from tfruns_py.rundir import RESULT_PREFIXES, Cell, cell
from tfruns_py.tables.short_names import differing_columns

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Group:
    #: The columns that make the configuration, less those that these runs do not have.
    configuration: dict[str, Any]
    runs: list[Run]


def group_runs(runs: Sequence[Run], over: OrderBy, by: OrderBy) -> tuple[list[Group], list[str]]:
    """The completed runs by configuration, and what the user should know about that.

    A configuration is the columns in `by`, or else the script and every flag but those in `over`.
    """
    rows = {run: run.to_dict() for run in runs if run.status == "completed"}
    others = Counter(run.status for run in runs if run not in rows)
    notes = [f"Left out {counted(n, f'{status} run')}." for status, n in sorted(others.items())]
    if not rows:
        return [], notes

    columns = {name: None for row in rows.values() for name in row}
    varied = _resolved(over, columns) if by is None else []
    keys = _resolved(by, columns) or [
        name for name in columns if name.startswith("flag_") or name == "script"
    ]
    keys = [name for name in keys if name not in varied]
    members: dict[tuple[Cell, ...], list[Run]] = defaultdict(list)
    for run, row in rows.items():
        members[tuple(cell(row.get(name)) for name in keys)].append(run)
    groups = [
        Group({name: rows[found[0]][name] for name in keys if name in rows[found[0]]}, found)
        for _, found in sorted(members.items())
    ]

    draws = [{tuple(cell(rows[run].get(n)) for n in varied) for run in g.runs} for g in groups]
    if varied and (repeats := len(rows) - sum(map(len, draws))):
        notes.append(f"Counted {counted(repeats, 'run')} whose {listed(varied)} is a repeat.")
    per_run = [n for n in keys if len({cell(row.get(n)) for row in rows.values()}) == len(rows)]
    if per_run and len(rows) > 1 and by is None:
        notes.append(
            f"No two runs have the same {listed(per_run)}, so each stands alone. Name the flags"
            " that make a configuration with `by`."
        )
    return groups, notes


def _resolved(names: OrderBy, columns: Collection[str]) -> list[str]:
    return [resolve_name(column.name, columns)[0] for column in as_columns(names)]


def summarize_runs(
    runs: Runs, *, over: OrderBy = "seed", by: OrderBy = None, runs_dir: StrPath | None = None
) -> "pd.DataFrame":
    """A row for each configuration: its flags, `count`, and each result's `_mean` and `_std`.

    A configuration is the script and every flag but `over`, or else the columns in `by`. Only
    completed runs count.

    Example:
        export_runs(summarize_runs(ls_runs(), over="seed"), "table.tex")
    """
    return to_frame(means_table(select(runs, runs_dir=runs_dir).runs(), over, by))


def means_table(runs: Sequence[Run], over: OrderBy, by: OrderBy) -> Table:
    groups, notes = group_runs(runs, over, by)
    for note in notes:
        notice(note)
    table = columns_of([group.configuration for group in groups])
    table = table if by else {name: table[name] for name in differing_columns(table)}
    table["count"] = [len(group.runs) for group in groups]

    members = [[run.to_dict() for run in group.runs] for group in groups]
    results = {n for rows in members for row in rows for n in row if n.startswith(RESULT_PREFIXES)}
    for name in in_table_order(results):
        samples = [[row[name] for row in rows if name in row] for rows in members]
        table[f"{name}_mean"] = [_mean(values) for values in samples]
        table[f"{name}_std"] = [_deviation(values) for values in samples]
        if any(0 < len(s) < len(rows) for s, rows in zip(samples, members, strict=True)):
            table[f"{name}_count"] = list(map(len, samples))
    return table


def ask_for_means(
    selection: Selection, columns: Sequence[Column], over: OrderBy, by: OrderBy
) -> Table:
    """The table of means. The order and limit apply to it, since to pick runs would bias it."""
    query = selection.query
    for column in (*columns, *(order.column for order in query.order)):
        if column.part != "value":
            raise QueryError(f"A summary has the means of last values, and so no {column}.")
    _, *wanted = selection.limited(0).answer(columns).wanted
    table = means_table(selection.limited(None).runs(), over, by)
    return _arranged(table, query.order, query.limit, wanted)


def _arranged(table: Table, orders: Sequence[Order], limit: int | None, only: list[str]) -> Table:
    """Sorted by flags or by results' means, and with just the results in `only`."""
    places = list(range(len(table["count"])))
    named = {name.removesuffix("_mean"): values for name, values in table.items()}
    for order in reversed(orders) if places else ():
        cells = list(map(cell, named[resolve_name(order.column.name, named)[0]]))
        places.sort(key=cells.__getitem__, reverse=bool(order.decreasing))
        places.sort(key=[found.kind for found in cells].__getitem__)
    return {
        name: [values[place] for place in places[:limit]]
        for name, values in table.items()
        if not (only and name.startswith(RESULT_PREFIXES)) or name.rpartition("_")[0] in only
    }


def _mean(values: list[float]) -> Any:
    """The mean, which is NaN if any run diverged."""
    return sum(values) / len(values) if values else None


def _deviation(values: list[float]) -> float | None:
    """The sample standard deviation."""
    if len(values) < 2:
        return None
    mean = _mean(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)
