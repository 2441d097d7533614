"""Time queries on 10,000 and on 100,000 runs: python -m benchmarks.scale"""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.stores import fill
from benchmarks.timing import report, timed
from tfruns_py import ls_runs, reindex
from tfruns_py.store.folder import Store

with tempfile.TemporaryDirectory() as folder:
    small, large = Path(folder, "small"), Path(folder, "large")
    for store, count in ((small, 10_000), (large, 100_000)):
        fill(Store(store), count)
        print(
            f"Indexing {count:,} runs: {timed(partial(reindex, runs_dir=store))():.1f} s",
            flush=True,
        )
    work = {
        "The top ten": partial(ls_runs, order="eval_acc", limit=10),
        "The latest ten": partial(ls_runs, latest_n=10),
        "Filter (2% match) and order": partial(ls_runs, "eval_acc > 0.98", order="eval_acc"),
        "The whole table": ls_runs,
    }
    for name, query in work.items():
        calls = 1 if query is ls_runs else 9
        few, many = (timed(partial(query, runs_dir=store), calls) for store in (small, large))
        report(name, 3, few, tenfold=many)
