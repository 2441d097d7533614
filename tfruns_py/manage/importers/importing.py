"""Turning TensorBoard logs that are there already into runs."""

import contextlib
import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.display import counted, notice, with_progress
from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.layout import RunPaths, StrPath, mask
from tfruns_py.manage.importers.tensorboard_logs import Logs, find_runs, flags_of
from tfruns_py.query import Run, Table, columns_of, table_of, to_frame
from tfruns_py.record import Recorder
from tfruns_py.rundir import (
    Record,
    catch_up,
    is_run,
    load_record,
    logged_sizes,
    look_at,
    save_record,
    summarize,
)
from tfruns_py.store import Store, fetch, find_store, is_url, local_folder, location_of, new_id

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
    top = local_folder(logdir) if is_url(logdir) else Path(logdir).expanduser().resolve()
    fetch([top])
    store.fetch_names()
    if not top.is_dir() or is_run(top):
        fault = "is a run already. Use copy_run" if is_run(top) else "is not a folder of logs"
        raise TfrunsError(f"{top} {fault}.")
    found = find_runs(top, partial(with_progress, what="Reading logs"))
    rows = []
    for root in with_progress(sorted(found), "Importing"):
        logs, name = found[root], root.relative_to(top.parent).as_posix()
        origin = (
            location_of(top) + root.as_posix()[len(str(top)) :] if is_url(logdir) else str(root)
        )
        run_dir = _place(store, origin, logs)
        fetch([run_dir])
        sizes = store.file_sizes(run_dir)
        copies = {f"logs/{file.relative_to(root).as_posix()}": file for file in logs.files}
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
        store.publish(run_dir)
        rows.append(_indexed(store, run_dir).to_dict())
    done = "Would import" if dry_run else "Imported"
    known = (
        f" The store has the other {len(found) - len(rows):,}." if len(found) > len(rows) else ""
    )
    notice(f"{done} {counted(len(rows), 'run')} from {location_of(top)}.{known}")
    return columns_of(rows) if dry_run else table_of(rows)


def _indexed(store: Store, run_dir: Path) -> Run:
    """Read a new run, and spare the next query from reading it again."""
    from tfruns_py.index import index_run

    if (state := look_at(run_dir)) is None:
        raise StoreError(f"{run_dir} was removed while it was being imported.")
    summary = summarize(state)
    if not store.is_remote:
        with contextlib.suppress(StoreError, OSError):  # the next query sees to it, or says why not
            index_run(state, summary, patience=1)
    return Run(run_dir, summary)


def _place(store: Store, origin: str, logs: Logs) -> Path:
    """These logs' run directory. It is the same each time, so that a second import finds it."""
    is_nearby = not (is_url(origin) or store.is_remote) and Path(origin).drive == store.root.drive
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
    """Put a new run together out of sight, or add to one whose logs have grown."""
    store.create()
    fetch([run_dir], lambda _: True)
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
