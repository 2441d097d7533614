"""Records what is added to a run from outside its script. It starts no script itself.

While the script runs, it records the `output`, the load of the `machine` and the `inner_runs`.
`files` has what the script reads and writes, and `closing` gathers all this when the script ends.
`attempts` handles resumed runs, `evaluations` adds later results to a run, and `command_secrets`
finds the secrets in a command.
"""

from tfruns_py.collect.attempts import (
    back_up,
    clear_hidden_runs,
    continued,
    drop_backup,
    end_attempt,
    has_backup,
    last_attempt,
    places_of_attempt,
    restore_backup,
    run_lock,
    say_where,
)
from tfruns_py.collect.closing import (
    call_off,
    clear_notes,
    clear_unsearched,
    close_abandoned,
    close_and_publish,
    gather,
    gather_abandoned,
    gather_for_launcher,
    give_job_back,
    note_open,
    take_job,
)
from tfruns_py.collect.command_secrets import secret_arguments, secret_options
from tfruns_py.collect.evaluations import as_asked, evaluations_in, join_evaluation
from tfruns_py.collect.files.earlier_files import (
    changed_files,
    earlier_files_of,
    edited_source,
    runs_named,
    written_in_project,
)
from tfruns_py.collect.files.file_watch import FileWatch
from tfruns_py.collect.files.siblings import Siblings, files_named
from tfruns_py.collect.files.written_files import size_limit
from tfruns_py.collect.inner_runs.runs import InnerRuns
from tfruns_py.collect.machine import (
    SystemCurves,
    changed_packages,
    git_commit,
    git_is_dirty,
    gpu_names,
    sagemaker_job,
    visible_devices,
)
from tfruns_py.collect.output import PrintedCurves, Transcript, WholeLines
