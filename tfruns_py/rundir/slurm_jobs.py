"""What Slurm says of a run's job. `sacct` is never asked, since many clusters have none."""

import contextlib
import getpass
import os
import re
import subprocess
import time
from functools import cache
from typing import Any

from tfruns_py.errors import SlurmError
from tfruns_py.layout.paths import RunPaths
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


def slurm(*command: str, timeout: float = 10, **options: Any) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=timeout, check=False, **options
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"Cannot run Slurm's {command[0]} on this machine: {error}") from None
    if done.returncode:
        raise SlurmError(done.stderr.strip() or f"{command[0]} failed.")
    return str(done.stdout)


def configuration() -> dict[str, str]:
    return dict(re.findall(r"^(\w+) *= *(.*)$", slurm("scontrol", "show", "config"), re.MULTILINE))


@cache
def owner() -> str | None:
    """Only of this user's jobs on this cluster can we be sure that `squeue` lists them."""
    with contextlib.suppress(SlurmError):
        cluster = os.environ.get("SLURM_CLUSTER_NAME") or configuration().get("ClusterName")
        return f"{getpass.getuser()}@{cluster}"
    return None


def current_job() -> dict[str, Any]:
    """For the `Record` of a run in this process."""
    array = [os.environ.get(f"SLURM_ARRAY_{part}_ID", "") for part in ("JOB", "TASK")]
    job = "_".join(array) if all(array) else os.environ.get("SLURM_JOB_ID")
    return {"job": job, "job_owner": owner()} if job else {}


def job_states(since: float = 0) -> dict[str, str] | None:
    """This user's jobs, as of a moment ago but not before `since`. None if Slurm does not say."""
    global _listing
    if _listing[0] < max(time.time() - _FRESH_SECONDS, min(since, time.time())):
        asked, options = time.time(), ["--noheader", "--all", "--array", "--states=all"]
        filters = [name for name in os.environ if name.startswith("SQUEUE_")]
        unfiltered = {name: value for name, value in os.environ.items() if name not in filters}
        try:
            lines = slurm("squeue", *options, "--me", "--format=%i %T", env=unfiltered)
            _listing = asked, dict(re.findall(r"^(\S+) (\S+)$", lines, re.MULTILINE))
        except SlurmError:
            _listing = time.time() + 60, None  # a controller that is down takes long to say so
    return _listing[1]


def job_state(record: Record) -> str | None:
    """Empty for a job that Slurm has forgotten, and None where it cannot be asked."""
    if not record.job or not record.job_owner or record.job_owner != owner():
        return None
    states = job_states(since=record.start or 0)
    return None if states is None else states.get(record.job, "")


def last_words(paths: RunPaths) -> str:
    """Why Slurm stopped the job, or why our launcher could not start in it."""
    with contextlib.suppress(OSError):
        line = paths.job_log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return re.sub(r".*\*\*\* (.*) \*\*\*", r"\1", line)[:300]
    return ""
