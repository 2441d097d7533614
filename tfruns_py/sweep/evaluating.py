"""`evaluate_runs`: a sweep with one evaluation for each run that does not have it yet."""

import contextlib
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.collect import as_asked, clear_hidden_runs, evaluations_in
from tfruns_py.common import RunPaths, StrPath, saved_request
from tfruns_py.display import counted, notice
from tfruns_py.errors import RunFailed, TfrunsError
from tfruns_py.launch import (
    Capture,
    FlagsGiven,
    Job,
    Options,
    Placement,
    Script,
    as_evaluation,
    make_job,
    options_from,
    prepare_run,
    with_files_of,
    withdrawn_on_error,
)
from tfruns_py.lineage import Checker, Stage, stages_of
from tfruns_py.printed import Patterns
from tfruns_py.query import Run, Runs, load_runs, select_to_change
from tfruns_py.rundir import UNDER_WAY, UNSUCCESSFUL, read_evaluations
from tfruns_py.runners import Background, Gpus, QueuedRun, Slots
from tfruns_py.store import fetch, new_id, store_of
from tfruns_py.sweep.loop import ListedFlags, Loop, Trial
from tfruns_py.tables import runs_frame
from tfruns_py.text import brief
from tfruns_py.workspace import snapshot_of_project

if TYPE_CHECKING:
    import pandas as pd

_WHAT_IT_RAN = re.compile(r"/evaluations/.*/(source/|request\.json$)")


def evaluate_runs(
    runs: Runs,
    script: Script,
    flags: FlagsGiven = None,
    *,
    prefix: str | None = None,
    workers: int | None = None,
    again: bool = False,
    args: Sequence[object] = (),
    config: str | None = None,
    properties: Mapping[str, Any] | None = None,
    python: StrPath | None = None,
    capture: Capture = True,
    metrics: Patterns = (),
    gpus: Gpus = None,
    executor: Executor | None = None,
    slurm: Mapping[str, Any] | None = None,
    wait: bool = True,
    queue: bool = False,
    echo: bool = True,
    check: bool = False,
    runs_dir: StrPath | None = None,
    notify: str | bool | None = None,
) -> "pd.DataFrame":
    """Run a script on the files of each of `runs`, add its results, and return their table.

    Args:
        prefix: A word for the results' names: `"ood"` gives `eval_ood_acc`.
        again: Also evaluate the runs that already have this evaluation.
        workers, executor, check: As in `tune`.
        script, flags, args, config, properties, python, capture, metrics, wait, queue, gpus, slurm,
            notify, echo, runs_dir: As in `train`.

    Example:
        evaluate_runs(ls_runs(order=eval_acc, limit=20), "test.py", {"split": "ood"}, prefix="ood")
    """
    options, place = options_from(Options, locals()), options_from(Placement, locals())
    job, chosen = make_job(options, flags), select_to_change(runs, runs_dir=runs_dir).runs()
    done = evaluate(chosen, job, prefix, place, again)
    if check and done.failed:
        raise RunFailed(done.failed[0])
    if check and done.missed:
        raise TfrunsError(f"{counted(done.missed, 'run')} could not be evaluated.")
    return runs_frame(done.runs)


@dataclass(frozen=True)
class Evaluated:
    #: All the selected runs, freshly read.
    runs: list[Run]
    #: The evaluations that did not complete, and how many more could not be started.
    failed: list[Run]
    missed: int


def evaluate(
    runs: Sequence[Run], job: Job, prefix: str | None, place: Placement, again: bool
) -> Evaluated:
    job = as_evaluation(job, prefix, runs)
    wanted = list(runs) if again or not runs else _still_to_do(runs, job)
    place.check(job, [job.request.flags] * len(wanted))
    jobs = list(_jobs(wanted, replace(job, sweep=new_id(time.time()))))
    ended = _start(jobs, place.for_many(None, len(jobs))) if jobs else []
    if failed := [each for each in ended if each.status in UNSUCCESSFUL]:
        notice(
            f"{len(failed):,} of {counted(len(jobs), 'evaluation')} did not complete. The same"
            f" command does just those again. To see why: tfruns output {failed[0].id}"
        )
    return Evaluated(load_runs([run.run_dir for run in runs]), failed, len(wanted) - len(jobs))


