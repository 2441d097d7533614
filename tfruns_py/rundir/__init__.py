"""Reads and writes one run directory. No other package knows the formats of its files.

- What a run saves: `record`, `journal`, `labels`, `evaluations`, `lineage`, and R's `r_format`.
- Whether it is still running: `liveness`, `slurm` and `stop_request`.
- What it logged: `curves/`, `which_curves`, and images and tables in `media`.
- Its other `files`, and the `masking` of secrets in them.
- The run as a row: `summary` for the runs table, and `indexed` for the index.
"""

from tfruns_py.rundir.curves.event_folder import EventFolder
from tfruns_py.rundir.curves.events import event_protocol, write_curves
from tfruns_py.rundir.curves.names import SPLITS, add_scalars_key, stable_folder
from tfruns_py.rundir.curves.points import Curve, as_meant, sampled
from tfruns_py.rundir.curves.printed import (
    discard_printed,
    printed_ending,
    printed_files,
    printed_folder,
    read_printed_notes,
    save_printed_notes,
)
from tfruns_py.rundir.curves.rewinding import read_curves, read_event_file
from tfruns_py.rundir.curves.scans import Scans, load_scans
from tfruns_py.rundir.evaluations import (
    Evaluation,
    flags_given,
    labelled,
    labelled_column,
    not_replaced,
    read_evaluations,
    save_evaluation,
)
from tfruns_py.rundir.files import (
    Provenance,
    all_files,
    catch_up,
    deleted_files,
    entries_of,
    event_files,
    files_under,
    folder_version,
    is_for_dashboards,
    is_output,
    is_run,
    local_files,
    only_grows,
    read_provenance,
    source_texts,
)
from tfruns_py.rundir.indexed import (
    BOOLEAN,
    LIST,
    MISSING,
    NUMBER,
    TEXT,
    TIME,
    Cell,
    IndexedRun,
    cell,
    columns_from,
    indexed_run,
    summary_from,
)
from tfruns_py.rundir.journal import Journal, is_resume_flag, note_in_journals, read_journal
from tfruns_py.rundir.labels import Labels, save_labels, withdraw_lapsed
from tfruns_py.rundir.lineage import (
    SHORT,
    Input,
    Lineage,
    Read,
    Version,
    Written,
    decode_writes,
    digest,
    load_lineage,
    save_lineage,
)
from tfruns_py.rundir.liveness import (
    HEARTBEAT_SECONDS,
    Launcher,
    abandoned_runs,
    current_record,
    is_running,
    last_heard,
    pid_scope,
    process_identity,
    save_heartbeat,
    still_waiting,
)
from tfruns_py.rundir.masking import (
    mask_file,
    masked_version,
    protect_new_files,
    protect_run,
    without_secret_argument,
)
from tfruns_py.rundir.media import UNLABELLED, Logged, Media, own_media, run_media
from tfruns_py.rundir.r_format import is_r_run
from tfruns_py.rundir.record import (
    LIVE,
    STATUSES,
    UNDER_WAY,
    UNSUCCESSFUL,
    Attempt,
    Ending,
    Record,
    Tags,
    announce_change,
    as_tags,
    attempt_starts,
    attempts_of,
    changing,
    decode_record,
    encode_record,
    load_record,
    save_record,
)
from tfruns_py.rundir.slurm import (
    RequeueNote,
    call_slurm,
    current_job,
    is_being_requeued,
    job_owner,
    job_state,
    last_words,
    restart_count,
    slurm_configuration,
)
from tfruns_py.rundir.stop_request import (
    GRACE_SECONDS,
    STOPPED,
    StopRequest,
    ask_to_stop,
    is_asked_to_stop,
    take_stop_request,
)
from tfruns_py.rundir.summary import (
    FIXED_COLUMNS,
    RESULT_PREFIXES,
    RULES,
    TIME_COLUMNS,
    State,
    Summary,
    load_outlines,
    logged_sizes,
    look_at,
    result_columns,
    save_outlines,
    summarize,
)
from tfruns_py.rundir.which_curves import (
    added_curves,
    curve_sources,
    evaluations_with_media,
    first_point_time,
    run_curves,
    system_files,
    system_folder,
)
