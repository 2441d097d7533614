"""Time expressions beside a plain filter: python -m benchmarks.expressions [RUNS]

Each query is given the limit that 2% of the runs pass, so that all return as many rows.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.stores import fill
from benchmarks.timing import report, timed
from tfruns_py import ls_runs
from tfruns_py.store.folder import Store

count = int(sys.argv[1]) if sys.argv[1:] else 10_000


def best_fiftieth(column: str) -> partial:
    limit = ls(columns=f"it = {column}").it.quantile(0.98)
    query = partial(ls, f"{column} > {limit}", order=column)
    assert len(query()) == count // 50
    return query


with tempfile.TemporaryDirectory() as folder:
    fill(Store(Path(folder)), count, steps=20)
    ls = partial(ls_runs, runs_dir=folder)
    plain = timed(best_fiftieth("eval_acc"), 7)
    first = timed(partial(ls, order="at(m0, min(m1))", limit=1))()
    print(f"The first at(m0, min(m1)) of {count:,} runs: {first:.1f} s", flush=True)
    for column in ("at(m0, min(m1))", "m0 - m1"):
        report(column, 15, timed(best_fiftieth(column), 7), plain=plain)
    each = partial(ls, order="eval_acc", limit=1, per="x0, x1")
    report("The best of each", 15, timed(each, 7), plain=plain)
