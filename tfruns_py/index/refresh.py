"""Keeps the index up to date with the run directories, without checking every run.

Runs are read with no lock held, so another process may write newer rows meanwhile. A writer that
notices this checks its runs again, now under the lock, and keeps the other writer's bookmark. So no
row is replaced by an older one, and no row is older than the bookmark.
"""

import contextlib
import json
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, bindparam, func, select, update

from tfruns_py.common import StrPath
from tfruns_py.display import notice, warn, with_progress
from tfruns_py.index.database import database_path, folder_name, transaction, with_index
from tfruns_py.index.postgres import database_url
from tfruns_py.index.rows import (
    drop_runs,
    ensure_folder,
    find_folder,
    put_runs,
    read_with_cache,
    stored_runs,
    unsettled,
)
from tfruns_py.index.schema import folders, runs
from tfruns_py.rundir import IndexedRun, State, Summary, indexed_run, is_run
from tfruns_py.store import (
    Candidate,
    Store,
    is_archived,
    read_updates,
    store_of,
    store_to_read,
    subfolders,
)
from tfruns_py.workers import on_all_cores

T = TypeVar("T")
# Runs are read in chunks. A transaction writes only a few chunks, so that nobody waits long for it.
# But each transaction rewrites pages all over `cells`, so a large store gets larger ones.
_CHUNK, _MOST_CHUNKS, _TRANSACTIONS = 500, 6, 20
_NOTE_FOLDER = update(folders).where(folders.c.pk == bindparam("key"))
_NOTE_WRITE = _NOTE_FOLDER.values(writes=folders.c.writes + 1)
_NOTE_OWN_WRITE = _NOTE_WRITE.where(folders.c.writes == bindparam("expected"))


def reindex(*, runs_dir: StrPath | None = None) -> int:
    """Read every run again, and return how many there are. Use it after editing a run by hand.

    Args:
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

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

    `read` is called again if it raises `NotCached`. If there is no store, this returns None and
    creates nothing.
    """
    root = store.folder(archived)
    if not has_index(store) and not any(is_run(root / name) for name in subfolders(root)):
        return None

    def work(connection: Connection) -> T:
        folder = _refresh(connection, store, archived, reread)
        return read_with_cache(connection, folder, read)

    return with_index(store, work)


def has_index(store: Store) -> bool:
    """Whether the store has an index. True for a store that only queries index: they create it."""
    if not store.indexes_ended_runs or (database_url() and store.change_log.exists()):
        return True
    return store.root.is_dir() and database_path(store).exists()


def index_run(state: State, summary: Summary, patience: float) -> None:
    """Put one run in the index, waiting `patience` seconds at most for a lock."""
    store, archived = store_of(state.paths.root), is_archived(state.paths.root)

    def work(connection: Connection) -> None:
        with transaction(connection, write=True):
            folder = ensure_folder(connection, folder_name(store, archived)).pk
            run = indexed_run(state, summary)
            _write_checked(connection, store, archived, folder, [run], [state.paths.id])

    with_index(store, work, patience)


