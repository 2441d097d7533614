"""What runs inside the training process. Standard library only, Python 3.9 and later.

It offers the log calls (`log` and `media`), the `Recorder` that writes to the current run, and
what the launcher reads of a run's `processes`. `flags/` sets a script's flags, `capture/` records a
script that never mentions us, `ownership` tells the user's code from libraries', and `adapters/`
has a file of hooks for each library. `boot/` loads all this into the script's process.
"""

from tfruns_py.tracking.event_writer import (
    COUNTS_ON,
    CRC_TABLE,
    IMAGES,
    OWN_ENDING,
    REPLACING,
    TABLES,
    TAG_ENDINGS,
    EventWriter,
    begun_at,
    masked_crc,
    varint,
)
from tfruns_py.tracking.log import is_run_active, result_name
from tfruns_py.tracking.processes import (
    MOST_OUTPUT,
    PROGRAM_KEY,
    RESULT_FILE,
    announce_blocks,
    exits_of,
    lent_list,
    newest_input_of,
    output_folder,
    programs_folder,
)
from tfruns_py.tracking.recorder import Recorder, current, describe_error, recording, status_of
