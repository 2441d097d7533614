"""Encodes a run for the index: its row as JSON, and each value as a cell that SQL can compare.

A cell is (kind, number, text). Two values of one kind compare as their (number, text) pairs do,
which gives the same result as in Python. No part is ever NULL or NaN, on which databases disagree,
and integers of any size fit.
"""

import contextlib
import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from tfruns_py.rundir.curves.scans import Scans, dump_scans
from tfruns_py.rundir.lineage import digest
from tfruns_py.rundir.summary import TIME_COLUMNS, State, Summary

# The kinds, in the order in which they sort. MISSING is None or NaN.
NUMBER, TIME, BOOLEAN, TEXT, LIST, MISSING = range(6)
# PostgreSQL rejects NUL in text. This escape keeps different texts different, and in order.
_WITHOUT_NUL = {0: "\x01\x01", 1: "\x01\x02"}
_compact = json.JSONEncoder(separators=(",", ":")).encode
_encode_row = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class Cell(NamedTuple):
    kind: int
    number: float = 0.0
    text: str = ""


def cell(value: Any) -> Cell:
    match value:
        case None:
            return Cell(MISSING)
        case bool():
            return Cell(BOOLEAN, float(value))
        case float():
            return Cell(MISSING) if math.isnan(value) else Cell(NUMBER, value)
        case int():
            return _integer(value)
        case str():
            return Cell(TEXT, text=value.translate(_WITHOUT_NUL))
        case datetime():
            return Cell(TIME, value.timestamp())
    return Cell(LIST, text=json.dumps(_canonical(value), sort_keys=True))


def _integer(value: int) -> Cell:
    """Split a large integer into the float just below it, and the remainder as sortable text."""
    if abs(value) <= 2**53:
        return Cell(NUMBER, float(value))
    limit = int(sys.float_info.max)
    value = max(value, -limit)
    floor = float(min(value, limit))
    if floor > value:
        floor = math.nextafter(floor, -math.inf)
    rest = f"{value - int(floor):x}"
    return Cell(NUMBER, floor, "" if rest == "0" else f"{len(rest):08}{rest}")


def _canonical(value: Any) -> Any:
    """Spell 1.0 as 1, so that equal lists have equal texts."""
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class IndexedRun(NamedTuple):
    #: The values for the index's `runs` table.
    row: dict[str, Any]
    #: The run's column names as JSON, for the `shapes` table.
    names: str
    #: For each cell: its field's name and part, then its kind, number and text.
    cells: list[tuple[str, str, int, float, str]]
    problems: list[str]


def indexed_run(state: State, summary: Summary, scans: Scans | None = None) -> IndexedRun:
    names = sys.intern(_compact(list(summary.row)))
    row = {
        "id": state.paths.id,
        "start": summary.row.get("start", 0),
        "is_settled": state.is_settled,
        "fingerprint": state.fingerprint,
        "scans": dump_scans(scans) if scans and not state.is_settled else None,
        "waiting": state.waiting,
        "shape": int(digest(names)[:15], 16),
        "row": _encode_row(list(summary.row.values())).encode(errors="replace").decode(),
        "details": _compact(_details_of(summary)),
    }
    return IndexedRun(row, names, list(_cells_of(summary)), summary.problems)


def _details_of(summary: Summary) -> dict[str, Any]:
    """Return a summary's other fields, kept short because queries must read past them."""
    details = {key: value for key, value in vars(summary).items() if key != "row"}
    details["extremes"] = ranges = {}
    for name, ends in summary.extremes.items():
        is_one_value = repr(ends["min"]) == repr(ends["max"]) == repr(summary.row[name])
        ranges[name] = [] if is_one_value else [ends["min"], ends["max"]]
    return details


def summary_from(names: str, row: str, details: str) -> Summary:
    values, rest = dict(zip(json.loads(names), json.loads(row), strict=True)), json.loads(details)
    rest["extremes"] = {
        name: dict(zip(("min", "max"), ends or [values[name]] * 2, strict=True))
        for name, ends in rest["extremes"].items()
    }
    return Summary(values, **rest)


def columns_from(rows: Sequence[Sequence[Any]], names: Mapping[int, str]) -> dict[str, list[Any]]:
    """Decode many (shape, row) pairs into columns. A run that lacks a column gets None."""
    import jiter  # three times as quick as `json`, and as exact

    places = defaultdict(list)
    for place, row in enumerate(rows):
        places[row[0]].append(place)
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(rows))
    for shape, own in places.items():
        own_names, values = json.loads(names.get(shape, "")), []
        with contextlib.suppress(ValueError):
            # Parse all rows of a shape as one flat list. Each column is then a slice.
            values = jiter.from_json(f"[{','.join([rows[at][1][1:-1] for at in own])}]".encode())
        if len(values) != len(own) * len(own_names):
            raise json.JSONDecodeError("A row does not fit its names", names[shape], 0)
        for start, name in enumerate(own_names):
            column = values[start :: len(own_names)]
            if len(own) == len(rows):
                columns[name] = column
            else:
                for place, value in zip(own, column, strict=True):
                    columns[name][place] = value
    return dict(columns)


def _cells_of(summary: Summary) -> Iterator[tuple[str, str, int, float, str]]:
    for name, value in summary.row.items():
        name = sys.intern(name)  # all the runs of a batch share one string
        yield name, "value", *(Cell(TIME, value) if name in TIME_COLUMNS else cell(value))
        if isinstance(value, list):
            for item in {cell(item) for item in value}:
                yield name, "item", *item
    for name, extremes in summary.extremes.items():
        for part, value in extremes.items():
            yield name, part, *cell(value)
