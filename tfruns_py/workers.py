"""Spreads the reading or importing of many runs over the machine's cores.

`multiprocessing` would fork a process that has threads, or run the user's script again. loky does
neither, but takes several times as long to start.
"""

import contextlib
import gc
import os
import pickle
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import cycle
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, Any, TypeVar

from tfruns_py.display import warn, with_progress
from tfruns_py.errors import TfrunsWarning

MOST_WORKERS = 8  # more would only wait for the database
_ALONE_SECONDS = 1.0  # about what a worker takes to start
_WORKER = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from tfruns_py.workers import serve
serve()
"""
T = TypeVar("T")
R = TypeVar("R")


def spread(
    work: Callable[[T], R], items: Sequence[T], what: str, most: int = MOST_WORKERS
) -> Iterator[R]:
    """Map `work` over `items` with a progress bar. Workers start only if it takes over a second."""

    def results() -> Generator[R, None, None]:
        deadline = time.monotonic() + _ALONE_SECONDS
        for done, item in enumerate(items):
            if time.monotonic() >= deadline:
                yield from on_all_cores(work, items[done:], most)
                return
            yield work(item)

    with contextlib.closing(results()) as found:
        yield from (next(found) for _ in with_progress(items, what))


def on_all_cores(
    work: Callable[[T], R], items: Sequence[T], most: int = MOST_WORKERS
) -> Generator[R, None, None]:
    """Map `work` over `items` in worker processes, and yield the results in order.

    A worker waits while its pipe is full, so large results do not pile up in memory.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (count := min(cores or 1, most, len(items) // 2)) < 2:
        yield from map(work, items)
        return
    with contextlib.ExitStack() as ending:
        workers = [ending.enter_context(_worker(work, items[n::count])) for n in range(count)]
        for item, results in zip(items, cycle(workers)):
            # If the worker failed, repeat the item here, so that its error reaches the caller.
            result, warned = next(results, None) or (work(item), [])
            for message in warned:
                warn(message)
            yield result


def serve() -> None:
    """A worker's main loop: read the function and its items, and write results and warnings."""
    work = next(items := _unpickled(sys.stdin.buffer))
    gc.set_threshold(200_000)  # results are many small objects, and none of them garbage
    with open(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # what a library prints must not mix with the results
        for item in items:
            with warnings.catch_warnings(record=True, action="always") as caught:
                result = work(item)
            said = [str(each.message) for each in caught if each.category is TfrunsWarning]
            output.write(pickle.dumps((result, said)))
            output.flush()


@contextlib.contextmanager
def _worker(work: Callable[[T], R], items: Sequence[T]) -> Iterator[Iterator[tuple[R, list[str]]]]:
    """Start a worker process, and provide an iterator over its results and their warnings."""
    # -I ignores PYTHONPATH, so that a worker started inside a run is not tracked as part of it.
    command = [sys.executable, "-I", f"-Xutf8={sys.flags.utf8_mode}", "-c", _WORKER]
    with contextlib.ExitStack() as ending:
        output = None
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as task:
            task.writelines(map(pickle.dumps, (sys.path, work, *items)))
            task.seek(0)
            process = Popen(command, stdin=task, stdout=PIPE, stderr=DEVNULL)
            output = ending.enter_context(process).stdout
            ending.callback(process.kill)
        yield _unpickled(output)


def _unpickled(stream: IO[bytes] | None) -> Iterator[Any]:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while stream:
            yield pickle.load(stream)
