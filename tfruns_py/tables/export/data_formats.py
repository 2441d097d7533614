"""Text formats that keep every digit: CSV, TSV, JSON and JSON Lines."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from tfruns_py.layout.values import plain
from tfruns_py.query.table import Table
from tfruns_py.tables.text import exact

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def to_csv(table: Table, delimiter: str = ",") -> str:
    text = io.StringIO()
    rows = [table, *zip(*table.values(), strict=True)]
    csv.writer(text, delimiter=delimiter).writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def to_tsv(table: Table) -> str:
    return to_csv(table, "\t")


def to_json(table: Table) -> str:
    return "[" + ",".join(f"\n{record}" for record in _records(table)) + "\n]\n"


def to_json_lines(table: Table) -> str:
    return "".join(f"{record}\n" for record in _records(table))


def _inert(value: Any) -> str:
    """A spreadsheet takes what follows an apostrophe as text, and does not run it."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else exact(value)


def _records(table: Table) -> Iterator[str]:
    for row in zip(*table.values(), strict=True):
        values = (exact(v) if isinstance(v, datetime) else plain(v) for v in row)
        yield json.dumps(dict(zip(table, map(_strict, values), strict=True)))


def _strict(value: Any) -> Any:
    """JSON has no NaN and no infinities."""
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value
