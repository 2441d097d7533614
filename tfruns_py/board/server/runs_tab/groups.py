"""The runs table with a row for each group: a sweep, a parent, a flag's value or some seeds."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tfruns_py.board.server.runs_tab.table import PAGE_ROWS, signs_of, spellings_of, texts_of
from tfruns_py.board.settings import Averaging
from tfruns_py.display import counted
from tfruns_py.query import Column, OrderBy, Selection, Table, as_columns, is_numeric, resolve
from tfruns_py.rundir import FIXED_COLUMNS, Cell, cell
from tfruns_py.tables import (
    best_places,
    better_in,
    brief,
    deviation,
    differences,
    group_rows,
    mean,
    told_apart,
)

#: The places of a group's runs in the table.
Members = Sequence[int]
#: A `text`, an `aside` in smaller letters, and whether it `isBest`.
GroupCell = dict[str, Any]
_PARENT = "prop_parent"
_BIASED = "The limit picks runs before their means are taken."


def page(
    selection: Selection, columns: Sequence[Column], first: int, grouping: Averaging | str
) -> dict[str, Any]:
    """Seeds give their means. Other groups give their best, in the order of their first runs."""
    query, averaging = selection.query, grouping if isinstance(grouping, Averaging) else None
    keys = as_columns(grouping.by if isinstance(grouping, Averaging) else grouping)
    answer = selection.answer([*columns, *query.columns, *keys])
    table = answer.table | answer.wanted
    if not table["id"]:
        return {"total": 0, "groups": [], "notes": []}

    def heading(column: Column) -> str:
        return resolve(column, answer.all_columns, columns).name

    names = list(map(heading, keys))
    if averaging:
        names, everyone, notes = _by_configuration(table, averaging.over, names)
        notes += [] if query.limit is None else [_BIASED]
        for order in reversed(query.order):
            _sort(everyone, table[heading(order.column)], bool(order.decreasing))
    else:
        everyone, notes = _by_value(table, names), []
    shown = everyone[first : first + PAGE_ROWS]
    signs = signs_of(table, spellings_of(columns, answer.all_columns), better_in(selection.store))

    def cells(name: str, values: Sequence[Any]) -> list[GroupCell]:
        if name == "status":
            return [_statuses(_present(values, members)) for members in shown]
        if not (_is_measured(name) and is_numeric(values)):
            return _shared(name, values, shown)
        if name in signs and not averaging:
            completed = ([p for p in own if table["status"][p] == "completed"] for own in shown)
            return [_best(_present(values, members), signs[name]) for members in completed]
        means = [mean(_present(values, members)) for members in everyone]
        best = best_places(signs.get(name, 0), means, None)
        return [_averaged(_present(values, own), n in best) for n, own in enumerate(shown, first)]

    firsts = [{name: table[name][members[0]] for name in names} for members in shown]
    labels = differences(firsts) if averaging else told_apart([f[names[0]] for f in firsts])
    by_column = {name: cells(name, values) for name, values in table.items()}
    rows = [
        {
            "label": label or ("mean" if averaging else "(none)"),
            "ids": [table["id"][place] for place in members],
            "cells": {name: own[row] for name, own in by_column.items()},
        }
        for row, (label, members) in enumerate(zip(labels, shown, strict=True))
    ]
    return {"total": len(everyone), "groups": rows, "notes": notes}


def _statuses(values: list[str]) -> GroupCell:
    return {"text": ", ".join(f"{n} {status}" for status, n in Counter(values).most_common())}


def _shared(name: str, values: Sequence[Any], groups: Sequence[Members]) -> list[GroupCell]:
    """The value that all of a group's runs have, or else how many they have."""
    texts = texts_of(name, [values[members[0]] for members in groups])
    counts = (len({repr(values[place]) for place in members}) for members in groups)
    pairs = zip(texts, counts, strict=True)
    return [{"text": text} if n == 1 else {"aside": f"{n:,} values"} for text, n in pairs]


def _best(values: list[float], sign: int) -> GroupCell:
    numbers = [value for value in values if not math.isnan(value)] or values
    return {"text": brief((max if sign > 0 else min)(numbers)), "aside": "best"} if values else {}


def _averaged(values: list[float], is_best: bool) -> GroupCell:
    centre, spread = mean(values), brief(deviation(values), 2)
    return {"text": brief(centre, 4), "aside": spread and f"± {spread}", "isBest": is_best}


def _by_value(table: Table, names: Sequence[str]) -> list[list[int]]:
    """In the order of their first runs. A parent is taken for its own, to be with its children."""
    if _PARENT in names:
        parents = set(map(str, table[_PARENT]))
        pairs = zip(table[_PARENT], table["id"], strict=True)
        table[_PARENT] = [parent or (own if own in parents else None) for parent, own in pairs]
    return sorted(group_rows(table, None, names)[1])


def _by_configuration(
    table: Table, over: OrderBy, by: Sequence[str]
) -> tuple[list[str], list[list[int]], list[str]]:
    """As `group_rows`, of the completed runs, which are those that the dashboards average."""
    places = [n for n, status in enumerate(table["status"]) if status in ("completed", "imported")]
    completed = {name: [values[place] for place in places] for name, values in table.items()}
    names, groups, notes = group_rows(completed, over, by)
    if left_out := len(table["id"]) - len(places):
        notes.append(f"Left out {counted(left_out, 'run')} that did not complete.")
    return names, [[places[row] for row in group] for group in groups], notes


def _sort(groups: list[list[int]], values: Sequence[Any], is_decreasing: bool) -> None:
    """By each group's mean, since to go by its best run would favour the luckiest."""
    is_averaged = is_numeric(values)

    def key(members: Members) -> Cell:
        return cell(mean(_present(values, members)) if is_averaged else values[members[0]])

    groups.sort(key=key, reverse=is_decreasing)
    groups.sort(key=lambda members: key(members).kind)


def _present(values: Sequence[Any], members: Members) -> list[Any]:
    return [values[place] for place in members if values[place] is not None]


def _is_measured(name: str) -> bool:
    return name not in FIXED_COLUMNS and not name.startswith(("flag_", "prop_"))
