"""What a board is to show."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfruns_py.errors import BoardError, ColumnError
from tfruns_py.query.execute import count, load_runs
from tfruns_py.query.language.query import OrderBy, Query, as_columns
from tfruns_py.query.resolver import Runs, is_query, narrow, resolve_query
from tfruns_py.record.capture.logs import place_in_run
from tfruns_py.record.recorder import current
from tfruns_py.store.folder import Store, StrPath, find_store, is_run, store_of
from tfruns_py.store.s3.download import fetch_all
from tfruns_py.store.s3.mirror import url_of
from tfruns_py.tables.means import group_runs


@dataclass(frozen=True)
class Selection:
    """A query, which the board follows, or else fixed runs and log folders."""

    store: Store
    query: Query | None = None
    run_dirs: Sequence[Path] = ()
    log_folders: Sequence[Path] = ()
    average_over: OrderBy = None
    by: OrderBy = None

    @property
    def is_remote(self) -> bool:
        return bool(self.store.url) or any(map(url_of, self.log_folders))

    @property
    def is_averaged(self) -> bool:
        return bool(self.average_over or self.by)


def select(
    selections: Sequence[Runs],
    runs_dir: StrPath | None,
    average_over: OrderBy = None,
    by: OrderBy = None,
    **options: Any,
) -> Selection:
    """Whatever is wrong with the selection is raised here, before there is a server."""
    average_over, by = as_columns(average_over) or None, as_columns(by) or None
    if is_query(selections, runs_dir, **options) or (not selections and (average_over or by)):
        store, query = resolve_query(selections, runs_dir, **options)
        with contextlib.suppress(ColumnError):  # a run that has the column may be yet to come
            count(store, query)
        return Selection(store, query, average_over=average_over, by=by)

    folders = narrow(selections, runs_dir, **options)
    if not folders:
        raise BoardError("No run matches, so there is nothing for TensorBoard to show.")
    run_dirs, logs = list(filter(is_run, folders)), [f for f in folders if not is_run(f)]
    if average_over or by:
        if logs:
            raise BoardError(f"{logs[0]} is no run, so it has no flags to be averaged by.")
        group_runs(load_runs(run_dirs), average_over, by)
    if (run := current()) and run.captures("logs"):
        logs = [folder if url_of(folder) else place_in_run(run, folder) for folder in logs]
    fetch_all(logs)
    store = store_of(run_dirs[0])[0] if run_dirs else find_store(runs_dir)
    return Selection(store, None, run_dirs, logs, average_over, by)
