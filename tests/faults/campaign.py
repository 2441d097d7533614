"""What the fault tests share. `make faults` runs their long form."""

import os
import shutil
import tempfile
import warnings
from pathlib import Path

from pandas.testing import assert_frame_equal

from tfruns_py import TfrunsWarning, ls_runs

IS_LONG = os.environ.get("TEST_CAMPAIGN") == "long"


def quiet_table(*where, **options):
    """A killed run's torn last line is worth a warning, but is no fault."""
    with warnings.catch_warnings(action="ignore", category=TfrunsWarning):
        return ls_runs(*where, **options).drop(columns="run_dir", errors="ignore")


def assert_index_is_as_rebuilt(*queries):
    """Beside that of a copy of the directories. Rows and sorted cells are both asked."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "tfruns")
        derived = shutil.ignore_patterns("runs.db*", ".changes", ".work")
        shutil.copytree("tfruns", copy, ignore=derived)
        for archived in (False, True):
            for where in ((), ("completed",), *queries):
                kept = quiet_table(*where, archived=archived)
                rebuilt = quiet_table(*where, archived=archived, runs_dir=copy)
                assert_frame_equal(kept, rebuilt, check_exact=True)
