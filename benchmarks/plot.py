"""Time a plot of 100 runs of 100,000 points each: python -m benchmarks.plot"""

import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import process, report, timed
from tfruns_py.rundir import Record, logged_sizes, save_record
from tfruns_py.store import Store
from tfruns_py.tracking import Recorder

CONFIGURATIONS, SEEDS, POINTS = 10, 10, 100_000


def fill(store: Store) -> None:
    """Runs of one seed share their noisy curve, which saves only the time to write it."""
    for seed in range(SEEDS):
        noise = np.random.default_rng(seed).lognormal(0, 0.2, POINTS)
        logs = None
        for number in range(CONFIGURATIONS):
            start = 1_790_000_000.0 + seed * CONFIGURATIONS + number
            paths = store.new_run_dir(start)
            paths.meta.mkdir()
            recorder = Recorder(paths)
            recorder.note_flags({"lr": (number + 1) / 1000, "seed": seed})
            if logs:
                shutil.copytree(logs, paths.logs())
            for step, value in enumerate([] if logs else noise.tolist()):
                recorder.scalar("loss", value * 3 / (1 + step / 5000), step)
            recorder.close()
            logs, record = paths.logs(), Record("completed", start, start + 1)
            save_record(paths, replace(record, sizes=logged_sizes(paths)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fill(store := Store(Path(folder, "tfruns").resolve()))
        plot = partial(process, "-m", "tfruns_py", "plot", "--runs-dir", store.root, "--to")
        for work, words in {
            "A line for each run, as PDF": [f"{folder}/a.pdf"],
            "The same, as PNG": [f"{folder}/a.png"],
            "Smoothed means, as PDF": [f"{folder}/b.pdf", "--over", "seed", "--smooth", "0.99"],
        }.items():
            report(work, 3, timed(partial(plot, *words)))
