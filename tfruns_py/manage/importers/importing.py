"""Putting the runs that other tools have logged into a store, once each."""

import contextlib
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.common import RunPaths, StrPath, close_like, known_secrets, learn, mode_in_run
from tfruns_py.display import counted, notice
from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.manage.importers.joined import Joined, digest, join
from tfruns_py.manage.importers.joining import runs_of
from tfruns_py.manage.importers.moved import UNDATED, EarlierImports
from tfruns_py.manage.importers.trace import Trace, left_out_if_damaged
from tfruns_py.query import Run, Table, columns_of, table_of, to_frame
from tfruns_py.rundir import (
    Record,
    State,
    Summary,
    catch_up,
    is_run,
    load_record,
    logged_sizes,
    look_at,
    protect_run,
    read_journal,
    save_record,
    summarize,
    write_curves,
)
from tfruns_py.store import Store, fetch, find_store, is_url, local_folder, location_of, new_id
from tfruns_py.tracking import Recorder
from tfruns_py.workers import spread

if TYPE_CHECKING:
    import pandas as pd

#: What goes into each run directory. It has several where logs that were one run no longer seem so.
_Additions = Mapping[Path, list[Joined]]


def import_runs(
    logdir: StrPath, *, dry_run: bool = False, runs_dir: StrPath | None = None
) -> "pd.DataFrame":
    """Copy the runs that other tools logged in a folder into the store, and return their table.

    It reads TensorBoard's logs, MLflow's `mlruns` and `mlflow.db`, W&B's folders, Hydra's jobs,
    Lightning's `metrics.csv` and Hugging Face's `trainer_state.json`.
    A second call adds only what is new. `dry_run` returns the names and flags that would be added.

    Example:
        import_runs("lightning_logs")
    """
    return to_frame(import_table(logdir, find_store(runs_dir), dry_run))


def import_table(logdir: StrPath, store: Store, dry_run: bool) -> Table:
    top = local_folder(logdir) if is_url(logdir) else Path(logdir).expanduser().resolve()
    fetch([top])
    store.fetch_names()
    if is_run(top):
        raise TfrunsError(f"{top} is a run already. Use copy_run.")
    with tempfile.TemporaryDirectory(prefix="tfruns-") as shelf:
        found = _runs_in(top, Path(shelf))
        if not (found or top.is_dir()):
            raise TfrunsError(f"{top} is not a folder of logs, or a file such as mlflow.db.")
        new, known = _sorted_out(store, top, found, Path(shelf))
        rows = _foreseen(new) if dry_run else _imported(store, new)
    done = "Would import" if dry_run else "Imported"
    others = f" The store has the other {known:,}." if known else ""
    notice(f"{done} {counted(len(rows), 'run')} from {location_of(top)}.{others}")
    return columns_of(rows) if dry_run else table_of(rows)


def _runs_in(top: Path, shelf: Path) -> list[list[Trace]]:
    # It loads NumPy and YAML, which the rest of `manage` has no need of.
    from tfruns_py.manage.importers.formats import find_traces

    return runs_of(find_traces(top, shelf)) if top.exists() else []


def _sorted_out(
    store: Store, top: Path, found: list[list[Trace]], shelf: Path
) -> tuple[_Additions, int]:
    """What the store lacks, and how many of the runs it has whole."""
    placed, earlier = list(_placed(store, top, found)), EarlierImports(store)
    taken = {run_dir for _, _, run_dir in placed}

    def is_whole_in(run_dir: Path, run: Joined) -> bool:
        fetch([run_dir])
        return run.is_in(store.file_sizes(run_dir))

    def has_moved(run_dir: Path) -> bool:
        """Whether the logs that it was made from are no longer where they were."""
        if run_dir in taken:
            return False
        origin = Path(read_journal(RunPaths(run_dir)).properties.get("imported_from", run_dir))
        there = _placed(store, origin, _runs_in(origin, shelf))
        return origin != run_dir and all(run_dir != place for _, _, place in there)

    def former_place(run: Joined, traces: list[Trace]) -> Path | None:
        """A copy of event files is the same run too, but equal numbers may be a seeded repeat."""
        same = earlier.with_events_of(run, traces)
        copied = (run_dir for run_dir in same if is_whole_in(run_dir, run))
        moved = filter(has_moved, same or earlier.with_numbers_of(run, traces))
        return next(chain(moved, copied), None)

    new, known = defaultdict(list), 0
    for run, traces, run_dir in placed:
        if not run_dir.exists():
            taken.add(run_dir := former_place(run, traces) or run_dir)
        if is_whole_in(run_dir, run):
            known += 1
        else:
            new[run_dir].append(run)
    return new, known


