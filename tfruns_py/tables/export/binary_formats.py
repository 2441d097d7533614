"""Parquet and Excel, each of which needs an extra."""

import json
import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tfruns_py.errors import ExportError, require
from tfruns_py.layout.values import plain
from tfruns_py.query.table import Table, to_frame
from tfruns_py.tables.text import exact, visible

_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS, _EXCEL_DIGITS = 1_048_575, 16_384, 32_767, 15


def write_parquet(table: Table, path: Path) -> None:
    require("pyarrow", "parquet", "This format", ExportError)
    frame = to_frame(table)
    for name, values in table.items():
        if frame[name].dtype == object and not _has_one_type(values):
            frame[name] = [value if value is None else json.dumps(plain(value)) for value in values]
    frame.to_parquet(path, index=False)


def write_xlsx(table: Table, path: Path) -> None:
    require("openpyxl", "xlsx", "This format", ExportError)
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    rows = [[_excel(value) for value in row] for row in (table, *zip(*table.values(), strict=True))]
    if len(rows) > _EXCEL_ROWS or len(table) > _EXCEL_COLUMNS:
        raise ExportError("The table is larger than an Excel sheet. Export it as .csv or .parquet.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("runs")
    sheet.freeze_panes = "B2"
    for row in rows:
        cells = [WriteOnlyCell(sheet, value) for value, _ in row]
        for cell, (_, data_type) in zip(cells, row, strict=True):
            cell.data_type = data_type or cell.data_type
        sheet.append(cells)
    book.save(path)


def _excel(value: Any) -> tuple[Any, Any]:
    """A cell's value, and its type where openpyxl would guess wrong."""
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None), None
    if value is None or isinstance(value, bool):
        return value, None
    if isinstance(value, float) and math.isfinite(value):
        return repr(value), "n"  # openpyxl would drop a float's seventeenth digit
    if isinstance(value, int) and abs(value) < 10**_EXCEL_DIGITS:
        return value, None
    text = visible(exact(value))
    if len(text) > _EXCEL_CHARACTERS:
        raise ExportError(f"{text[:30]!r}... is too long for an Excel cell. Export it as .csv.")
    return text, "s"


def _has_one_type(values: list[Any]) -> bool:
    """Whether Parquet can hold these as they are: texts, or lists of one plain type."""
    present = [value for value in values if value is not None]
    if all(isinstance(value, list) for value in present):
        present = [item for value in present for item in value if item is not None]
    kinds = set(map(type, present))
    if kinds == {int}:
        return all(-(2**63) <= value < 2**63 for value in present)
    return kinds in (set(), {str}, {float}, {bool})
