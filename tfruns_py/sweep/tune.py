"""`tune`: checks the options, turns them into a `Plan`, and carries that out."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.common import StrPath, flatten, mask, plain
from tfruns_py.display import counted, notice
from tfruns_py.errors import ColumnError, RunFailed, TfrunsError, require
from tfruns_py.launch import (
    Capture,
    Job,
    Options,
    Placement,
    Script,
    building_on,
    change_job,
    make_job,
    options_from,
    prepare_run,
    refuse_on_windows,
    withdrawn_on_error,
)
from tfruns_py.printed import Patterns
from tfruns_py.query import Run, Runs, Table, columns_of, read_run, to_frame
from tfruns_py.rundir import UNSUCCESSFUL, Tags
from tfruns_py.runners import Background, Gpus, QueuedRun, Slots, waits_for
from tfruns_py.store import new_id
from tfruns_py.sweep.combinations import Space, Sweep
from tfruns_py.sweep.loop import FlagSource, ListedFlags, Loop, Trial
from tfruns_py.sweep.resuming import earlier_trials, still_to_do
from tfruns_py.sweep.search import Expression, Search, curve_of, objective_of
from tfruns_py.tables import runs_frame
from tfruns_py.workspace import snapshot_of_project

if TYPE_CHECKING:
    import pandas as pd

_SEARCH_WORKERS = 4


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
    parent: Runs = None,
    note: str | None = None,
    notify: str | bool | None = None,
) -> "pd.DataFrame":
    """Run a script for each combination of flags, and return the table of those runs.

    Args:
        flags: A grid of values or ranges, a list or DataFrame of combinations, or a file.
        sample: Run only a fraction (`0.2`) or a count (`20`) of the combinations.
        seed: The random seed of the sample or the search.
        trials: How many runs a search makes.
        maximize, minimize: The column or expression that a search optimises.
        prune: A curve. Runs that fall behind in it are stopped early.
        workers: How many runs go at once. The default is one, or one for each of `gpus`.
        executor: A `concurrent.futures.Executor` that executes the runs.
        resume: Skip the combinations that are already completed.
        isolate: If false, the runs write in the project and not in private copies of it.
        share: Folders of the project that all the runs write to.
        dry_run: Return the combinations, and run nothing.
        check: If true, raise `RunFailed` at the end when a run has failed.
        script, args, config, name, tags, note, properties, python, capture, metrics, parent, wait,
            queue, gpus, slurm, notify, echo, runs_dir: As in `train`.

    Example:
        tune("train.py", {"lr": [1e-3, 1e-2], "seed": range(3)}, workers=4)
        tune("train.py", {"lr": log_range(1e-5, 1)}, trials=40, maximize="eval_acc")
    """
    given = locals()
    job = building_on(make_job(options_from(Options, given)), parent, None, runs_dir)
    plan = plan_sweep(
        job, [flags], options_from(SweepOptions, given), options_from(Placement, given)
    )
    if dry_run:
        return to_frame(plan.table())
    runs = start_sweep(plan)
    plan.say_best(runs)
    for run in runs if check else ():
        if run.status in UNSUCCESSFUL:
            raise RunFailed(run)
    if check and len(runs) < plan.size:
        raise TfrunsError(f"{counted(plan.size - len(runs), 'run')} of the sweep went missing.")
    return runs_frame(runs)


@dataclass(frozen=True, eq=False)
class SweepOptions:
    """The options that only `tune` has."""

    sample: float | None = None
    seed: int | None = None
    resume: bool = False
    trials: int | None = None
    maximize: Expression = None
    minimize: Expression = None
    prune: Expression = None
    isolate: bool = True
    share: Iterable[StrPath] | StrPath = ()


@dataclass(frozen=True)
class Plan:
    """All that a sweep needs. It can be pickled, so another process may carry it out."""

    job: Job
    placement: Placement
    #: The flags of each run, or of a search's first runs.
    chosen: Sequence[dict[str, Any]]
    search: Search | None = None

    @property
    def size(self) -> int:
        return self.search.size if self.search else len(self.chosen)

    @property
    def first_flags(self) -> list[dict[str, Any]]:
        """The flags of each run. They are empty where a search has not chosen them yet."""
        return [*self.chosen, *[{}] * (self.size - len(self.chosen))]

    def say_best(self, runs: Sequence[Run]) -> None:
        """Print a search's best run, unless the search has just been detached."""
        if self.search and not (runs and self.placement.is_detached):
            self.search.say_best(runs)

    def table(self) -> Table:
        """The table of flags that a dry run shows."""
        if rest := self.size - len(self.chosen):
            notice(f"Optuna will choose the flags of {counted(rest, 'more run')} by the results.")
        return columns_of([flatten(mask(plain(flags)), at="flag_") for flags in self.chosen])


