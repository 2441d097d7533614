"""Turning TensorBoard logs that are there already into runs."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.layout.paths import RunPaths
from tfruns_py.layout.secrets import mask
from tfruns_py.manage.importers.tensorboard_logs import Logs, find_runs, flags_of
from tfruns_py.notices import counted, notice
from tfruns_py.progress_bar import with_progress
from tfruns_py.query.execute import read_run
from tfruns_py.query.table import Table, table_of, to_frame
from tfruns_py.record.recorder import Recorder
from tfruns_py.rundir.files import all_files, catch_up
from tfruns_py.rundir.record import Record, load_record, save_record
from tfruns_py.rundir.summary import logged_sizes
from tfruns_py.store.folder import Store, StrPath, create_store, find_store, is_run, is_url, new_id
from tfruns_py.store.s3.catalog import list_runs
from tfruns_py.store.s3.download import fetch
from tfruns_py.store.s3.mirror import mirror_of, url_of
from tfruns_py.store.s3.upload import publish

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
    top = mirror_of(logdir, "logs") if is_url(logdir) else Path(logdir).expanduser().resolve()
    fetch(top)
    if store.url:
        list_runs(store, archived=False)
    if not top.is_dir() or is_run(top):
        fault = "is a run already. Use copy_run" if is_run(top) else "is not a folder of logs"
        raise TfrunsError(f"{top} {fault}.")
    found = find_runs(top, partial(with_progress, what="Reading logs"))
    rows = []
    for root in with_progress(sorted(found), "Importing"):
        logs, name = found[root], root.relative_to(top.parent).as_posix()
        origin = f"{url}{root.as_posix()[len(str(top)) :]}" if (url := url_of(top)) else str(root)
        run_dir = _place(store, origin, logs)
        fetch(run_dir)
        sizes, copies = (
            all_files(run_dir),
            {f"logs/{f.relative_to(root).as_posix()}": f for f in logs.files},
        )
        if all(sizes.get(copy, -1) >= file.stat().st_size for copy, file in copies.items()):
            continue
        flags = mask(flags_of(top, root, logs))
        if dry_run:
            row = {"name": name, "is_new": not run_dir.exists(), "curves": len(logs.points)}
            rows.append(row | {f"flag_{flag}": value for flag, value in flags.items()})
            continue
        try:
            _import(store, run_dir, copies, logs, name, flags, origin)
        except OSError as error:
            raise StoreError(f"Cannot import {root}: {error}") from None
        publish(run_dir)
        rows.append(read_run(run_dir).to_dict())
    done = "Would import" if dry_run else "Imported"
    known = (
        f" The store has the other {len(found) - len(rows):,}." if len(found) > len(rows) else ""
    )
    notice(f"{done} {counted(len(rows), 'run')} from {url_of(top) or top}.{known}")
    names = {name: None for row in rows for name in row}
    return {name: [row.get(name) for row in rows] for name in names} if dry_run else table_of(rows)


def _place(store: Store, origin: str, logs: Logs) -> Path:
    """The same each time, also after the project is renamed, and so how a second call knows it."""
    is_nearby = not (is_url(origin) or store.url) and Path(origin).drive == store.root.drive
    run_id = new_id(logs.start, ascii(os.path.relpath(origin, store.root) if is_nearby else origin))
    archived = store.folder(archived=True) / run_id
    return archived if archived.exists() else store.root / run_id


def _import(
    store: Store,
    run_dir: Path,
    copies: dict[str, Path],
    logs: Logs,
    name: str,
    flags: dict[str, Any],
    origin: str,
) -> None:
    """A new run is put together out of sight. One that has grown is added to."""
    create_store(store)
    fetch(run_dir, lambda _: True)
    is_new = not run_dir.exists()
    paths = RunPaths(run_dir.with_name(f".{run_dir.name}") if is_new else run_dir)
    if is_new:
        shutil.rmtree(paths.root, ignore_errors=True)  # from a call that was cut short
        paths.meta.mkdir(parents=True)
    recorder = Recorder(paths)
    recorder.note_flags(flags)
    recorder.note("properties", {"imported_from": origin})
    for copy, file in copies.items():
        catch_up(paths.root / copy, file)
    record = Record("completed", logs.start, name=name) if is_new else load_record(paths)
    save_record(paths, replace(record, end=logs.end, sizes=logged_sizes(paths)))
    paths.root.rename(run_dir)
