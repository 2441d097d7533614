"""Time a sweep of 100 empty scripts against a shell loop: python benchmarks/sweep.py"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 100
LOOP = ["sh", "-c", f'for n in $(seq {RUNS}); do "$0" empty.py; done', sys.executable]
GRID = "N=" + ",".join(map(str, range(RUNS)))
SWEEP = [sys.executable, "-m", "tfruns_py", "tune", "--grid", GRID, "empty.py"]


def seconds(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "home", "project")
        project.mkdir(parents=True)
        (project / "empty.py").write_text("N = 0\n")
        start = time.perf_counter()
        subprocess.run(command, cwd=project, check=True, capture_output=True)
        return time.perf_counter() - start


if __name__ == "__main__":
    pairs = [(seconds(SWEEP), seconds(LOOP)) for _ in range(3)]
    sweep, loop = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"Sweep {sweep:.1f} s, loop {loop:.1f} s: {(sweep - loop) / RUNS:.3f} s more for each run"
    )
