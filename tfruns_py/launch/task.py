"""One task of a Slurm job array, and how its job gets there."""

import base64
import os
import pickle
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.launch.batch import Batch
from tfruns_py.launch.job import Job
from tfruns_py.layout.paths import RunPaths
from tfruns_py.layout.secrets import mask, mask_command
from tfruns_py.rundir.record import save_record
from tfruns_py.rundir.slurm_jobs import current_job

_JOBS_FILE = "jobs.pickle"
_SECRETS_VARIABLE = "TFRUNS_JOB_SECRETS"


def save_jobs(batch: Batch, jobs: Sequence[Job]) -> dict[str, str]:
    """Secrets stay out of the file, and go in the environment variables that are returned."""
    secrets: dict[int, Any] = {}
    for job in jobs:
        mask(job.request._asdict(), lambda _, secret: secrets.setdefault(id(secret), secret))
        words = zip(job.command, mask_command(job.command), strict=True)
        secrets.update({id(word): word for word, masked in words if word != masked})

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: Any) -> str | None:
            return str(id(thing)) if id(thing) in secrets else None

    with (batch.root / _JOBS_FILE).open("wb") as file:
        Pickler(file).dump(list(jobs))
    return {_SECRETS_VARIABLE: base64.b64encode(pickle.dumps(secrets)).decode()}


def _load_jobs(batch: Batch) -> list[Job]:
    secrets = pickle.loads(base64.b64decode(os.environ.pop(_SECRETS_VARIABLE)))

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: str) -> Any:
            return secrets[int(key)]

    with (batch.root / _JOBS_FILE).open("rb") as file:
        return list(Unpickler(file).load())


def _main(batch: Batch, first: int) -> int:
    job = _load_jobs(batch)[first + int(os.environ["SLURM_ARRAY_TASK_ID"])]
    assert job.run_dir
    if run := batch.run(job):
        return run.status != "completed"
    record = replace(job.record("interrupted"), **current_job(), sizes={})
    message = f"It was not started. {batch.mistake}"
    save_record(RunPaths(job.run_dir), replace(record, end=record.start, error_message=message))
    return 1


if __name__ == "__main__":
    sys.exit(_main(Batch(Path(sys.argv[1])), int(sys.argv[2])))
