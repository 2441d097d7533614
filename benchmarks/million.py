"""Time the top ten and the latest ten of a million runs: python -m benchmarks.million [RUNS]

The runs are simulated. They are put in the index as finished runs are, but have no directories,
and are smaller: three flags and a result. A query of an unchanged store opens no run anyway.
Set TFRUNS_DATABASE_URL to an empty database to measure PostgreSQL.
"""

import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.stores import fill
from benchmarks.timing import report, timed
from tfruns_py import ls_runs
from tfruns_py.common import RunPaths
from tfruns_py.index import read_index
from tfruns_py.index.database import transaction, with_index
from tfruns_py.index.rows import put_runs
from tfruns_py.rundir import Record, State, Summary, indexed_run
from tfruns_py.store import Store, new_id

BATCH, WRITERS, SECONDS = 10_000, 32, 10
QUERIES = {
    "The top ten": partial(ls_runs, order="eval_acc", limit=10),
    "The latest ten": partial(ls_runs, latest_n=10),
}


def simulated(store: Store, number: int) -> tuple[State, Summary]:
    start, acc = 1_790_000_000.0 + number, number * 0.6180339887498949 % 1
    paths = RunPaths(store.root / new_id(start, "any"))
    row = {"id": paths.id, "status": "completed", "start": start, "tags": [], "eval_acc": acc}
    row |= {f"flag_x{n}": number % (n + 2) for n in range(3)}
    state = State(paths, Record("completed"), [], [], is_settled=True, fingerprint="")
    return state, Summary(row, {}, [], 0, None, [])


def simulate(store: Store, count: int) -> None:
    fill(store, 1)
    for _ in range(3):  # until the store's folder is trusted, and will not be listed again
        folder = read_index(store, False, lambda _, key: key)
        time.sleep(0.1)

    def put(connection) -> None:
        for start in range(0, count, BATCH):
            runs = (simulated(store, n) for n in range(start, min(start + BATCH, count)))
            with transaction(connection, write=True):
                put_runs(connection, folder, [indexed_run(*run) for run in runs])

    with_index(store, put)
    best = max(n * 0.6180339887498949 % 1 for n in range(count))
    assert best in list(QUERIES["The top ten"](runs_dir=store.root).eval_acc)


def write(store: Store, first: int) -> list[float]:
    """End a run about each second, and return how long each took to index."""
    taken, folder = [], read_index(store, False, lambda _, key: key)

    def put(number: int, connection) -> None:
        with transaction(connection, write=True):
            put_runs(connection, folder, [indexed_run(*simulated(store, number))])

    for number in range(first, first + SECONDS):
        time.sleep(random.SystemRandom().uniform(0, 2))
        taken.append(timed(partial(with_index, store, partial(put, number)))())
    return taken


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        small, large = (Store(Path(folder, name).resolve()) for name in ("small", "large"))
        simulate(small, 10_000), simulate(large, count)
        for name, query in QUERIES.items():
            few, many = (timed(partial(query, runs_dir=s.root), 9) for s in (small, large))
            report(name, 9, few, **{f"{count:,} runs": many})
        with multiprocessing.Pool(WRITERS) as pool:
            tasks = [(large, count + n * SECONDS) for n in range(WRITERS)]
            writing, reads = pool.starmap_async(write, tasks, chunksize=1), []
            while not writing.wait(0.1) and not writing.ready():
                reads.append(timed(partial(QUERIES["The top ten"], runs_dir=large.root))())
        times = {"the top ten": reads, "a write": [s for each in writing.get() for s in each]}
        for name, seconds in times.items():
            middle, worst = statistics.median(seconds) * 1e3, max(seconds) * 1e3
            print(f"With {WRITERS} writers, {name}: {middle:.1f} ms, and at worst {worst:.0f} ms")
