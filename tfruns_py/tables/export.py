"""Writes a runs table to a file. A new format is a function here, and a row in `WRITERS`.

CSV, TSV, JSON, Parquet and Excel keep every digit. Markdown, HTML and LaTeX are for people to read,
so their numbers are rounded. Times are in UTC in every format.
"""

import csv
import json
import math
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tfruns_py.common import StrPath, plain, replacing
from tfruns_py.errors import ExportError, require
from tfruns_py.query import (
    Runs,
    Selection,
    Table,
    from_frame,
    make_query,
    select,
    table_of,
    to_frame,
)
from tfruns_py.store import Store, is_url, store_of, store_to_read
from tfruns_py.tables.readable import readable, to_html, to_latex, to_markdown
from tfruns_py.tables.results import Better, better_in
from tfruns_py.text import exact, visible

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS, _EXCEL_DIGITS = 1_048_575, 16_384, 32_767, 15


def to_csv(table: Table, delimiter: str = ",", ending: str = "\r\n") -> str:
    """Line endings are changed afterwards: given LF, an older `csv` would not quote a CR."""
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter)
    writer.writerows(map(_csv_cell, row) for row in (table, *zip(*table.values(), strict=True)))
    return "".join(line[:-2] + ending for line in lines)


def to_json(table: Table) -> str:
    return "[" + ",".join(f"\n{record}" for record in _records(table)) + "\n]\n"


def to_json_lines(table: Table) -> str:
    return "".join(f"{record}\n" for record in _records(table))


def _csv_cell(value: Any) -> str:
    """Format a CSV cell, with an apostrophe before text that a spreadsheet would run."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else exact(value)


def _records(table: Table) -> Iterator[str]:
    for row in zip(*table.values(), strict=True):
        values = (exact(v) if isinstance(v, datetime) else plain(v) for v in row)
        yield json.dumps(dict(zip(table, map(_for_json, values), strict=True)))


def _for_json(value: Any) -> Any:
    """Replace NaN by None and infinities by text, since JSON has neither."""
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value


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

    rows = [
        [_excel_cell(value) for value in row] for row in (table, *zip(*table.values(), strict=True))
    ]
    if len(rows) > _EXCEL_ROWS or len(table) > _EXCEL_COLUMNS:
        raise ExportError("The table is larger than an Excel sheet. Export it as .csv or .parquet.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("runs")
    sheet.freeze_panes = "B2"
    for row in rows:
        cells = [WriteOnlyCell(sheet, value) for value, _ in row]
        for each, (_, data_type) in zip(cells, row, strict=True):
            each.data_type = data_type or each.data_type
            if each.is_date:
                each.number_format = 'yyyy-mm-dd hh:mm:ss "UTC"'
        sheet.append(cells)
    book.save(path)


def _excel_cell(value: Any) -> tuple[Any, Any]:
    """Return a cell's value, and its type where openpyxl would guess the wrong one."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=None), None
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
    """Whether Parquet can store this column as it is: strings, or lists of one plain type."""
    present = [value for value in values if value is not None]
    if all(isinstance(value, list) for value in present):
        present = [item for value in present for item in value if item is not None]
    kinds = set(map(type, present))
    if kinds == {int}:
        return all(-(2**63) <= value < 2**63 for value in present)
    return kinds in (set(), {str}, {float}, {bool})


def _as_text(render: Callable[[Any], str]) -> Callable[[Any, Path], object]:
    return lambda table, path: path.write_bytes(render(table).encode(errors="backslashreplace"))


#: These writers take the result of `readable`. All others take a `Table`.
_FOR_READING = {".md": to_markdown, ".html": to_html, ".tex": to_latex}
WRITERS: dict[str, Callable[[Any, Path], object]] = {
    ".csv": _as_text(to_csv),
    ".tsv": _as_text(partial(to_csv, delimiter="\t")),
    ".json": _as_text(to_json),
    ".jsonl": _as_text(to_json_lines),
    ".parquet": write_parquet,
    ".xlsx": write_xlsx,
    **{ending: _as_text(render) for ending, render in _FOR_READING.items()},
}


