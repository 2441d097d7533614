"""The runner that submits runs to Slurm, as the tasks of a job array.

Each array has a folder in the store's work folder, with a list of its runs, and a symlink for each
task's log. Secrets travel in the job's environment.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from tfruns_py.common import RunPaths, plain
from tfruns_py.display import counted, notice, warn
from tfruns_py.errors import SlurmError
from tfruns_py.rundir import (
    LIVE,
    call_slurm,
    current_record,
    job_owner,
    job_state,
    load_record,
    slurm_configuration,
)
from tfruns_py.runners.runner import RELAYED_SIGNALS, QueuedRun, hand_over
from tfruns_py.store import store_of

_RESERVED = ("array", "chdir", "error", "export", "open-mode", "output", "parsable", "wrap")
_SECRETS_VARIABLE = "TFRUNS_JOB_SECRETS"
_FOLDER_ENDING, _RUNS_FILE = ".slurm", "runs.json"
_SUBMIT_SECONDS = 120
_USUAL_ARRAY_SIZE = 1001


class Slurm:
    """`options` are sbatch's. Each task runs `python -m module`, and `limit` tasks run at once."""

    def __init__(self, options: Mapping[str, Any], module: str, limit: int | None = None) -> None:
        self._options, self._waits = _by_name(options), waits_for(options)
        self._options.pop("wait", None)
        self._words, self._module, self._limit = _as_words(self._options), module, limit
        #: The cluster that took the first array, if sbatch had a choice.
        self._cluster: str | None = None
        self._has_submitted = False

    def submit(self, runs: Sequence[QueuedRun]) -> list[Future[Any]]:
        """Submit the arrays on hold, record each run's task, and release them."""
        work, most = store_of(runs[0].run_dir).work, _array_limit(self._options)
        _clear_away(work)
        folders: list[Path] = []
        arrays: list[str] = []
        try:
            for first in range(0, len(runs), most):
                folders.append(work / f"{runs[first].token}{_FOLDER_ENDING}")
                arrays.append(self._hold(runs[first : first + most], folders[-1], arrays[-1:]))
            tasks = [f"{arrays[n // most]}_{n % most}" for n in range(len(runs))]
            owner = job_owner(self._cluster)
            starters = [{"job": task, "job_owner": owner, "waiter": None} for task in tasks]
            hand_over(runs, starters, self._waits)
            if "--hold" not in self._words:
                self._call("scontrol", "release", ",".join(arrays))
        except BaseException:
            with contextlib.suppress(SlurmError):
                if arrays:
                    self._call("scancel", *arrays)
            _remove(folders)
            raise
        if not self._has_submitted:
            where = " ".join(arrays) + (f" on {self._cluster}" if self._cluster else "")
            notice(f"Submitted {counted(len(runs), 'run')} as Slurm job {where}.")
        self._has_submitted = True
        if not self._waits:
            return []
        futures = {task: Future[Any]() for task in tasks}
        threading.Thread(target=_follow, args=[futures, owner, folders], daemon=True).start()
        return list(futures.values())

    def _hold(self, runs: Sequence[QueuedRun], folder: Path, after: list[str]) -> str:
        """Submit one job array on hold, and return its number."""
        secrets = list({run.secrets for run in runs})
        folder.mkdir(parents=True)
        listing = [[str(run.run_dir), run.token, secrets.index(run.secrets)] for run in runs]
        (folder / _RUNS_FILE).write_text(json.dumps(listing))
        for index, run in enumerate(runs):
            run.paths.job_log.unlink(missing_ok=True)  # the log of an earlier attempt
            (folder / f"{index}.txt").symlink_to(run.paths.job_log)
        ours = [f"--array=0-{len(runs) - 1}{f'%{self._limit}' if self._limit else ''}"]
        ours += [f"--dependency=afterany:{array}" for array in after if self._limit]
        ours += [f"--clusters={self._cluster}"] if self._cluster else []
        ours += [f"--chdir={folder}", "--output=%a.txt", "--open-mode=truncate"]
        ours += ["--export=ALL", "--hold", "--parsable"]
        name = Path(load_record(runs[0].paths).script or "").name
        said = call_slurm(
            *("sbatch", f"--job-name={name}", *self._words, *ours),
            input=_batch_script(self._module, folder),
            env={**os.environ, _SECRETS_VARIABLE: json.dumps(secrets)},
            timeout=_SUBMIT_SECONDS,
        )
        array, _, cluster = said.split()[-1].partition(";")
        self._cluster = cluster or None
        return array

    def _call(self, *command: str) -> None:
        call_slurm(*command, cluster=self._cluster, timeout=_SUBMIT_SECONDS)


