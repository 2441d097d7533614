"""Finds the runs that other tools have logged in a folder, and puts each into a store once.

An imported run's id comes from its start time and its path, so a second import finds it again. If
the logs have moved, they are compared by content with the runs that started in the same second, or
with the undated runs.
"""

import json
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.common import (
    EVENTS,
    RunPaths,
    StrPath,
    close_like,
    flatten,
    known_secrets,
    learn,
    mode_in_run,
    plain,
)
from tfruns_py.display import counted, notice
from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.manage.importers import (
    hydra_jobs,
    lightning_logs,
    mlflow_stores,
    tensorboard_logs,
    trainer_state,
    wandb_logs,
)
from tfruns_py.manage.importers.tool_runs import (
    MergedRun,
    ToolRun,
    digest,
    group_by_run,
    left_out_if_damaged,
    merge,
    origin_of,
)
from tfruns_py.manage.merging import merge_runs, read_and_index
from tfruns_py.manage.zips import is_zip
from tfruns_py.query import Table, columns_of, table_of, to_frame
from tfruns_py.rundir import (
    Curve,
    Record,
    State,
    Summary,
    all_files,
    catch_up,
    is_run,
    load_record,
    logged_sizes,
    look_at,
    protect_run,
    read_event_file,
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

#: A pattern for the end of a file's path, and its reader. If formats disagree on a run's flag, the
#: later one wins.
FORMATS: dict[str, Callable[..., Iterator[ToolRun]]] = {
    r"[0-9a-f]{32}/meta\.yaml": mlflow_stores.read_folder,
    r"(mlflow|mlruns)[^/]*\.(db|sqlite3?)": mlflow_stores.read_database,
    r"run-[^/]+\.wandb": wandb_logs.read,
    r"trainer_state\.json": trainer_state.read,
    r"metrics\.csv": lightning_logs.read,
    r"\.hydra/config\.yaml": hydra_jobs.read,
}
#: A reader and its file, or all the files of a resumed run.
_Task = tuple[Callable[..., Iterator[ToolRun]], Sequence[Path]]
#: The runs to write into each run directory. There are several if logs that an earlier import
#: merged no longer look like one run.
_Additions = Mapping[Path, list[MergedRun]]
#: Each run in a folder of logs, with its directory in the store.
_Found = list[tuple[MergedRun, Path]]
_UNDATED = "undated"


def import_runs(
    logdir: StrPath, *, dry_run: bool = False, runs_dir: StrPath | None = None
) -> "pd.DataFrame":
    """Copy runs into the store, and return the table of those that are new or updated.

    Args:
        logdir: A zip, another store, or a folder with the logs of TensorBoard, MLflow, W&B, Hydra,
            Lightning or Hugging Face's `Trainer`.
        dry_run: Only return the names and flags of the runs that would be added.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        import_runs("lightning_logs")
    """
    return to_frame(import_table(logdir, dry_run, runs_dir)[0])


def import_table(logdir: StrPath, dry_run: bool, runs_dir: StrPath | None) -> tuple[Table, bool]:
    """`import_runs` without pandas. Also returns whether it found runs and left none out."""
    (store := find_store(runs_dir)).fetch_names()
    merged = merge_runs(logdir, store, dry_run)
    rows, known = [run.to_dict() for run in merged.runs], merged.known
    rows = [_what_a_dry_run_shows(row) for row in rows] if dry_run else rows
    has_ours = bool(rows or known or merged.left)
    top = local_folder(logdir) if is_url(logdir) else Path(logdir).expanduser().resolve()
    if not (is_zip(logdir) or is_run(top) or (is_url(logdir) and has_ours)):
        fetch([top])
        with tempfile.TemporaryDirectory(prefix="tfruns-") as scratch:
            found = _runs_in(top, store, Path(scratch))
            if not (found or top.is_dir()):
                raise TfrunsError(
                    f"{top} is not a folder of logs, a zip, or a file such as mlflow.db."
                )
            new, whole = _what_is_new(store, found, Path(scratch))
            rows += _dry_run_rows(new) if dry_run else _import_all(store, new)
            known += whole
    if rows or known or merged.left:
        done = "Would import" if dry_run else "Imported"
        others = f" The store has the other {known:,}." if known else ""
        notice(f"{done} {counted(len(rows), 'run')} from {location_of(top)}.{others}")
    else:
        hint = " To import other tools' logs, unpack it first." * is_zip(logdir)
        if (top / "tfruns").is_dir() and top / "tfruns" != store.root:
            hint = f" To import its store, name that: {top / 'tfruns'}"
        notice(f"Found no run in {location_of(top)}.{hint}")
    return columns_of(rows) if dry_run else table_of(rows), bool(rows or known) and not merged.left


def _what_a_dry_run_shows(row: dict[str, Any]) -> dict[str, Any]:
    return {n: v for n, v in row.items() if n in ("id", "name") or n.startswith("flag_")}


def _runs_in(top: Path, store: Store, scratch: Path) -> _Found:
    found = []
    for tool_runs in group_by_run(_find_tool_runs(top, scratch)) if top.exists() else []:
        with left_out_if_damaged(tool_runs[0].folder):
            run = merge(tool_runs, top)
            found.append((run, _run_dir_for(run, store, top)))
    return found


def _find_tool_runs(top: Path, scratch: Path) -> list[ToolRun]:
    """The runs in a folder or one file: TensorBoard's first, then those of `FORMATS` in order.

    Their curves are kept in the temporary folder `scratch`.
    """
    files = sorted(filter(Path.is_file, _files(top))) if top.is_dir() else [top]
    there = set(files)
    files = [file for file in files if not (file.is_symlink() and file.resolve() in there)]
    readable: list[_Task] = []
    for ending, read in FORMATS.items():
        fits = re.compile(f"/{ending}$").search
        found = [file for file in files if fits(file.as_posix())]
        groups = wandb_logs.by_run(top, found) if read is wandb_logs.read else zip(found)
        readable += [(read, group) for group in groups]
    tool_runs = list(chain.from_iterable(spread(partial(_read, scratch), readable, "Reading logs")))
    logs = list(tensorboard_logs.read(top, files)) if top.is_dir() else []
    if any(tool_run.curves for tool_run in tool_runs):  # to compare with those curves
        logs = list(spread(partial(tensorboard_logs.with_curves, scratch), logs, "Comparing logs"))
    return [*logs, *tool_runs]


def _read(scratch: Path, task: _Task) -> list[ToolRun]:
    read, files = task
    with left_out_if_damaged(files[0]):
        return [replace(found, source=files[0]).with_curves_in(scratch) for found in read(*files)]
    return []


def _files(top: Path) -> Iterator[Path]:
    """The files below `top`, except hidden files and those in our own run directories."""
    for folder, subfolders, names in os.walk(top):
        shown = (name for name in subfolders if name[0] != "." or name == ".hydra")
        subfolders[:] = [name for name in shown if not is_run(Path(folder, name))]
        yield from (Path(folder, name) for name in names if name[0] != ".")


def _what_is_new(store: Store, found: _Found, scratch: Path) -> tuple[_Additions, int]:
    """The runs that the store lacks or has only in part, and the count of those it has in full."""
    earlier, taken = _EarlierImports(store), {run_dir for _, run_dir in found}

    def is_whole_in(run_dir: Path, run: MergedRun) -> bool:
        fetch([run_dir])
        return run.is_in(all_files(run_dir))

    def has_moved(run_dir: Path) -> bool:
        """Whether the logs from which this run was imported are gone from their old path."""
        if run_dir in taken:
            return False
        if not (origin := read_journal(RunPaths(run_dir)).properties.get("imported_from")):
            return False
        return all(run_dir != place for _, place in _runs_in(Path(origin), store, scratch))

    def former_place(run: MergedRun) -> Path | None:
        """This run's directory from an earlier import, if its logs were moved or copied since.

        Equal numbers count only if the old logs are gone, since a seeded repeat has them too.
        """
        same = earlier.with_events_of(run)
        copied = (run_dir for run_dir in same if is_whole_in(run_dir, run))
        moved = filter(has_moved, same or earlier.with_numbers_of(run))
        return next(chain(moved, copied), None)

    new, known = defaultdict(list), 0
    for run, run_dir in found:
        if not run_dir.exists():
            taken.add(run_dir := former_place(run) or run_dir)
        if is_whole_in(run_dir, run):
            known += 1
        else:
            new[run_dir].append(run)
    return new, known


def _dry_run_rows(new: _Additions) -> list[dict[str, Any]]:
    return [
        {"name": run.name, "is_new": not run_dir.exists()}
        | {"curves": max(len(tool_run.curves) for tool_run in run.tool_runs)}
        | {f"flag_{name}": value for name, value in run.notes["flags"].items()}
        for run_dir, runs in new.items()
        for run in runs
    ]


def _import_all(store: Store, new: _Additions) -> list[dict[str, Any]]:
    """Write the runs into the store, and return their rows."""
    work = partial(_import_one, store, known_secrets())
    done = spread(work, list(new.items()), "Importing", store.most_workers)
    return [read_and_index(state, summary).to_dict() for state, summary in done]


def _import_one(
    store: Store, secrets: Mapping[str, str], task: tuple[Path, list[MergedRun]]
) -> tuple[State, Summary]:
    """Write a run, and read it back. This may be in another process."""
    run_dir, runs = task
    for secret, name in secrets.items():
        learn(name, secret)
    for run in runs:
        try:
            _write_run(store, run_dir, run, all_files(run_dir))
        except OSError as error:
            raise StoreError(f"Cannot import {run.folder}: {error}") from None
    store.publish(run_dir)
    if (state := look_at(run_dir)) is None:
        raise StoreError(f"{run_dir} was removed while it was being imported.")
    return state, summarize(state)


def _run_dir_for(run: MergedRun, store: Store, top: Path) -> Path:
    """The run's directory in the store. Its id is deterministic, so later imports find it."""
    ids, began = [], run.record.get("start")
    for tool_run in run.tool_runs:
        origin, start = origin_of(tool_run.folder, top), tool_run.record.get("start") or began
        origin = origin if is_url(origin) else store.path_to(origin)
        seed = ascii(tool_run.id or origin + tool_run.signature)
        letters = digest(seed.encode())
        undated = f"{_UNDATED}-{letters[:8]}-{letters[8:]}"
        ids += [*([new_id(start, seed)] if start else []), undated]
    known = (store.folder(archived) / run_id for run_id in ids for archived in (True, False))
    return next((run_dir for run_dir in known if run_dir.exists()), store.root / ids[0])


def _write_run(store: Store, run_dir: Path, run: MergedRun, sizes: Mapping[str, int]) -> None:
    """Write a new run in a hidden folder and rename it, or add to a run whose logs have grown."""
    store.create()
    fetch([run_dir], lambda _: True)
    is_new = not run_dir.exists()
    paths = RunPaths(run_dir.with_name(f".{run_dir.name}") if is_new else run_dir)
    if is_new:
        shutil.rmtree(paths.root, ignore_errors=True)  # left by an interrupted import
        paths.meta.mkdir(parents=True)
        for tool_run in run.tool_runs:
            close_like(paths.root, tool_run.source or tool_run.folder)
    for kind, values in run.notes.items():
        Recorder(paths).note(kind, values)
    for copy, file in run.copies.items():
        catch_up(place := paths.root / copy, file)
        place.chmod(mode_in_run(paths, file, place, run.folder, run.folder))
    protect_run(paths)
    for name, curves in run.new_curves(sizes).items():
        write_curves(paths.root / name, curves)
    blank = Record("imported", name=run.name)  # unless its files say how it ended
    record = replace(blank if is_new else load_record(paths), kind="imported", **run.record)
    save_record(paths, replace(record, sizes=logged_sizes(paths)))
    paths.root.rename(run_dir)


class _EarlierImports:
    """Finds the run that an earlier import made of logs that have since been moved."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_first_points = cache(self._read_first_points)

    def with_events_of(self, run: MergedRun) -> list[Path]:
        """The stored runs that have this run's event files, even if those have grown since."""

        def has_them(run_dir: Path) -> bool:
            fetch([run_dir])
            shared = [n for n in all_files(run_dir) if EVENTS in n and n in run.copies]
            fetch([run_dir], lambda _: bool(shared))
            return bool(shared) and all(_begin_alike(run_dir / n, run.copies[n]) for n in shared)

        times = _id_prefixes(run) - {_UNDATED} if run.copies else ()
        return [run_dir for time in times for run_dir in self._by_time[time] if has_them(run_dir)]

    def with_numbers_of(self, run: MergedRun) -> list[Path]:
        """The stored runs with this run's flags and one tool's curves, exact matches first."""
        flags = {name for tool_run in run.tool_runs for name in flatten(plain(tool_run.flags))}
        ours = {name: value for name, value in run.notes["flags"].items() if name in flags}

        def has_them(run_dir: Path, file: Path, tool_run: ToolRun) -> bool:
            theirs = read_journal(RunPaths(run_dir)).flags
            has_flags = json.dumps({name: theirs.get(name) for name in ours}) == json.dumps(ours)
            return has_flags and _agree(read_event_file(file).curves, tool_run.curves)

        own = [tool_run for tool_run in run.tool_runs if not (tool_run.id or tool_run.files)]
        found = [
            (file.relative_to(run_dir).as_posix() not in run.curves, run_dir)
            for tool_run in own
            for time in _id_prefixes(run)
            for run_dir, file in self._by_first_points(time)[
                tool_run.tool, _first_point(tool_run.curves)
            ]
            if has_them(run_dir, file, tool_run)
        ]
        return [run_dir for _, run_dir in sorted(found)]

    @cached_property
    def _by_time(self) -> dict[str, list[Path]]:
        runs = defaultdict(list)
        for archived in (False, True):
            for run_dir in sorted(self._store.folder(archived).glob("*-*")):
                runs[_prefix_of(run_dir.name)].append(run_dir)
        return runs

    def _read_first_points(self, time: str) -> dict[tuple[str, str], list[tuple[Path, Path]]]:
        """The runs with this id prefix and their newest curve files, by tool and first point."""
        runs = defaultdict(list)
        for run_dir in self._by_time[time]:
            fetch([run_dir], lambda name: "/imported." in name)
            files = sorted(run_dir.glob(f"logs/*/imported.{EVENTS}.*"))
            for tool, file in {file.parent.name: file for file in files}.items():
                runs[tool, _first_point(read_event_file(file).curves)].append((run_dir, file))
        return runs


def _id_prefixes(run: MergedRun) -> set[str]:
    """The time prefixes that this run's id may have."""
    starts = {run.record.get("start"), *(each.record.get("start") for each in run.tool_runs)}
    return {_prefix_of(new_id(start)) if start else _UNDATED for start in starts}


def _prefix_of(run_id: str) -> str:
    return _UNDATED if run_id.startswith(_UNDATED) else run_id.rpartition("-")[0]


def _first_point(curves: Mapping[str, Curve]) -> str:
    return repr(next(((name, c.steps[0], c.values[0]) for name, c in curves.items()), None))


def _agree(stored: Mapping[str, Curve], found: Mapping[str, Curve]) -> bool:
    """Whether the curves that both have are equal, up to the length of the shorter."""
    pairs = [(stored[name], found[name]) for name in stored if name in found]
    return all(
        one[: len(other)].tobytes() == other[: len(one)].tobytes()
        for a, b in pairs
        for one, other in ((a.steps, b.steps), (a.values, b.values))
    )


def _begin_alike(copy: Path, file: Path) -> bool:
    """Whether two event files begin alike. Their bytes differ if the copy has secrets masked."""
    stored, found = read_event_file(copy), read_event_file(file)
    return stored.started == found.started and _agree(stored.curves, found.curves)
