"""Picks the format of an export by the ending of its file's name."""

from collections.abc import Callable
from pathlib import Path

from tfruns_py.errors import ExportError
from tfruns_py.layout.writing import replacing
from tfruns_py.query.execute import load_runs
from tfruns_py.query.resolver import Runs, resolve
from tfruns_py.query.table import Table, from_frame, table_of
from tfruns_py.store.folder import StrPath, is_url
from tfruns_py.tables.export.binary_formats import write_parquet, write_xlsx
from tfruns_py.tables.export.data_formats import to_csv, to_json, to_json_lines, to_tsv
from tfruns_py.tables.export.markup_formats import to_html, to_latex, to_markdown


def _as_text(render: Callable[[Table], str]) -> Callable[[Table, Path], object]:
    return lambda table, path: path.write_bytes(render(table).encode(errors="backslashreplace"))


WRITERS: dict[str, Callable[[Table, Path], object]] = {
    ".csv": _as_text(to_csv),
    ".tsv": _as_text(to_tsv),
    ".json": _as_text(to_json),
    ".jsonl": _as_text(to_json_lines),
    ".parquet": write_parquet,
    ".xlsx": write_xlsx,
    ".md": _as_text(to_markdown),
    ".html": _as_text(to_html),
    ".tex": _as_text(to_latex),
}


def export_runs(runs: Runs, to: StrPath, *, runs_dir: StrPath | None = None) -> Path:
    """Write runs to a file, in the format that its extension names, and return its path.

    A DataFrame is written as it is, with whatever columns you have added or dropped.

    Example:
        export_runs(ls_runs(eval_acc > 0.98), "best.xlsx")
    """
    if hasattr(runs, "itertuples"):
        return write_table(from_frame(runs), to)
    return write_table(table_of([run.to_dict() for run in load_runs(resolve(runs, runs_dir))]), to)


def write_table(table: Table, to: StrPath) -> Path:
    path = Path(to).expanduser()
    write = WRITERS.get(path.suffix.lower())
    if write is None:
        raise ExportError(f"Cannot tell the format of {path}. End it in one of {' '.join(WRITERS)}")
    if is_url(to):
        raise ExportError(f"{to} is a URL. Export to a file on this machine.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            write(table, draft)
    except OSError as error:
        raise ExportError(f"Cannot write {path}: {error.strerror or error}.") from None
    return path
