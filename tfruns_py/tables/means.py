"""Groups the runs that differ only by a seed, and gives each group's means and deviations."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.common import StrPath
from tfruns_py.display import counted, notice
from tfruns_py.errors import ColumnError, QueryError, listed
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
from tfruns_py.store import store_of
from tfruns_py.tables.results import completed_runs, results_of
from tfruns_py.tables.statistics import Difference, deviation, difference, mean
from tfruns_py.text import differences, differing_columns, ranks_of

if TYPE_CHECKING:
    import pandas as pd

_FLAG = re.compile(r"flag_\S*")
_STALE_SECONDS = 3


@dataclass(frozen=True)
class Group:
    #: The values that define the group. Columns that its runs do not have are left out.
    configuration: dict[str, Any]
    runs: list[Run]


@dataclass(frozen=True)
class Means:
    """A table of means, and the configuration of each of its rows."""

    table: Table
    groups: list[Group]
    #: For each row, the flags that tell it from the other configurations: `lr=0.1`.
    labels: list[str]
    baseline: Group | None = None
    baseline_label: str = ""


def group_runs(runs: Sequence[Run], over: OrderBy, by: OrderBy) -> tuple[list[Group], list[str]]:
    """Group the completed runs by configuration. Return the groups, and notes for the user.

    A configuration is the columns in `by`, or else the script and every flag except those in
    `over`.
    """
    runs, notes = completed_runs(runs)
    if not runs:
        return [], notes

    rows = [run.to_dict() for run in runs]
    chosen = column_values(runs, by) if by is not None else {}
    for index, row in enumerate(rows):
        row |= {name: own[index] for name, own in chosen.items() if own[index] is not None}
    configurations, members, remarks = configurations_in(
        columns_of(rows) | chosen, over, list(chosen)
    )
    groups = []
    for own, indices in zip(configurations, members, strict=True):
        has = {n: value for n, value in own.items() if value is not None or n in rows[indices[0]]}
        groups.append(Group(has, [runs[index] for index in indices]))
    return groups, [*notes, *remarks]


def configurations_in(
    table: Table, over: OrderBy, by: Sequence[str]
) -> tuple[list[dict[str, Any]], list[list[int]], list[str]]:
    """Return each configuration's values, the indices of its rows, and notes for the user.

    Runs whose code or data differed form separate configurations, whose values then include the
    code or data version.
    """
    runs = [stages_of(Path(run_dir)) for run_dir in table["run_dir"]]
    named = [column.name for column in as_columns(over)]
    pooled = {kind for kind in (CODE, DATA) if kind in named or f"prop_{kind}" in named}
    seeds = [n for n in named if n.removeprefix("prop_") not in pooled or f"flag_{n}" in table]
    varied = [] if by else [resolve_name(name, table)[0] for name in seeds]
    left_out = {*varied, *(() if by else output_flags(table, runs))}
    keys = by or [name for name in table if name.startswith("flag_") or name == "script"]
    keys = [name for name in keys if name not in left_out]

    members, seed_flags = [], [name.removeprefix("flag_") for name in seeds]
    for indices in rows_by_value(table, keys):
        alike = with_own_parents([runs[p] for p in indices], seed_flags)
        for index, stages in zip(indices, alike, strict=True):
            runs[index] = stages
        members += [[indices[member] for member in pool] for pool in pools_of(alike, pooled)[0]]
    differences = pools_of(runs, pooled)[1]
    kinds = sorted({each.kind for each in differences})
    configurations = [
        {name: table[name][indices[0]] for name in keys}
        | {
            f"prop_{kind}": version_of([runs[index] for index in indices], kind, differences)
            for kind in kinds
        }
        for indices in members
    ]
    notes = list(_remarks(table, [] if by else keys, varied, members))
    if differences:
        paths = listed(sorted({each.path for each in differences}), 3)
        notes.append(
            f"These runs differ in {paths}, so only those that agree are averaged. To pool them,"
            f" add {' and '.join(kinds)} to over= or --over."
        )
    return configurations, members, notes


def rows_by_value(table: Table, keys: Sequence[str]) -> list[list[int]]:
    """Group the indices of rows with equal values in these columns, sorted by those values."""
    members = defaultdict(list)
    ranks = (ranks_of(table[name]) for name in keys)
    for index, *values in zip(range(len(table["id"])), *ranks, strict=True):
        members[tuple(values)].append(index)
    return [own for _, own in sorted(members.items())]


def output_flags(table: Table, runs: Sequence[Sequence[Stage]]) -> Iterator[str]:
    """Yield the flag columns that only name an output path, in every run that has lineage."""
    known = {p: run[0] for p, run in enumerate(runs) if run[0].lineage.reads is not None}
    for flag in {flag for stage in known.values() for flag in stage.lineage.output_flags}:
        values = table.get(f"flag_{flag}")
        others = (p for p, stage in known.items() if flag not in stage.lineage.output_flags)
        if values and not any(values[index] for index in others):
            yield f"flag_{flag}"


def _remarks(
    table: Table, keys: Sequence[str], varied: Sequence[str], members: list[list[int]]
) -> Iterator[str]:
    count, seeds = len(table["id"]), list(zip(*(ranks_of(table[n]) for n in varied), strict=True))
    if seeds and (repeats := count - sum(len({seeds[p] for p in own}) for own in members)):
        yield (
            f"Some runs have the same flags and the same {listed(varied)}. The means include"
            f" {counted(repeats, 'such repeat')}."
        )
    per_run = [name for name in keys if len(set(ranks_of(table[name]))) == count]
    if per_run and count > 1 and len(set(seeds)) != 1:  # with just one seed, that is expected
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
    baseline: Runs = None,
) -> "pd.DataFrame":
    """Return a row for each configuration of `runs`, with each result's `_mean` and `_std`.

    Args:
        over: The flag to average over.
        by: Average the runs that agree on these flags, and not on all the other flags.
        columns: The results or expressions to average. The default is all results, and any numeric
            columns that you have added to the table.
        baseline: A filter that picks one configuration. Each result then gets its difference from
            that one in `_diff`, with a 95% interval from `_low` to `_high`.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        summarize_runs(ls_runs(), columns="test = at(test_acc, min(val_loss))")
        summarize_runs(ls_runs(), baseline="optimizer == 'sgd'")
    """
    frame = from_frame(runs) if hasattr(runs, "itertuples") else {}
    chosen = select(runs, runs_dir=runs_dir).runs()
    return to_frame(means_table(chosen, over, by, columns, frame, baseline))


def means_table(
    runs: Sequence[Run],
    over: OrderBy,
    by: OrderBy,
    columns: OrderBy = None,
    of: Table | None = None,
    baseline: Runs = None,
) -> Table:
    """`of` is the runs table that the runs came from, where the user may have added results."""
    groups = groups_of(runs, over, by)
    members = [run for group in groups for run in group.runs]
    given = _numbers_in(of, members) if of and members else {}
    own = {name for run in members for name in run.to_dict()} if given else ()
    added = {name: values for name, values in given.items() if name not in own}
    if wanted := as_columns(columns):
        results = column_values(members, [column for column in wanted if column.name not in added])
        results |= {column.name: added[column.name] for column in wanted if column.name in added}
    else:
        results = results_of(members) | added
    for name in given.keys() & results.keys():  # edits count, but a gap may be a stored NaN
        pairs = zip(given[name], results[name], strict=True)
        results[name] = [stored if value is None else value for value, stored in pairs]
    return _means(groups, results, over, by, _baseline_among(groups, baseline))


def ask_for_means(
    selection: Selection,
    columns: Sequence[Column],
    over: OrderBy,
    by: OrderBy,
    baseline: Runs = None,
    needs_baseline: bool = False,
) -> Means:
    """Average a selection's runs, and apply its order and limit to the configurations.

    Applying them to the runs would bias the means. With `needs_baseline` and no `baseline`, the
    baseline is the first configuration in the order, or else that of the first named or oldest run.
    """
    query, over = selection.query, over or (None if by else "seed")
    unranked = replace(selection, query=replace(query, order=[], limit=None, per=()))
    answer = unranked.answer(columns)
    groups = groups_of(load_runs(run_dirs := list(map(Path, answer.table["run_dir"]))), over, by)
    if not (members := [run for group in groups for run in group.runs]):
        return Means({"count": []}, [], [])
    names = answer.all_columns
    wanted = column_values(members, resolve_all(columns, names)) if columns else results_of(members)
    table, leading = _means(groups, wanted, over, by), Table()

    def values_of(column: Column) -> list[Any]:
        """Return a column's value for each configuration. With no `columns`, it is shown first."""
        if column.statistic == "value" and column.name in table:
            return table[column.name]
        found = column_values(members, resolve(column, names, columns))
        [(name, values)] = found.items()
        leading.update({} if columns else found)
        means = _means(groups, found, over, by)
        return means.get(f"{name}_mean") or [own[0] for own in _split(values, groups)]

    orders = [(order, values_of(order.column)) for order in query.order]
    indices = ranked_rows(len(groups), orders, list(map(values_of, query.per)), query.limit)
    base = _baseline_among(groups, baseline)
    if needs_baseline and not base:
        group_of = {run.run_dir: group for group in groups for run in group.runs}
        firsts = (group_of[d] for d in [*(selection.named or ()), *run_dirs[::-1]] if d in group_of)
        base = groups[indices[0]] if orders and indices else next(firsts)
    table, labels = _means(groups, leading | wanted, over, by, base), labels_of(groups)
    return Means(
        {name: [values[index] for index in indices] for name, values in table.items()},
        [groups[index] for index in indices],
        [labels[index] for index in indices],
        base,
        labels[groups.index(base)] if base else "",
    )


