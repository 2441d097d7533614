"""What runs have read and written, and what follows from that. `collect/` records it.

`versions` hashes files and folders, `meaning` hashes a source file, and `code` all of a run's
source. `names` names files, `outputs` lists what a run wrote, `guesses` tells checkpoints from
data, `listings` finds the folders that it read whole, and `writers` finds the run that wrote a
file. `recorded` loads a stored run's lineage, `stale` finds what has changed since, and `pooling`
decides which runs may be averaged.
"""

from tfruns_py.lineage.code import saved_code, source_names
from tfruns_py.lineage.guesses import (
    LOAD_FLAG,
    guess_output_flags,
    looks_like_a_log,
    looks_like_data_or_cache,
    looks_like_results,
)
from tfruns_py.lineage.listings import Listed, listings_of
from tfruns_py.lineage.names import Place, Places, project_of, scripts_of
from tfruns_py.lineage.outputs import (
    CLOCK_SLACK_SECONDS,
    UNHEARD_SECONDS,
    LastReads,
    as_written,
    began_at,
    changed_files,
    fits,
    kept_files,
)
from tfruns_py.lineage.pooling import CODE, DATA, Difference, pools_of, version_of, with_own_parents
from tfruns_py.lineage.recorded import Stage, find_run, record_of, stages_of
from tfruns_py.lineage.stale import Changes, Checker
from tfruns_py.lineage.versions import Hasher, bytes_allowed, hash_budget, stamp_of, unhashed
from tfruns_py.lineage.writers import Output, Writer, Writers, note_writer
