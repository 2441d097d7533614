"""What a resumed sweep finds in the store: earlier runs of the same work in the same project."""

import contextlib
import filecmp
import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common import Request, RunPaths, mask_command, saved_request
from tfruns_py.display import counted, notice, warn
from tfruns_py.errors import listed
from tfruns_py.launch import Job
from tfruns_py.query import Column, Run, Selection, make_query, read_run
from tfruns_py.rundir import load_record
from tfruns_py.store import provenance_of, subfolders
from tfruns_py.sweep.combinations import Point, Space, comparable
from tfruns_py.workspace import real_paths


class _Earlier(NamedTuple):
    paths: RunPaths
    request: Request


def still_to_do(job: Job, chosen: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The combinations with no completed run."""
    done = defaultdict(list)
    for earlier in _earlier_runs(job, ["completed"]):
        done[comparable(earlier.request.flags)].append(earlier)
    left, skipped = [], []
    for flags in chosen:
        alike = done[comparable(flags)]
        if run := next((run for run in reversed(alike) if _is_of(job, run)), None):
            alike.remove(run)
            skipped.append(run)
        else:
            left.append(flags)
    notice(f"Skipping {counted(len(skipped), 'combination')} that {job.script} has completed.")
    _warn_of_changes(skipped)
    return left


def earlier_trials(job: Job, space: Space) -> dict[Point, Run]:
    """The completed and pruned runs whose flags lie in `space`: the latest at each point."""
    found = {
        point: earlier
        for earlier in _earlier_runs(job, ["completed", "pruned"])
        if (point := space.point_of(earlier.request.flags)) is not None and _is_of(job, earlier)
    }
    notice(f"Going on from {counted(len(found), 'earlier trial')} of {job.script}.")
    _warn_of_changes(found.values())
    return {point: read_run(earlier.paths.root) for point, earlier in found.items()}


def _earlier_runs(job: Job, statuses: Collection[str]) -> list[_Earlier]:
    """The runs of the job's command, oldest first. It reads no index, so it works on a node."""
    store, work, found = job.store, _work(job.masked_command, job.request), []
    there = make_query(Column("script") == job.script, Column("status").isin(statuses))
    store.fetch_chosen(Selection(store, there).folders, lambda name: name.endswith("/request.json"))
    for paths in (RunPaths(store.root / name) for name in sorted(subfolders(store.root))):
        with contextlib.suppress(OSError, ValueError, TypeError):
            record, request = load_record(paths), saved_request(paths)
            command = mask_command(record.command, job.secret_options)  # by today's rules
            if (
                record.status in statuses
                and record.kind == "script"
                and _work(command, request) == work
            ):
                found.append(_Earlier(paths, request))
    return found


def _work(command: list[str], request: Request) -> Hashable:
    """A key for a run's command and profile, whatever Python ran it and however it was spelled."""
    is_python = any(Path(program).name.startswith("python") for program in command[:1])
    return tuple(str(Path(word)) for word in command[is_python:]), request.config


def _is_of(job: Job, run: _Earlier) -> bool:
    """Whether a run is of the job's project.

    If its folder is gone, as after a move or on another machine, its source must be the same.
    """
    folder = real_paths(run.request)[0]
    if os.path.exists(folder):
        return folder.samefile(job.project)
    return set(_compared(run.paths).values()) == {True}


def _warn_of_changes(runs: Iterable[_Earlier]) -> None:
    changed = {name for run in runs for name, same in _compared(run.paths).items() if not same}
    if changed:
        warn(f"Since those ran, {listed(sorted(changed))} changed.")


def _compared(run: RunPaths) -> dict[str, bool]:
    """For each file of a run's source, whether the project's is the same."""
    return {
        name: Path(name).is_file() and filecmp.cmp(name, copy, shallow=False)
        for name, copy in provenance_of(run.root).source.items()
    }
