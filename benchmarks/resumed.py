"""Time `history` of a million points, with and without a resume: python -m benchmarks.resumed

The resumed run fails after 600,000 steps, and goes on from its checkpoint at 500,000.
"""

import contextlib
import os
import tempfile
from pathlib import Path

from benchmarks.scripts import by_turns
from tfruns_py import ls_runs, resume_run, train

SCRIPT = """
import os, sys
from tfruns_py import log_metrics
first = int(open("checkpoint").read()) if os.path.exists("checkpoint") else 0
for step in range(first, 1_000_000):
    log_metrics(loss=1 / (step + 1), step=step)
    if sys.argv[1:] and step == 500_000:
        print(step, file=open("checkpoint", "w"), flush=True)
    if sys.argv[1:] and step == 600_000 and not first:
        sys.exit(1)
"""
ASKING = """
import sys, time, pandas
from tfruns_py import history
start = time.perf_counter()
points = history(sys.argv[1])
print("took", time.perf_counter() - start)
assert len(points) == 1_000_000 and points.step.is_monotonic_increasing
"""

if __name__ == "__main__":
    os.environ.pop("TFRUNS_DIR", None)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("train.py").write_text(SCRIPT)
        whole = train(echo=False)
        resumed = resume_run(train(args=["fail"], echo=False, check=False), echo=False)
        assert list(ls_runs().status) == ["completed"] * 2
        costs = by_turns(7, *(("-c", ASKING, run.id) for run in (whole, resumed)))
        for kind, cost in zip(("Not resumed", "Resumed"), costs, strict=True):
            ratio = cost.inside / costs[0].inside
            print(f"{kind:<12}{cost.inside:5.2f} s ({ratio:.2f}x), in {cost.megabytes:.0f} MB")
