"""Running a script as a tracked run."""

import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfruns_py.common import StrPath
from tfruns_py.errors import RunFailed, TfrunsError
from tfruns_py.launch.batch import start_batch
from tfruns_py.launch.closing.ending import STOP_SIGNALS
from tfruns_py.launch.job import Capture, FlagsGiven, Job, Script, make_job
from tfruns_py.launch.later.building import building_on, evaluated
from tfruns_py.launch.lifecycle import run_job
from tfruns_py.launch.process.script import Exit
from tfruns_py.printed import Patterns
from tfruns_py.query import Run, Runs
from tfruns_py.rundir import UNSUCCESSFUL, Tags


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
) -> Run:
    """Run a script in a process of its own, and record it in a new run directory.

    `script` is a path, or a list for any command. `flags` is a mapping, or a YAML or JSON file,
    and `config` picks a profile in flags.yml. `capture={"files": False}` switches one kind of
    capture off, and `slurm={"time": 60}` submits the run as a job. A run that does not complete is
    recorded, and then raises `RunFailed` unless `check` is false. `metrics` are regular
    expressions for the output, in which each named group is a curve, or the `step`.

    With `wait=False` it returns at once, and the run outlives this process. `queue=True` does the
    same, and the run starts when one of `gpus` is free: by default any GPU, or else the machine.

    The script finds the files of the run `parent` where that run wrote them. So it does with
    `into`, but then there is no new run: the results join that run's row, which is returned.

    Example:
        run = train("train.py", {"lr": 0.01}, tags=["baseline"])
        run["eval_acc"]
    """
    job = make_job(
        script, flags, args, config, name, tags, properties, python, capture, runs_dir, metrics
    )
    job = building_on(job, parent, into, runs_dir)
    sent = send_away(job, slurm, wait, queue, gpus, echo)
    run, exit = (sent, None) if sent else run_job(job, echo)
    finished(run, exit, check=check)
    return evaluated(job) if job.is_evaluation and run.status == "completed" else run


def send_away(
    job: Job,
    slurm: Mapping[str, Any] | None,
    wait: bool,
    queue: bool,
    gpus: int | Sequence[int | str] | None,
    echo: bool,
) -> Run | None:
    """Hand a job to Slurm or the background, if so asked, with the source as it is now."""
    if gpus is not None and not queue:
        raise TfrunsError("gpus is for a queued run. For another, set CUDA_VISIBLE_DEVICES.")
    if slurm is None and wait and not queue:
        return None

    from tfruns_py.launch.sweep import Placement, Plan, checked, start_plan

    place = Placement(gpus=gpus, isolate=False, slurm=slurm, echo=echo, wait=wait, queue=queue)
    plan = checked(Plan(job, place, [job.request.flags]))
    batch, job = start_batch(job, isolate=False)
    return start_plan(replace(plan, job=job), batch)[0]


def finished(run: Run, exit: Exit | None, *, check: bool) -> Run:
    """Return a run to a Python caller, or raise what that caller should get instead."""
    if run.status in UNSUCCESSFUL:
        for number in set(exit.signals if exit else []) & set(STOP_SIGNALS):
            signal.raise_signal(number)  # it was meant for the caller too: Ctrl-C stops its loop
        if check:
            raise RunFailed(run)
    return run
