"""What Slurm says of a run's job, and how a requeued job finds its run again.

`sacct` is never asked, since many clusters have none.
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

from tfruns_py.errors import SlurmError
from tfruns_py.layout import RunPaths
from tfruns_py.rundir.record import Record

WAITING = ("PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
ACTIVE = (
    *WAITING,
    "COMPLETING",
    "CONFIGURING",
    "RESIZING",
    "RUNNING",
    "SIGNALING",
    "STAGE_OUT",
    "STOPPED",
    "SUSPENDED",
)
_FRESH_SECONDS = 2
_listing: tuple[float, dict[str, str] | None] = (0, None)


def call_slurm(*command: str, timeout: float = 10, **options: Any) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=timeout, check=False, **options
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"Cannot run Slurm's {command[0]} on this machine: {error}") from None
    if done.returncode:
        raise SlurmError(done.stderr.strip() or f"{command[0]} failed.")
    return str(done.stdout)


def slurm_configuration() -> dict[str, str]:
    return dict(
        re.findall(r"^(\w+) *= *(.*)$", call_slurm("scontrol", "show", "config"), re.MULTILINE)
    )


@cache
def job_owner() -> str | None:
    """This `user@cluster`. `squeue` is sure to list only the jobs that have this owner."""
    with contextlib.suppress(SlurmError):
        cluster = os.environ.get("SLURM_CLUSTER_NAME") or slurm_configuration().get("ClusterName")
        return f"{getpass.getuser()}@{cluster}"
    return None


def current_job() -> dict[str, Any]:
    """The fields of a `Record` that name the Slurm job which this process is in."""
    array = [os.environ.get(f"SLURM_ARRAY_{part}_ID", "") for part in ("JOB", "TASK")]
    job = "_".join(array) if all(array) else os.environ.get("SLURM_JOB_ID")
    return {"job": job, "job_owner": job_owner()} if job else {}


def job_states(since: float = 0) -> dict[str, str] | None:
    """This user's jobs, as of a moment ago but not before `since`. None if Slurm does not say."""
    global _listing
    if _listing[0] < max(time.time() - _FRESH_SECONDS, min(since, time.time())):
        asked, options = time.time(), ["--noheader", "--all", "--array", "--states=all"]
        filters = [name for name in os.environ if name.startswith("SQUEUE_")]
        unfiltered = {name: value for name, value in os.environ.items() if name not in filters}
        try:
            lines = call_slurm("squeue", *options, "--me", "--format=%i %T", env=unfiltered)
            _listing = asked, dict(re.findall(r"^(\S+) (\S+)$", lines, re.MULTILINE))
        except SlurmError:
            _listing = time.time() + 60, None  # a controller that is down takes long to say so
    return _listing[1]


def job_state(record: Record) -> str | None:
    """Slurm's word for a run's job. Empty if it is forgotten, and None if we cannot ask."""
    if not record.job or not record.job_owner or record.job_owner != job_owner():
        return None
    states = job_states(since=record.start or 0)
    return None if states is None else states.get(record.job, "")


def restart_count() -> int:
    """How many times Slurm had restarted the job that this process is in, when it began."""
    return int(os.environ.get("SLURM_RESTART_COUNT") or 0)


def is_being_requeued() -> bool:
    """Whether Slurm is stopping the job that this process is in, to start it again later."""
    with contextlib.suppress(SlurmError, KeyError):
        said = call_slurm("scontrol", "show", "job", current_job()["job"])
        return any(int(n) > restart_count() for n in re.findall(r"\bRestarts=(\d+)", said)[:1])
    return False


def last_words(paths: RunPaths) -> str:
    """Why Slurm stopped the job, or why our launcher could not start in it."""
    with contextlib.suppress(OSError):
        line = paths.job_log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return re.sub(r".*\*\*\* (.*) \*\*\*", r"\1", line)[:300]
    return ""


class Attempt:
    """A note in `folder` of which run does this work in the current Slurm job, if there is one."""

    def __init__(self, folder: Path, *work: object) -> None:
        job, task = current_job().get("job"), os.environ.get("SLURM_PROCID")
        digest = hashlib.sha256(ascii((*work, task)).encode()).hexdigest()[:16]
        self._note = folder / "attempts" / f"{job}-{digest}" if job else None

    def earlier_run(self, store_root: Path) -> Path | None:
        """The run that did the same before the job was requeued, if that was cut short."""
        if not self._note or not self._note.exists():
            return None
        restarts, _, run_id = self._note.read_text().partition(" ")
        paths = RunPaths(store_root / Path(run_id).name)
        return paths.root if restarts != str(restart_count()) and paths.record.exists() else None

    def remember(self, paths: RunPaths) -> None:
        if self._note:
            self._note.parent.mkdir(parents=True, exist_ok=True)
            self._note.write_text(f"{restart_count()} {paths.id}")

    def forget(self) -> None:
        if self._note:
            self._note.unlink(missing_ok=True)
