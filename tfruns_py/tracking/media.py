"""`log_image` and `log_table`. Like the other log calls, they do nothing outside a run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from tfruns_py.common import mask_message, plain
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
        with run.guard(f"the image {name!r:.60}" if isinstance(name, str) else "an image"):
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
        with run.guard(f"the table {name!r:.60}" if isinstance(name, str) else "a table"):
            name, step = _checked(name, step)
            content = _content_of(table)
            text = _within_limit(json.dumps(content, ensure_ascii=False).encode())
            events, step = run.media_step(name, TABLES, step)
            events.write_table(name, text, _markdown(content).encode(), step)


def _checked(name: Any, step: Any) -> tuple[str, int | None]:
    if not (isinstance(name, str) and name):
        raise TfrunsError(f"Its name comes first, and is a text, not {type(name).__name__}.")
    return name, None if step is None else whole_step(step)


def _within_limit(content: bytes) -> bytes:
    if len(content) > _MOST_BYTES:
        raise TfrunsError(f"It has more than {_MOST_BYTES // 10**6} MB. Save it as a file.")
    return content


def _content_of(table: Any) -> dict[str, Any]:
    """Its `columns` and `rows`. The first `index` columns label the rows."""
    if hasattr(table, "to_frame") and not hasattr(table, "columns"):  # a Series
        table = table.to_frame()
    shape, index = getattr(table, "shape", ()), 0
    if len(shape) > 1:
        _check_size(*shape[:2])
    if hasattr(table, "itertuples"):  # pandas
        columns, parts = list(table.columns), [table]
        if list(table.index.names) != [None] or list(table.index) != list(range(len(table))):
            index, columns = table.index.nlevels, [*table.index.names, *columns]
            parts.insert(0, table.index.to_frame(index=False))
        cells = (part.astype(object).where(part.notna().values, None).values for part in parts)
        rows = [[cell for part in row for cell in part] for row in zip(*cells)]
    elif hasattr(table, "to_dicts"):  # Polars
        columns, rows = table.columns, table.rows()
    else:
        columns, rows = _columns_and_rows(getattr(table, "to_pydict", lambda: table)())
    return {
        "columns": plain(list(columns)),
        "rows": list(map(_masked, plain(rows))),
        "index": index,
    }


def _columns_and_rows(table: Any) -> tuple[list[Any], list[Any]]:
    """An iterator is refused, since to use it up would change what the script does."""
    if isinstance(table, Mapping):
        _check_size(sum(len(own) if _is_listed(own) else 1 for own in table.values()), 1)
        if not any(map(_is_listed, table.values())):
            if table and all(isinstance(own, Mapping) for own in table.values()):
                return _columns_and_rows([{"": key, **own} for key, own in table.items()])
            return _columns_and_rows([table])
        columns = [plain(own) if _is_listed(own) else None for own in table.values()]
        if None in columns or len(set(map(len, columns))) > 1:  # type: ignore[arg-type]
            raise TfrunsError("Its columns are not all lists of one length.")
        return list(table), list(zip(*columns))
    if not _is_listed(table):
        raise TfrunsError(
            f"A table is a DataFrame, a list of rows, a mapping of columns or a matrix, not"
            f" {type(table).__name__}."
        )
    _check_size(len(table), 1)
    given = table if isinstance(table, (list, tuple)) else plain(table)
    rows = [row._asdict() if hasattr(row, "_asdict") else row for row in given]
    _check_size(
        sum(len(row) if _is_listed(row) or isinstance(row, Mapping) else 1 for row in rows), 1
    )
    rows = plain(rows)
    if all(isinstance(row, dict) for row in rows):
        names = list({name: None for row in rows for name in row})
        _check_size(len(rows), len(names))
        return names, [[row.get(name) for name in names] for row in rows]
    if not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        raise TfrunsError("Its rows are not all mappings, nor all lists of one length.")
    return list(range(len(rows[0]))), rows


def _is_listed(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or bool(len(getattr(value, "shape", ())))


def _check_size(rows: int, columns: int) -> None:
    if rows * columns > _MOST_CELLS:
        raise TfrunsError(f"It has more than {_MOST_CELLS:,} cells. Save it as a file.")


def _masked(value: Any) -> Any:
    """By value and shape alone, since a column called `token` or `key` is mostly no secret."""
    if isinstance(value, list):
        return list(map(_masked, value))
    if isinstance(value, dict):
        return {name: _masked(item) for name, item in value.items()}
    return mask_message(value, is_data=True) if isinstance(value, str) else value


def _markdown(content: Mapping[str, Any]) -> str:
    def line(cells: list[Any]) -> str:
        texts = ("" if c is None else f"{c:.6g}" if type(c) is float else str(c) for c in cells)
        shown = (text[:_LONGEST_CELL] for text in islice(texts, _COLUMNS_ON_THE_BOARD))
        return f"| {' | '.join(_MARKUP.sub(lambda m: f'&#{ord(m[0])};', t) for t in shown)} |"

    columns, rows = content["columns"], content["rows"]
    lines = list(map(line, [columns, ["---"] * len(columns), *rows[:_ROWS_ON_THE_BOARD]]))
    if len(rows) > _ROWS_ON_THE_BOARD or len(columns) > _COLUMNS_ON_THE_BOARD:
        lines += ["", f"It has {len(rows):,} rows and {len(columns):,} columns in all."]
    return "\n".join(lines)
