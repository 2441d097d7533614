"""Time queries on a store of 10,000 runs of 30 columns: python benchmarks/query.py"""

import statistics
import tempfile
import time
from pathlib import Path

from stores import fill

from tfruns_py import ls_runs, reindex
from tfruns_py.columns import eval_acc
from tfruns_py.rundir.store import Store


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        fill(Store(Path(folder)))
        work = {
            "Build the index": (1, lambda: reindex(runs_dir=folder)),
            "Filter (2% match) and order": (
                50,
                lambda: ls_runs(eval_acc > 0.98, order=eval_acc, runs_dir=folder),
            ),
            "The top ten": (50, lambda: ls_runs(order=eval_acc, limit=10, runs_dir=folder)),
            "The whole table": (5, lambda: ls_runs(runs_dir=folder)),
        }
        for name, (repeats, call) in work.items():
            seconds = []
            for _ in range(repeats):
                start = time.perf_counter()
                call()
                seconds.append(time.perf_counter() - start)
            print(f"{name:<30}{statistics.median(seconds) * 1000:>10,.1f} ms")


if __name__ == "__main__":
    main()
