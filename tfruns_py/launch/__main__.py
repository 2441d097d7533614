"""The program of a Slurm task: executes the run that has this task's index in the job array."""

import contextlib
import sys
from pathlib import Path

from tfruns_py.collect import give_job_back
from tfruns_py.launch.execute import execute
from tfruns_py.launch.process.script import signal_handlers
from tfruns_py.rundir import current_job, load_record, restart_count
from tfruns_py.runners import WARNING_SIGNALS, run_of_this_task

run = run_of_this_task(Path(sys.argv[1]))
if restart_count() and load_record(run.paths).job == current_job()["job"]:
    with contextlib.suppress(FileNotFoundError):  # the last attempt has already returned the job
        give_job_back(run.paths)
# Slurm's warning of the time limit may come when there is no script to pass it on to.
with signal_handlers(dict.fromkeys(WARNING_SIGNALS, lambda *_: None)):
    outcome = execute(run, {})
sys.exit(not outcome or outcome.run.status not in ("completed", "pruned"))
