"""Time `tfruns ls` while a sweep has 2,000 runs queued: python -m benchmarks.queued

It takes turns with the same command on a sweep of that size which has been stopped.
"""

import contextlib
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.timing import process, report, timed
from tfruns_py import ls_runs, stop_runs, tune

RUNS = 2000


@contextlib.contextmanager
def sweeping(store: str):
    runs = tune("wait.py", {"N": range(RUNS + 1)}, wait=False, runs_dir=store)
    try:
        while not len(ls_runs("status == 'running'", runs_dir=store)):
            time.sleep(1)
        yield
    finally:
        stop_runs(runs, runs_dir=store)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("wait.py").write_text("import time\nN = 0\ntime.sleep(1000)\n")
        with sweeping("none"):
            pass
        with sweeping("queued"):
            stores = {"queued": RUNS, "none": 0}
            for store, count in stores.items():
                assert sum(ls_runs(runs_dir=store).status == "queued") == count
            ls = partial(process, "-m", "tfruns_py", "ls", "--runs-dir")
            queued, none = (timed(partial(ls, store)) for store in stores)
            report("`tfruns ls` with none queued", 11, none, **{f"With {RUNS:,}": queued})