def _refresh(connection: Connection, store: Store, archived: bool, reread: bool) -> int:
    """Find the runs that may have changed, and update their rows. Returns the folder's key."""
    last = _folder(connection, store, archived)
    # Take the bookmark before reading, so that a change made meanwhile is seen next time.
    bookmark, announced, must_list = store.changes_since(last.bookmark, archived)
    due = _candidates(connection, store, archived, last, announced, must_list, reread)
    chunks = [due[start : start + _CHUNK] for start in range(0, len(due), _CHUNK)]
    at_once = min(1 + len(chunks) // _TRANSACTIONS, _MOST_CHUNKS)
    is_first = store.indexes_ended_runs and not (last.bookmark or reread or _has_first_run(due))
    read, others = partial(read_updates, store, archived, reread), list[str]()
    updates = on_all_cores(read, chunks, store.most_workers)
    starts, writes = range(0, len(chunks) or 1, at_once), last.writes
    with contextlib.closing(updates):
        for start in with_progress(starts, "Reading runs"):
            found = list(islice(updates, at_once))
            if is_first and not start and found and found[0].is_rebuild:
                notice(f"Building the index of {store.folder(archived)} from its run directories.")
            others += (name for each in found for name in each.others)
            now: dict[str, Any] = {}
            if start == starts[-1]:
                now = {"bookmark": bookmark, "other_names": json.dumps(others)}
            changed = [run for each in found for run in each.changed]
            gone = [name for each in found for name in each.gone]
            if changed or gone or now.items() - last._asdict().items():
                with transaction(connection, write=True):
                    own = {"key": last.pk, "expected": writes, **now}
                    if connection.execute(_NOTE_OWN_WRITE, own).rowcount:
                        writes += 1
                        drop_runs(connection, last.pk, gone)
                        put_runs(connection, last.pk, changed)
                    else:
                        names = [run.id for run in due[start * _CHUNK : (start + at_once) * _CHUNK]]
                        _write_checked(connection, store, archived, last.pk, changed, names)
            for run in changed:
                for problem in run.problems:
                    warn(f"Run {run.row['id']}: {problem}")
            del found, changed  # free their memory before the next batch is read
    return int(last.pk)


def _has_first_run(due: list[Candidate]) -> bool:
    """Whether the index has a run from the store's first second, within which ids have no order."""
    second = due[0].id.rpartition("-")[0] if due else ""
    return any(run.fingerprint for run in due if run.id.startswith(second))


def _candidates(
    connection: Connection,
    store: Store,
    archived: bool,
    last: Row[Any],
    announced: set[str] | None,
    must_list: bool,
    reread: bool,
) -> list[Candidate]:
    """Return the runs that may have changed: live, in the change log, or different in a listing."""
    must_list = must_list or reread or len(announced or ()) > _CHUNK
    with transaction(connection):
        live = unsettled(connection, last.pk)
        known = {run_id: fingerprint for run_id, fingerprint, _, _ in live}
        names = set(known)
        if must_list:
            every = select(runs.c.id, runs.c.fingerprint).where(runs.c.folder == last.pk)
            known = dict(connection.execute(every).all())
        elif announced:
            stored = stored_runs(connection, last.pk, announced)
            known |= {name: run.fingerprint for name, run in stored.items()}
    notes = {run_id: waiting for run_id, _, _, waiting in live if waiting}
    names.difference_update(store.still_waiting(archived, notes))
    names.update(json.loads(last.other_names), () if must_list else announced or ())
    versions = store.versions(archived) if must_list else {}
    if must_list:
        names |= versions.keys() if reread or announced is None else versions.keys() & announced
        names |= {n for n, v in versions.items() if known.get(n, "?").split(" ")[0] != v}
        names |= known.keys() - versions.keys()
    scans = {} if reread else {run_id: scans for run_id, _, scans, _ in live}
    return [Candidate(n, known.get(n), scans.get(n), versions.get(n)) for n in sorted(names)]


def _folder(connection: Connection, store: Store, archived: bool) -> Row[Any]:
    name = folder_name(store, archived)
    with transaction(connection):
        if found := find_folder(connection, name):
            return found
    with transaction(connection, write=True):
        return ensure_folder(connection, name)


def _write_checked(
    connection: Connection,
    store: Store,
    archived: bool,
    folder: int,
    found: list[IndexedRun],
    names: list[str],
) -> None:
    """Check the runs in `names` again under the write lock, and write their rows.

    `found` was read before the lock and may be stale. Only a run that has changed is read again.
    """
    stored, versions = stored_runs(connection, folder, names), store.listed_versions(archived)
    known = {name: (run.fingerprint, None) for name, run in stored.items()}
    known |= {run.row["id"]: (run.row["fingerprint"], run.row["scans"]) for run in found}
    again = [Candidate(n, *known.get(n, (None, None)), versions.get(n)) for n in names]
    now = read_updates(store, archived, False, again)
    latest = {run.row["id"]: run for run in (*found, *now.changed)}
    drop_runs(connection, folder, now.gone)
    put_runs(connection, folder, [latest[name] for name in latest.keys() - set(now.gone)])
    connection.execute(_NOTE_WRITE, {"key": folder})


def _count(connection: Connection, folder: int) -> int:
    return connection.execute(select(func.count()).where(runs.c.folder == folder)).scalar_one()
