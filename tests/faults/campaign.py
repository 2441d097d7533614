"""What the fault tests share. `make faults` runs their long form."""

import contextlib
import os
import shutil
import tempfile
import warnings
from functools import partial
from pathlib import Path

import psutil
from pandas.testing import assert_frame_equal

from tests.support import is_gone, wait_for
from tfruns_py import TfrunsWarning, ls_runs

IS_LONG = os.environ.get("TEST_CAMPAIGN") == "long"


def quiet_table(*where, **options):
    """A killed run's torn last line is worth a warning, but is no fault."""
    with warnings.catch_warnings(action="ignore", category=TfrunsWarning):
        return ls_runs(*where, **options).drop(columns="run_dir", errors="ignore")


def wait_for_processes(is_wanted):
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if is_wanted(process):
                wait_for(partial(is_gone, process.pid))


def let_store_come_to_rest():
    """Wait for the watchdogs of killed launchers. The first query after that closes their runs."""
    store = str(Path("tfruns").resolve())
    wait_for_processes(lambda process: any(word.startswith(store) for word in process.cmdline()))
    quiet_table()


def assert_index_is_as_rebuilt(*queries):
    """Beside that of a copy of the directories. Rows and sorted cells are both asked."""
    let_store_come_to_rest()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "tfruns")
        derived = shutil.ignore_patterns("runs.db*", ".changes", ".work")
        shutil.copytree("tfruns", copy, ignore=derived)
        for archived in (False, True):
            for where in ((), ("completed",), *queries):
                kept = quiet_table(*where, archived=archived)
                rebuilt = quiet_table(*where, archived=archived, runs_dir=copy)
                assert_frame_equal(kept, rebuilt, check_exact=True)
