"""Reads a sweep's combinations from a CSV or TSV file, as people and spreadsheets write it."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

from tfruns_py.common import Untyped
from tfruns_py.errors import FlagError
from tfruns_py.query import marks_as_letters
from tfruns_py.tracking.flags import read_small_file

_SEPARATORS = ",;\t|"
_NAME = re.compile(r"[^\W\d][\w./ -]*")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
# These cannot be a list of two numbers, nor have a thousands separator.
_SURELY_DECIMAL = re.compile(r"[-+]?(0,\d+|\d+,(0\d?|\d+e[-+]?\d+))", re.IGNORECASE)
# A number with thousands separators, in a table with decimal commas and in any table.
_DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}((,\d\d)*([,'\u2019\s]\d{3})+|(\.\d{3}){2,})([.,]\d+)?")
_NUMBERS = re.compile(r"\d+([,\s]+\d+)+")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_CONSTANTS = ("none", "null", "true", "false", "nan", "inf")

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
    """The rows that are not blank or comments, split by the separator with the widest header."""

    def split(separator: str) -> _Rows:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        return [(line, row) for line, row in rows if any(row) and not row[0].startswith("# ")]

    def width(rows: _Rows) -> int:
        return max((sum(map(bool, row)) for _, row in rows if _is_heading(row)), default=0)

    rows = max(map(split, _SEPARATORS), key=width)
    is_titled = width(rows) > 1  # so a first row with only one cell is a title
    start = next((i for i, (_, r) in enumerate(rows) if sum(map(bool, r)) > is_titled), 0)
    return rows[start:]


def _is_heading(row: list[str]) -> bool:
    return all(_NAME.fullmatch(marks_as_letters(cell)) for cell in row if cell)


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
    if not (body := [(line, row) for line, row in body if row != names]):
        raise ValueError("it has the flags' names twice, and no line for a run")
    is_indexed = not names[0] and all(row[0].isdecimal() for _, row in body)  # by pandas or R
    width = max(place for place, name in enumerate(names) if name) + 1
    for line, row in body:
        stray = [
            c for at, c in enumerate(row) if c and at >= is_indexed and not any(names[at:][:1])
        ]
        if stray or len(row) < width:
            fault = f"{stray[0]!r} under no name" if stray else "fewer cells than there are names"
            raise ValueError(f"line {line} has {fault}")
    if (label := next(filter(None, body[-1][1]))).lower().rstrip("s:") == "total":
        raise ValueError(f"line {body[-1][0]} begins with {label!r}. If it is no run, delete it")
    columns = {name: [row[at] for _, row in body] for at, name in enumerate(names) if name}
    lines = [line for line, _ in body]
    _refuse_units(columns, lines[0])
    rows_of_cells = zip(*_with_decimal_points(columns, lines).values(), strict=True)
    return [
        {n: Untyped(c) for n, c in zip(columns, row, strict=True) if c} for row in rows_of_cells
    ]


def _refuse_units(columns: dict[str, list[str]], line: int) -> None:
    """Raise if the first row looks like units: it has only text, above a column of numbers."""
    tops = {name: top for name, (top, *_) in columns.items() if top}
    for name, top in tops.items():
        if _NUMBER.fullmatch(top) or top.lower() in _CONSTANTS or top in columns[name][1:]:
            return
    for name, top in tops.items():
        if (below := [*filter(None, columns[name][1:])]) and all(map(_NUMBER.fullmatch, below)):
            raise ValueError(
                f"line {line} has {top!r} under {name!r}, above numbers. If it is a line of units,"
                " delete it. If it is a run, move it down"
            )


def _with_decimal_points(columns: dict[str, list[str]], lines: list[int]) -> dict[str, list[str]]:
    """Replace decimal commas by points, in the columns that surely have them.

    Raises for a cell that may have thousands separators, unless its column holds lists like
    `64,32`.
    """
    decimal = [
        name for name, cells in columns.items() if any(map(_SURELY_DECIMAL.fullmatch, cells))
    ]
    for name, cells in columns.items():
        has_lists = any(_NUMBERS.fullmatch(c) and not _THOUSANDS.fullmatch(c) for c in cells)
        for line, cell in zip(lines, cells, strict=True):
            is_list = has_lists and not re.search(r"\D0\d", cell)
            is_plain = _DECIMAL_COMMA.fullmatch(cell) if name in decimal else is_list
            is_dotted = decimal and _DOTTED_THOUSANDS.fullmatch(cell)
            if is_dotted or (_THOUSANDS.fullmatch(cell) and not is_plain):
                raise ValueError(
                    f"line {line} has {cell!r} under {name!r}. Write a number with no thousands"
                    " separator and with a decimal point, or a list in brackets"
                )
    return columns | {
        name: [c.replace(",", ".") if _DECIMAL_COMMA.fullmatch(c) else c for c in columns[name]]
        for name in decimal
    }
