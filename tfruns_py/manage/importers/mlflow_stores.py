"""Reads MLflow's two stores: the `mlruns` folder, and the SQLite database `mlflow.db`."""

import ast
import math
import sqlite3
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from tfruns_py.common import Untyped
from tfruns_py.manage.importers.dumped_yaml import read_dumped
from tfruns_py.manage.importers.tool_runs import ToolRun, left_out_if_damaged, warn_cut_short
from tfruns_py.store import has_locks

# The database stores a status as a name, and a run's folder stores it as a number.
_STATUSES = {"FINISHED": "completed", "FAILED": "failed", "KILLED": "interrupted"}
_STATUSES |= {"3": "completed", "4": "failed", "5": "interrupted"}
_TAGS = {"name": "runName", "script": "source.name", "git_commit": "source.git.commit"}
_TAGS |= {"sweep": "parentRunId"}
_RUNS = """SELECT runs.*, experiments.name AS experiment FROM runs JOIN experiments
    USING (experiment_id) WHERE experiments.lifecycle_stage = 'active'"""
#: A metric's name, its time in milliseconds, its step and its value.
Point = tuple[str, int, int, float]


def read_folder(meta: Path) -> Iterator[ToolRun]:
    def files(kind: str) -> dict[str, Path]:
        top = meta.with_name(kind)
        return {f.relative_to(top).as_posix(): f for f in sorted(top.rglob("[!.]*")) if f.is_file()}

    def texts(kind: str) -> dict[str, str]:
        return {name: file.read_text("utf-8-sig") for name, file in files(kind).items()}

    def points() -> Iterator[Point]:
        for name, text in texts("metrics").items():
            *lines, unfinished = text.split("\n")
            if unfinished:
                warn_cut_short(meta.with_name("metrics") / name)
            for words in filter(None, map(str.split, lines)):
                yield name, int(words[0]), int(words[2]) if words[2:] else 0, float(words[1])

    if meta.parents[1].name in ("datasets", "inputs", "outputs"):  # these only look like runs
        return
    run, experiment = read_dumped(meta), meta.parents[1] / meta.name
    with left_out_if_damaged(experiment):
        run["experiment"] = read_dumped(experiment)["name"] if experiment.exists() else None
    if run["lifecycle_stage"] == "active":
        yield _tool_run(meta.parent, run, texts("params"), texts("tags"), points())


def read_database(file: Path) -> Iterator[ToolRun]:
    with file.open("rb") as header:
        is_resting_wal = header.read(19)[18:] == b"\2" and not Path(f"{file}-wal").exists()
    # In WAL mode even a reader makes files beside the database, unless it is called immutable.
    uri = f"{file.as_uri()}?mode=ro&immutable={is_resting_wal:d}&nolock={not has_locks(file):d}"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        database.row_factory = sqlite3.Row

        def rows(columns: str, table: str, run_id: str) -> list[Any]:
            """Query one run at a time, since our read blocks any script that is logging."""
            query = f"SELECT {columns} FROM {table} WHERE run_uuid = ? ORDER BY rowid"
            return database.execute(query, [run_id]).fetchall()

        for run in map(dict, database.execute(_RUNS).fetchall()):
            run_id = run["run_uuid"]
            with left_out_if_damaged(f"run {run_id} of {file}"):
                params, tags = (dict(rows("key, value", t, run_id)) for t in ("params", "tags"))
                metrics = rows("key, timestamp, step, value, is_nan", "metrics", run_id)
                points = (_point(*metric) for metric in metrics)
                artifacts = file.parent / "mlruns" / str(run["experiment_id"]) / run_id
                if run["lifecycle_stage"] == "active":
                    tool_run = _tool_run(artifacts, run, params, tags, points)
                    tool_run.properties["imported_from"] = f"{file}#{run_id}"
                    yield tool_run


def _point(name: str, time: int, step: int, value: float, is_nan: bool) -> Point:
    """Decode a metric's row. MLflow stores NaN as a flag, and infinity as the largest float."""
    is_infinite = abs(value) == sys.float_info.max
    return name, time, step, math.nan if is_nan else value * math.inf if is_infinite else value


def _tool_run(
    folder: Path,
    run: Mapping[str, Any],
    params: Mapping[str, str],
    tags: Mapping[str, str],
    points: Iterable[Point],
) -> ToolRun:
    tool_run = ToolRun("mlflow", folder, id=folder.name, own_folder=folder)
    tool_run.record = {field: tags.get(f"mlflow.{tag}") for field, tag in _TAGS.items()}
    tool_run.record["status"] = _STATUSES.get(str(run["status"]), "unknown")
    tool_run.record |= {at: int(run[f"{at}_time"] or 0) / 1000 or None for at in ("start", "end")}
    tool_run.flags = {name: _value(text) for name, text in params.items()}
    tool_run.properties = {
        name: text for name, text in tags.items() if not name.startswith("mlflow.")
    }
    tool_run.properties["experiment"] = run.get("experiment")
    for name, time, step, value in sorted(points, key=lambda point: point[1]):
        if not name.startswith("system/"):
            tool_run.curves[name].add(step, time / 1000, value)
    for curve in tool_run.curves.values():
        if not any(curve.steps):  # no steps were logged, so count them as `train` does
            curve.steps = array("q", range(len(curve.steps)))
    return tool_run


def _value(text: str) -> Any:
    """Parse a parameter, which MLflow stores only as the result of `str`."""
    try:
        if text[:1] in "[({":
            return ast.literal_eval(text)
        return value if str(value := Untyped(text).guess()) == text else text
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return text
