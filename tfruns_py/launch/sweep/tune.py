"""Running a script for many combinations of its flags."""

import contextlib
import filecmp
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.errors import FlagError, RunFailed, TfrunsError, listed
from tfruns_py.index.cells import cell
from tfruns_py.launch.batch import start_batch
from tfruns_py.launch.job import Capture, Job, Script, make_job
from tfruns_py.launch.slurm.submit import run_on_slurm
from tfruns_py.launch.sweep.combinations import Sweep, combinations
from tfruns_py.launch.sweep.pool import Gpus, device_slots, run_in_pool
from tfruns_py.layout.paths import RunPaths
from tfruns_py.layout.request import Request, saved_request
from tfruns_py.layout.secrets import mask, mask_command
from tfruns_py.layout.values import flatten, plain
from tfruns_py.notices import counted, notice, warn
from tfruns_py.query.execute import find_run_dirs
from tfruns_py.query.language.expressions import Column
from tfruns_py.query.language.query import make_query
from tfruns_py.query.run import Run
from tfruns_py.query.table import Table, table_of, to_frame
from tfruns_py.rundir.provenance import read_provenance
from tfruns_py.rundir.record import UNSUCCESSFUL, Tags, load_record
from tfruns_py.store.folder import StrPath, subfolders
from tfruns_py.store.s3.download import fetch_all
from tfruns_py.tables.short_names import differences

if TYPE_CHECKING:
    import pandas as pd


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
) -> "pd.DataFrame":
    """Run a script for each combination of flags, and return the table of those runs.

    `flags` is a grid, a DataFrame or list of chosen combinations, or a file of either. `sample` is
    a fraction or a count of them. Runs go one at a time, or one for each of `gpus`, unless
    `workers` says otherwise. The other options are `train`'s.

    Example:
        tune("train.py", {"lr": [1e-3, 1e-2], "seed": range(3)}, workers=4)
    """
    job = make_job(
        script,
        None,
        args=args,
        config=config,
        name=name,
        tags=tags,
        properties=properties,
        python=python,
        capture=capture,
        runs_dir=runs_dir,
    )
    jobs = plan_sweep(job, combinations([flags], sample, seed), resume)
    if dry_run:
        return to_frame(planned_table(jobs))
    runs = run_sweep(
        jobs,
        workers=workers,
        gpus=gpus,
        isolate=isolate,
        share=share,
        executor=executor,
        slurm=slurm,
        echo=echo,
    )
    for run in runs if check else ():
        if run.status in UNSUCCESSFUL:
            raise RunFailed(run)
    if check and len(runs) < len(jobs):
        raise TfrunsError(f"{counted(len(jobs) - len(runs), 'run')} of the sweep went missing.")
    return to_frame(table_of([run.to_dict() for run in runs]))


def plan_sweep(job: Job, chosen: Sequence[dict[str, Any]], resume: bool) -> list[Job]:
    jobs = [replace(job, request=job.request._replace(flags=flags)) for flags in chosen]
    return still_to_do(jobs) if resume else jobs


def planned_table(jobs: Sequence[Job]) -> Table:
    rows = list(map(_flags_of, jobs))
    names = {name: None for row in rows for name in row}
    return {f"flag_{name}": [row.get(name) for row in rows] for name in names}


def run_sweep(
    jobs: Sequence[Job],
    *,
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
    slots = device_slots(gpus, workers or (len(jobs) if executor and not gpus else None))
    if not jobs:
        return []

    batch, source = start_batch(jobs[0], isolate, share)
    jobs = [replace(job, source=source, sweep=batch.root.name) for job in jobs]
    labels = differences(list(map(_flags_of, jobs)))
    notice(f"Sweep {batch.root.name} has {counted(len(jobs), 'run')} of {jobs[0].script}.")
    if slurm is not None:
        runs, mistake = run_on_slurm(batch, jobs, labels, slurm, workers)
    else:
        try:
            runs, mistake = run_in_pool(batch, jobs, labels, slots, executor, echo), batch.mistake
        finally:
            batch.remove()
    if mistake:
        raise FlagError(f"{mistake} The sweep was stopped.")
    return runs


def _flags_of(job: Job) -> dict[str, Any]:
    return flatten(mask(plain(job.request.flags)))


def still_to_do(jobs: Sequence[Job]) -> list[Job]:
    """From the run directories, since a cluster node must not open the database."""
    store, done = jobs[0].store, defaultdict(list)
    if store.url:
        done_there = make_query(Column("script") == jobs[0].script, Column("completed"))
        fetch_all(find_run_dirs(store, done_there), lambda name: name.endswith("/request.json"))
    for paths in (RunPaths(store.root / name) for name in sorted(subfolders(store.root))):
        with contextlib.suppress(OSError, ValueError, TypeError):
            if (record := load_record(paths)).status == "completed":
                done[_work(record.command, saved_request(paths))].append(paths)
    left, skipped = [], []
    for job in jobs:
        if earlier := done[_work(mask_command(job.command), job.request)]:
            skipped.append(earlier.pop())
        else:
            left.append(job)
    notice(f"Skipping {counted(len(skipped), 'combination')} that {jobs[0].script} has completed.")
    changed = {
        name
        for paths in skipped
        for name, copy in read_provenance(paths).source.items()
        if not Path(name).is_file() or not filecmp.cmp(name, copy, shallow=False)
    }
    if changed:
        warn(f"Since those ran, {listed(sorted(changed))} changed.")
    return left


def _work(command: list[str], request: Request) -> Hashable:
    """The same, however the flags and the script's path were spelled, and whichever Python ran."""
    flags = flatten(mask(plain(request.flags)))
    words = [str(Path(word)) for word in command[Path(command[0]).name.startswith("python") :]]
    named = frozenset((n.lower().replace("-", "_"), cell(value)) for n, value in flags.items())
    return tuple(words), request.config, named
