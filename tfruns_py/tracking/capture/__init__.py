"""Records a script that does not import us: its files, source, logs, environment and inner runs.

`start` switches capture on. `files` sees what the script reads and writes, and `touched` notes that
for its lineage. `logs` moves its TensorBoard folders into the run, `inner_runs` tells several runs
in one command apart, and `hooks` lets the adapters wrap a library's functions.
"""

from tfruns_py.tracking.capture.files import save_loaded_modules, save_source
from tfruns_py.tracking.capture.logs import place_in_run
from tfruns_py.tracking.capture.start import packages_in, start_capture, unrecorded
from tfruns_py.tracking.flags.no_parser import imported_files
from tfruns_py.tracking.flags.used import Sources
from tfruns_py.tracking.ownership import is_own
