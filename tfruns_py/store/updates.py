"""Reads the runs that may have changed since they were indexed.

It imports no database library, so its worker processes start quickly and stay small.
"""

import os
from typing import NamedTuple

from tfruns_py.rundir import IndexedRun, indexed_run, load_scans, summarize
from tfruns_py.store.folder import Store


class Candidate(NamedTuple):
    """A run that may have changed."""

    id: str
    #: The run's fingerprint and scans in the index, if it has any.
    fingerprint: str | None
    scans: str | None
    #: The run's version, if the store was listed.
    version: str | None


class Updates(NamedTuple):
    changed: list[IndexedRun]
    #: The indexed runs that no longer exist, and the folders that are not runs yet.
    gone: list[str]
    others: list[str]
    #: Whether the first run should have been indexed as it ended and is not: the index was lost.
    is_rebuild: bool


def read_updates(store: Store, archived: bool, reread: bool, runs: list[Candidate]) -> Updates:
    """Check each of these runs, and read in full those that have changed."""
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
