"""What the script's process and the launcher agree on. Standard library only, Python 3.9.

It offers the names of a run's files (`paths`), what the launcher asks of the script (`request`),
the form in which `values` are stored, which of them are `secrets` and how to find those in text
(`secret_text`), who may read a run's files (`privacy`), and which files are `source`.
"""

from tfruns_py.common.paths import (
    ARCHIVE,
    CHANGE_LOG,
    DRAFT,
    EVALUATION,
    EVENTS,
    INDEX,
    JOURNAL,
    LABELS,
    META,
    PRINTED,
    RANK_FOLDER,
    REPORTING_LIBRARIES,
    RUN_DIR_VARIABLE,
    RunPaths,
    StrPath,
    belongs_to_store,
    replacing,
    without_stamps,
    write_failed,
)
from tfruns_py.common.privacy import (
    HELD,
    LOG_ENDINGS,
    Privacy,
    close_like,
    copy_into_run,
    is_binary,
    is_owners_alone,
    is_the_users,
    mode_in_run,
    note_privacy,
    open_if_held,
    write_privately,
)
from tfruns_py.common.request import (
    CAPTURE_KINDS,
    CONFIG_VARIABLE,
    OWN_STUDY,
    Request,
    load_unmasked,
    receive_request,
    save_masked,
    saved_request,
    send_request,
)
from tfruns_py.common.secret_text import Span, mask_message, secrets_in, with_masks
from tfruns_py.common.secrets import (
    MASK,
    is_masked,
    is_secret,
    known_secrets,
    knows_any,
    learn,
    learn_environment,
    learn_variable,
    listen,
    mask,
    mask_command,
    mask_text,
    stop_listening,
    variable_for,
    withhold,
)
from tfruns_py.common.source import (
    BYTECODE,
    CODE_ENDINGS,
    CONFIG_ENDINGS,
    INSTALLED,
    MOST_CONFIGS_HELD,
    MOST_CONFIGS_READ,
    MOST_FILES_IN_A_FOLDER,
    has_source_ending,
    holds_keys,
    holds_samples,
    is_config,
    is_tooling,
    name_in_project,
)
from tfruns_py.common.values import (
    MAX_NESTING,
    OPENERS,
    RUN_DIR_PLACEHOLDER,
    Untyped,
    find_name,
    flatten,
    number,
    plain,
    untaken,
)