def labels_of(groups: Sequence[Group]) -> list[str]:
    """Label each group with the values that tell it from the others: `lr=0.1 depth=4`."""
    rows = [{n.removeprefix("prop_"): v for n, v in g.configuration.items()} for g in groups]
    return differences(rows)


def _baseline_among(groups: Sequence[Group], baseline: Runs) -> Group | None:
    if baseline is None or not groups:
        return None
    chosen = set(select(baseline, runs_dir=store_of(groups[0].runs[0].run_dir).root).run_dirs())
    labels = labels_of(groups)
    found = [n for n, group in enumerate(groups) if any(r.run_dir in chosen for r in group.runs)]
    if not found:
        raise QueryError(
            "The baseline matches none of these completed runs. The configurations are"
            f" {listed(label or 'all alike' for label in labels)}."
        )
    if len(found) > 1:
        raise QueryError(
            f"The baseline matches {len(found)} configurations. Narrow it to one of"
            f" {listed(labels[index] for index in found)}."
        )
    return groups[found[0]]


def averaged_in(table: Mapping[str, Any]) -> list[str]:
    """Return the results that have a `_mean` and a `_std` column in this table."""
    names = [name.removesuffix("_mean") for name in table if name.endswith("_mean")]
    return [name for name in names if f"{name}_std" in table and not _FLAG.fullmatch(name)]


