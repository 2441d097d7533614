"""Finds the runs and files that other runs depend on, so that they are not deleted by accident."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from tfruns_py.collect import evaluations_in
from tfruns_py.common import EVALUATION, RunPaths, flatten, plain, saved_request, touches_in
from tfruns_py.errors import ColumnError
from tfruns_py.lineage import record_of, stages_of
from tfruns_py.query import Column, Filter, Selection, make_query
from tfruns_py.rundir import LIVE, read_journal
from tfruns_py.store import Store
from tfruns_py.workspace import real_paths


def needed_runs(store: Store, ids: Collection[str], counts_archive: bool = False) -> dict[str, str]:
    """Map each of `ids` that another run builds on or is using now to the id of such a run.

    An inner run keeps its files in its script's run, so it needs that run, unless it is in `ids`
    too.
    """
    needed: dict[str, str] = {}
    for run_dir in _where(store, Column("prop_parent").notna(), counts_archive):
        record = record_of(run_dir)
        bases = record.built_on if run_dir.name in ids else record.needs
        needed |= dict.fromkeys(bases, run_dir.name)
    live = list(map(RunPaths, _where(store, Column("status").isin(LIVE), False)))
    for paths in live + [paths for paths, record in evaluations_in(store) if record.status in LIVE]:
        named = " ".join(_paths_it_may_read(paths))
        needed |= {name: paths.id for name in ids if name in named and name != paths.id}
    return {name: user for name, user in needed.items() if name in ids}


def files_read(store: Store) -> dict[str, dict[str, str]]:
    """Map each run's id to its files that other runs have read, and each file to a reader's id."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    every = _where(store, Column("id").notna(), True)
    evaluated = (run_dir for run_dir in every if RunPaths(run_dir).in_meta(EVALUATION))
    for run_dir in {*_where(store, Column("prop_read_from").notna(), True), *evaluated}:
        for read in (r for stage in stages_of(run_dir) for r in stage.reads if r.written_by):
            name = read.kept_as or read.path.replace("../", "^/")
            found[str(read.written_by)][name] = run_dir.name
    return found


def _where(store: Store, condition: Filter, counts_archive: bool) -> Iterator[Path]:
    for archived in {False, counts_archive}:
        with contextlib.suppress(ColumnError):  # no run has that column
            yield from Selection(store, make_query(condition, archived=archived)).folders()


def _paths_it_may_read(paths: RunPaths) -> list[str]:
    """What a live run may still read: its parents, paths in its flags, and files it has opened."""
    record, project = record_of(paths.root), ""
    named = [*record.command, *read_journal(paths, live=True).flags.values()]
    with contextlib.suppress(OSError, ValueError):
        request = saved_request(paths)
        project = str(real_paths(request)[0])
        named += flatten(plain(request.flags)).values()
        with paths.touches.open("rb") as notes:
            named += {touch.path for touch in touches_in(notes) if touch.how != "list"}
    texts = {str(item) for each in named for item in (each if isinstance(each, list) else [each])}
    words = texts | {text.partition("=")[2] for text in texts}
    files = (os.path.join(project, os.path.expanduser(word)) for word in words if "\0" not in word)
    return [*record.built_on, *map(os.path.realpath, files)]