def plan_sweep(job: Job, parts: Iterable[Sweep], options: SweepOptions, place: Placement) -> Plan:
    """Check the options, and work out the runs to make. It starts nothing, and makes no store."""
    if job.built_on and not options.isolate:
        raise TfrunsError("Runs that build on a parent must be isolated, to find its files.")
    space = Space(parts)
    if search := _plan_search(job, space, options):
        if not waits_for(place.slurm or {}):
            raise TfrunsError(
                "A search must wait for its runs' results, so detach it in place of wait=false."
            )
        chosen = list(map(space.flags_at, search.first))
    else:
        points = space.choose(options.sample, options.trials, options.seed)
        chosen = list(map(space.flags_at, points))
        chosen = still_to_do(job, chosen) if options.resume else chosen
    shared = [options.share] if isinstance(options.share, str | os.PathLike) else options.share
    share = [os.path.abspath(os.path.expanduser(name)) for name in shared]
    plan = Plan(replace(job, isolate=options.isolate, share=share), place, chosen, search)
    place.check(job, plan.first_flags)
    # A search would learn nothing if all its runs began at once.
    return replace(plan, placement=place.for_many(_SEARCH_WORKERS if search else None, plan.size))


def start_sweep(plan: Plan) -> list[Run]:
    """Save the source as it is now, name the sweep, and run it here or in the background."""
    if not plan.size:
        return []
    refuse_on_windows()
    job, place = replace(plan.job, sweep=new_id(time.time())), plan.placement
    plan, source = replace(plan, job=job), snapshot_of_project(Path(job.project), job.script_file)
    notice(f"Sweep {job.sweep} has {counted(plan.size, 'run')} of {job.script}.")
    if curve := plan.search and plan.search.curve:
        side = "below" if curve.sign > 0 else "above"
        notice(f"A run is pruned if its {curve.column.name} stays {side} the median.")
    runs: list[QueuedRun] = []

    def prepare_next(flags: dict[str, Any]) -> QueuedRun:
        runs.append(prepare_run(job.with_flags(flags), source, runs[-1] if runs else None))
        return runs[-1]

    slots = place.slots()
    # Slurm's jobs outlive us by themselves, but a search needs a process to choose its flags.
    if not place.is_detached or (place.slurm is not None and not plan.search):
        return _loop(plan, lambda trial: prepare_next(trial.flags), Slots(slots))

    with withdrawn_on_error(runs):
        for flags in plan.first_flags:
            prepare_next(flags)
        runner = Background(partial(_loop_in_background, plan), slots, place.queue)
        runner.submit(runs)
    notice(f"It {runner.state}. To wait for it: tfruns wait {job.sweep}")
    notice(f"Its progress goes to {os.path.relpath(runs[0].paths.launcher_log)}")
    return [read_run(run.run_dir) for run in runs]


def _loop_in_background(plan: Plan, runs: Sequence[QueuedRun], slots: Slots) -> None:
    def take_next(trial: Trial) -> QueuedRun:
        run = runs[trial.number]
        return change_job(run, plan.job.with_flags(trial.flags)) if plan.search else run

    plan = replace(plan, placement=plan.placement.once_detached())
    plan.say_best(_loop(plan, take_next, slots, runs))


def _loop(
    plan: Plan,
    next_run: Callable[[Trial], QueuedRun],
    slots: Slots,
    prepared: Sequence[QueuedRun] = (),
) -> list[Run]:
    search = plan.search
    source: FlagSource = ListedFlags(plan.chosen)
    if search:
        from tfruns_py.sweep.study import StudiedFlags

        source = StudiedFlags(search)
    runs = Loop(plan.job, plan.placement, slots, source, next_run).run(prepared)
    if search and (mistake := search.mistake([*search.earlier.values(), *runs])):
        raise ColumnError(f"{mistake} Correct the name and resume the sweep to keep these runs.")
    return runs


def _plan_search(job: Job, space: Space, options: SweepOptions) -> Search | None:
    """The `Search` for these options, or None if there is no objective and no curve to prune by."""
    objective = objective_of(options.maximize, options.minimize)
    curve = curve_of(options.prune, objective, job.store)
    if not (objective or curve):
        return None
    require("optuna", "search", "A sweep with maximize, minimize or prune")
    points = space.choose(options.sample, options.trials, options.seed)
    earlier = earlier_trials(job, space) if options.resume else {}
    first = [point for point in points if point not in earlier]
    size = len(first)
    if objective and options.trials:
        at_random = min(max(len(points) // 4, 4), 10, len(points))
        size, first = max(0, len(points) - len(earlier)), first[: max(0, at_random - len(earlier))]
    return Search(space, objective, curve, size, first, earlier, options.seed or 0)