def groups_of(runs: Sequence[Run], over: OrderBy, by: OrderBy) -> list[Group]:
    """Like `group_runs`, but prints the notes, and says which groups are stale."""
    groups, notes = group_runs(runs, over, by)
    for note in [*notes, *_stale_versions(groups)]:
        notice(note)
    return groups


def _stale_versions(groups: Sequence[Group]) -> Iterator[str]:
    """Yield a note on which code or data versions are stale, since a hash does not show that."""
    checker = Checker(patience=_STALE_SECONDS)
    stale, fresh = set[str](), set[str]()
    for group in groups:
        versions = (group.configuration.get(f"prop_{kind}") for kind in (CODE, DATA))
        if label := " with ".join(map(str, filter(None, versions))):
            (stale if checker.changes(group.runs[0].run_dir).paths else fresh).add(label)
    if stale - fresh:
        yield f"Runs of version {listed(sorted(stale - fresh), 3)} are stale. See `tfruns stale`."


def _numbers_in(table: Table, runs: Sequence[Run]) -> Table:
    """Return the numeric columns of a runs table, with one value for each of `runs`."""
    ids = table.get("id") or [Path(run_dir).name for run_dir in table["run_dir"]]
    indices = {run_id: index for index, run_id in enumerate(ids)}
    numbers = {name: values for name, values in table.items() if is_numeric(values)}
    return {name: [values[indices[run.id]] for run in runs] for name, values in numbers.items()}