def export_runs(
    runs: Runs,
    to: StrPath,
    *,
    runs_dir: StrPath | None = None,
    mark_best: bool = False,
    plus_minus: bool = False,
) -> Path:
    """Write `runs` to a file, and return its path. A DataFrame is written as it is.

    Args:
        to: The file. Its extension chooses the format.
        mark_best: Make the best values bold, in Markdown, HTML and LaTeX.
        plus_minus: Put each mean and its deviation in one cell, in those formats.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        export_runs(ls_runs(eval_acc > 0.98), "best.xlsx")
        export_runs(summarize_runs(ls_runs()), "table.tex", mark_best=True, plus_minus=True)
    """
    if hasattr(runs, "itertuples"):
        table = from_frame(runs)
    else:
        table = table_of([run.to_dict() for run in select(runs, runs_dir=runs_dir).runs()])
    if not mark_best:
        return write_table(table, to, None, plus_minus)
    first = next(filter(None, table.get("run_dir", ())), None)
    store = store_of(Path(first)) if first else store_to_read(runs_dir)
    return write_table(table, to, better_in(store), plus_minus, _statuses(table, store))


def _statuses(table: Table, store: Store) -> list[str] | None:
    """Return each row's status, from the store if need be. None if the rows are not runs."""
    if "status" in table:
        return table["status"]
    ids = table.get("id") or [Path(str(run_dir)).name for run_dir in table.get("run_dir", ())]
    known: dict[str, str] = {}
    for archived in (False, True) if ids else ():
        found = Selection(store, make_query(archived=archived)).answer().table
        known |= zip(found["id"], found["status"], strict=True)
    statuses = [known.get(str(run_id), "") for run_id in ids]
    return statuses if any(statuses) else None


def write_table(
    table: Table,
    to: StrPath,
    better: Better | None = None,
    plus_minus: bool = False,
    statuses: Sequence[str] | None = None,
) -> Path:
    """With `better`, mark each column's best value. `statuses` limits that to completed runs."""
    path = export_path(to, WRITERS)
    ending = path.suffix.lower()
    is_for_reading, is_latex = ending in _FOR_READING, ending == ".tex"
    if (better or plus_minus) and not is_for_reading:
        raise ExportError(f"Only {' '.join(_FOR_READING)} can mark the best or write mean ± std.")
    table = {name: list(map(_in_utc, values)) for name, values in table.items()}
    content = readable(table, better, plus_minus, statuses, is_latex) if is_for_reading else table
    return save_export(path, lambda draft: WRITERS[ending](content, draft))


def _in_utc(value: Any) -> Any:
    """Convert a time to UTC. A time with no zone is taken as local, as in a filter."""
    return value.astimezone(UTC) if isinstance(value, datetime) else value


def export_path(to: StrPath, endings: Collection[str]) -> Path:
    """Return `to` as a path, after checking that it is local and has one of these endings."""
    if is_url(to):
        raise ExportError(f"{to} is a URL. Save to a file on this machine.")
    if (path := Path(to).expanduser()).suffix.lower() not in endings:
        raise ExportError(f"Cannot tell the format of {path}. End it in {' '.join(endings)}")
    return path


def save_export(path: Path, write: Callable[[Path], object]) -> Path:
    """Call `write` on a temporary file, and move that to `path` once it is complete.

    As with `>` in a shell, a symlink stays a symlink, and a file keeps its owner and permissions.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        target = Path(os.path.realpath(path))
        if _can_be_replaced(path, target):
            with replacing(target) as draft:
                if target.exists():
                    draft.touch(0o600)
                    if (group := target.stat().st_gid) != draft.stat().st_gid:
                        os.chown(draft, -1, group)
                    shutil.copystat(target, draft)
                write(draft)
        else:
            with tempfile.TemporaryDirectory() as folder:
                write(draft := Path(folder, path.name))
                path.write_bytes(draft.read_bytes())
    except OSError as error:
        raise ExportError(f"Cannot write {path}: {error.strerror or error}.") from None
    return path


def _can_be_replaced(path: Path, target: Path) -> bool:
    """Whether a rename may replace this file. Not a pipe, a hard link or another user's file."""
    try:
        old = path.stat()
    except FileNotFoundError:
        return True
    is_own = os.name == "nt" or (
        old.st_uid == os.geteuid() and old.st_gid in (os.getegid(), *os.getgroups())
    )
    is_plain = stat.S_ISREG(old.st_mode) and old.st_nlink == 1
    return is_own and is_plain and all(os.access(p, os.W_OK) for p in (target, target.parent))
