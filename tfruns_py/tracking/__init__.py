"""The code that runs inside the training process. Standard library only, Python 3.9 and later.

`log` and `media` have the log calls, `recorder` writes to the current run, and `processes` knows a
run's ranks, workers and programs. `flags/` sets a script's flags, and `capture/` records a script
that does not import us. `ownership` tells the user's code from libraries, `adapters/` has the hooks
for each library, and `boot/` loads all this into the script's process.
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
