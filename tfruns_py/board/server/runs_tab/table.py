"""The Runs tab's table: a page of runs, an overview of all matching runs, and a page of groups.

The page and the overview are separate requests, since a page is quick in any store and the overview
reads every match. Runs are grouped by sweep, parent, flag or configuration.
"""

import contextlib
import math
import re
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import Any

from tfruns_py.board.links import spell_column
from tfruns_py.board.settings import Averaging
from tfruns_py.display import counted
from tfruns_py.errors import QueryError, listed
from tfruns_py.lineage import Checker
from tfruns_py.query import (
    Column,
    Order,
    OrderBy,
    Selection,
    Table,
    as_columns,
    completions,
    in_table_order,
    is_numeric,
    make_query,
    resolve,
    without_repeats,
)
from tfruns_py.report.listing import cell_texts
from tfruns_py.rundir import FIXED_COLUMNS, LIVE
from tfruns_py.tables import (
    Better,
    best_indices,
    better_in,
    configurations_in,
    deviation,
    mean,
    ranked_rows,
    rows_by_value,
)
from tfruns_py.text import brief, differences, differing_columns, exact, short_ids, told_apart

PAGE_ROWS = 100
_LONGEST_CELL, _LONGEST_TOOLTIP = 40, 2000
_CURVE_SECONDS, _STALE_SECONDS = 15, 30
#: In characters: the total width of the flags that come before the curves, and each one's padding.
_FLAGS_ROOM, _PADDING = 64, 3
#: The row indices of a group's runs.
Members = Sequence[int]
#: A cell has a `text`, an `aside` in smaller letters, and `isBest`.
GroupCell = dict[str, Any]
_DEFINITION = re.compile(r"(?:`[^`]*`|[^\s=`]+) *= *(.*)", re.DOTALL)
_PARENT = "prop_parent"
_BIASED = "The limit picks runs before their means are taken."


def runs_page(
    selection: Selection, columns: Sequence[Column], first: int, on_board: Collection[str]
) -> dict[str, Any]:
    """Return a page of runs with all their columns. The browser chooses which ones to show."""
    query = selection.query
    answer = selection.answer([*columns, *query.columns], first, PAGE_ROWS)
    filled = {name: answer.table[name] for name in _filled(answer.table) if name != "run_dir"}
    table, ids, names = answer.wanted | filled, answer.table["id"], answer.all_columns
    spellings = _spellings_of([*columns, *query.columns], names)
    ends = zip(answer.table["status"], answer.table["end"], strict=True)
    return {
        "total": selection.count(columns),
        "pageRows": PAGE_ROWS,
        "names": [Column(name).text for name in in_table_order(names)],
        "functions": completions([]),
        "columns": [
            {"name": name, "isNumeric": is_numeric(values), "source": spellings.get(name)}
            for name, values in table.items()
        ],
        "rows": list(zip(*(texts_of(name, values) for name, values in table.items()), strict=True)),
        "exact": [
            [exact(v)[:_LONGEST_TOOLTIP] for v in r] for r in zip(*table.values(), strict=True)
        ],
        "chosen": list(selection.limited(0).answer(columns).wanted)[1:] if columns else [],
        "defaultColumns": _default_columns(answer.table),
        "queried": list(answer.wanted)[1:],
        "sorted": {
            resolve(order.column, names, columns).name: bool(order.decreasing)
            for order in (query.order if names else ())
        },
        "ids": ids,
        "shortIds": short_ids(ids, among=Selection(selection.store).all_ids(ids)),
        "versions": [version(status, end) for status, end in ends],
        "onBoard": [run_id in on_board for run_id in ids],
        "warnings": answer.warnings,
    }


def overview(selection: Selection, columns: Sequence[Column]) -> dict[str, Any]:
    """Return the default columns and each result's best value, over all the matching runs."""
    answer, store = selection.answer(columns), selection.store
    table = answer.table | answer.wanted
    signs = _signs_of(table, _spellings_of(columns, answer.all_columns), better_in(store))
    busy = Selection(store, make_query(Column("status").isin(LIVE))).runs()
    return {
        "defaultColumns": _default_columns(answer.table),
        "columns": {name: Column(name).text for name in in_table_order(answer.all_columns)},
        "signs": signs,
        "best": {
            name: exact(table[name][index])
            for name, sign in signs.items()
            for index in best_indices(sign, table[name], table["status"])[:1]
        },
        "stored": Selection(store).count(),
        "busy": Counter(run.status for run in busy),
    }


