"""Submitting runs to Slurm as a job array, and waiting for them."""

import codecs
import contextlib
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.errors import SlurmError, StoreError
from tfruns_py.launch import task
from tfruns_py.launch.batch import Batch, start_batch
from tfruns_py.launch.job import Job
from tfruns_py.launch.progress import Progress
from tfruns_py.layout.paths import RunPaths
from tfruns_py.layout.request import send
from tfruns_py.layout.values import plain
from tfruns_py.notices import counted, notice
from tfruns_py.query.execute import read_run
from tfruns_py.query.run import Run
from tfruns_py.rundir.record import save_record
from tfruns_py.rundir.slurm_jobs import ACTIVE, configuration, job_states, owner, slurm
from tfruns_py.store.folder import Store, create_run_dir
from tfruns_py.store.s3.upload import publish

_OURS = ("array", "chdir", "error", "export", "open-mode", "output", "parsable", "wrap")
_IDS_FILE = "slurm-jobs"
_SUBMIT_SECONDS = 120


def train_on_slurm(job: Job, options: Mapping[str, Any], echo: bool) -> Run:
    """The job may wait for hours, so it too runs the source as it is now."""
    batch, source = start_batch(job, isolate=False)
    [run], _ = run_on_slurm(batch, [replace(job, source=source)], [""], options, None, echo)
    return run


def run_on_slurm(
    batch: Batch,
    jobs: Sequence[Job],
    labels: Sequence[str],
    options: Mapping[str, Any],
    workers: int | None,
    echo: bool = False,
) -> tuple[list[Run], str | None]:
    """The runs, and the batch's mistake. Ctrl-C or logging out ends only the waiting."""
    made: dict[str, RunPaths] = {}
    try:
        given = {str(name).strip("-").replace("_", "-"): v for name, v in plain(options).items()}
        waits = given.pop("wait", True)
        made = _submit(batch, jobs, _as_words(given), workers)
    finally:
        if not made:
            batch.remove()
    arrays = " ".join(dict.fromkeys(job.partition("_")[0] for job in made))
    notice(f"Submitted {counted(len(jobs), 'run')} as Slurm job {arrays}.")
    try:
        if waits:
            _wait(made, labels, _follower(next(iter(made.values()))) if echo else None)
    except KeyboardInterrupt:
        notice(f"The job goes on. To stop it: scancel {arrays}")
        raise
    mistake = batch.mistake
    _clear_away(jobs[0].store)
    return [read_run(paths.root) for paths in made.values()], mistake


def _as_words(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        if name in _OURS or not re.fullmatch(r"[a-z][a-z-]+", name):
            raise SlurmError(
                f"{name!r} cannot be given to Slurm. Use sbatch's long options, other than"
                f" {', '.join(_OURS)}."
            )
        if value is not None and value is not False:
            text = ",".join(map(str, value)) if isinstance(value, list) else value
            words.append(f"--{name}" if value is True else f"--{name}={text}")
    return words


def _submit(
    batch: Batch, jobs: Sequence[Job], words: list[str], workers: int | None
) -> dict[str, RunPaths]:
    """The jobs are held until their runs are recorded as queued. Returns each run by its job."""
    most = max(1, int(configuration().get("MaxArraySize", 1001)))
    places = [create_run_dir(job.store, time.time()) for job in jobs]
    arrays: list[str] = []
    made: dict[str, RunPaths] = {}
    try:
        jobs = [replace(job, run_dir=paths.root) for job, paths in zip(jobs, places, strict=True)]
        environment = {**os.environ, **task.save_jobs(batch, jobs)}
        for first in range(0, len(jobs), most):
            part = places[first : first + most]
            for index, paths in enumerate(part):
                paths.meta.mkdir()
                (batch.root / f"{first}+{index}.txt").symlink_to(paths.job_log)
            ours = [f"--array=0-{len(part) - 1}{f'%{workers}' if workers else ''}"]
            ours += [f"--dependency=afterany:{arrays[-1]}"] if workers and arrays else []
            ours += [f"--chdir={batch.root}", f"--output={first}+%a.txt", "--open-mode=truncate"]
            command = ["sbatch", f"--job-name={Path(jobs[0].script or '').name}", *words, *ours]
            command += ["--export=ALL", "--hold", "--parsable"]
            said = slurm(
                *command, input=_script(batch, first), env=environment, timeout=_SUBMIT_SECONDS
            )
            arrays.append(said.split()[-1].partition(";")[0])
            made |= {f"{arrays[-1]}_{index}": paths for index, paths in enumerate(part)}
        for job, (slurm_job, paths) in zip(jobs, made.items(), strict=True):
            send(job.request, paths)
            save_record(paths, replace(job.record("queued"), job=slurm_job, job_owner=owner()))
            with contextlib.suppress(StoreError):  # then it is owed
                publish(paths.root)
        (batch.root / _IDS_FILE).write_text(" ".join([str(owner()), *made]))
        if "--hold" not in words:
            slurm("scontrol", "release", ",".join(arrays), timeout=_SUBMIT_SECONDS)
    except BaseException:
        with contextlib.suppress(SlurmError):
            if arrays:
                slurm("scancel", *arrays)
        for paths in places:
            shutil.rmtree(paths.root)
        raise
    return made


def _script(batch: Batch, first: int) -> str:
    """It holds nothing of the user's but a path. Without `exec`, no signal would reach us."""
    home = shlex.quote(str(Path(__file__).parents[3]))
    command = shlex.join([sys.executable, "-m", task.__name__, str(batch.root), str(first)])
    return f"#!/bin/sh\ncd {home} && exec {command}\n"


def _wait(
    made: Mapping[str, RunPaths], labels: Sequence[str], show: Callable[[], None] | None
) -> None:
    left, progress = dict(zip(made, labels, strict=True)), Progress(len(made))
    began = time.time()
    with contextlib.nullcontext() if show else progress.bar():
        while left:
            time.sleep(min(30, 0.5 + (time.time() - began) / 20))  # to spare the controller
            states = job_states(since=time.time())
            if show:
                show()
            if states is not None:
                for job in [job for job in left if states.get(job) not in ACTIVE]:
                    progress.ended(read_run(made[job].root), left.pop(job))
                progress.running(sum(states[job] == "RUNNING" for job in left))


def _follower(paths: RunPaths) -> Callable[[], None]:
    """Prints what the run's output has gained."""
    position, decoder = 0, codecs.getincrementaldecoder("utf-8")("replace")

    def show() -> None:
        nonlocal position
        with contextlib.suppress(OSError), paths.output.open("rb") as output:
            output.seek(position)
            print(decoder.decode(output.read()), end="", flush=True)
            position = output.tell()

    return show


def _clear_away(store: Store) -> None:
    """Remove the source of batches whose jobs are all over, whoever waited for them."""
    for file in store.work.glob(f"*/{_IDS_FILE}"):
        with contextlib.suppress(OSError, ValueError):
            whose, *jobs = file.read_text().split()
            states = job_states(since=file.stat().st_mtime) if whose == owner() else None
            if states is not None and not any(states.get(job) in ACTIVE for job in jobs):
                Batch(file.parent).remove()
