"""What reading printed numbers adds to a script: python benchmarks/output.py

The script prints 1,000 lines a second, each with two metrics. Two copies run under `tfruns train`,
one with `--no-capture output`. They take turns, so that whatever else slows the machine slows both.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

TURNS, LINES = 20, 1000
SCRIPT = f"""
import os, sys, time
for turn, _ in enumerate(sys.stdin):
    start = time.perf_counter()
    for step in range(turn * {LINES}, (turn + 1) * {LINES}):
        until = time.thread_time() + 0.001
        while time.thread_time() < until:
            pass
        print(f"step {{step}}: train loss {{1 / (step + 1):.4f}}, val loss {{2 / (step + 1):.4f}}")
    os.write(int(sys.argv[1]), b"%f\\n" % (time.perf_counter() - start))
"""


@contextlib.contextmanager
def launched(*options: str):
    """Yields a function that gives the script's seconds for a turn, and the launcher's CPU's."""
    reader, writer = os.pipe()
    words = [sys.executable, "-m", "tfruns_py", "train", "--quiet", *options, "train.py"]
    pipes = {"stdin": subprocess.PIPE, "pass_fds": [writer], "bufsize": 0}
    with subprocess.Popen([*words, str(writer)], **pipes) as process, open(reader) as answers:
        os.close(writer)

        def turn() -> tuple[float, float]:
            before = sum(psutil.Process(process.pid).cpu_times()[:2])
            process.stdin.write(b"\n")
            seconds = float(answers.readline())
            time.sleep(0.3)  # for the last lines to be read
            return seconds, sum(psutil.Process(process.pid).cpu_times()[:2]) - before

        turn()
        yield turn


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("train.py").write_text(SCRIPT)
        with launched("--no-capture", "output") as without, launched() as reading:
            turns = [(without(), reading()) for _ in range(TURNS)]
    added = [ours[0] / plain[0] - 1 for plain, ours in turns]
    low, median, high = statistics.quantiles(added)
    print(f"The script takes {median:+.1%} (quartiles {low:+.1%} and {high:+.1%}).")
    cpu = statistics.mean(ours[1] - plain[1] for plain, ours in turns)
    print(f"The launcher spends {cpu / LINES * 1e6:.0f} µs more on each line.")


if __name__ == "__main__":
    main()