def run_of_this_task(folder: Path) -> QueuedRun:
    """On a node: the run that this task is to execute, given the folder of its array."""
    listing = json.loads((folder / _RUNS_FILE).read_bytes())
    run_dir, token, place = listing[int(os.environ["SLURM_ARRAY_TASK_ID"])]
    return QueuedRun(Path(run_dir), token, json.loads(os.environ.pop(_SECRETS_VARIABLE))[place])


def _follow(futures: Mapping[str, Future[Any]], owner: str | None, folders: list[Path]) -> None:
    """Finish each task's future once Slurm says that the task is over."""
    began, left = time.time(), dict(futures)
    while left:
        time.sleep(min(30, 0.5 + (time.time() - began) / 20))  # to spare the controller
        now, over = time.time(), []
        for task, future in list(left.items()):
            state = job_state(task, owner, now)
            if state is not None and state.is_over:
                over.append(left.pop(task))
            elif state == "RUNNING" and not future.running():
                future.set_running_or_notify_cancel()
        _remove([] if left else folders)
        for future in over:
            future.set_result(None)


def waits_for(options: Mapping[str, Any]) -> bool:
    """Whether these sbatch options let the submitting process wait for its jobs."""
    return bool(_by_name(options).get("wait", True))


def _by_name(options: Mapping[str, Any]) -> dict[str, Any]:
    return {str(name).strip("-").replace("_", "-"): v for name, v in plain(options).items()}


def _as_words(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in {"signal": os.environ.get("SBATCH_SIGNAL") or None, **options}.items():
        if name in _RESERVED or not re.fullmatch(r"[a-z][a-z-]+", name):
            raise SlurmError(
                f"{name!r} cannot be given to Slurm. Use sbatch's long options, other than"
                f" {', '.join(_RESERVED)}."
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
        with contextlib.suppress(SlurmError):  # sbatch skips that cluster, or reports the error
            found = slurm_configuration(None if cluster == "all" else cluster)
            limits += re.findall(r"(?i)max_array_tasks=(\d+)", found.get("SchedulerParameters", ""))
            limits.append(found.get("MaxArraySize", _USUAL_ARRAY_SIZE))
    return max(1, min(map(int, limits), default=_USUAL_ARRAY_SIZE))


def _batch_script(module: str, folder: Path) -> str:
    """The script for sbatch. It uses `exec`, or no signal would reach the launcher."""
    home = shlex.quote(str(Path(__file__).parents[2]))
    command = shlex.join([sys.executable, "-m", module, str(folder)])
    return f"#!/bin/sh\ncd {home} && exec {command}\n"


def _clear_away(work: Path) -> None:
    """Remove the folders of arrays that nobody waited for, once all their runs are over."""
    for file in work.glob(f"*{_FOLDER_ENDING}/{_RUNS_FILE}"):
        with contextlib.suppress(OSError, ValueError):
            runs = (RunPaths(Path(run_dir)) for run_dir, *_ in json.loads(file.read_bytes()))
            if not any(run.record.exists() and current_record(run).status in LIVE for run in runs):
                _remove([file.parent])


def _remove(folders: Sequence[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
