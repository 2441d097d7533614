"""The runner for detached runs. It starts one background process, and needs no daemon.

That process gets its work on stdin, including the secrets. If the runs are queued, it waits for its
turn in this machine's queue.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from tfruns_py.display import counted, notice, print_warnings_plainly
from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.rundir import Launcher
from tfruns_py.runners.runner import QueuedRun, hand_over
from tfruns_py.runners.slots import QueuedSlots, Slot, Slots

#: What the background process does with the runs and its slots. It must be picklable.
Work = Callable[[Sequence[QueuedRun], Slots], object]
_SERVE = f"from {__name__} import serve; serve()"


class Background:
    def __init__(self, work: Work, slots: list[Slot], queue: bool) -> None:
        self._work, self._slots, self._queue = work, slots, queue
        #: The state of the submitted runs, worded to end a sentence for the user.
        self.state = "goes on in the background"

    def submit(self, runs: Sequence[QueuedRun]) -> list[Future[Any]]:
        orders = pickle.dumps((os.getcwd(), self._work, runs, self._slots, self._queue))
        try:
            with runs[0].paths.launcher_log.open("ab") as log:
                worker = start_detached(_SERVE, stdout=log, stderr=log)
            assert worker.stdin
            with worker.stdin:  # if it is closed with no orders, the worker ends
                launcher = Launcher.of(worker.pid)
                if self._queue and (ahead := QueuedSlots(self._slots, launcher, len(runs)).join()):
                    self.state = f"is queued behind {counted(ahead, 'other')}"
                hand_over(runs, [{"waiter": list(launcher)}] * len(runs))
                worker.stdin.write(orders)
        except OSError as error:
            raise StoreError(f"Cannot start in the background: {error}") from None
        return []


def start_detached(code: str, *args: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Run Python code in a process that outlives this one. `options` are those of `Popen`.

    It has no terminal and inherits no file descriptors, since SSH would wait for them at logout.
    """
    process = subprocess.Popen(
        [sys.executable, "-c", code, *args],
        cwd=Path(__file__).parents[2],  # so that it imports this copy of the package
        stdin=subprocess.PIPE,
        start_new_session=True,
        **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options},
    )
    threading.Thread(target=process.wait, daemon=True).start()  # or it would stay as a zombie
    return process


def serve() -> None:
    """The main function of the background process."""
    # A shell's background job ignores Ctrl-C. A script that inherited that could not be stopped.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    folder, work, runs, slots, queue = pickle.load(sys.stdin.buffer)
    os.chdir(folder)
    print_warnings_plainly()
    launcher = Launcher.of(os.getpid())
    try:
        work(runs, QueuedSlots(slots, launcher, len(runs)) if queue else Slots(slots))
    except TfrunsError as error:
        notice(str(error))
