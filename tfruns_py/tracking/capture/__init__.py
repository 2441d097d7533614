"""Records a script that never mentions us: its logs, flags, files, source and environment.

It offers `start_capture`, and to the adapters `hook` and the calls that record what a hook sees.
"""

from tfruns_py.tracking.capture.configs import adopt_config
from tfruns_py.tracking.capture.environment import packages_in
from tfruns_py.tracking.capture.files import note_written
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook, logs_a_point
from tfruns_py.tracking.capture.installed import is_launching
from tfruns_py.tracking.capture.logs import (
    bring_embeddings,
    flush_at_exit,
    move,
    move_writer,
    place_in_run,
)
from tfruns_py.tracking.capture.overwriting import Sources
from tfruns_py.tracking.capture.ownership import caller_is_own, has_flags, is_own, takes_flags
from tfruns_py.tracking.capture.parts import Part, begin_hparams, begin_part, end_part
from tfruns_py.tracking.capture.script_text import imported_files
from tfruns_py.tracking.capture.source import save_loaded_modules, save_source
from tfruns_py.tracking.capture.start import start_capture
from tfruns_py.tracking.capture.used_flags import (
    watch,
    watch_attributes,
    watch_call,
    watch_parameters,
)
