"""The same runs in each peer's tables, put there directly since their own calls take hours."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd

PROJECT = "bench"


def _records(table: pd.DataFrame) -> list[tuple]:
    flags = table.filter(like="flag_").to_dict("records")
    results = table.filter(regex="^(eval|metric)_").to_dict("records")
    return list(zip(table.id, table.start, flags, results, strict=True))


def into_trackio(table: pd.DataFrame) -> None:
    """With all of a run's results in one row, which is its best case."""
    from trackio.sqlite_storage import SQLiteStorage

    with closing(sqlite3.connect(SQLiteStorage.init_db(PROJECT))) as database, database:
        for name, start, flags, results in _records(table):
            key = name, name, start.isoformat()
            database.execute(
                "INSERT INTO configs (run_id, run_name, created_at, config) VALUES (?, ?, ?, ?)",
                (*key, json.dumps(flags)),
            )
            database.execute(
                "INSERT INTO metrics (run_id, run_name, timestamp, step, metrics)"
                " VALUES (?, ?, ?, 0, ?)",
                (*key, json.dumps(results)),
            )
        database.execute("ANALYZE")


def into_mlflow(table: pd.DataFrame, file: Path) -> None:
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{file}")
    mlflow.search_experiments()  # which makes the tables
    with closing(sqlite3.connect(file)) as database, database:
        for name, start, flags, results in _records(table):
            began = int(start.timestamp() * 1000)
            database.execute(
                "INSERT INTO runs (run_uuid, name, user_id, status, start_time, lifecycle_stage,"
                " artifact_uri, experiment_id) VALUES (?, ?, '', 'FINISHED', ?, 'active', '', 0)",
                (name, name, began),
            )
            database.executemany(
                "INSERT INTO params (key, value, run_uuid) VALUES (?, ?, ?)",
                [(flag, str(value), name) for flag, value in flags.items()],
            )
            for kind in ("metrics", "latest_metrics"):
                database.executemany(
                    f"INSERT INTO {kind} (key, value, timestamp, step, is_nan, run_uuid)"
                    " VALUES (?, ?, ?, 0, 0, ?)",
                    [(result, value, began, name) for result, value in results.items()],
                )
        database.execute("ANALYZE")
