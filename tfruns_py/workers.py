"""Spreads the reading or importing of many runs over the machine's cores.

`multiprocessing` would fork a process that has threads, or run the user's script again. loky
does neither, but takes several times as long to start.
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
    """Map `work` over `items` with a progress bar: here at first, then on all cores if it lasts."""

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
    """Map `work` over `items`, in order. No worker gets more than one large result ahead."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (count := min(cores or 1, most, len(items) // 2)) < 2:
        yield from map(work, items)
        return
    with contextlib.ExitStack() as ending:
        workers = [ending.enter_context(_worker(work, items[n::count])) for n in range(count)]
        for item, results in zip(items, cycle(workers)):
            # What a worker has failed to do is done here, where an error reaches the caller.
            result, warned = next(results, None) or (work(item), [])
            for message in warned:
                warn(message)
            yield result


def serve() -> None:
    """In a worker: read the work, then its items, and write each result with its warnings."""
    work = next(items := _unpickled(sys.stdin.buffer))
    gc.set_threshold(200_000)  # results are many small objects, and none of them garbage
    with open(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # for whatever a library may print
        for item in items:
            with warnings.catch_warnings(record=True, action="always") as caught:
                result = work(item)
            said = [str(each.message) for each in caught if each.category is TfrunsWarning]
            output.write(pickle.dumps((result, said)))
            output.flush()


@contextlib.contextmanager
def _worker(work: Callable[[T], R], items: Sequence[T]) -> Iterator[Iterator[tuple[R, list[str]]]]:
    """Start a process, and give each result with its warnings for as long as it has any."""
    # Isolated, so that a query from inside a run does not make it one of that run's processes.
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
