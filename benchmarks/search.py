"""How many epochs a search with pruning needs to match a random search: python benchmarks/search.py

Both tune examples/digits.py. Its epochs take milliseconds, and would all be over before a run could
be stopped, so the search runs a copy that sleeps in each.
"""

import contextlib
import math
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tfruns_py import history, int_range, log_range, tune

SEEDS = range(5)
FLAGS = {"lr": log_range(1e-5, 1), "hidden": int_range(8, 256, log=True)}
RANDOM_TRIALS, MOST_TRIALS = 16, 32
EXAMPLE = (Path(__file__).parents[1] / "examples" / "digits.py").read_text()
SLOWED = "import time\n" + EXAMPLE.replace(
    "    log_metrics(", "    time.sleep(1)\n    log_metrics("
)


def results(script: str, **options: object) -> list[tuple[int, float]]:
    """Each run's epochs and accuracy. The epoch in which a run was pruned counts in full."""
    return [
        (len(history(run.id, "val_acc")) + (run.status == "pruned"), getattr(run, "eval_acc", 0))
        for run in tune(script, FLAGS, echo=False, check=True, **options).itertuples()
    ]


def epochs_until(target: float, runs: list[tuple[int, float]]) -> float:
    reached = [number for number, (_, accuracy) in enumerate(runs) if accuracy >= target]
    return sum(epochs for epochs, _ in runs[: reached[0] + 1]) if reached else math.inf


def compare(seed: int) -> tuple[float, float]:
    """The search's epochs as a share of all the random search's, and of those up to its best."""
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "home", "project")
        project.mkdir(parents=True)
        with contextlib.chdir(project):
            Path("digits.py").write_text(EXAMPLE)
            Path("slowed.py").write_text(SLOWED)
            random = results("digits.py", trials=RANDOM_TRIALS, seed=seed)
            best, searched = max(accuracy for _, accuracy in random), []
            goal = {"maximize": "eval_acc", "prune": "val_acc", "resume": True}
            for trials in range(RANDOM_TRIALS, MOST_TRIALS + 1, 4):
                if epochs_until(best, searched) == math.inf:
                    searched += results("slowed.py", trials=trials, seed=seed, **goal)
    spent, found = sum(epochs for epochs, _ in random), epochs_until(best, random)
    needed = epochs_until(best, searched)
    print(
        f"Seed {seed}: random search found {best:.4f} after {found} of its {spent} epochs. The"
        f" search took {needed}, and spent {sum(e for e, _ in searched)} in {len(searched)} runs.",
        flush=True,
    )
    return needed / spent, needed / found


if __name__ == "__main__":
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    os.environ.pop("TFRUNS_DIR", None)
    with ProcessPoolExecutor(len(SEEDS)) as pool:
        of_all, of_best = map(statistics.median, zip(*pool.map(compare, SEEDS), strict=True))
    print(f"Medians: {of_all:.0%} of random search's epochs, {of_best:.0%} of those to its best")
