"""Turning TensorBoard logs that are there already into runs."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.manage.log_trees import Logs, find_runs, flags_of
from tfruns_py.notices import counted, notice
from tfruns_py.progress_bar import with_progress
from tfruns_py.query.execute import read_run
from tfruns_py.query.table import Table, table_of, to_frame
from tfruns_py.record.paths import RunPaths
from tfruns_py.record.recorder import Recorder
from tfruns_py.record.secrets import mask
from tfruns_py.rundir.files import catch_up
from tfruns_py.rundir.record import Record, load_record, save_record
from tfruns_py.rundir.state import file_sizes
from tfruns_py.rundir.store import Store, StrPath, create_store, find_store, is_run, new_id

if TYPE_CHECKING:
    import pandas as pd


def import_runs(
    logdir: StrPath, *, dry_run: bool = False, runs_dir: StrPath | None = None
) -> "pd.DataFrame":
    """Copy the runs in a folder of TensorBoard logs into the store, and return their table.

    A second call adds only what is new. `dry_run` returns the names and flags that would be added.

    Example:
        import_runs("lightning_logs")
    """
    return to_frame(import_table(logdir, find_store(runs_dir), dry_run))


def import_table(logdir: StrPath, store: Store, dry_run: bool) -> Table:
    top = Path(logdir).expanduser().resolve()
    if not top.is_dir() or is_run(top):
        fault = "is a run already. Use copy_run" if is_run(top) else "is not a folder of logs"
        raise TfrunsError(f"{top} {fault}.")
    found = find_runs(top, partial(with_progress, what="Reading logs"))
    rows = []
    for root in with_progress(sorted(found), "Importing"):
        logs, name = found[root], root.relative_to(top.parent).as_posix()
        run_dir = _place(store, root, logs)
        copies = {f: RunPaths(run_dir).logs() / f.relative_to(root) for f in logs.files}
        if all(c.is_file() and c.stat().st_size >= f.stat().st_size for f, c in copies.items()):
            continue
        flags = mask(flags_of(top, root, logs))
        if dry_run:
            row = {"name": name, "is_new": not run_dir.exists(), "curves": len(logs.points)}
            rows.append(row | {f"flag_{flag}": value for flag, value in flags.items()})
            continue
        try:
            _import(store, run_dir, root, logs, name, flags)
        except OSError as error:
            raise StoreError(f"Cannot import {root}: {error}") from None
        rows.append(read_run(run_dir).to_dict())
    done = "Would import" if dry_run else "Imported"
    known = (
        f" The store has the other {len(found) - len(rows):,}." if len(found) > len(rows) else ""
    )
    notice(f"{done} {counted(len(rows), 'run')} from {top}.{known}")
    names = {name: None for row in rows for name in row}
    return {name: [row.get(name) for row in rows] for name in names} if dry_run else table_of(rows)


def _place(store: Store, root: Path, logs: Logs) -> Path:
    """The same each time, also after the project is renamed, and so how a second call knows it."""
    where = os.path.relpath(root, store.root) if root.drive == store.root.drive else root
    run_id = new_id(logs.start, seed=ascii(str(where)))
    archived = store.folder(archived=True) / run_id
    return archived if archived.exists() else store.root / run_id


def _import(
    store: Store, run_dir: Path, root: Path, logs: Logs, name: str, flags: dict[str, Any]
) -> None:
    """A new run is put together out of sight. One that has grown is added to."""
    create_store(store)
    is_new = not run_dir.exists()
    paths = RunPaths(run_dir.with_name(f".{run_dir.name}") if is_new else run_dir)
    if is_new:
        shutil.rmtree(paths.root, ignore_errors=True)  # from a call that was cut short
        paths.meta.mkdir(parents=True)
    recorder = Recorder(paths)
    recorder.note_flags(flags)
    recorder.note("properties", {"imported_from": str(root)})
    for file in logs.files:
        catch_up(paths.logs() / file.relative_to(root), file)
    record = Record("completed", logs.start, name=name) if is_new else load_record(paths)
    save_record(paths, replace(record, end=logs.end, sizes=file_sizes(paths)))
    paths.root.rename(run_dir)
