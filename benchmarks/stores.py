"""A large store for the benchmarks."""

import random
from pathlib import Path

from tfruns_py.rundir.record import Record, save_record
from tfruns_py.rundir.summary import logged_sizes
from tfruns_py.store.folder import Store
from tfruns_py.tracking.recorder import Recorder


def fill(store: Store, count: int = 10_000, steps: int = 1, tags: tuple = ()) -> list[Path]:
    """Real run directories, each with 20 flags, 8 curves and 2 results."""
    chance, made = random.Random(0), []
    for number in range(count):
        start = 1_780_000_000.0 + number
        paths = store.new_run_dir(start)
        paths.meta.mkdir()
        recorder = Recorder(paths)
        recorder.note_flags(
            {f"x{n}": chance.choice([[0.1, 0.01], [16, 32], "ab"][n % 3]) for n in range(20)}
        )
        recorder.note("evaluation", {"acc": chance.random(), "loss": chance.random()})
        for step in range(steps):
            for curve in range(8):
                recorder.scalar(f"m{curve}", chance.random(), step)
        recorder.close()
        sizes = logged_sizes(paths)
        save_record(paths, Record("completed", start, start + 1, tags=list(tags), sizes=sizes))
        made.append(paths.root)
    return made
