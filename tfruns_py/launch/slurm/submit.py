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

from tfruns_py.common import RunPaths, plain
from tfruns_py.display import counted, notice, warn
from tfruns_py.errors import SlurmError
from tfruns_py.launch.batch import Batch
from tfruns_py.launch.job import Job, save_jobs
from tfruns_py.launch.process.watchdog import RELAYED_SIGNALS
from tfruns_py.launch.waiting import record_queued
from tfruns_py.query import Run, read_run
from tfruns_py.rundir import call_slurm, job_owner, job_state, slurm_configuration

if TYPE_CHECKING:
    from tfruns_py.launch.sweep import Trial

_OURS = ("array", "chdir", "error", "export", "open-mode", "output", "parsable", "wrap")
_IDS_FILE = "slurm-jobs"
_SUBMIT_SECONDS = 120
_USUAL_ARRAY_SIZE = 1001


class SlurmRunner:
    """A sweep's `Runner`. Ctrl-C or logging out ends only the waiting, and not the jobs.

    It submits all its jobs at once or, `in_turn`, takes a new one as each of `workers` ends.
    """

    def __init__(
        self,
        batch: Batch,
        options: Mapping[str, Any],
        workers: int | None,
        echo: bool = False,
        in_turn: bool = False,
    ) -> None:
        self.echoes, self.running = echo, 0
        self._batch, self._workers, self._began = batch, workers, time.time()
        self._options, self._waits, self._in_turn = _by_name(options), waits_for(options), in_turn
        self._options.pop("wait", None)
        self._tasks: list[str] = []
        self._unsent: dict[int, Job] = {}
        #: Each unfinished trial's Slurm job and run.
        self._sent: dict[int, tuple[str, RunPaths]] = {}
        #: The numbers of the job arrays, and their cluster if sbatch had a choice.
        self._arrays: list[str] = []
        self._cluster: str | None = None
        self._shown, self._decoder = 0, codecs.getincrementaldecoder("utf-8")("replace")

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if arrays := sorted({job.partition("_")[0] for job, _ in self._sent.values()}):
                where = [f"--clusters={self._cluster}"] if self._cluster else []
                notice(f"The job goes on. To stop it: scancel {' '.join(where + arrays)}")
            raise
        finally:
            if not self._arrays:
                self._batch.remove()
            elif self._in_turn:
                self._list_tasks()
        _clear_away(self._batch.root.parent)

    def has_room(self) -> bool:
        return not self._in_turn or len(self._sent) + len(self._unsent) < (self._workers or 1)

    def start(self, trial: "Trial", job: Job) -> None:
        self._unsent[trial.number] = job

    def run_dirs(self) -> dict[int, Path]:
        return {number: paths.root for number, (_, paths) in self._sent.items()}

    def wait(self) -> dict[int, Run | None]:
        if self._unsent:
            sent = self._submit(list(self._unsent.values()))
            self._sent |= zip(self._unsent, sent, strict=True)
            self._unsent = {}
            where = " ".join(self._arrays) + (f" on {self._cluster}" if self._cluster else "")
            if len(sent) == len(self._tasks):
                notice(f"Submitted {counted(len(sent), 'run')} as Slurm job {where}.")
        over = self._poll() if self._waits else list(self._sent)
        return {number: read_run(self._sent.pop(number)[1].root) for number in over}

    def _poll(self) -> list[int]:
        time.sleep(min(30, 0.5 + (time.time() - self._began) / 20))  # to spare the controller
        now, owner = time.time(), job_owner(self._cluster)
        states = {number: job_state(job, owner, now) for number, (job, _) in self._sent.items()}
        for _, paths in self._sent.values() if self.echoes else ():
            with contextlib.suppress(OSError), paths.output.open("rb") as output:
                output.seek(self._shown)
                print(self._decoder.decode(output.read()), end="", flush=True)
                self._shown = output.tell()
        self.running = sum(state == "RUNNING" for state in states.values())
        return [number for number, state in states.items() if state is not None and state.is_over]

    def _submit(self, jobs: Sequence[Job]) -> list[tuple[str, RunPaths]]:
        """Submit the jobs on hold, record their runs as queued, and release them."""
        words, most = _as_words(self._options), _array_limit(self._options)
        places = [job.make_run_dir() for job in jobs]
        new = [paths for paths, job in zip(places, jobs, strict=True) if not job.run_dir]
        jobs = [replace(job, run_dir=str(at.root)) for job, at in zip(jobs, places, strict=True)]
        earlier, before = len(self._arrays), len(self._tasks)
        try:
            tasks = [
                task
                for first in range(0, len(jobs), most)
                for task in self._hold_array(jobs[first : first + most], before + first, words)
            ]
            owner = job_owner(self._cluster)
            record_queued(jobs, places, ({"job": task, "job_owner": owner} for task in tasks))
            self._tasks += tasks
            if not self._in_turn:
                self._list_tasks()
            if "--hold" not in words:
                self._call("scontrol", "release", ",".join(self._arrays[earlier:]))
        except BaseException:
            with contextlib.suppress(SlurmError):
                if self._arrays[earlier:]:
                    self._call("scancel", *self._arrays[earlier:])
            del self._arrays[earlier:]
            for paths in new:
                shutil.rmtree(paths.root)
            raise
        return list(zip(tasks, places, strict=True))

    def _list_tasks(self) -> None:
        """Say that these are all the batch's tasks, so its source may go once they are over."""
        owner = str(job_owner(self._cluster))
        (self._batch.root / _IDS_FILE).write_text(" ".join([owner, *self._tasks]))

    def _hold_array(self, jobs: Sequence[Job], first: int, words: list[str]) -> list[str]:
        """Submit one job array on hold, and return its tasks' ids."""
        root, workers = self._batch.root, None if self._in_turn else self._workers
        file = root / f"{first}.json"
        environment = {**os.environ, **save_jobs(file, jobs)}
        for index, job in enumerate(jobs):
            paths = RunPaths(Path(str(job.run_dir)))
            paths.meta.mkdir(exist_ok=True)
            if job.is_resumed:  # what its earlier attempts printed is not this job's
                paths.job_log.unlink(missing_ok=True)
                self._shown = paths.output.stat().st_size if paths.output.exists() else 0
            (root / f"{first}+{index}.txt").symlink_to(paths.job_log)
        ours = [f"--array=0-{len(jobs) - 1}{f'%{workers}' if workers else ''}"]
        ours += [f"--dependency=afterany:{self._arrays[-1]}"] if workers and self._arrays else []
        ours += [f"--clusters={self._cluster}"] if self._cluster else []
        ours += [f"--chdir={root}", f"--output={first}+%a.txt", "--open-mode=truncate"]
        ours += ["--export=ALL", "--hold", "--parsable"]
        command = ["sbatch", f"--job-name={Path(jobs[0].script or '').name}", *words, *ours]
        said = call_slurm(*command, input=_script(file), env=environment, timeout=_SUBMIT_SECONDS)
        array, _, cluster = said.split()[-1].partition(";")
        self._arrays, self._cluster = [*self._arrays, array], cluster or None
        return [f"{array}_{index}" for index in range(len(jobs))]

    def _call(self, *command: str) -> None:
        call_slurm(*command, cluster=self._cluster, timeout=_SUBMIT_SECONDS)


