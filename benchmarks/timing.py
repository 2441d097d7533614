"""Timing contenders by turns, so that a slow moment falls on all of them."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable


def timed(work: Callable, calls: int = 1) -> Callable[[], float]:
    """The median of so many calls in a row."""

    def seconds() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return lambda: statistics.median(seconds() for _ in range(calls))


def process(*words: object) -> str:
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def report(
    work: str, repeats: int, ours: Callable[[], float], **peers: Callable[[], float]
) -> None:
    """Each contender returns its seconds. The first round is not counted."""
    contenders = {"ours": ours, **peers}
    rounds = [[measure() for measure in contenders.values()] for _ in range(repeats + 1)][1:]
    us, *others = map(statistics.median, zip(*rounds, strict=True))
    ratios = [f"{n} {_spell(s)} ({s / us:.2f}x)" for n, s in zip(peers, others, strict=True)]
    print(f"{work:<34}{_spell(us):>10}   {'; '.join(ratios)}", flush=True)


def _spell(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"