def stale_marks(selection: Selection) -> dict[str, str]:
    """Return the changed paths of each stale run, by its id."""
    checker = Checker(patience=_STALE_SECONDS)
    ended = (run for run in selection.limited(PAGE_ROWS).runs() if run.status not in LIVE)
    changed = {run.id: checker.changes(run.run_dir).paths for run in ended}
    return {run_id: listed(paths, 5) for run_id, paths in changed.items() if paths}


def version(status: str, end: object) -> str:
    """Return a cache key for a run's curves. For a live run, it changes every few seconds."""
    return str(time.time() // _CURVE_SECONDS if status in LIVE else end)


def _spellings_of(columns: Sequence[Column], names: Collection[str]) -> dict[str, str]:
    """Map each column's heading to the way it is written in a query."""
    spellings = {name: Column(name).text for name in names}
    for column in columns:
        with contextlib.suppress(QueryError):  # a pattern: its matches are listed already
            spellings.setdefault(resolve(column, names, columns).name, spell_column(column))
    return spellings


def texts_of(name: str, values: Sequence[Any]) -> list[str]:
    return cell_texts(name, values, 6, _LONGEST_CELL)


def _signs_of(table: Table, spellings: Mapping[str, str], better: Better) -> dict[str, int]:
    """Return 1 where higher is better and -1 where lower is. Named columns use their expression."""

    def meaning(name: str) -> str:
        definition = _DEFINITION.fullmatch(spellings.get(name, ""))
        return definition[1] if definition else name

    signs = {name: better.sign(meaning(name)) for name in table if not name.startswith("flag_")}
    return {name: sign for name, sign in signs.items() if sign and is_numeric(table[name])}


def _filled(table: Table) -> list[str]:
    return [name for name, values in table.items() if any(v not in (None, []) for v in values)]


def _default_columns(table: Table) -> list[str]:
    """Return the results, the flags that differ, and the tags and notes, in display order.

    Only a few flags come before the first curves, so that those curves are always on the screen.
    """
    table = {name: table[name] for name in _filled(table)}
    flags = [name for name in table if name.startswith("flag_")]
    # Runs with no flags are not compared: they have just started, or died before they read them.
    rows = [r for r in zip(*(table[n] for n in flags), strict=True) if r.count(None) < len(r)]
    if len(rows) > 1:
        flags = differing_columns(dict(zip(flags, map(list, zip(*rows, strict=True)), strict=True)))
    scripts = ["script"] if len(set(table.get("script", ())) - {None}) > 1 else []
    curves = [name for name in without_repeats(table) if name.startswith("metric_")]
    curves.sort(key=lambda name: "val" not in name and "test" not in name)
    finals = [name for name in table if name.startswith("eval_")]
    last = ["tags", "note", "duration", "start"]
    widths = accumulate(_width(name, table[name]) + _PADDING for name in flags)
    few = len(list(takewhile(lambda width: width <= _FLAGS_ROOM, widths)))
    names = "status", *finals, *scripts, *flags[:few], *curves[:4], *flags[few:], *curves[4:], *last
    return [name for name in names if name in table]


def _width(flag: str, values: Sequence[Any]) -> int:
    return max(len(flag.removeprefix("flag_")), *map(len, texts_of(flag, values[:PAGE_ROWS])))


def groups_page(
    selection: Selection, columns: Sequence[Column], first: int, grouping: Averaging | str
) -> dict[str, Any]:
    """Return a page of groups. A row has the means if averaging, and otherwise the best values."""
    query, averaging = selection.query, grouping if isinstance(grouping, Averaging) else None
    keys = as_columns(grouping.by if isinstance(grouping, Averaging) else grouping)
    answer = selection.answer([*columns, *query.columns, *keys])
    table = answer.table | answer.wanted
    if not table["id"]:
        return {"total": 0, "groups": [], "notes": []}

    def heading(column: Column) -> str:
        return resolve(column, answer.all_columns, columns).name

    names, on_page = list(map(heading, keys)), slice(first, first + PAGE_ROWS)
    if averaging:
        orders = [(order, table[heading(order.column)]) for order in query.order]
        configurations, everyone, notes = _by_configuration(table, averaging.over, names, orders)
        notes += [] if query.limit is None else [_BIASED]
        labels = differences(configurations[on_page])
    else:
        everyone, notes = _by_value(table, names), []
        labels = told_apart([table[names[0]][members[0]] for members in everyone[on_page]])
    shown = everyone[on_page]
    signs = _signs_of(table, _spellings_of(columns, answer.all_columns), better_in(selection.store))

    def cells(name: str, values: Sequence[Any]) -> list[GroupCell]:
        if name == "status":
            return [_statuses(_present(values, members)) for members in shown]
        if not (_is_measured(name) and is_numeric(values)):
            return _shared(name, values, shown)
        if name in signs and not averaging:
            completed = ([p for p in own if table["status"][p] == "completed"] for own in shown)
            return [_best(_present(values, members), signs[name]) for members in completed]
        means = [mean(_present(values, members)) for members in everyone]
        best = best_indices(signs.get(name, 0), means, None)
        return [_averaged(_present(values, own), n in best) for n, own in enumerate(shown, first)]

    by_column = {name: cells(name, values) for name, values in table.items()}
    rows = [
        {
            "label": label or ("mean" if averaging else "(none)"),
            "ids": [table["id"][index] for index in members],
            "cells": {name: own[row] for name, own in by_column.items()},
        }
        for row, (label, members) in enumerate(zip(labels, shown, strict=True))
    ]
    return {"total": len(everyone), "groups": rows, "notes": notes}


def _statuses(values: list[str]) -> GroupCell:
    return {"text": ", ".join(f"{n} {status}" for status, n in Counter(values).most_common())}


def _shared(name: str, values: Sequence[Any], groups: Sequence[Members]) -> list[GroupCell]:
    """Show the value that all of a group's runs share, or else the number of different values."""
    texts = texts_of(name, [values[members[0]] for members in groups])
    counts = (len({repr(values[index]) for index in members}) for members in groups)
    pairs = zip(texts, counts, strict=True)
    return [{"text": text} if n == 1 else {"aside": f"{n:,} values"} for text, n in pairs]


def _best(values: list[float], sign: int) -> GroupCell:
    numbers = [value for value in values if not math.isnan(value)] or values
    return {"text": brief((max if sign > 0 else min)(numbers)), "aside": "best"} if values else {}


def _averaged(values: list[float], is_best: bool) -> GroupCell:
    centre, spread = mean(values), brief(deviation(values), 2)
    return {"text": brief(centre, 4), "aside": spread and f"± {spread}", "isBest": is_best}


def _by_value(table: Table, names: Sequence[str]) -> list[list[int]]:
    """Group rows by value, in the order of their first runs. A parent joins its children."""
    if _PARENT in names:
        parents = set(map(str, table[_PARENT]))
        pairs = zip(table[_PARENT], table["id"], strict=True)
        table[_PARENT] = [parent or (own if own in parents else None) for parent, own in pairs]
    return sorted(rows_by_value(table, names))


def _by_configuration(
    table: Table, over: OrderBy, by: Sequence[str], orders: Sequence[tuple[Order, list[Any]]]
) -> tuple[list[dict[str, Any]], list[list[int]], list[str]]:
    """Like `configurations_in`, for the completed runs only, and sorted by `orders`."""
    indices = [n for n, status in enumerate(table["status"]) if status in ("completed", "imported")]
    completed = {name: [values[index] for index in indices] for name, values in table.items()}
    configurations, groups, notes = configurations_in(completed, over, by)
    if left_out := len(table["id"]) - len(indices):
        notes.append(f"Left out {counted(left_out, 'run')} that did not complete.")
    groups = [[indices[row] for row in group] for group in groups]
    ranked = ranked_rows(len(groups), [(order, _sort_keys(own, groups)) for order, own in orders])
    return [configurations[n] for n in ranked], [groups[n] for n in ranked], notes


def _sort_keys(values: Sequence[Any], groups: Sequence[Members]) -> list[Any]:
    """Groups sort by their means, since sorting by the best run would favour a lucky seed."""
    if is_numeric(values):
        return [mean(_present(values, members)) for members in groups]
    return [values[members[0]] for members in groups]


def _present(values: Sequence[Any], members: Members) -> list[Any]:
    return [values[index] for index in members if values[index] is not None]


def _is_measured(name: str) -> bool:
    return name not in FIXED_COLUMNS and not name.startswith(("flag_", "prop_"))
