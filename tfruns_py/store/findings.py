"""Reads the runs that may have changed since they were indexed.

It needs no database library, so the processes that share this work start soon and stay small.
"""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfruns_py.rundir import Entry, State, entry_of, load_scans, summarize
from tfruns_py.store.folder import Store


class Suspect(NamedTuple):
    """A run that may have changed, and what the index has of it."""

    name: str
    fingerprint: str | None
    scans: str | None
    #: What a listing of the store gave for it: nothing, or one version, which may be None.
    listed: tuple[str | None, ...]


class Findings(NamedTuple):
    changed: list[Entry]
    #: The indexed runs that are runs no more, and the folders that are none yet.
    gone: list[str]
    others: list[str]
    #: Whether a run is new to this index, although it went into one as it ended.
    is_rebuild: bool


def read_suspects(store: Store, archived: bool, reread: bool, suspects: list[Suspect]) -> Findings:
    """Look at these runs, and read those that have changed."""
    run_dirs = [store.folder(archived) / each.name for each in suspects]
    versions = {each.name: version for each in suspects for version in each.listed}
    states = store.states(run_dirs, versions, reread)
    changed, gone, others, is_rebuild = [], [], [], False
    for (name, known, saved, _), run_dir, state in zip(suspects, run_dirs, states, strict=True):
        if state is None:
            gone += [name] if known else []
            others += [name] if run_dir.is_dir() else []
        elif reread or state.fingerprint != known:
            summary = summarize(state, scans := load_scans(saved))
            if os.path.isdir(run_dir):
                changed.append(entry_of(state, summary, scans))
            else:  # it was moved while it was read, so its files only seemed missing
                gone.append(name)
            is_rebuild = is_rebuild or (not known and _was_indexed(state))
    return Findings(changed, gone, others, is_rebuild)


def look_again(
    store: Store, archived: bool, found: Sequence[Entry], indexed: Mapping[str, str | None]
) -> Findings:
    """What is true now of some runs, given their fingerprints in the index and what was `found`.

    Only a run that has changed since is read again.
    """
    entries = {entry.row["id"]: entry for entry in found}
    versions = store.listed_versions(archived)
    suspects = []
    for name, known in indexed.items():
        row = entries[name].row if name in entries else {"fingerprint": known, "scans": None}
        listed = (versions[name],) if name in versions else ()
        suspects.append(Suspect(name, row["fingerprint"], row["scans"], listed))
    now = read_suspects(store, archived, False, suspects)
    entries |= {entry.row["id"]: entry for entry in now.changed}
    return now._replace(changed=[entries[name] for name in entries.keys() - set(now.gone)])


def _was_indexed(state: State) -> bool:
    """Whether this run went into an index as it ended, so that one without it is being rebuilt."""
    return state.record.status in ("completed", "failed") and not state.record.job
