"""`tune`: works out which combinations of flags are still to be run, and runs them."""

import contextlib
import filecmp
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.display import counted, notice, warn
from tfruns_py.errors import RunFailed, TfrunsError, listed
from tfruns_py.isolation import real_paths
from tfruns_py.launch.batch import start_batch
from tfruns_py.launch.job import Capture, Job, Script, make_job
from tfruns_py.launch.observed.printed import Patterns
from tfruns_py.launch.slurm import SlurmRunner
from tfruns_py.launch.sweep.combinations import Sweep, combinations
from tfruns_py.launch.sweep.loop import ListedFlags, Runner, run_trials
from tfruns_py.launch.sweep.pool import Gpus, PoolRunner, device_slots
from tfruns_py.layout import (
    Request,
    RunPaths,
    StrPath,
    flatten,
    mask,
    mask_command,
    plain,
    saved_request,
)
from tfruns_py.query import (
    Column,
    Run,
    Selection,
    Table,
    columns_of,
    make_query,
    table_of,
    to_frame,
)
from tfruns_py.rundir import UNSUCCESSFUL, Tags, cell, load_record
from tfruns_py.store import fetch, provenance_of, subfolders

if TYPE_CHECKING:
    import pandas as pd

_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/\d+")


def tune(
    script: Script,
    flags: Sweep,
    *,
    sample: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    gpus: Gpus = None,
    resume: bool = False,
    isolate: bool = True,
    share: Iterable[StrPath] | StrPath = (),
    executor: Executor | None = None,
    dry_run: bool = False,
    args: Sequence[object] = (),
    config: str | None = None,
    name: str | None = None,
    tags: Tags = (),
    properties: Mapping[str, Any] | None = None,
    python: StrPath | None = None,
    capture: Capture = True,
    slurm: Mapping[str, Any] | None = None,
    echo: bool = True,
    check: bool = False,
    runs_dir: StrPath | None = None,
    metrics: Patterns = (),
) -> "pd.DataFrame":
    """Run a script for each combination of flags, and return the table of those runs.

    `flags` is a grid, a DataFrame or list of chosen combinations, or a file of either. `sample` is
    a fraction or a count of them. Runs go one at a time, or one for each of `gpus`, unless
    `workers` says otherwise. The other options are `train`'s.

    Example:
        tune("train.py", {"lr": [1e-3, 1e-2], "seed": range(3)}, workers=4)
    """
    job = make_job(
        script, None, args, config, name, tags, properties, python, capture, runs_dir, metrics
    )
    chosen = plan_sweep(job, [flags], sample, seed, resume)
    if dry_run:
        return to_frame(planned_table(chosen))
    runs = run_sweep(job, chosen, workers, gpus, isolate, share, executor, slurm, echo)
    for run in runs if check else ():
        if run.status in UNSUCCESSFUL:
            raise RunFailed(run)
    if check and len(runs) < len(chosen):
        raise TfrunsError(f"{counted(len(chosen) - len(runs), 'run')} of the sweep went missing.")
    return to_frame(table_of([run.to_dict() for run in runs]))


def plan_sweep(
    job: Job, parts: Iterable[Sweep], sample: float | None, seed: int | None, resume: bool
) -> list[dict[str, Any]]:
    """The flags of each run that is to be made."""
    chosen = combinations(parts, sample, seed)
    return still_to_do(job, chosen) if resume else chosen


def planned_table(chosen: Sequence[dict[str, Any]]) -> Table:
    return columns_of([flatten(mask(plain(flags)), at="flag_") for flags in chosen])


def run_sweep(
    job: Job,
    chosen: Sequence[dict[str, Any]],
    workers: int | None,
    gpus: Gpus,
    isolate: bool,
    share: Iterable[StrPath] | StrPath,
    executor: Executor | None,
    slurm: Mapping[str, Any] | None,
    echo: bool,
) -> list[Run]:
    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise TfrunsError(f"workers must be a whole number above 0, not {workers!r}.")
    if slurm is not None and (gpus or executor):
        raise TfrunsError("With slurm, give no gpus or executor. Ask for GPUs with 'gres'.")
    slots = device_slots(gpus, workers or (len(chosen) if executor and not gpus else None))
    if not chosen:
        return []
    if len(chosen) > 1 and (pipes := _inherited_pipes(job, chosen)):
        raise TfrunsError(f"{pipes[0]} is a pipe, which the first run would use up. Name a file.")

    source = ListedFlags(chosen)
    batch, job = start_batch(job, isolate, share)
    notice(f"Sweep {batch.root.name} has {counted(len(chosen), 'run')} of {job.script}.")
    runner: Runner = (
        PoolRunner(batch, slots, executor, echo)
        if slurm is None
        else SlurmRunner(batch, slurm, workers)
    )
    return run_trials(replace(job, sweep=batch.root.name), source, runner, batch)


def _inherited_pipes(job: Job, chosen: Sequence[dict[str, Any]]) -> list[str]:
    """What a shell's `<(command)` has left in the arguments or flags that several runs share."""
    flags = Counter(_DESCRIPTOR.findall(str(chosen)))
    named = _DESCRIPTOR.findall(str(job.command)) + [name for name in flags if flags[name] > 1]
    return [name for name in named if Path(name).is_fifo()]


def still_to_do(job: Job, chosen: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The combinations with no completed run. It reads no index, so it works on a node."""
    store, done = job.store, defaultdict(list)
    if store.is_remote:
        done_there = make_query(Column("script") == job.script, Column("completed"))
        fetch(Selection(store, done_there).folders(), lambda name: name.endswith("/request.json"))
    for paths in (RunPaths(store.root / name) for name in sorted(subfolders(store.root))):
        with contextlib.suppress(OSError, ValueError, TypeError):
            record, request = load_record(paths), saved_request(paths)
            if record.status == "completed" and not request.is_block:
                command = mask_command(record.command, job.secret_options)  # by today's rules
                done[_work(command, request)].append((paths, real_paths(request)[0]))
    left, skipped = [], []
    for flags in chosen:
        alike = done[_work(job.masked_command, job.request._replace(flags=flags))]
        if run := next((run for run in reversed(alike) if _is_of(job, *run)), None):
            alike.remove(run)
            skipped.append(run[0])
        else:
            left.append(flags)
    notice(f"Skipping {counted(len(skipped), 'combination')} that {job.script} has completed.")
    changed = {name for paths in skipped for name, same in _compared(paths).items() if not same}
    if changed:
        warn(f"Since those ran, {listed(sorted(changed))} changed.")
    return left


def _work(command: list[str], request: Request) -> Hashable:
    """A key for what a run was asked to do, whatever Python ran it and however it was spelled."""
    flags = flatten(mask(plain(request.flags)))
    is_python = any(Path(program).name.startswith("python") for program in command[:1])
    words = [str(Path(word)) for word in command[is_python:]]
    named = frozenset((n.lower().replace("-", "_"), cell(value)) for n, value in flags.items())
    return tuple(words), request.config, named


def _is_of(job: Job, run: RunPaths, folder: Path) -> bool:
    """Whether a run that was made in `folder` is of the job's project.

    If there is no such folder, as after a move or on another machine, its source must be the same.
    """
    if os.path.exists(folder):
        return folder.samefile(job.project)
    return set(_compared(run).values()) == {True}


def _compared(run: RunPaths) -> dict[str, bool]:
    """For each file of a run's source, whether the project's is the same."""
    return {
        name: Path(name).is_file() and filecmp.cmp(name, copy, shallow=False)
        for name, copy in provenance_of(run.root).source.items()
    }
