"""What a launcher adds to a run from outside its script."""

from tfruns_py.collect.command_secrets import secret_arguments, secret_options
from tfruns_py.collect.earlier_files import (
    changed_files,
    drop_deleted,
    edited_source,
    runs_named,
    view_of,
    written_since,
)
from tfruns_py.collect.inner_runs import PartRuns
from tfruns_py.collect.machine import (
    SystemCurves,
    git_commit,
    git_is_dirty,
    gpu_names,
    sagemaker_job,
    search_path,
    visible_devices,
)
from tfruns_py.collect.output import PrintedCurves, Transcript
from tfruns_py.collect.result_files import note_file_results
from tfruns_py.collect.written_files import gather_files, size_limit
