"""Groups the runs that differ only by a seed, and gives each group's means and deviations."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.common import StrPath
from tfruns_py.display import counted, notice
from tfruns_py.errors import listed
from tfruns_py.lineage import (
    CODE,
    DATA,
    Checker,
    Stage,
    pools_of,
    stages_of,
    version_of,
    with_own_parents,
)
from tfruns_py.query import (
    Column,
    Order,
    OrderBy,
    Run,
    Runs,
    Selection,
    Table,
    as_columns,
    column_values,
    columns_of,
    from_frame,
    is_numeric,
    load_runs,
    resolve,
    resolve_all,
    resolve_name,
    select,
    to_frame,
)
from tfruns_py.rundir import Cell, cell
from tfruns_py.tables.results import completed_runs, results_of
from tfruns_py.tables.text import differing_columns, ranks_of

if TYPE_CHECKING:
    import pandas as pd

_FLAG = re.compile(r"flag_\S*")
_STALE_SECONDS = 3


@dataclass(frozen=True)
class Group:
    #: The columns that make the configuration, less those that these runs do not have.
    configuration: dict[str, Any]
    runs: list[Run]


def group_runs(runs: Sequence[Run], over: OrderBy, by: OrderBy) -> tuple[list[Group], list[str]]:
    """The completed runs by configuration, and what the user should know about that.

    A configuration is the columns in `by`, or else the script and every flag but those in `over`.
    """
    runs, notes = completed_runs(runs)
    if not runs:
        return [], notes

    rows = [run.to_dict() for run in runs]
    chosen = column_values(runs, by) if by is not None else {}
    for place, row in enumerate(rows):
        row |= {name: own[place] for name, own in chosen.items() if own[place] is not None}
    configurations, members, remarks = configurations_in(
        columns_of(rows) | chosen, over, list(chosen)
    )
    groups = []
    for own, places in zip(configurations, members, strict=True):
        has = {n: value for n, value in own.items() if value is not None or n in rows[places[0]]}
        groups.append(Group(has, [runs[place] for place in places]))
    return groups, [*notes, *remarks]


def configurations_in(
    table: Table, over: OrderBy, by: Sequence[str]
) -> tuple[list[dict[str, Any]], list[list[int]], list[str]]:
    """Each configuration's values, the places of its rows, and any remarks.

    Runs whose code or data differed are parted, and then that version is one of the values.
    """
    runs = [stages_of(Path(run_dir)) for run_dir in table["run_dir"]]
    named = [column.name for column in as_columns(over)]
    pooled = {kind for kind in (CODE, DATA) if kind in named or f"prop_{kind}" in named}
    seeds = [n for n in named if n.removeprefix("prop_") not in pooled or f"flag_{n}" in table]
    varied = [] if by else [resolve_name(name, table)[0] for name in seeds]
    left_out = {*varied, *(() if by else _output_flags(table, runs))}
    keys = by or [name for name in table if name.startswith("flag_") or name == "script"]
    keys = [name for name in keys if name not in left_out]

    members, seed_flags = [], [name.removeprefix("flag_") for name in seeds]
    for places in rows_by_value(table, keys):
        alike = with_own_parents([runs[p] for p in places], seed_flags)
        for place, stages in zip(places, alike, strict=True):
            runs[place] = stages
        members += [[places[member] for member in pool] for pool in pools_of(alike, pooled)[0]]
    differences = pools_of(runs, pooled)[1]
    kinds = sorted({each.kind for each in differences})
    configurations = [
        {name: table[name][places[0]] for name in keys}
        | {
            f"prop_{kind}": version_of([runs[place] for place in places], kind, differences)
            for kind in kinds
        }
        for places in members
    ]
    notes = list(_remarks(table, [] if by else keys, varied, members))
    if differences:
        paths = listed(sorted({each.path for each in differences}), 3)
        notes.append(
            f"These runs differ in {paths}, so only those that agree are averaged. To pool them,"
            f" add {' and '.join(kinds)} to `over`."
        )
    return configurations, members, notes


def rows_by_value(table: Table, keys: Sequence[str]) -> list[list[int]]:
    """The places of the rows that are alike in these columns, in the order of their values."""
    members = defaultdict(list)
    ranks = (ranks_of(table[name]) for name in keys)
    for place, *values in zip(range(len(table["id"])), *ranks, strict=True):
        members[tuple(values)].append(place)
    return [own for _, own in sorted(members.items())]


def _output_flags(table: Table, runs: Sequence[Sequence[Stage]]) -> Iterator[str]:
    """The columns of the flags that said only where to write, in each run that can tell."""
    known = {p: run[0] for p, run in enumerate(runs) if run[0].lineage.reads is not None}
    for flag in {flag for stage in known.values() for flag in stage.lineage.output_flags}:
        values = table.get(f"flag_{flag}")
        others = (p for p, stage in known.items() if flag not in stage.lineage.output_flags)
        if values and not any(values[place] for place in others):
            yield f"flag_{flag}"


def _remarks(
    table: Table, keys: Sequence[str], varied: Sequence[str], members: list[list[int]]
) -> Iterator[str]:
    count, seeds = len(table["id"]), list(zip(*(ranks_of(table[n]) for n in varied), strict=True))
    if seeds and (repeats := count - sum(len({seeds[p] for p in own}) for own in members)):
        yield f"Counted {counted(repeats, 'run')} whose {listed(varied)} is a repeat."
    per_run = [name for name in keys if len(set(ranks_of(table[name]))) == count]
    if per_run and count > 1:
        yield (
            f"No two runs have the same {listed(per_run)}, so each stands alone. Name the flags"
            " that make a configuration with `by`."
        )


def summarize_runs(
    runs: Runs,
    *,
    over: OrderBy = "seed",
    by: OrderBy = None,
    runs_dir: StrPath | None = None,
    columns: OrderBy = None,
) -> "pd.DataFrame":
    """A row for each configuration: its flags, `count`, and each result's `_mean` and `_std`.

    A configuration is the script and every flag but `over`, or else the columns in `by`. Only
    completed runs count. Runs whose code or data differed get rows of their own, unless `over` has
    `code_version` or `data_version` too. The results are the columns or expressions in `columns`,
    or else all, with those that a runs table has been given.

    Example:
        summarize_runs(ls_runs(), over="seed", columns="test = at(test_acc, min(val_loss))")
    """
    frame = from_frame(runs) if hasattr(runs, "itertuples") else {}
    return to_frame(means_table(select(runs, runs_dir=runs_dir).runs(), over, by, columns, frame))


def means_table(
    runs: Sequence[Run],
    over: OrderBy,
    by: OrderBy,
    columns: OrderBy = None,
    of: Table | None = None,
) -> Table:
    """`of` is the runs table that these runs came from, which may have results of its own."""
    groups = _groups(runs, over, by)
    members = [run for group in groups for run in group.runs]
    added = _added_to(of, members) if of and members else {}
    if not (wanted := as_columns(columns)):
        return _means(groups, results_of(members) | added, by)
    results = column_values(members, [column for column in wanted if column.name not in added])
    return _means(groups, results | {c.name: added[c.name] for c in wanted if c.name in added}, by)


def ask_for_means(
    selection: Selection, columns: Sequence[Column], over: OrderBy, by: OrderBy
) -> Table:
    """The table of means. The order and limit apply to it, since to pick runs would bias it."""
    query = selection.query
    unranked = replace(selection, query=replace(query, order=[], limit=None, per=()))
    answer = unranked.answer(columns)
    groups = _groups(load_runs(list(map(Path, answer.table["run_dir"]))), over, by)
    if not (members := [run for group in groups for run in group.runs]):
        return {"count": []}
    names = answer.all_columns
    wanted = column_values(members, resolve_all(columns, names)) if columns else results_of(members)
    table, leading = _means(groups, wanted, by), Table()

    def values_of(column: Column) -> list[Any]:
        """What a column is for each configuration. Unless `columns` say, it is shown first."""
        if column.statistic == "value" and column.name in table:
            return table[column.name]
        found = column_values(members, resolve(column, names, columns))
        [(name, values)] = found.items()
        means = _means(groups, found, by)
        leading.update({} if columns else means)
        return means.get(f"{name}_mean") or [own[0] for own in _split(values, groups)]

    orders = [(order, values_of(order.column)) for order in query.order]
    places = _ranked(len(groups), orders, list(map(values_of, query.per)), query.limit)
    return {name: [values[place] for place in places] for name, values in (leading | table).items()}


def averaged_in(table: Mapping[str, Any]) -> list[str]:
    """The results of which a table has a `_mean` and a `_std`."""
    names = [name.removesuffix("_mean") for name in table if name.endswith("_mean")]
    return [name for name in names if f"{name}_std" in table and not _FLAG.fullmatch(name)]


def _groups(runs: Sequence[Run], over: OrderBy, by: OrderBy) -> list[Group]:
    groups, notes = group_runs(runs, over, by)
    for note in [*notes, *_stale_versions(groups)]:
        notice(note)
    return groups


def _stale_versions(groups: Sequence[Group]) -> Iterator[str]:
    """Says which rows are from before a change, since their versions do not."""
    checker = Checker(patience=_STALE_SECONDS)
    stale, fresh = set[str](), set[str]()
    for group in groups:
        versions = (group.configuration.get(f"prop_{kind}") for kind in (CODE, DATA))
        if label := " with ".join(map(str, filter(None, versions))):
            (stale if checker.changes(group.runs[0].run_dir).paths else fresh).add(label)
    if stale - fresh:
        yield f"The rows of {listed(sorted(stale - fresh), 3)} are stale. See `tfruns stale`."


def _added_to(table: Table, runs: Sequence[Run]) -> Table:
    """The columns of a runs table that are not the runs' own, with a value for each of `runs`."""
    own = {name for run in runs for name in run.to_dict()}
    ids = table.get("id") or [Path(run_dir).name for run_dir in table["run_dir"]]
    places = {run_id: place for place, run_id in enumerate(ids)}
    return {
        name: [values[places[run.id]] for run in runs]
        for name, values in table.items()
        if name not in own and is_numeric(values)
    }