def _placed(
    store: Store, top: Path, found: list[list[Trace]]
) -> Iterator[tuple[Joined, list[Trace], Path]]:
    for traces in found:
        with left_out_if_damaged(traces[0].folder):
            run = join(traces, top, partial(_origin, top))
            yield run, traces, _place(store, top, traces, run.record.get("start"))


def _foreseen(new: _Additions) -> list[dict[str, Any]]:
    return [
        {"name": run.name, "is_new": not run_dir.exists(), "curves": run.most_curves}
        | {f"flag_{name}": value for name, value in run.notes["flags"].items()}
        for run_dir, runs in new.items()
        for run in runs
    ]


def _imported(store: Store, new: _Additions) -> list[dict[str, Any]]:
    """The rows of the runs. They are indexed too, to spare the next query from reading them."""
    from tfruns_py.index import index_run

    work, tasks, rows = partial(_stored, store, known_secrets()), list(new.items()), []
    for state, summary in spread(work, tasks, "Importing", store.most_workers):
        rows.append(Run(state.paths.root, summary).to_dict())
        if store.indexes_ended_runs:
            with contextlib.suppress(StoreError, OSError):  # a query sees to it, or says why not
                index_run(state, summary, patience=1)
    return rows


def _stored(
    store: Store, secrets: Mapping[str, str], task: tuple[Path, list[Joined]]
) -> tuple[State, Summary]:
    """Write a run, and read it back. This may be in another process."""
    run_dir, runs = task
    for secret, name in secrets.items():
        learn(name, secret)
    for run in runs:
        try:
            _import(store, run_dir, run, store.file_sizes(run_dir))
        except OSError as error:
            raise StoreError(f"Cannot import {run.folder}: {error}") from None
    store.publish(run_dir)
    if (state := look_at(run_dir)) is None:
        raise StoreError(f"{run_dir} was removed while it was being imported.")
    return state, summarize(state)


def _origin(top: Path, folder: Path) -> str:
    """A folder's path, or its URL if `top` is the local copy of one."""
    url = location_of(top)
    return url + folder.as_posix()[len(str(top)) :] if is_url(url) else str(folder)


def _place(store: Store, top: Path, traces: list[Trace], began: float | None) -> Path:
    """A run's directory. Each trace always gives the same id, by which a later import finds it."""
    ids = []
    for trace in traces:
        origin, start = _origin(top, trace.folder), trace.record.get("start") or began
        origin = origin if is_url(origin) else store.path_to(origin)
        seed = ascii(trace.id or origin + trace.mark)
        letters = digest(seed.encode())
        undated = f"{UNDATED}-{letters[:8]}-{letters[8:]}"
        ids += [*([new_id(start, seed)] if start else []), undated]
    known = (store.folder(archived) / run_id for run_id in ids for archived in (True, False))
    return next((run_dir for run_dir in known if run_dir.exists()), store.root / ids[0])


def _import(store: Store, run_dir: Path, run: Joined, sizes: Mapping[str, int]) -> None:
    """Put a new run together out of sight, or add to one whose logs have grown."""
    store.create()
    fetch([run_dir], lambda _: True)
    is_new = not run_dir.exists()
    paths = RunPaths(run_dir.with_name(f".{run_dir.name}") if is_new else run_dir)
    if is_new:
        shutil.rmtree(paths.root, ignore_errors=True)  # from a call that was cut short
        paths.meta.mkdir(parents=True)
        for source in run.sources:
            close_like(paths.root, source)
    for kind, values in run.notes.items():
        Recorder(paths).note(kind, values)
    for copy, file in run.copies.items():
        catch_up(place := paths.root / copy, file)
        place.chmod(mode_in_run(paths, file, place, run.folder, run.folder))
    protect_run(paths)
    for name, curves in run.new_curves(sizes).items():
        write_curves(paths.root / name, curves)
    blank = Record("imported", name=run.name)  # unless its files say how it ended
    record = replace(blank if is_new else load_record(paths), **run.record)
    save_record(paths, replace(record, sizes=logged_sizes(paths)))
    paths.root.rename(run_dir)
