"""Time the building of an index, and queries, on more runs: python -m benchmarks.scale [RUNS...]"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.stores import fill
from benchmarks.timing import report, timed
from tfruns_py import ls_runs
from tfruns_py.store.folder import Store


def build(store: Path) -> str:
    """In a process of its own. The memory is the most that it and its workers held together."""
    began, most = time.perf_counter(), 0
    command = [sys.executable, "-m", "tfruns_py", "ls", "--limit", "1", "--runs-dir", store]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as builder:
        while builder.poll() is None:
            with suppress(psutil.Error):
                family = [builder, *builder.children()]
                most = max(most, sum(each.memory_info().rss for each in family))
            time.sleep(0.1)
    assert builder.returncode == 0
    return f"{time.perf_counter() - began:.1f} s, {most / 1e6:.0f} MB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        stores = {int(count): Path(folder, count) for count in sys.argv[1:] or ("10000", "100000")}
        for count, store in stores.items():
            fill(Store(store), count)
        for count, store in stores.items():  # or only a small store would still be in the cache
            print(f"Indexing {count:,} runs: {build(store)}", flush=True)
        work = {
            "The top ten": partial(ls_runs, order="eval_acc", limit=10),
            "The latest ten": partial(ls_runs, latest_n=10),
            "Filter (2% match) and order": partial(ls_runs, "eval_acc > 0.98", order="eval_acc"),
            "The whole table": ls_runs,
        }
        for name, query in work.items():
            calls = 1 if query is ls_runs else 9
            few, *more = (timed(partial(query, runs_dir=s), calls) for s in stores.values())
            report(name, 3, few, **dict(zip(map(str, list(stores)[1:]), more, strict=True)))
