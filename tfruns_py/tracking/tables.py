"""Converts a DataFrame, rows, columns or a matrix to plain JSON, and to Markdown for the board."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from tfruns_py.common import MASK, MAX_NESTING, is_secret, mask_message, plain
from tfruns_py.errors import TfrunsError

_MOST_CELLS = 1_000_000
_ROWS_ON_THE_BOARD, _COLUMNS_ON_THE_BOARD, _LONGEST_CELL = 100, 100, 1000
_MARKUP = re.compile(r"[\\`*\[\]|<>&#\n\r]|(?<![^\W_])_|_(?![^\W_])")


def content_of(table: Any) -> dict[str, Any]:
    """The table as `columns`, `rows` and `index`, the number of columns that label the rows."""
    _check_size(table)
    if hasattr(table, "to_frame") and not hasattr(table, "columns"):  # a Series
        table = table.to_frame()
    labels: list[Any] = []
    if hasattr(table, "itertuples"):  # pandas
        if list(table.index.names) != [None] or list(table.index) != list(range(len(table))):
            labels = list(map(table.index.get_level_values, range(table.index.nlevels)))
        parts = [*labels, *(column for _, column in table.items())]
        names, columns = [part.name for part in parts], list(map(_pandas_values, parts))
    elif hasattr(table, "to_dicts"):  # Polars
        names, columns = table.columns, [column.to_list() for column in table]
    elif hasattr(table, "to_pydict"):  # Arrow
        names, columns = table.column_names, [column.to_pylist() for column in table.columns]
    else:
        names, columns = _names_and_columns(table)
    _check_size(columns)  # again, since a cell may hold an array
    names, columns = plain(list(names)), list(map(_values, columns))
    if len(set(map(len, columns))) > 1:
        raise TfrunsError("Its columns are not all of one length.")
    rows = list(zip(*map(_masked_column, names, columns)))
    return {"columns": _masked(names), "rows": rows, "index": len(labels)}


def _pandas_values(column: Any) -> list[Any]:
    """A column's values, with None where missing. A float NaN stays: it may be a diverged loss."""
    is_float, pairs = column.dtype.kind == "f", zip(column.tolist(), column.isna().tolist())
    return [None if is_gap and not (is_float and type(v) is float) else v for v, is_gap in pairs]


def _names_and_columns(table: Any) -> tuple[list[Any], list[Any]]:
    """Split a table into names and columns. An iterator is refused, since we would use it up."""
    if fields := getattr(getattr(table, "dtype", None), "names", None):  # a structured array
        return list(fields), [table[name] for name in fields]
    if isinstance(table, Mapping) and all(map(_is_listed, table.values())):
        return list(table), list(table.values())
    if isinstance(table, Mapping) and any(isinstance(own, Mapping) for own in table.values()):
        pairs = table.items()  # as in a classification report
        table = [{"": n, **(v if isinstance(v, Mapping) else {"value": v})} for n, v in pairs]
    elif isinstance(table, Mapping):
        table = [table]
    elif not _is_listed(table):
        raise TfrunsError(
            "A table is a DataFrame, a list of rows, a mapping of columns or a matrix, not"
            f" {type(table).__name__}."
        )
    given = table if isinstance(table, (list, tuple)) else _values(table)
    rows = plain([row._asdict() if hasattr(row, "_asdict") else row for row in given])
    if all(isinstance(row, dict) for row in rows):
        names = list({name: None for row in rows for name in row})
        _check_size(range(len(rows) * len(names)))
        return names, [[row.get(name) for row in rows] for name in names]
    if not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        raise TfrunsError("Its rows are not all mappings, nor all lists of one length.")
    return list(range(len(rows[0]))), list(zip(*rows))


def _values(column: Any) -> list[Any]:
    """A column as a plain list. Times become text, since NumPy would give nanoseconds."""
    is_time = getattr(getattr(column, "dtype", None), "kind", "") in ("M", "m")
    return list(plain(column.astype(str) if is_time else column))


def _is_listed(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or bool(len(getattr(value, "shape", ())))


def _check_size(table: Any) -> None:
    """Raise if the table has too many cells. Counting stops at the limit, and reads no array."""

    def count(value: Any, depth: int) -> int:
        if isinstance(value, range):
            return len(value)
        if depth > MAX_NESTING or not isinstance(value, (list, tuple, Mapping)):
            return int(math.prod(getattr(value, "shape", ())))
        total = 0
        for item in value.values() if isinstance(value, Mapping) else value:
            if (total := total + count(item, depth + 1)) > _MOST_CELLS:
                break
        return total

    if count(table, 0) > _MOST_CELLS:
        raise TfrunsError(f"It has more than {_MOST_CELLS:,} cells. Save it as a file.")


def _masked_column(name: Any, values: list[Any]) -> list[Any]:
    """Mask a column's secrets. A column named just `token` holds text tokens, not secrets."""
    if str(name).lower() != "token" and is_secret(str(name)):
        return [MASK if v is not None and is_secret(str(name), v) else v for v in values]
    return list(map(_masked, values))


def _masked(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_masked, value))
    if isinstance(value, dict):
        return {name: _masked_column(name, [item])[0] for name, item in value.items()}
    return mask_message(value, is_data=True) if isinstance(value, str) else value


def as_markdown(content: Mapping[str, Any]) -> str:
    def line(cells: Sequence[Any]) -> str:
        texts = ("" if c is None else f"{c:.6g}" if type(c) is float else str(c) for c in cells)
        shown = (text[:_LONGEST_CELL] for text in islice(texts, _COLUMNS_ON_THE_BOARD))
        escaped = (_MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", text) for text in shown)
        return f"| {' | '.join(escaped)} |"

    columns, rows = content["columns"], content["rows"]
    lines = list(map(line, [columns, ["---"] * len(columns), *rows[:_ROWS_ON_THE_BOARD]]))
    if len(rows) > _ROWS_ON_THE_BOARD or len(columns) > _COLUMNS_ON_THE_BOARD:
        lines += ["", f"It has {len(rows):,} rows and {len(columns):,} columns in all."]
    return "\n".join(lines)
