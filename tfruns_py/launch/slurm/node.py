"""What a task of a Slurm job array runs on its node: the job that has the task's number."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from tfruns_py.common import RunPaths
from tfruns_py.launch.batch import Batch
from tfruns_py.launch.job import Job, load_job
from tfruns_py.launch.later.attempts import continued
from tfruns_py.launch.process.script import handling
from tfruns_py.launch.process.watchdog import WARNING_SIGNALS
from tfruns_py.rundir import STOPPED, current_job, save_record


def run_on_node(batch: Batch, job: Job) -> int:
    """Returns the task's exit code."""
    assert job.run_dir
    # Slurm's warning of the time limit may come when there is no script to pass it on to.
    with handling(dict.fromkeys(WARNING_SIGNALS, lambda *_: None)):
        if run := batch.run(job):
            return run.status not in ("completed", "pruned")
    message = f"It was not started. {batch.mistake or STOPPED}"
    record = replace(job.record("interrupted"), **current_job(), sizes={})
    record = replace(record, end=record.start, error_message=message)
    paths = RunPaths(Path(job.run_dir))
    save_record(paths, continued(paths, record))
    return 1


if __name__ == "__main__":
    jobs_file, index = Path(sys.argv[1]), int(os.environ["SLURM_ARRAY_TASK_ID"])
    sys.exit(run_on_node(Batch(jobs_file.parent), load_job(jobs_file, index)))
