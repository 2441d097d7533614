"""A run's summary as the texts and cells that an index keeps, and back."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tfruns_py.rundir.cells import TIME, Cell, cell
from tfruns_py.rundir.curves.scans import Scans, dump_scans
from tfruns_py.rundir.summary import TIME_COLUMNS, State, Summary

_compact = json.JSONEncoder(separators=(",", ":")).encode


class Entry(NamedTuple):
    """A run as the index holds it."""

    #: For the table of runs.
    row: dict[str, Any]
    #: Each cell's kind, number and text, after the name and part of its field.
    cells: list[tuple[str, str, int, float, str]]
    problems: list[str]


def entry_of(state: State, summary: Summary, scans: Scans | None = None) -> Entry:
    row = {
        "id": state.paths.id,
        "start": summary.row.get("start", 0),
        "is_settled": state.is_settled,
        "fingerprint": state.fingerprint,
        "scans": dump_scans(scans) if scans and not state.is_settled else None,
        "names": _compact(list(summary.row)),
        "row": _compact(list(summary.row.values())),
        "details": _compact({key: v for key, v in vars(summary).items() if key != "row"}),
    }
    return Entry(row, list(_cells_of(summary)), summary.problems)


def summary_from(names: str, row: str, details: str) -> Summary:
    values = dict(zip(json.loads(names), json.loads(row), strict=True))
    return Summary(values, **json.loads(details))


def columns_from(names: Sequence[str], rows: Sequence[str]) -> dict[str, list[Any]]:
    """Many runs' rows as columns, with None where a run has no value."""
    places = defaultdict(list)
    for place, shape in enumerate(names):
        places[shape].append(place)
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(rows))
    for shape, own in places.items():
        # As one flat list, they are parsed in one piece, and a column is a slice.
        values = json.loads(f"[{','.join([rows[place][1:-1] for place in own])}]")
        if len(values) != len(own) * len(own_names := json.loads(shape)):
            raise json.JSONDecodeError("A row does not fit its names", shape, 0)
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
        name = sys.intern(name)  # one for all the runs of a batch
        yield name, "value", *(Cell(TIME, value) if name in TIME_COLUMNS else cell(value))
        if isinstance(value, list):
            for item in {cell(item) for item in value}:
                yield name, "item", *item
    for name, extremes in summary.extremes.items():
        for part, value in extremes.items():
            yield name, part, *cell(value)
