"""Queries on 10,000 runs of 30 columns, each to a DataFrame."""

import gc
import json
from functools import partial
from pathlib import Path

import mlflow
import pandas as pd
from trackio.sqlite_storage import SQLiteStorage

from benchmarks.peers.loading import PROJECT
from benchmarks.timing import process, report, timed
from tfruns_py import ls_runs
from tfruns_py.columns import eval_acc

_ACC = "json_extract(metrics, '$.eval_acc')"


def _trackio(rest: str) -> pd.DataFrame:
    """It has no filter on metrics, so it gets SQL."""
    sql = f"SELECT run_id, config, metrics FROM metrics JOIN configs USING (run_id) {rest}"
    rows = SQLiteStorage.query_project(PROJECT, sql, max_rows=10**6)["rows"]
    return pd.DataFrame(
        {"id": row["run_id"], **json.loads(row["config"]), **json.loads(row["metrics"])}
        for row in rows
    )


def _mlflow(**options: object) -> pd.DataFrame:
    return mlflow.search_runs(["0"], **options).rename(columns={"run_id": "id"})


def measure(store: Path) -> None:
    gc.freeze()  # so that nobody pays for collecting among the others' modules
    ours, best_first = partial(ls_runs, runs_dir=store), ["metrics.eval_acc DESC"]
    work = {
        "Filter (2% match) and order": (
            partial(ours, eval_acc > 0.98, order=eval_acc),
            partial(_trackio, f"WHERE {_ACC} > 0.98 ORDER BY {_ACC} DESC"),
            partial(_mlflow, filter_string="metrics.eval_acc > 0.98", order_by=best_first),
        ),
        "The top ten": (
            partial(ours, order=eval_acc, limit=10),
            partial(_trackio, f"ORDER BY {_ACC} DESC LIMIT 10"),
            partial(_mlflow, order_by=best_first, max_results=10),
        ),
        "The whole table": (ours, partial(_trackio, "ORDER BY timestamp DESC"), _mlflow),
    }
    for name, (us, trackio, other) in work.items():
        assert list(us().id) == list(trackio().id) == list(other().id), name
        rounds, calls = (3, 1) if us is ours else (25, 7)
        peers = {"Trackio": timed(trackio, calls), "MLflow": timed(other, calls)}
        report(name, rounds, timed(us, calls), **peers)

    listing = partial(process, "-m", "tfruns_py", "ls", "--runs-dir", store)
    theirs = partial(process, "-m", "trackio.cli", "list", "runs", "--project", PROJECT)
    assert min(len(listing().splitlines()), len(theirs().splitlines())) >= 10_000
    report("`tfruns ls`, whole process", 21, timed(listing), Trackio=timed(theirs))