def _means(
    groups: Sequence[Group],
    results: Table,
    over: OrderBy,
    by: OrderBy,
    baseline: Group | None = None,
) -> Table:
    """Build the table of means. `results` has the values of each group's runs, group by group."""
    table = columns_of([group.configuration for group in groups])
    table = table if by else {name: table[name] for name in differing_columns(table)}
    table["count"] = [len(group.runs) for group in groups]
    seeds = [
        _seeds_of(group, over, by) if baseline else [None] * len(group.runs) for group in groups
    ]
    for name, values in results.items():
        if _FLAG.fullmatch(name) or not all(v is None or is_numeric([v]) for v in values):
            continue
        by_group = zip(seeds, _split(values, groups), strict=True)
        pairs = [[p for p in zip(*own, strict=True) if p[1] is not None] for own in by_group]
        samples = [[value for _, value in own] for own in pairs]
        table[f"{name}_mean"] = list(map(mean, samples))
        table[f"{name}_std"] = list(map(deviation, samples))
        if any(0 < len(s) < count for s, count in zip(samples, table["count"], strict=True)):
            table[f"{name}_count"] = list(map(len, samples))
        if baseline:
            base = pairs[groups.index(baseline)]
            itself = Difference(0.0 if base else None)
            found = [itself if own is base else difference(own, base) for own in pairs]
            table |= {f"{name}_{f}": [getattr(d, f) for d in found] for f in Difference._fields}
    if baseline and (alone := sum(len(set(own)) < 2 for own in seeds)):
        which = counted(alone, "configuration")
        if len(set(seeds[groups.index(baseline)])) < 2:
            which = "the baseline"
        notice(f"With one seed for {which}, we cannot tell a difference from noise.")
    return table


def _seeds_of(group: Group, over: OrderBy, by: OrderBy) -> list[Hashable]:
    """Return a key for each run. Two runs share a key only if they repeat the same seed."""
    with contextlib.suppress(ColumnError):  # with `by`, the runs may have no seed
        seeds = zip(*column_values(group.runs, over or "seed").values(), strict=True)
        return [
            run.id if None in own else repr((own, sorted(run.flags.items()) if by else None))
            for run, own in zip(group.runs, seeds, strict=True)
        ]
    return [run.id for run in group.runs]


def differences_in(table: Table, result: str) -> list[Difference]:
    """Return each row's difference from the baseline, or nothing if the table has no baseline."""
    columns = [table.get(f"{result}_{field}") for field in Difference._fields]
    return [] if None in columns else list(map(Difference, *columns))  # type: ignore[arg-type]


def _split(values: list[Any], groups: Sequence[Group]) -> list[list[Any]]:
    """Split a column into one list for each group."""
    rest = iter(values)
    return [[next(rest) for _ in group.runs] for group in groups]


def ranked_rows(
    count: int,
    orders: Sequence[tuple[Order, list[Any]]],
    per: Sequence[list[Any]] = (),
    limit: int | None = None,
) -> list[int]:
    """Sort row indices as a query sorts runs, and keep `limit` of them for each value of `per`."""
    indices = list(range(count))
    for order, values in reversed(orders):
        cells = list(map(cell, values))
        indices.sort(key=cells.__getitem__, reverse=bool(order.decreasing))
        indices.sort(key=[found.kind for found in cells].__getitem__)
    kept, seen = [], Counter[tuple[Cell, ...]]()
    for index in indices:
        seen[key := tuple(cell(values[index]) for values in per)] += 1
        if limit is None or seen[key] <= limit:
            kept.append(index)
    return kept
