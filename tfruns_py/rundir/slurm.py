"""Asks Slurm about a run's job, and lets a requeued job find its run again.

A job's number is unique only on its cluster, so each job is kept with its owner, `user@cluster`.
`sacct` is never used, since many clusters do not have it.
"""

import contextlib
import getpass
import hashlib
import os
import re
import subprocess
import time
from functools import cache
from pathlib import Path
from typing import Any

from tfruns_py.common import RunPaths
from tfruns_py.errors import SlurmError
from tfruns_py.rundir.record import load_record

_WAITING = (
    "EXPEDITING",
    "PENDING",
    "REQUEUED",
    "REQUEUE_FED",
    "REQUEUE_HOLD",
    "RESV_DEL_HOLD",
    "SPECIAL_EXIT",
)
# New Slurm versions add states, so a job in any other state counts as alive.
_OVER = (
    "",  # forgotten
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
# Environment variables to unset: they could hide jobs, or send a command to another cluster.
_UNSET = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS")
_FRESH_SECONDS = 2
#: By owner: when Slurm was asked, when that answer expires, and the state of each job.
_listings: dict[str, tuple[float, float, dict[str, str] | None]] = {}


class JobState(str):
    """Slurm's name for a job's state. It is empty once Slurm has forgotten the job."""

    @property
    def is_waiting(self) -> bool:
        return self in _WAITING

    @property
    def is_over(self) -> bool:
        return self in _OVER


def call_slurm(
    program: str, *words: str, cluster: str | None = None, timeout: float = 10, **options: Any
) -> str:
    """Run one of Slurm's programs, for this machine's cluster unless another is named."""
    if cluster and cluster != _own_cluster():  # the option needs slurmdbd, which many lack
        words = (f"--clusters={cluster}", *words)
    options.setdefault("env", {n: v for n, v in os.environ.items() if not n.startswith(_UNSET)})
    try:
        done = subprocess.run(
            [program, *words], capture_output=True, errors="replace", timeout=timeout, **options
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"Cannot run Slurm's {program} on this machine: {error}") from None
    if done.returncode:
        raise SlurmError(done.stderr.strip() or f"{program} failed.")
    return str(done.stdout)


def slurm_configuration(cluster: str | None = None) -> dict[str, str]:
    output = call_slurm("scontrol", "show", "config", cluster=cluster)
    return dict(re.findall(r"^(\w+) *= *(.*)$", output, re.MULTILINE))


@cache
def _own_cluster() -> str | None:
    with contextlib.suppress(SlurmError):
        return os.environ.get("SLURM_CLUSTER_NAME") or slurm_configuration().get("ClusterName")
    return None


def job_owner(cluster: str | None = None) -> str | None:
    """Return `user@cluster`, by default for this machine's cluster. None without Slurm."""
    return _own_cluster() and f"{getpass.getuser()}@{cluster or _own_cluster()}"


def current_job() -> dict[str, Any]:
    """Return the `job` and `job_owner` of this process's Slurm job. Empty outside a job."""
    array = [os.environ.get(f"SLURM_ARRAY_{part}_ID", "") for part in ("JOB", "TASK")]
    job = "_".join(array) if all(array) else os.environ.get("SLURM_JOB_ID")
    return {"job": job, "job_owner": job_owner()} if job else {}


def job_state(job: str | None, owner: str | None, since: float) -> JobState | None:
    """Return a job's state, from a listing no older than `since`. None if Slurm cannot tell.

    `squeue` may hide other users' jobs, so it is asked only about this user's.
    """
    if not job or not owner or owner != job_owner(cluster := owner.rpartition("@")[2]):
        return None
    now = time.time()
    asked, fresh_until, states = _listings.get(owner, (0, 0, None))
    if now > fresh_until or (states is not None and asked < min(since, now)):
        try:
            rows = _squeue("--me", "--array", "--format=%i %A %T", cluster=cluster)
            # A part of a heterogeneous job is listed as 5+1, and knows itself as 6.
            states = {name: row[-1] for row in rows for name in row[:-1]}
            _listings[owner] = now, time.time() + _FRESH_SECONDS, states
        except SlurmError:  # a controller that is down is slow to fail, so ask less often
            states, _listings[owner] = None, (now, time.time() + 60, None)
    return None if states is None else JobState(states.get(job, ""))


def _squeue(*words: str, cluster: str | None = None) -> list[list[str]]:
    output = call_slurm("squeue", "--noheader", "--all", "--states=all", *words, cluster=cluster)
    return [line.split() for line in output.splitlines()]


def restart_count() -> int:
    """Return how often Slurm had restarted the current job when this process began."""
    return int(os.environ.get("SLURM_RESTART_COUNT") or 0)


def is_being_requeued() -> bool:
    """Whether Slurm is stopping the job that this process is in, and may start it again later."""
    with contextlib.suppress(SlurmError, LookupError, ValueError):
        columns = "--Format=RestartCnt,State,Requeue,PreemptTime:40"
        restarts, state, may_requeue, preempted = _squeue(
            f"--jobs={current_job()['job']}", columns
        )[0]
        # In a preempted job's grace time, Slurm has not yet requeued or cancelled it.
        is_in_grace = state == "RUNNING" and may_requeue == "1" and preempted != "N/A"
        return int(restarts) > restart_count() or is_in_grace
    return False


def last_words(paths: RunPaths) -> str:
    """Return the job log's last line: why Slurm stopped the job, or why the launcher failed."""
    with contextlib.suppress(OSError):
        line = paths.job_log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return re.sub(r".*\*\*\* (.*) \*\*\*", r"\1", line)[:300]
    return ""


class RequeueNote:
    """A file that says which run does this `work` in the current Slurm job. Unused outside one."""

    def __init__(self, folder: Path, *work: object) -> None:
        job, task = current_job().get("job"), os.environ.get("SLURM_PROCID")
        digest = hashlib.sha256(ascii((*work, task)).encode()).hexdigest()[:16]
        self._note = folder / "attempts" / f"{job}-{digest}" if job else None

    def earlier_run(self, store_root: Path) -> RunPaths | None:
        """Return the run that was doing the same work before the job was requeued, if any."""
        with contextlib.suppress(OSError, ValueError):
            if self._note:
                restarts, _, run_id = self._note.read_text().partition(" ")
                paths = RunPaths(store_root / Path(run_id).name)
                ran_here = load_record(paths).job == current_job()["job"]
                return paths if ran_here and restarts != str(restart_count()) else None
        return None

    def remember(self, paths: RunPaths) -> None:
        if self._note:
            self._note.parent.mkdir(parents=True, exist_ok=True)
            self._note.write_text(f"{restart_count()} {paths.id}")

    def forget(self) -> None:
        if self._note:
            self._note.unlink(missing_ok=True)
