"""Keeping the index in step with the run directories, without looking at every run."""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Row, func, select, update

from tfruns_py.index.database import database_path, folder_name, transaction, with_index
from tfruns_py.index.postgres import database_url
from tfruns_py.index.rows import drop_runs, ensure_folder, find_folder, put_runs, saved_scans
from tfruns_py.index.schema import folders, runs
from tfruns_py.notices import notice, warn
from tfruns_py.progress_bar import with_progress
from tfruns_py.rundir.summary import State, Summary, look_at, summarize
from tfruns_py.store.folder import (
    Store,
    StrPath,
    changes_since,
    find_store,
    folder_version,
    is_run,
    store_of,
    subfolders,
)
from tfruns_py.store.s3.bucket import in_parallel
from tfruns_py.store.s3.catalog import UNSTAMPED, list_runs
from tfruns_py.store.s3.download import fetch
from tfruns_py.store.s3.upload import send_what_is_owed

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
    store = find_store(runs_dir)
    counts = [read_index(store, archived, _count, reread=True) for archived in (False, True)]
    return sum(count or 0 for count in counts)


def read_index(
    store: Store, archived: bool, read: Callable[[Connection, int], T], reread: bool = False
) -> T | None:
    """Bring the index up to date, then call `read` with the key of the store's folder.

    Returns None, and creates nothing, where there is no store.
    """
    root = store.folder(archived)
    if not has_index(store) and not any(is_run(root / name) for name in subfolders(root)):
        return None

    def work(connection: Connection) -> T:
        refresh = _refresh_remote if store.url else _refresh
        folder = refresh(connection, store, archived, reread)
        with transaction(connection):
            return read(connection, folder)

    return with_index(store, work)


def has_index(store: Store) -> bool:
    if store.url or (database_url() and store.change_log.exists()):
        return True
    return store.root.is_dir() and database_path(store).exists()


def index_run(state: State, summary: Summary, patience: float) -> None:
    """Put one run in the index, waiting `patience` seconds at most for a lock."""
    store, archived = store_of(state.paths.root)

    def work(connection: Connection) -> None:
        with transaction(connection, write=True):
            folder = ensure_folder(connection, folder_name(store, archived))
            put_runs(connection, folder, [(state, summary)], {})

    with_index(store, work, patience)


def _refresh(connection: Connection, store: Store, archived: bool, reread: bool) -> int:
    root = store.folder(archived)
    last = _folder(connection, store, archived)
    # Note how things stand before looking, so that a change made meanwhile shows next time.
    stamp = _stamp(root)
    announced, bookmark = changes_since(store, last.bookmark)
    fingerprints = partial(_fingerprints, connection, last.pk)
    with transaction(connection):
        known = fingerprints(runs.c.is_settled.is_(False))
        suspects = known.keys() | json.loads(last.other_names)
        must_list = reread or announced or stamp is None or stamp != last.stamp
        if must_list:
            known = fingerprints()
    if must_list:
        present = subfolders(root)
        if present - suspects - known.keys() and not (last.stamp or last.bookmark or reread):
            notice(f"Building the index of {root} from its run directories.")
        suspects |= present if reread else present & announced
        suspects |= _differing(known, {name: folder_version(f"{root}/{name}") for name in present})

    others, has_written = _look_again(connection, last.pk, root, suspects, known, reread)
    now = {"stamp": stamp, "bookmark": bookmark, "other_names": json.dumps(sorted(others))}
    if has_written or any(getattr(last, name) != value for name, value in now.items()):
        with transaction(connection, write=True):
            connection.execute(update(folders).filter_by(pk=last.pk).values(now))
    return int(last.pk)


def _refresh_remote(connection: Connection, store: Store, archived: bool, reread: bool) -> int:
    """By the versions in S3, so that a shared index spares each machine the fetching."""
    root, folder = store.folder(archived), int(_folder(connection, store, archived).pk)
    with transaction(connection):
        known = _fingerprints(connection, folder)
        unsettled = _fingerprints(connection, folder, runs.c.is_settled.is_(False))
    versions = list_runs(store, archived)
    if None in versions.values():
        send_what_is_owed(store)
    suspects = {*unsettled, *_differing(known, versions), *(versions if reread else ())}

    def look(run_dir: Path) -> State | None:
        if run_dir.name not in versions:
            return None
        fetch(run_dir, version=UNSTAMPED if reread else versions[run_dir.name])
        return look_at(run_dir)

    _look_again(connection, folder, root, suspects, known, reread, partial(in_parallel, look))
    return folder


def _differing(known: dict[str, str], versions: Mapping[str, str | None]) -> set[str]:
    """The runs that have come or gone, or are not at the version that was indexed."""
    changed = {n for n, version in versions.items() if known.get(n, "?").split(" ")[0] != version}
    return changed | known.keys() - versions.keys()


def _folder(connection: Connection, store: Store, archived: bool) -> Row[Any]:
    name = folder_name(store, archived)
    while True:
        with transaction(connection):
            if found := find_folder(connection, name):
                return found
        with transaction(connection, write=True):
            ensure_folder(connection, name)


def _look_again(
    connection: Connection,
    folder: int,
    root: Path,
    suspects: set[str],
    known: dict[str, str],
    reread: bool,
    look: Callable[[list[Path]], Iterable[State | None]] = lambda dirs: map(look_at, dirs),
) -> tuple[set[str], bool]:
    """Update these runs' rows. Returns the folders that are no runs, and whether it wrote."""
    others: set[str] = set()
    ordered, has_written = sorted(suspects), False
    batch = min(max(_LEAST_BATCH, len(ordered) // _BATCHES), _MOST_BATCH)
    for start in with_progress(range(0, len(ordered), batch), "Reading runs"):
        names = ordered[start : start + batch]
        states = dict(zip(names, look([root / name for name in names]), strict=True))
        gone = {name for name, state in states.items() if state is None}
        others |= {name for name in gone if (root / name).is_dir()}
        changed = [
            s for s in states.values() if s and (reread or s.fingerprint != known.get(s.paths.id))
        ]
        if changed or gone & known.keys():
            _write(connection, folder, changed, gone & known.keys(), known, reread)
            has_written = True
    return others, has_written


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


def _stamp(folder: Path) -> str | None:
    """What changes when a run comes or goes. None while a further change could still hide."""
    try:
        stat = folder.stat()
    except OSError:
        return None
    tick = 0.05 if stat.st_mtime_ns % 10**9 else 2  # of the file system's clock, with a margin
    if time.time() - max(stat.st_mtime, stat.st_ctime) < tick:
        return None
    return f"{stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}"
