"""The runs table for a page: one page of its rows, and what holds for all of them.

The two are asked for apart, since the first is quick in any store and the second reads every match.
"""

import contextlib
import re
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import Any

from tfruns_py.board.links import spell_column
from tfruns_py.errors import QueryError
from tfruns_py.query import (
    Column,
    Selection,
    Table,
    completions,
    in_table_order,
    is_numeric,
    make_query,
    resolve,
)
from tfruns_py.rundir import LIVE
from tfruns_py.tables import (
    Better,
    best_places,
    better_in,
    column_texts,
    differing_columns,
    exact,
    short_ids,
    span,
    without_repeats,
)

PAGE_ROWS = 100
_LONGEST_CELL, _LONGEST_TOOLTIP = 40, 2000
_CURVE_SECONDS = 15
#: In letters, the room for the flags that come before the curves, and what each needs besides.
_FLAGS_ROOM, _PADDING = 64, 3


def page(
    selection: Selection, columns: Sequence[Column], first: int, on_board: Collection[str]
) -> dict[str, Any]:
    """Every column that these rows have. The page picks which to show."""
    query = selection.query
    answer = selection.answer([*columns, *query.columns], first, PAGE_ROWS)
    table, ids, names = (
        _arranged(answer.wanted, answer.table),
        answer.table["id"],
        answer.all_columns,
    )
    spellings = spellings_of([*columns, *query.columns], names)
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
        "telling": _telling(answer.table),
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
    """The columns worth showing and the best of each, among all the matches."""
    answer, store = selection.answer(columns), selection.store
    table = answer.table | answer.wanted
    signs = signs_of(table, spellings_of(columns, answer.all_columns), better_in(store))
    busy = Selection(store, make_query(Column("status").isin(LIVE))).runs()
    return {
        "telling": _telling(answer.table),
        "columns": {name: Column(name).text for name in in_table_order(answer.all_columns)},
        "signs": signs,
        "best": {
            name: exact(table[name][place])
            for name, sign in signs.items()
            for place in best_places(sign, table[name], table["status"])[:1]
        },
        "stored": Selection(store).count(),
        "busy": Counter(run.status for run in busy),
    }


def version(status: str, end: object) -> str:
    """A text that changes when a run's curves may have, though for a live one not too often."""
    return str(time.time() // _CURVE_SECONDS if status in LIVE else end)


def spellings_of(columns: Sequence[Column], names: Collection[str]) -> dict[str, str]:
    """By a column's heading, how to ask for it."""
    spellings = {name: Column(name).text for name in names}
    for column in columns:
        with contextlib.suppress(QueryError):  # a pattern, whose matches are there already
            spellings.setdefault(resolve(column, names, columns).name, spell_column(column))
    return spellings


def texts_of(name: str, values: Sequence[Any]) -> list[str]:
    if name == "duration":
        return ["" if value is None else span(value) for value in values]
    return column_texts(name, values, width=None if name == "id" else _LONGEST_CELL)


def signs_of(table: Table, spellings: Mapping[str, str], better: Better) -> dict[str, int]:
    """1 where higher is better and -1 where lower is. A named column goes by its expression."""

    def meaning(name: str) -> str:
        definition = re.fullmatch(
            r"(?:`[^`]*`|[^\s=`]+) *= *(.*)", spellings.get(name, ""), re.DOTALL
        )
        return definition[1] if definition else name

    signs = {name: better.sign(meaning(name)) for name in table if not name.startswith("flag_")}
    return {name: sign for name, sign in signs.items() if sign and is_numeric(table[name])}


def _filled(table: Table) -> list[str]:
    return [name for name, values in table.items() if any(v not in (None, []) for v in values)]


def _telling(table: Table) -> list[str]:
    """The results, the flags that differ, and the labels that any run has.

    However many flags there are, the first curves are on the screen.
    """
    table = {name: table[name] for name in _filled(table)}
    flags = [name for name in table if name.startswith("flag_")]
    # A run that has no flags yet, or died before it read them, makes none differ.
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


def _arranged(named: Table, table: Table) -> Table:
    """What the query names, then results and the flags that differ, then the rest that is there."""
    differing = set(differing_columns(table))

    def place(name: str) -> int:
        is_telling = name.startswith("flag_") and name in differing
        kinds = [name == "name", name == "status", name.startswith("eval_"), is_telling]
        return [*kinds, name.startswith("metric_"), True].index(True)

    return named | {n: table[n] for n in sorted(_filled(table), key=place) if n != "run_dir"}
