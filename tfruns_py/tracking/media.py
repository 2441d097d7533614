"""`log_image` and `log_table`. Like the other log calls, they do nothing outside a run."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from tfruns_py.common import MASK, MAX_NESTING, is_secret, mask_message, plain
from tfruns_py.errors import TfrunsError
from tfruns_py.tracking.event_writer import IMAGES, TABLES
from tfruns_py.tracking.images import encoded
from tfruns_py.tracking.log import whole_step
from tfruns_py.tracking.recorder import current

_MOST_BYTES, _MOST_CELLS = 32_000_000, 1_000_000
_ROWS_ON_THE_BOARD, _COLUMNS_ON_THE_BOARD, _LONGEST_CELL = 100, 100, 1000
_MARKUP = re.compile(r"[\\`*\[\]|<>&#\n\r]|(?<![^\W_])_|_(?![^\W_])")


def log_image(name: str, image: Any, step: int | None = None) -> None:
    """Record an array, a tensor, a PIL image, a Matplotlib figure, or the path of an image file.

    An array has its channels first or last. A batch becomes a grid. Without `step`, each name
    counts up from 0.

    Example:
        log_image("samples", generator(noise), step=epoch)
    """
    if run := current():
        with run.guard(_subject("image", name)):
            name, step = _checked(name, step)
            content = _within_limit(encoded(image))
            events, step = run.media_step(name, IMAGES, step)
            events.write_image(name, content, step)


def log_table(name: str, table: Any, step: int | None = None) -> None:
    """Record a DataFrame, a list of rows, a mapping of columns or a matrix, as `run.tables[name]`.

    Example:
        log_table("errors", [{"text": text, "label": 3, "predicted": 8}])
    """
    if run := current():
        with run.guard(_subject("table", name)):
            name, step = _checked(name, step)
            content = _content_of(table)
            text = _within_limit(json.dumps(content, ensure_ascii=False).encode())
            events, step = run.media_step(name, TABLES, step)
            events.write_table(name, text, _markdown(content).encode(), step)


def _subject(kind: str, name: Any) -> str:
    return f"the {kind} {name!r:.60}" if isinstance(name, str) else f"the {kind}"


def _checked(name: Any, step: Any) -> tuple[str, int | None]:
    if not (isinstance(name, str) and name):
        raise TfrunsError(f"Its name comes first, and is a text, not {type(name).__name__}.")
    return mask_message(name, is_data=True), None if step is None else whole_step(step)


def _within_limit(content: bytes) -> bytes:
    if len(content) > _MOST_BYTES:
        raise TfrunsError(f"It has more than {_MOST_BYTES // 10**6} MB. Save it as a file.")
    return content


def _content_of(table: Any) -> dict[str, Any]:
    """Its `columns` and `rows`. The first `index` columns label the rows."""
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
    """A float's NaN stays, since it may be a loss that diverged. Other gaps are None."""
    is_float, pairs = column.dtype.kind == "f", zip(column.tolist(), column.isna().tolist())
    return [None if is_gap and not (is_float and type(v) is float) else v for v, is_gap in pairs]


def _names_and_columns(table: Any) -> tuple[list[Any], list[Any]]:
    """An iterator is refused, since to use it up would change what the script does."""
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
    """NumPy would give a time as a count of nanoseconds."""
    is_time = getattr(getattr(column, "dtype", None), "kind", "") in ("M", "m")
    return list(plain(column.astype(str) if is_time else column))


def _is_listed(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or bool(len(getattr(value, "shape", ())))


def _check_size(table: Any) -> None:
    """It counts no further than the limit, and opens no array."""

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
    """A column that is called just `token` holds pieces of text."""
    if str(name).lower() != "token" and is_secret(str(name)):
        return [
            MASK if value is not None and is_secret(str(name), value) else value for value in values
        ]
    return list(map(_masked, values))


def _masked(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_masked, value))
    if isinstance(value, dict):
        return {name: _masked_column(name, [item])[0] for name, item in value.items()}
    return mask_message(value, is_data=True) if isinstance(value, str) else value


def _markdown(content: Mapping[str, Any]) -> str:
    def line(cells: Sequence[Any]) -> str:
        texts = ("" if c is None else f"{c:.6g}" if type(c) is float else str(c) for c in cells)
        shown = (text[:_LONGEST_CELL] for text in islice(texts, _COLUMNS_ON_THE_BOARD))
        return f"| {' | '.join(_MARKUP.sub(lambda m: f'&#{ord(m[0])};', t) for t in shown)} |"

    columns, rows = content["columns"], content["rows"]
    lines = list(map(line, [columns, ["---"] * len(columns), *rows[:_ROWS_ON_THE_BOARD]]))
    if len(rows) > _ROWS_ON_THE_BOARD or len(columns) > _COLUMNS_ON_THE_BOARD:
        lines += ["", f"It has {len(rows):,} rows and {len(columns):,} columns in all."]
    return "\n".join(lines)
