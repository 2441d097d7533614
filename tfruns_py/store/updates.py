"""Reads the runs that may have changed since they were indexed.

It needs no database library, so the processes that share this work start soon and stay small.
"""

import os
from typing import NamedTuple

from tfruns_py.rundir import IndexedRun, indexed_run, load_scans, summarize
from tfruns_py.store.folder import Store


class Candidate(NamedTuple):
    """A run that may have changed."""

    id: str
    #: What the index has of it, if anything.
    fingerprint: str | None
    scans: str | None
    #: What a listing of the store gave for it, if any did.
    version: str | None


class Updates(NamedTuple):
    changed: list[IndexedRun]
    #: The indexed runs that are runs no more, and the folders that are none yet.
    gone: list[str]
    others: list[str]
    #: Whether the first run is new to this index, though a store's first is indexed as it ends.
    is_rebuild: bool


def read_updates(store: Store, archived: bool, reread: bool, runs: list[Candidate]) -> Updates:
    """Look at these runs, and read those that have changed."""
    run_dirs = [store.folder(archived) / run.id for run in runs]
    versions = {run.id: run.version for run in runs if run.version is not None}
    states = store.states(run_dirs, versions, reread)
    changed, gone, others, is_rebuild = [], [], [], False
    for run, run_dir, state in zip(runs, run_dirs, states, strict=True):
        if state is None:
            gone += [run.id] if run.fingerprint else []
            others += [run.id] if run_dir.is_dir() else []
        elif reread or state.fingerprint != run.fingerprint:
            summary = summarize(state, scans := load_scans(run.scans))
            if os.path.isdir(run_dir):
                changed.append(indexed_run(state, summary, scans))
            else:  # it was moved while it was read, so its files only seemed missing
                gone.append(run.id)
            was_indexed = state.record.status in ("completed", "failed") and not state.record.job
            is_rebuild = is_rebuild or (run is runs[0] and was_indexed and not run.fingerprint)
    return Updates(changed, gone, others, is_rebuild)
