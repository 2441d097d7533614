"""Keeps the index in step with the run directories, without looking at every run."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Row, func, select, update

from tfruns_py.display import notice, warn, with_progress
from tfruns_py.index.database import folder_name, transaction, with_index
from tfruns_py.index.location import database_path
from tfruns_py.index.postgres import database_url
from tfruns_py.index.remembered import read_remembering
from tfruns_py.index.rows import drop_runs, ensure_folder, find_folder, put_runs, saved_scans
from tfruns_py.index.schema import folders, runs
from tfruns_py.layout import EVENTS, StrPath
from tfruns_py.rundir import RULES, State, Summary, is_run, summarize
from tfruns_py.store import Store, fetch, is_archived, store_of, store_to_read, subfolders

T = TypeVar("T")
# Runs in a transaction: few enough that no other writer waits long. But each transaction rewrites
# pages all over the sorted cells, so a large store gets larger batches and not more of them.
_LEAST_BATCH, _MOST_BATCH, _BATCHES = 500, 5000, 20


def reindex(*, runs_dir: StrPath | None = None) -> int:
    """Read every run again, archived ones too, and return how many there are.

    Queries notice new, removed and live runs by themselves. This is for after an edit inside a
    finished run.

    Example:
        reindex()
    """
    store = store_to_read(runs_dir)
    counts = [read_index(store, archived, _count, reread=True) for archived in (False, True)]
    return sum(count or 0 for count in counts)


def read_index(
    store: Store, archived: bool, read: Callable[[Connection, int], T], reread: bool = False
) -> T | None:
    """Bring the index up to date, then call `read` with the key of the store's folder.

    `read` is called again if it raises `NotRemembered`. Returns None, and creates nothing, where
    there is no store.
    """
    root = store.folder(archived)
    if not has_index(store) and not any(is_run(root / name) for name in subfolders(root)):
        return None

    def work(connection: Connection) -> T:
        folder = _refresh(connection, store, archived, reread)
        return read_remembering(connection, folder, read)

    return with_index(store, work)


def has_index(store: Store) -> bool:
    if store.is_remote or (database_url() and store.change_log.exists()):
        return True
    return store.root.is_dir() and database_path(store).exists()


def index_run(state: State, summary: Summary, patience: float) -> None:
    """Put one run in the index, waiting `patience` seconds at most for a lock."""
    store, archived = store_of(state.paths.root), is_archived(state.paths.root)

    def work(connection: Connection) -> None:
        with transaction(connection, write=True):
            folder = ensure_folder(connection, _name(store, archived))
            put_runs(connection, folder, [(state, summary)], {})

    with_index(store, work, patience)


def _refresh(connection: Connection, store: Store, archived: bool, reread: bool) -> int:
    """Find the runs that may have changed, and update their rows. Returns the folder's key."""
    root, last = store.folder(archived), _folder(connection, store, archived)
    # Note how things stand before looking, so that a change made meanwhile shows next time.
    stamp, announced, bookmark = store.news(archived, last.bookmark)
    must_list = reread or announced or stamp is None or stamp != last.stamp
    with transaction(connection):
        known = _fingerprints(connection, last.pk, runs.c.is_settled.is_(False))
        suspects = known.keys() | json.loads(last.other_names)
        known = _fingerprints(connection, last.pk) if must_list else known
    versions = store.versions(archived) if must_list else {}
    if must_list:
        suspects |= versions.keys() if reread else versions.keys() & announced
        suspects |= {n for n, v in versions.items() if known.get(n, "?").split(" ")[0] != v}
        suspects |= known.keys() - versions.keys()

    ordered, others, has_written = sorted(suspects), [], False
    is_first = not (last.stamp or last.bookmark or reread or store.is_remote)
    batch = min(max(_LEAST_BATCH, len(ordered) // _BATCHES), _MOST_BATCH)
    for start in with_progress(range(0, len(ordered), batch), "Reading runs"):
        names = ordered[start : start + batch]
        states = _states(store, [root / name for name in names], versions, reread)
        if is_first and any(s and s.paths.id not in known and _was_indexed(s) for s in states):
            notice(f"Building the index of {root} from its run directories.")
            is_first = False
        gone = [name for name, state in zip(names, states, strict=True) if state is None]
        others += [name for name in gone if (root / name).is_dir()]
        changed = [s for s in states if s and (reread or s.fingerprint != known.get(s.paths.id))]
        if changed or known.keys() & gone:
            _write(connection, last.pk, changed, known.keys() & gone, known, reread)
            has_written = True

    now = {"stamp": stamp, "bookmark": bookmark, "other_names": json.dumps(others)}
    if has_written or any(getattr(last, name) != value for name, value in now.items()):
        with transaction(connection, write=True):
            connection.execute(update(folders).filter_by(pk=last.pk).values(now))
    return int(last.pk)


def _states(
    store: Store, run_dirs: list[Path], versions: Mapping[str, str | None], reread: bool
) -> list[State | None]:
    """Look at these runs, with the events of each remote one whose saved results are outdated."""
    states = store.states(run_dirs, versions, reread)
    outdated = [state.paths.root for state in states if state and state.needs_events]
    fetch(outdated, lambda name: EVENTS in name)
    again = dict(zip(outdated, store.states(outdated, versions, False), strict=True))
    return [again.get(run_dir, state) for run_dir, state in zip(run_dirs, states, strict=True)]


def _was_indexed(state: State) -> bool:
    """Whether this run went into an index as it ended, so that one without it is being rebuilt."""
    return state.record.status in ("completed", "failed") and not state.record.job


def _name(store: Store, archived: bool) -> str:
    """Each edition of the rules has rows of its own, so that releases can share one index."""
    return f"{folder_name(store, archived)} by rules {RULES}"


def _folder(connection: Connection, store: Store, archived: bool) -> Row[Any]:
    name = _name(store, archived)
    while True:
        with transaction(connection):
            if found := find_folder(connection, name):
                return found
        with transaction(connection, write=True):
            ensure_folder(connection, name)


def _write(
    connection: Connection,
    folder: int,
    changed: list[State],
    gone: set[str],
    known: dict[str, str],
    reread: bool,
) -> None:
    with transaction(connection):
        scans = saved_scans(connection, folder, [] if reread else [s.paths.id for s in changed])
    # This is slow, and so is done before taking the lock.
    summaries = [summarize(state, scans.setdefault(state.paths.id, {})) for state in changed]
    moved = {state.paths.id for state in changed if not os.path.isdir(state.paths.root)}
    with transaction(connection, write=True):
        stored = _fingerprints(connection, folder, runs.c.id.in_([s.paths.id for s in changed]))
        read = []
        for state, summary in zip(changed, summaries, strict=True):
            if state.paths.id in moved:  # while it was read, so its files only seemed missing
                continue
            # If another process has written something else, the next query sees who is right.
            is_disputed = stored.get(state.paths.id) not in (
                known.get(state.paths.id),
                state.fingerprint,
            )
            read.append((replace(state, is_settled=False) if is_disputed else state, summary))
        drop_runs(connection, folder, gone | moved)
        put_runs(connection, folder, read, scans)
        # Until this refresh ends, its rows may be older than another process's stamp.
        connection.execute(update(folders).filter_by(pk=folder).values(stamp=None))
    for state, summary in read:
        for problem in summary.problems:
            warn(f"Run {state.paths.id}: {problem}")


def _fingerprints(
    connection: Connection, folder: int, *where: ColumnElement[bool]
) -> dict[str, str]:
    found = select(runs.c.id, runs.c.fingerprint).where(runs.c.folder == folder, *where)
    return {run.id: run.fingerprint for run in connection.execute(found)}


def _count(connection: Connection, folder: int) -> int:
    return connection.execute(select(func.count()).where(runs.c.folder == folder)).scalar_one()
