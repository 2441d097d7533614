"""`train`, `rerun` and `resume_run`. Each prepares a run in its own way, and submits it."""

import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfruns_py.common import StrPath
from tfruns_py.display import notice
from tfruns_py.errors import RunFailed, TfrunsError
from tfruns_py.launch.execute import Outcome
from tfruns_py.launch.job import Capture, FlagsGiven, Job, Options, Script, make_job, options_from
from tfruns_py.launch.prepare import building_on, evaluated, prepare_run
from tfruns_py.launch.rerunning import compare_flags, rerun_job, say_what_is_left
from tfruns_py.launch.resuming import prepare_attempt, resume_job
from tfruns_py.launch.submit import Placement, submit
from tfruns_py.lineage import record_of
from tfruns_py.printed import Patterns
from tfruns_py.query import Run, Runs, as_recorded, select_to_change
from tfruns_py.rundir import UNDER_WAY, UNSUCCESSFUL, Tags
from tfruns_py.runners import STOP_SIGNALS, waits_for
from tfruns_py.workspace import snapshot_of_project


def train(
    script: Script = "train.py",
    flags: FlagsGiven = None,
    *,
    args: Sequence[object] = (),
    config: str | None = None,
    name: str | None = None,
    tags: Tags = (),
    properties: Mapping[str, Any] | None = None,
    python: StrPath | None = None,
    capture: Capture = True,
    slurm: Mapping[str, Any] | None = None,
    echo: bool = True,
    check: bool = True,
    runs_dir: StrPath | None = None,
    metrics: Patterns = (),
    wait: bool = True,
    queue: bool = False,
    gpus: int | Sequence[int | str] | None = None,
    parent: Runs = None,
    into: Runs = None,
    prefix: str | None = None,
    note: str | None = None,
    notify: str | bool | None = None,
) -> Run:
    """Run a script in a process of its own, record it as a new run, and return that run.

    Args:
        script: A path, or a list for any command, such as `["torchrun", "train.py"]`.
        flags: A mapping of flags, or the path of a YAML or JSON file.
        args: More words for the script's command line.
        config: A profile in `flags.yml`.
        name, tags, note, properties: Labels and facts, which you can query.
        python: The interpreter that runs the script. It does not need tfruns_py.
        capture: What to record by itself: `False`, `["flags"]` or `{"files": False}`.
        metrics: Regular expressions for the output. Each named group is a curve, or the `step`.
        parent: An earlier run, whose files the script can read.
        into: A run to evaluate. The script reads its files, and the results join its row.
        prefix: With `into`, a word for the results' names: `"ood"` gives `eval_ood_acc`.
        wait: If false, return at once and run in the background.
        queue: Run in the background, after your earlier queued runs have left a GPU free.
        gpus: The GPUs for a sweep or the queue: a count, or a list of their numbers.
        slurm: Submit a job with these options of `sbatch`, such as `{"time": 60}`.
        notify: An Apprise URL for a message at the end. `False` ignores `$TFRUNS_NOTIFY`.
        echo: If false, save the output without showing it.
        check: If true, raise `RunFailed` when the run does not complete.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        run = train("train.py", {"lr": 0.01}, tags=["baseline"])
        run["eval_acc"]
    """
    options, place = options_from(Options, locals()), options_from(Placement, locals())
    job = building_on(make_job(options, flags), parent, into, runs_dir, prefix)
    run = _finished(start_job(job, place), check)
    return evaluated(job) if job.kind == "evaluation" and run.status == "completed" else run


def rerun(
    run: Runs,
    flags: FlagsGiven = None,
    *,
    current: bool = False,
    python: StrPath | None = None,
    name: str | None = None,
    tags: Tags = (),
    note: str | None = None,
    properties: Mapping[str, Any] | None = None,
    slurm: Mapping[str, Any] | None = None,
    wait: bool = True,
    queue: bool = False,
    gpus: int | Sequence[int | str] | None = None,
    notify: str | bool | None = None,
    echo: bool = True,
    check: bool = True,
    runs_dir: StrPath | None = None,
) -> Run:
    """Repeat `run` from the start, in a private copy of the project, and return the new run.

    Args:
        flags: Flags to change. The others keep their values.
        current: Use the project's code as it is now, and not the run's saved source.
        name, tags, note, properties, python, wait, queue, gpus, slurm, notify, echo, check,
            runs_dir: As in `train`.

    Example:
        rerun(ls_runs(order=eval_acc, limit=1), {"epochs": 100})
    """
    how, place = options_from(Repeat, locals()), options_from(Placement, locals())
    return _finished(start_rerun(select_to_change(run, runs_dir=runs_dir).one(), how, place), check)


