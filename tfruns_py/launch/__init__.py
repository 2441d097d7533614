"""Starts a script and watches it. It offers `train`, `start_run`, `rerun` and `resume_run`.

Each of them makes a `Job`, and `lifecycle` takes that through a run's life, with `process` for the
script's process, `observed` for what is seen from outside it, and `closing` for its end.
`sweep` runs many jobs, `slurm` sends them away, and `background` detaches and queues them.
`control` stops or awaits runs, whoever started them.
`later` is for what goes on from a run that has ended.
"""

from tfruns_py.launch.control import follow_output, stop_runs, stop_selection, wait_for_selection
from tfruns_py.launch.job import Job, build_environment, given_flags, make_job
from tfruns_py.launch.later.attempts import taken_over
from tfruns_py.launch.later.building import building_on
from tfruns_py.launch.lifecycle import run_job
from tfruns_py.launch.rerun import run_again
from tfruns_py.launch.resume import resume_job
from tfruns_py.launch.train import send_away