def _means(groups: Sequence[Group], results: Table, by: OrderBy) -> Table:
    """`results` has a value for each run of each group in turn. Flags and texts are passed over."""
    table = columns_of([group.configuration for group in groups])
    table = table if by else {name: table[name] for name in differing_columns(table)}
    table["count"] = [len(group.runs) for group in groups]
    for name, values in results.items():
        if _FLAG.fullmatch(name) or not all(v is None or is_numeric([v]) for v in values):
            continue
        samples = [[v for v in own if v is not None] for own in _split(values, groups)]
        table[f"{name}_mean"] = list(map(mean, samples))
        table[f"{name}_std"] = list(map(deviation, samples))
        if any(0 < len(s) < count for s, count in zip(samples, table["count"], strict=True)):
            table[f"{name}_count"] = list(map(len, samples))
    return table


def _split(values: list[Any], groups: Sequence[Group]) -> list[list[Any]]:
    rest = iter(values)
    return [[next(rest) for _ in group.runs] for group in groups]


def _ranked(
    count: int, orders: list[tuple[Order, list[Any]]], per: list[list[Any]], limit: int | None
) -> list[int]:
    """The places of the rows that are kept, in order. The limit holds for each value of `per`."""
    places = list(range(count))
    for order, values in reversed(orders):
        cells = list(map(cell, values))
        places.sort(key=cells.__getitem__, reverse=bool(order.decreasing))
        places.sort(key=[found.kind for found in cells].__getitem__)
    kept, seen = [], Counter[tuple[Cell, ...]]()
    for place in places:
        seen[key := tuple(cell(values[place]) for values in per)] += 1
        if limit is None or seen[key] <= limit:
            kept.append(place)
    return kept


def mean(values: list[float]) -> Any:
    """The mean, which is NaN if any run diverged."""
    return sum(values) / len(values) if values else None


def deviation(values: list[float]) -> float | None:
    """The sample standard deviation."""
    if len(values) < 2:
        return None
    centre = mean(values)
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)
