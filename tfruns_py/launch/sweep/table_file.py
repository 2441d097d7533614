"""A table of chosen combinations, as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

from tfruns_py.errors import FlagError
from tfruns_py.layout import Untyped
from tfruns_py.record.flags import read_small_file

_SEPARATORS = ",;\t|"
_NAME = re.compile(r"[^\W\d][\w./ -]*")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
# These cannot be a list of two numbers, nor have a thousands separator.
_SURELY_DECIMAL = re.compile(r"[-+]?(0,\d+|\d+,(0\d?|\d+e[-+]?\d+))", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.\s]\d{3})+(,\d+)?")

_Rows = list[tuple[int, list[str]]]


def read_combinations(path: Path) -> list[dict[str, Any]]:
    """Read a CSV or TSV file. An empty cell leaves its flag at the default."""
    try:
        text = read_small_file(path).decode("utf-8-sig")
        return _combinations(_rows(text))
    except UnicodeDecodeError:
        raise FlagError(f"{path} is not in UTF-8. Save it as 'CSV UTF-8'.") from None
    except (OSError, ValueError, csv.Error) as error:
        raise FlagError(f"Cannot read combinations from {path}: {error}.") from None


def _rows(text: str) -> _Rows:
    """The lines that hold something, split by the separator that gives the widest heading."""

    def split(separator: str) -> _Rows:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        return [(line, row) for line, row in rows if any(row) and not row[0].startswith("# ")]

    def width(rows: _Rows) -> int:
        return max((sum(map(bool, row)) for _, row in rows if _is_heading(row)), default=0)

    rows = max(map(split, _SEPARATORS), key=width)
    is_titled = width(rows) > 1  # and a title fills one cell
    start = next((i for i, (_, r) in enumerate(rows) if sum(map(bool, r)) > is_titled), 0)
    return rows[start:]


def _is_heading(row: list[str]) -> bool:
    return all(_NAME.fullmatch(cell) for cell in row if cell)


def _combinations(rows: _Rows) -> list[dict[str, Any]]:
    """Each row's flags, given that the first row has their names."""
    if len(rows) < 2:
        raise ValueError("it needs a line of flag names, and a line for each run")
    (first_line, names), body = rows[0], rows[1:]
    if not _is_heading(names):
        raise ValueError(f"line {first_line} should be the flags' names, and is {names}")
    for name, uses in Counter(filter(None, names)).items():
        if uses > 1:
            raise ValueError(f"{name!r} heads two columns")
    body = [(line, row) for line, row in body if row != names]
    is_indexed = not names[0] and all(row[0].isdecimal() for _, row in body)  # by pandas or R
    width = max(place for place, name in enumerate(names) if name) + 1
    for line, row in body:
        stray = [
            c for at, c in enumerate(row) if c and at >= is_indexed and not any(names[at:][:1])
        ]
        if stray or len(row) < width:
            fault = f"{stray[0]!r} under no name" if stray else "fewer cells than there are names"
            raise ValueError(f"line {line} has {fault}")
    columns = {name: [row[at] for _, row in body] for at, name in enumerate(names) if name}
    rows_of_cells = zip(*_with_decimal_points(columns).values(), strict=True)
    return [
        {n: Untyped(c) for n, c in zip(columns, row, strict=True) if c} for row in rows_of_cells
    ]


def _with_decimal_points(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """Turn commas into points in the columns that surely have decimal commas."""
    decimal = [
        name for name, cells in columns.items() if any(map(_SURELY_DECIMAL.fullmatch, cells))
    ]
    for cell in (cell for cells in columns.values() for cell in cells) if decimal else ():
        if _THOUSANDS.fullmatch(cell):
            raise ValueError(f"it has decimal commas, so write {cell} with no thousands separator")
    return columns | {
        name: [c.replace(",", ".") if _DECIMAL_COMMA.fullmatch(c) else c for c in columns[name]]
        for name in decimal
    }
