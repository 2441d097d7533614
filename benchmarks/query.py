"""Time queries on a store of 10,000 runs of 30 columns: python benchmarks/query.py"""

import random
import statistics
import tempfile
import time
from pathlib import Path

from tfruns_py import ls_runs, reindex
from tfruns_py.columns import eval_acc
from tfruns_py.record.recorder import Recorder
from tfruns_py.rundir.record import Record, save_record
from tfruns_py.rundir.state import file_sizes
from tfruns_py.rundir.store import Store, create_run_dir

RUNS = 10_000


def fill(store: Store) -> None:
    """Real run directories, each with 20 flags, 8 curves and 2 results."""
    chance = random.Random(0)
    for number in range(RUNS):
        start = 1_780_000_000.0 + number
        paths = create_run_dir(store, start)
        paths.meta.mkdir()
        recorder = Recorder(paths)
        recorder.note_flags(
            {f"x{n}": chance.choice([[0.1, 0.01], [16, 32], "ab"][n % 3]) for n in range(20)}
        )
        recorder.note("evaluation", {"acc": chance.random(), "loss": chance.random()})
        for curve in range(8):
            recorder.scalar(f"m{curve}", chance.random(), 0)
        recorder.close()
        save_record(paths, Record("completed", start, start + 1, sizes=file_sizes(paths)))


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
