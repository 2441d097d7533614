"""Time a query while 8 runs log and one ends each second: python -m benchmarks.busy [STORE]

The runs wait while a query is timed, so that it has a core. With `strace`, calls are counted too.
A STORE that is given is filled if it is new, and kept.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from benchmarks.stores import fill
from tfruns_py import ls_runs
from tfruns_py.store import Store

# Real runs, each in a process of its own. A line on stdin tells one to log, and its end to end.
RUN = """
import random, sys
from tfruns_py import log_eval, log_metrics, start_run
with start_run({f"x{n}": n for n in range(20)}, runs_dir=sys.argv[1], capture=False) as run:
    print(run.run_dir, flush=True)
    for _ in sys.stdin:
        log_metrics({f"m{n}": random.random() for n in range(8)})
        print(flush=True)
    log_eval(acc=0.5, loss=0.5)
"""
QUERIES_A_SECOND, TURNS = 10, 4


def start() -> subprocess.Popen:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-c", RUN, store], text=True, **pipes)
    made.append(process.stdout.readline().strip())
    return process


def log(processes: deque) -> None:
    for process in processes:
        print(file=process.stdin, flush=True)
        process.stdout.readline()


def query() -> tuple[float, float]:
    began = time.perf_counter(), time.process_time()
    ls_runs("eval_acc > 0.98", order="eval_acc", runs_dir=store)
    return time.perf_counter() - began[0], time.process_time() - began[1]


def calls(change: object) -> int:
    """How many calls on files a query makes after `change`."""
    code = (
        "import sys; from tfruns_py import ls_runs\n"
        "for _ in sys.stdin:\n"
        " ls_runs('eval_acc > 0.98', order='eval_acc', runs_dir=sys.argv[1]); print(flush=True)"
    )
    trace = ["strace", "-y", "-e", "trace=%file,%desc", "-o", log_file := Path(temporary, "calls")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*trace, sys.executable, "-c", code, store], text=True, **pipes) as asker:
        log([asker]), log([asker]), change(), log([asker])
        asker.communicate()
    last = log_file.read_text().split("read(0<")[-2].splitlines()
    return sum(str(store) in line and "runs.db" not in line for line in last)


def end_one_and_start_one() -> None:
    live.popleft().communicate()
    live.append(start())
    log(live)


with tempfile.TemporaryDirectory() as temporary:
    store, made = Path(sys.argv[1] if sys.argv[1:] else f"{temporary}/store").resolve(), []
    if not store.exists():
        fill(Store(store))
    times = {name: [] for name in ("Quiet", "8 runs have logged", "One also ended, one began")}
    quiet, logged, ended = times.values()
    query(), time.sleep(0.1), query()
    quiet += (query() for _ in range(QUERIES_A_SECOND * TURNS // 2))
    live = deque(start() for _ in range(8))
    for _ in range(TURNS):
        query(), end_one_and_start_one(), ended.append(query())
        logged += (log(live) or query() for _ in range(QUERIES_A_SECOND - 1))
    busy_calls = shutil.which("strace") and calls(end_one_and_start_one)
    for process in live:
        process.communicate()
    query()
    quiet += (query() for _ in range(QUERIES_A_SECOND * TURNS // 2))
    least = [statistics.median(each) for each in zip(*quiet, strict=True)]
    for name, found in times.items():
        wall, cpu = (statistics.median(each) for each in zip(*found, strict=True))
        print(f"{name:<28}{wall * 1e3:6.1f} ms ({wall / least[0]:.2f}x), CPU {cpu / least[1]:.2f}x")
    if busy_calls:
        print(
            f"Calls on the store's files: {calls(lambda: None)} quiet, {busy_calls} at the busiest"
        )
    for run_dir in made:
        shutil.rmtree(run_dir)
