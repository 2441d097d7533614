"""Finding a run again when Slurm restarts the user's own batch script."""

import hashlib
import os
from pathlib import Path

from tfruns_py.launch.job import Job
from tfruns_py.layout.paths import RunPaths
from tfruns_py.layout.secrets import mask, mask_command
from tfruns_py.rundir.slurm_jobs import current_job


def remember_attempt(job: Job, paths: RunPaths) -> None:
    if note := _note(job):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(f"{_restarts()} {paths.id}")


def forget_attempt(job: Job) -> None:
    if note := _note(job):
        note.unlink(missing_ok=True)


def earlier_attempt(job: Job) -> Path | None:
    """The run that did the same before this job was requeued, if that was cut short."""
    note = _note(job)
    if not note or not note.exists():
        return None
    restarts, _, run_id = note.read_text().partition(" ")
    paths = RunPaths(job.store.root / Path(run_id).name)
    return paths.root if restarts != _restarts() and paths.record.exists() else None


def _note(job: Job) -> Path | None:
    if not (slurm_job := current_job().get("job")):
        return None
    work = mask_command(job.command), mask(job.request.flags), os.environ.get("SLURM_PROCID")
    digest = hashlib.sha256(ascii(work).encode()).hexdigest()[:16]
    return job.store.work / "attempts" / f"{slurm_job}-{digest}"


def _restarts() -> str:
    return os.environ.get("SLURM_RESTART_COUNT", "0")
