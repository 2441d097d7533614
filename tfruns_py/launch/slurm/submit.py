"""Submits jobs to Slurm as a job array, and waits for their runs."""

import codecs
import contextlib
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.display import counted, notice
from tfruns_py.errors import SlurmError, StoreError
from tfruns_py.launch.batch import Batch
from tfruns_py.launch.job import Job, save_jobs
from tfruns_py.layout import RunPaths, plain, send_request
from tfruns_py.query import Run, read_run
from tfruns_py.rundir import (
    ACTIVE,
    call_slurm,
    job_owner,
    job_states,
    save_record,
    slurm_configuration,
)

if TYPE_CHECKING:
    from tfruns_py.launch.sweep import Trial

_OURS = ("array", "chdir", "error", "export", "open-mode", "output", "parsable", "wrap")
_IDS_FILE = "slurm-jobs"
_SUBMIT_SECONDS = 120


class SlurmRunner:
    """A sweep's `Runner`. Ctrl-C or logging out ends only the waiting, and not the jobs."""

    def __init__(
        self, batch: Batch, options: Mapping[str, Any], workers: int | None, echo: bool = False
    ) -> None:
        self.echoes, self.running = echo, 0
        self._batch, self._workers, self._began = batch, workers, time.time()
        self._options = {str(n).strip("-").replace("_", "-"): v for n, v in plain(options).items()}
        self._waits = self._options.pop("wait", True)
        self._unsent: dict[int, Job] = {}
        #: Each unfinished trial's Slurm job and run.
        self._sent: dict[int, tuple[str, RunPaths]] = {}
        self._arrays = ""
        self._shown, self._decoder = 0, codecs.getincrementaldecoder("utf-8")("replace")

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self._arrays:
                notice(f"The job goes on. To stop it: scancel {self._arrays}")
            raise
        finally:
            if not self._arrays:
                self._batch.remove()
        _clear_away(self._batch.root.parent)

    def has_room(self) -> bool:
        return True

    def start(self, trial: "Trial", job: Job) -> None:
        self._unsent[trial.number] = job

    def wait(self) -> dict[int, Run | None]:
        if self._unsent:
            jobs, words = list(self._unsent.values()), _as_words(self._options)
            made = _submit(self._batch, jobs, words, self._workers)
            self._sent, self._unsent = dict(zip(self._unsent, made.items(), strict=True)), {}
            self._arrays = " ".join(dict.fromkeys(job.partition("_")[0] for job in made))
            notice(f"Submitted {counted(len(made), 'run')} as Slurm job {self._arrays}.")
        over = self._poll() if self._waits else list(self._sent)
        return {number: read_run(self._sent.pop(number)[1].root) for number in over}

    def _poll(self) -> list[int]:
        time.sleep(min(30, 0.5 + (time.time() - self._began) / 20))  # to spare the controller
        states = job_states(since=time.time())
        for _, paths in self._sent.values() if self.echoes else ():
            with contextlib.suppress(OSError), paths.output.open("rb") as output:
                output.seek(self._shown)
                print(self._decoder.decode(output.read()), end="", flush=True)
                self._shown = output.tell()
        if states is None:
            return []
        self.running = sum(states.get(job) == "RUNNING" for job, _ in self._sent.values())
        return [number for number, (job, _) in self._sent.items() if states.get(job) not in ACTIVE]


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
    """Submit the jobs on hold, record their runs as queued, and release them.

    Returns each run by its Slurm job.
    """
    most = max(1, int(slurm_configuration().get("MaxArraySize", 1001)))
    places = [job.store.new_run_dir(time.time()) for job in jobs]
    arrays: list[str] = []
    made: dict[str, RunPaths] = {}
    try:
        jobs = [replace(job, run_dir=str(at.root)) for job, at in zip(jobs, places, strict=True)]
        for first in range(0, len(jobs), most):
            part, file = places[first : first + most], batch.root / f"{first}.json"
            environment = {**os.environ, **save_jobs(file, jobs[first : first + most])}
            for index, paths in enumerate(part):
                paths.meta.mkdir()
                (batch.root / f"{first}+{index}.txt").symlink_to(paths.job_log)
            ours = [f"--array=0-{len(part) - 1}{f'%{workers}' if workers else ''}"]
            ours += [f"--dependency=afterany:{arrays[-1]}"] if workers and arrays else []
            ours += [f"--chdir={batch.root}", f"--output={first}+%a.txt", "--open-mode=truncate"]
            command = ["sbatch", f"--job-name={Path(jobs[0].script or '').name}", *words, *ours]
            command += ["--export=ALL", "--hold", "--parsable"]
            said = call_slurm(
                *command, input=_script(file), env=environment, timeout=_SUBMIT_SECONDS
            )
            arrays.append(said.split()[-1].partition(";")[0])
            made |= {f"{arrays[-1]}_{index}": paths for index, paths in enumerate(part)}
        for job, (slurm_job, paths) in zip(jobs, made.items(), strict=True):
            send_request(job.request, paths)
            save_record(paths, replace(job.record("queued"), job=slurm_job, job_owner=job_owner()))
            with contextlib.suppress(StoreError):  # then it is owed
                job.store.publish(paths.root)
        (batch.root / _IDS_FILE).write_text(" ".join([str(job_owner()), *made]))
        if "--hold" not in words:
            call_slurm("scontrol", "release", ",".join(arrays), timeout=_SUBMIT_SECONDS)
    except BaseException:
        with contextlib.suppress(SlurmError):
            if arrays:
                call_slurm("scancel", *arrays)
        for paths in places:
            shutil.rmtree(paths.root)
        raise
    return made


def _script(jobs_file: Path) -> str:
    """The batch script. It uses `exec`, or no signal would reach the launcher."""
    home = shlex.quote(str(Path(__file__).parents[3]))
    command = shlex.join([sys.executable, "-m", f"{__package__}.node", str(jobs_file)])
    return f"#!/bin/sh\ncd {home} && exec {command}\n"


def _clear_away(work: Path) -> None:
    """Remove the source of batches whose jobs are all over, whoever waited for them."""
    for file in work.glob(f"*/{_IDS_FILE}"):
        with contextlib.suppress(OSError, ValueError):
            whose, *jobs = file.read_text().split()
            states = job_states(since=file.stat().st_mtime) if whose == job_owner() else None
            if states is not None and not any(states.get(job) in ACTIVE for job in jobs):
                Batch(file.parent).remove()
