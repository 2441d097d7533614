"""The one way to start a run, in three steps.

1. `prepare` makes the run's directory, with its `job`. `rerunning` and `resuming` make that job
   from a `saved_job`.
2. `submit` hands that directory to a runner.
3. `execute` takes the run through its life, with `watch`, `process` and `ending`.

`train` and `block` have the public functions. `control` stops runs or waits for them.
`messenger` notifies the user when they have ended.
"""

from tfruns_py.launch.control import (
    follow_output,
    stop_selection,
    to_wait_for_in,
    wait_for_selection,
)
from tfruns_py.launch.ending import results_of
from tfruns_py.launch.execute import Outcome
from tfruns_py.launch.job import (
    Capture,
    FlagsGiven,
    Job,
    Options,
    Script,
    build_environment,
    given_flags,
    make_job,
    options_from,
    refuse_on_windows,
)
from tfruns_py.launch.messenger import SweepFacts, message_about
from tfruns_py.launch.prepare import (
    as_evaluation,
    building_on,
    change_job,
    evaluated,
    prepare_run,
    with_files_of,
    withdraw,
    withdrawn_on_error,
    writing_to_store,
)
from tfruns_py.launch.process.script import relay_to_all, signal_handlers
from tfruns_py.launch.submit import Placement, going_on_after_ctrl_c, sweep_runner
from tfruns_py.launch.sweep_notes import SweepNotes
from tfruns_py.launch.train import Repeat, start_attempt, start_job, start_reruns
