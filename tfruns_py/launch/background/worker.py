"""The process that launches a detached run or sweep. Its plan, secrets and all, comes on stdin."""

import contextlib
import os
import pickle
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfruns_py.common import RunPaths
from tfruns_py.display import notice
from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.launch.background.queue import Slot, Ticket
from tfruns_py.launch.batch import Batch
from tfruns_py.launch.job import Job
from tfruns_py.launch.sweep.loop import Runner, Trial
from tfruns_py.launch.sweep.plan import Plan
from tfruns_py.launch.sweep.tune import run_sweep
from tfruns_py.launch.waiting import call_off
from tfruns_py.query import Run
from tfruns_py.rundir import STOPPED, Launcher, is_asked_to_stop, load_record

_POLL_SECONDS = 0.25


class Recorded:
    """A `Runner` around another, for runs that are recorded already. Each waits for its turn."""

    echoes = False

    def __init__(
        self, runner: Runner, batch: Batch, places: Sequence[RunPaths], ticket: Ticket | None
    ) -> None:
        self._runner, self._batch, self._ticket = runner, batch, ticket
        self._places, self._waiting = places, deque(places)
        self._launcher = list(Launcher.of(os.getpid()))
        #: The slot that is taken for the next run.
        self._next: Slot | None = None
        #: By trial: the slot of each that has started, and those that were stopped before that.
        self._slots: dict[int, Slot] = {}
        self._stopped: dict[int, Run | None] = {}

    @property
    def running(self) -> int:
        return self._runner.running

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        with self._runner.opened():
            why = STOPPED
            try:
                yield
            except BaseException as error:
                why = f"Its launcher failed: {error}"
                raise
            finally:
                self._leave(why)

    def _leave(self, why: str) -> None:
        """A signal may be a shutdown, after which the runs that are left can be resumed."""
        left = list(filter(self._is_ours, self._places))
        if left and self._batch.signals():
            self._batch.keep()
            return
        for paths in left:
            with contextlib.suppress(OSError, StoreError):
                call_off(paths, self._batch.mistake or why)

    def has_room(self) -> bool:
        """With no run under way this waits, since the sweep would take a no for its end."""
        while self._waiting and self._runner.has_room() and not self._batch.is_stopped:
            if self._ticket and self._next is None and self._is_ours(self._waiting[0]):
                self._next = self._ticket.take()
            if self._next is not None or not self._ticket or not self._is_ours(self._waiting[0]):
                return True
            if self._slots:
                break
            time.sleep(_POLL_SECONDS)
        return False

    def start(self, trial: Trial, job: Job) -> None:
        if self._is_ours(paths := self._waiting.popleft()):
            self._slots[trial.number], self._next = self._next or {}, None
            job = replace(job, run_dir=str(paths.root), variables=self._slots[trial.number])
            self._runner.start(trial, job)
        else:
            self._stopped[trial.number] = None
        if self._ticket and not self._waiting:
            self._ticket.stop_waiting()

    def run_dirs(self) -> dict[int, Path]:
        return self._runner.run_dirs()

    def wait(self) -> dict[int, Run | None]:
        ended = self._runner.wait() if self._slots else {}
        for slot in [self._slots.pop(number) for number in ended]:
            if self._ticket:
                self._ticket.give_back(slot)
        ended, self._stopped = ended | self._stopped, {}
        return ended

    def _is_ours(self, paths: RunPaths) -> bool:
        """Whether it still waits for us, and has not been started, stopped or cleaned away."""
        with contextlib.suppress(OSError, ValueError):
            return load_record(paths).waiter == self._launcher and not is_asked_to_stop(paths)
        return False


def _carry_out(plan: Plan, batch: Batch, places: list[RunPaths], ticket: Ticket | None) -> None:
    os.chdir(plan.job.project)
    place = replace(plan.placement, echo=False, wait=True, queue=False)
    if ticket:  # which hands out the GPUs
        place = replace(place, gpus=None, workers=len(ticket.free))
    plan = replace(plan, placement=place)
    runs = run_sweep(plan, batch, around=lambda runner: Recorded(runner, batch, places, ticket))
    plan.say_best(runs)


if __name__ == "__main__":
    # A shell's background job ignores Ctrl-C. A script that inherited that could not be stopped.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        _carry_out(*pickle.load(sys.stdin.buffer))
    except TfrunsError as error:
        notice(str(error))
