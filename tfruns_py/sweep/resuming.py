"""For `tune(resume=True)`: finds the earlier runs of the same command in the same project."""

import contextlib
import os
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Any

from tfruns_py.common import CODE_ENDINGS, Request, RunPaths, mask_command, saved_request
from tfruns_py.display import counted, notice, warn
from tfruns_py.errors import listed
from tfruns_py.launch import Job
from tfruns_py.lineage import Checker
from tfruns_py.query import Column, Run, Selection, make_query, read_run
from tfruns_py.rundir import load_record
from tfruns_py.store import subfolders
from tfruns_py.sweep.combinations import Point, Space, comparable
from tfruns_py.workspace import real_paths


def still_to_do(job: Job, chosen: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The combinations with no completed run."""
    done = Counter(map(comparable, _earlier_runs(job, ["completed"]).values()))
    left = []
    for flags in chosen:
        done[key := comparable(flags)] -= 1
        left += [flags] if done[key] < 0 else []
    skipped = counted(len(chosen) - len(left), "combination")
    notice(f"Skipping {skipped} that {job.script} has completed.")
    return left


def earlier_trials(job: Job, space: Space) -> dict[Point, Run]:
    """The latest completed or pruned run at each point of `space` that has one."""
    found = {
        point: run_dir
        for run_dir, flags in _earlier_runs(job, ["completed", "pruned"]).items()
        if (point := space.point_of(flags)) is not None
    }
    notice(f"Going on from {counted(len(found), 'earlier trial')} of {job.script}.")
    return {point: read_run(run_dir) for point, run_dir in found.items()}


def _earlier_runs(job: Job, statuses: Collection[str]) -> dict[Path, dict[str, Any]]:
    """The requested flags of each run of the job's command that is not stale, oldest first.

    It reads the run directories and not the index, so that it also works on a cluster node.
    """
    store, wanted, found = job.store, _command_key(job.masked_command, job.request), {}
    there = make_query(Column("script") == job.script, Column("status").isin(statuses))
    store.fetch_chosen(Selection(store, there).folders, lambda name: name.endswith("/request.json"))
    for paths in (RunPaths(store.root / name) for name in sorted(subfolders(store.root))):
        with contextlib.suppress(OSError, ValueError, TypeError):
            record, request = load_record(paths), saved_request(paths)
            command = mask_command(record.command, job.secret_options)  # mask it as the job's is
            if (
                record.status in statuses
                and record.kind == "script"
                and _command_key(command, request) == wanted
                and list(record.built_on) == list(job.built_on)
                and _is_same_project(job, request)
            ):
                found[paths.root] = request.flags
    return {run_dir: found[run_dir] for run_dir in _not_stale(job, found)}


def _command_key(command: list[str], request: Request) -> Hashable:
    """A key for a command and profile. It ignores the interpreter and the spelling of paths."""
    is_python = any(Path(program).name.startswith("python") for program in command[:1])
    return tuple(str(Path(word)) for word in command[is_python:]), request.config


def _is_same_project(job: Job, request: Request) -> bool:
    """Whether a run is from the job's project, or from a folder that is gone, as after a move."""
    folder = real_paths(request)[0]
    return not os.path.exists(folder) or folder.samefile(job.project)


def _not_stale(job: Job, run_dirs: Collection[Path]) -> list[Path]:
    """Leave out stale runs, and runs whose code is missing here, which are of another project."""
    checker, fresh, changed, unknown = Checker(Path(job.project)), [], set(), set()
    for run_dir in run_dirs:
        changes = checker.changes(run_dir)
        changed |= changes.trained
        if not (changes.trained or any(name.endswith(CODE_ENDINGS) for name in changes.unknown)):
            fresh.append(run_dir)
            unknown |= changes.unknown
    if changed:
        stale = counted(len(run_dirs) - len(fresh), "earlier run")
        notice(f"{stale} will not count, since {listed(sorted(changed), 5)} changed.")
    if unknown:
        warn(f"It is not known whether {listed(sorted(unknown), 5)} changed since earlier runs.")
    return fresh