def _still_to_do(runs: Sequence[Run], job: Job) -> list[Run]:
    new, checker = as_asked("", job.record("queued"), job.request), Checker(Path(job.project))
    begun = set()
    for paths, record in evaluations_in(store_of(runs[0].run_dir)):
        with contextlib.suppress(OSError, ValueError):  # the evaluation has just ended
            is_same = new.is_asked_like(as_asked(paths.id, record, saved_request(paths)))
            begun |= {record.parent} if is_same and record.status in UNDER_WAY else set()

    def has_it(run: Run) -> bool:
        alike = {e.id for e in read_evaluations(RunPaths(run.run_dir)) if new.is_asked_like(e)}
        stages = [stage for stage in stages_of(run.run_dir)[1:] if stage.paths.id in alike]
        if stages:
            fetch([run.run_dir], lambda name: bool(_WHAT_IT_RAN.search(name)))
        return any(
            _is_run_alike(job, stage) and checker.would_repeat(stage) for stage in stages[:1]
        )

    fetch([run.run_dir for run in runs])
    left = [run for run in runs if not (run.id in begun or has_it(run))]
    if skipped := len(runs) - len(left):
        state = "is done or under way" if begun else "is done"
        notice(f"Skipping {counted(skipped, 'run')} for which this evaluation {state}.")
    return left


def _is_run_alike(job: Job, stage: Stage) -> bool:
    """Whether an earlier evaluation had the job's environment, `metrics` and `capture`."""
    with contextlib.suppress(OSError, ValueError):
        before, now = saved_request(stage.paths), job.request
        folders = {Path(command[0]).parent for command in (stage.record.command, job.command)}
        is_read_alike = [*before.metrics] == [*now.metrics] and {*before.capture} == {*now.capture}
        return is_read_alike and len(folders) == 1
    return False


def _jobs(runs: Sequence[Run], job: Job) -> Iterator[Job]:
    for run in runs:
        try:
            yield with_files_of(run, job)
        except TfrunsError as error:
            notice(str(error))


def _start(jobs: Sequence[Job], place: Placement) -> list[Run]:
    """Run the evaluations. All are prepared first, so that other processes can see them."""
    first, queued = jobs[0], list[QueuedRun]()
    clear_hidden_runs(first.store)
    source = snapshot_of_project(Path(first.project), first.script_file)
    notice(f"Evaluating {counted(len(jobs), 'run')} with {first.script}.")
    work = partial(_loop, first, [str(job.parent) for job in jobs])
    with withdrawn_on_error(queued):
        for job in jobs:
            queued.append(prepare_run(job, source, queued[-1] if queued else None))
        if place.slurm is not None or not place.is_detached:
            return work(place, queued, Slots(place.slots()))
        runner = Background(partial(work, place.once_detached()), place.slots(), place.queue)
        runner.submit(queued)
    notice(f"The evaluation {runner.state}. To wait for it: tfruns wait")
    return []


def _loop(
    job: Job, ids: list[str], place: Placement, queued: Sequence[QueuedRun], slots: Slots
) -> list[Run]:
    source = _Evaluations(job, ids, queued)
    ended = Loop(job, place, slots, source, lambda trial: queued[trial.number]).run(queued)
    for run in (run for run in ended if run.status == "completed"):  # now joined to their runs
        shutil.rmtree(job.store.root / f".{run.id.lstrip('.')}", ignore_errors=True)
    return ended


class _Evaluations(ListedFlags):
    """A source of trials that are shown by the id of the run that each evaluates."""

    def __init__(self, job: Job, ids: list[str], queued: Sequence[QueuedRun]) -> None:
        self.size, self._root, self._queued = len(ids), job.store.root, queued
        self._trials = (Trial(n, job.request.flags, "", name) for n, name in enumerate(ids))

    def tell(self, trial: Trial, run: Run | None) -> str:
        """The evaluation's first two results, under their names in the evaluated run."""
        own = self._queued[trial.number].paths.id.lstrip(".")
        joined = read_evaluations(RunPaths(self._root / str(trial.known_as)))
        results = next((each.results for each in joined if each.id == own), {})
        finals = [(name, ends[0]) for name, ends in results.items() if name.startswith("eval_")]
        if run and run.status == "completed" and not results:
            return "no results were found. To take printed ones, give --metric REGEX"
        return " ".join(f"{brief(name)}={brief(value, 4)}" for name, value in finals[:2])