def resume_run(
    run: Runs,
    flags: FlagsGiven = None,
    *,
    args: Sequence[object] = (),
    force: bool = False,
    python: StrPath | None = None,
    notify: str | bool | None = None,
    slurm: Mapping[str, Any] | None = None,
    wait: bool = True,
    queue: bool = False,
    gpus: int | Sequence[int | str] | None = None,
    echo: bool = True,
    check: bool = True,
    runs_dir: StrPath | None = None,
) -> Run:
    """Continue `run` with its saved source and its files, and return it.

    The script must load its own checkpoint. If it starts from the beginning or fails before it
    trains, the run is left as it was, and the attempt is returned as another run.

    Args:
        flags: Flags to change. The others keep their values.
        args: Words to add to the script's command line.
        force: Resume the run even if its status is `unknown`.
        python, wait, queue, gpus, slurm, notify, echo, check, runs_dir: As in `train`.

    Example:
        resume_run(latest_run(), {"epochs": 100}, args=["--resume", "last.pt"])
    """
    place = options_from(Placement, locals())
    chosen = select_to_change(run, runs_dir=runs_dir).one()
    return _finished(start_attempt(chosen, flags, args, force, python, place), check)


def start_job(
    job: Job, place: Placement, on_start: Callable[[Path], None] | None = None
) -> Outcome:
    _check(place, job)
    project = Path(job.project)
    source = None if place.starts_at_once else snapshot_of_project(project, job.script_file)
    return submit(prepare_run(job, source), place, on_start)


@dataclass(frozen=True)
class Repeat:
    """The options of `rerun` that say how the new run differs from the first."""

    flags: FlagsGiven = None
    current: bool = False
    python: StrPath | None = None
    name: str | None = None
    tags: Tags = ()
    note: str | None = None
    properties: Mapping[str, Any] | None = None


def start_rerun(first: Run, how: Repeat, place: Placement) -> Outcome:
    first = as_recorded(first)
    job, source = rerun_job(first, how.flags, how.current, how.python)
    _check(place, job := job.labelled(how.name, how.tags, how.note, how.properties))
    outcome = submit(prepare_run(job, source), place)
    if outcome.run.status not in UNDER_WAY:
        compare_flags(first, job, outcome.run)
    if how.current and outcome.run.status == "completed":
        say_what_is_left(first, outcome.run)
    return outcome


def start_reruns(runs: Sequence[Run], how: Repeat, place: Placement) -> Iterator[Outcome]:
    """Rerun the runs one by one, oldest first, so that each comes after the runs it builds on.

    A failed rerun does not stop the rest. If there are several runs, one that cannot be rerun is
    skipped with a notice.
    """
    if place.is_detached or not waits_for(place.slurm or {}):
        ids = {run.id for run in runs}
        for run in runs:
            if ids & {*record_of(run.run_dir).needs, *run.properties.get("read_from", ())}:
                raise TfrunsError(
                    f"Run {run.id} needs another of these runs, so do not detach or queue them."
                )
    oldest_first = sorted(runs, key=lambda run: (run["start"] is None, run["start"] or 0))
    for number, first in enumerate(oldest_first, 1):
        if len(runs) > 1:
            notice(f"Redoing run {first.id}, {number} of {len(runs)}.")
        try:
            yield (outcome := start_rerun(first, how, place))
        except TfrunsError as error:
            if len(runs) == 1:
                raise
            notice(str(error))
        else:
            if outcome.run.status == "interrupted":
                return


def start_attempt(
    run: Run,
    flags: FlagsGiven,
    args: Sequence[object],
    force: bool,
    python: StrPath | None,
    place: Placement,
) -> Outcome:
    job = resume_job(as_recorded(run), flags, args, force, python)
    _check(place, job)
    return submit(prepare_attempt(run, job, force), place)


def _check(place: Placement, job: Job) -> None:
    if place.gpus is not None and not place.queue:
        raise TfrunsError("gpus is for a queued run. Otherwise, set CUDA_VISIBLE_DEVICES.")
    place.check(job, [job.request.flags])


def _finished(outcome: Outcome, check: bool) -> Run:
    """Return the run. If it failed, re-raise its stop signal, and `RunFailed` if `check`."""
    run, exit = outcome
    if run.status in UNSUCCESSFUL:
        for number in set(exit.signals if exit else []) & set(STOP_SIGNALS):
            signal.raise_signal(number)  # so that Ctrl-C also stops the caller's loop
        if check:
            raise RunFailed(run)
    return run