def waits_for(options: Mapping[str, Any]) -> bool:
    """Whether the submitter waits for jobs that have these options."""
    return bool(_by_name(options).get("wait", True))


def _by_name(options: Mapping[str, Any]) -> dict[str, Any]:
    return {str(name).strip("-").replace("_", "-"): v for name, v in plain(options).items()}


def _as_words(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in {"signal": os.environ.get("SBATCH_SIGNAL") or None, **options}.items():
        if name in _OURS or not re.fullmatch(r"[a-z][a-z-]+", name):
            raise SlurmError(
                f"{name!r} cannot be given to Slurm. Use sbatch's long options, other than"
                f" {', '.join(_OURS)}."
            )
        if value is not None and value is not False:
            text = _for_the_launcher(_text(value)) if name == "signal" else _text(value)
            words.append(f"--{name}" if value is True else f"--{name}={text}")
    return words


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _for_the_launcher(signal: str) -> str:
    """Add `B:` to a value of `--signal`, or Slurm would signal only what `srun` starts."""
    prefix, _, rest = signal.upper().rpartition(":")
    name = rest.partition("@")[0].removeprefix("SIG")
    if any(name in (number.name.removeprefix("SIG"), f"{number:d}") for number in RELAYED_SIGNALS):
        return f"{prefix.replace('B', '')}B:{rest}"
    warn(f"The signal {name} is not passed on to the script. Use USR1 or USR2.")
    return signal


def _array_limit(options: Mapping[str, Any]) -> int:
    """The most tasks that an array may have, on whichever cluster sbatch chooses."""
    given = [options.get("clusters"), options.get("cluster")]
    given += map(os.environ.get, ["SBATCH_CLUSTERS", "SLURM_CLUSTERS"])
    limits = []
    for cluster in _text(next(filter(None, given), "")).split(","):
        with contextlib.suppress(SlurmError):  # sbatch will pass over that cluster, or say why not
            found = slurm_configuration(None if cluster == "all" else cluster)
            limits += re.findall(r"(?i)max_array_tasks=(\d+)", found.get("SchedulerParameters", ""))
            limits.append(found.get("MaxArraySize", _USUAL_ARRAY_SIZE))
    return max(1, min(map(int, limits), default=_USUAL_ARRAY_SIZE))


def _script(jobs_file: Path) -> str:
    """The batch script. It uses `exec`, or no signal would reach the launcher."""
    home = shlex.quote(str(Path(__file__).parents[3]))
    quiet = "-Wignore::RuntimeWarning:runpy"  # which would say that the package imports the module
    command = shlex.join([sys.executable, quiet, "-m", f"{__package__}.node", str(jobs_file)])
    return f"#!/bin/sh\ncd {home} && exec {command}\n"


def _clear_away(work: Path) -> None:
    """Remove the source of batches whose jobs are all over, whoever waited for them."""
    for file in work.glob(f"*/{_IDS_FILE}"):
        with contextlib.suppress(OSError, ValueError):
            owner, *jobs = file.read_text().split()
            since = file.stat().st_mtime
            states = (job_state(job, owner, since) for job in jobs)
            if all(state is not None and state.is_over for state in states):
                Batch(file.parent).remove()
