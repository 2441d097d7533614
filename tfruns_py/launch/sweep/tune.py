"""`tune`, and its second half, which carries out the `Plan` that the first half has made."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfruns_py.common import StrPath
from tfruns_py.display import counted, notice
from tfruns_py.errors import ColumnError, RunFailed, TfrunsError
from tfruns_py.launch.batch import Batch, start_batch
from tfruns_py.launch.job import Capture, Script, make_job
from tfruns_py.launch.slurm import SlurmRunner
from tfruns_py.launch.sweep.combinations import Sweep
from tfruns_py.launch.sweep.loop import ListedFlags, Runner, run_trials
from tfruns_py.launch.sweep.plan import Choice, Placement, Plan, plan_sweep
from tfruns_py.launch.sweep.pool import Gpus, PoolRunner, device_slots
from tfruns_py.launch.sweep.search import Expression
from tfruns_py.printed import Patterns
from tfruns_py.query import Run, table_of, to_frame
from tfruns_py.rundir import UNSUCCESSFUL, Tags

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
    metrics: Patterns = (),
    trials: int | None = None,
    maximize: Expression = None,
    minimize: Expression = None,
    prune: Expression = None,
    wait: bool = True,
    queue: bool = False,
) -> "pd.DataFrame":
    """Run a script for each combination of flags, and return the table of those runs.

    `flags` is a grid, a DataFrame or list of chosen combinations, or a file of either. `sample` is
    a fraction or a count of them. Runs go one at a time, or one for each of `gpus`, unless
    `workers` says otherwise. The other options are `train`'s.

    A search makes `trials` runs, with flags that may be ranges. They are random, unless there is an
    expression to `maximize` or `minimize`. `prune` names a curve, and stops runs that lag in it.

    Example:
        tune("train.py", {"lr": [1e-3, 1e-2], "seed": range(3)}, workers=4)
        tune("train.py", {"lr": log_range(1e-5, 1)}, trials=40, maximize="eval_acc")
    """
    job = make_job(
        script, None, args, config, name, tags, properties, python, capture, runs_dir, metrics
    )
    shared = [share] if isinstance(share, str | os.PathLike) else list(share)
    choice = Choice(sample, seed, resume, trials, maximize, minimize, prune)
    placement = Placement(workers, gpus, isolate, shared, slurm, echo, bool(executor), wait, queue)
    plan = plan_sweep(job, [flags], choice, placement)
    if dry_run:
        return to_frame(plan.table())
    runs = start_sweep(plan, executor)
    plan.say_best(runs)
    for run in runs if check else ():
        if run.status in UNSUCCESSFUL:
            raise RunFailed(run)
    if check and len(runs) < plan.size:
        raise TfrunsError(f"{counted(plan.size - len(runs), 'run')} of the sweep went missing.")
    return to_frame(table_of([run.to_dict() for run in runs]))


def start_sweep(plan: Plan, executor: Executor | None = None) -> list[Run]:
    """Save the source as it is now, name the sweep, and run it here or in the background."""
    if not plan.size:
        return []
    batch, job = start_batch(plan.job, plan.placement.isolate, plan.placement.share)
    notice(f"Sweep {batch.root.name} has {counted(plan.size, 'run')} of {job.script}.")
    if curve := plan.search and plan.search.curve:
        side = "below" if curve.sign > 0 else "above"
        notice(f"A run is pruned if its {curve.column.name} stays {side} the median.")
    return start_plan(replace(plan, job=replace(job, sweep=batch.root.name)), batch, executor)


def start_plan(plan: Plan, batch: Batch, executor: Executor | None = None) -> list[Run]:
    place = plan.placement
    if place.is_detached and place.slurm is not None and not plan.search:  # its jobs outlive us
        plan = replace(plan, placement=replace(place, slurm={**place.slurm, "wait": False}))
    elif place.is_detached:
        from tfruns_py.launch.background import detach

        return detach(plan, batch)
    return run_sweep(plan, batch, executor)


def run_sweep(
    plan: Plan,
    batch: Batch,
    executor: Executor | None = None,
    around: Callable[[Runner], Runner] = lambda runner: runner,
) -> list[Run]:
    place, search = plan.placement, plan.search
    shows_output = place.echo and not plan.job.sweep
    runner: Runner = (
        PoolRunner(batch, device_slots(place.gpus, plan.workers), executor, place.echo)
        if place.slurm is None
        else SlurmRunner(batch, place.slurm, plan.workers, shows_output, bool(search))
    )
    if not search:
        return run_trials(plan.job, ListedFlags(plan.chosen), around(runner), batch)

    from tfruns_py.launch.sweep.study import StudiedFlags

    runs = run_trials(plan.job, StudiedFlags(search), around(runner), batch)
    if mistake := search.mistake([*search.earlier.values(), *runs]):
        raise ColumnError(f"{mistake} With the right name, resume goes on from these runs.")
    return runs
