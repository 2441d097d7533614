"""The runners that last as long as this process: this thread, a pool of threads, an executor."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from tfruns_py.runners.runner import QueuedRun
from tfruns_py.runners.slots import Slot, Slots

#: Executes a run to its end, with the environment variables of its slot.
Execute = Callable[[QueuedRun, Slot], Any]


@dataclass(frozen=True)
class Here:
    """Executes the runs one by one in the calling thread, where signals can reach them."""

    execute: Execute
    slots: Slots

    def submit(self, runs: Sequence[QueuedRun]) -> list[Future[Any]]:
        futures = [Future[Any]() for _ in runs]
        for run, future in zip(runs, futures, strict=True):
            slot = self.slots.take(run)
            try:
                future.set_result(None if slot is None else self.execute(run, slot))
            finally:
                if slot is not None:
                    self.slots.give_back(slot)
        return futures


class Pool:
    """Executes one run per slot at a time, in its own threads or on the user's executor."""

    def __init__(self, execute: Execute, slots: Slots, executor: Executor | None = None) -> None:
        self._execute, self._slots = execute, slots
        self._executor = executor or ThreadPoolExecutor(slots.count)
        self._in_order = ThreadPoolExecutor(1)

    def submit(self, runs: Sequence[QueuedRun]) -> list[Future[Any]]:
        futures = [Future[Any]() for _ in runs]
        for run, future in zip(runs, futures, strict=True):
            self._in_order.submit(self._start, run, future)
        return futures

    def _start(self, run: QueuedRun, future: Future[Any]) -> None:
        try:
            if (slot := self._slots.take(run)) is None:
                future.set_result(None)
                return
            future.set_running_or_notify_cancel()
            self._submit(run, slot).add_done_callback(partial(self._finish, slot, future))
        except Exception as error:  # noqa: BLE001 - the future's reader raises it
            future.set_exception(error)

    def _submit(self, run: QueuedRun, slot: Slot) -> Future[Any]:
        try:
            return self._executor.submit(self._execute, run, slot)
        except Exception:  # the executor is broken or shut down, and the next run needs the slot
            self._slots.give_back(slot)
            raise

    def _finish(self, slot: Slot, future: Future[Any], done: Future[Any]) -> None:
        try:
            self._slots.give_back(slot)
            future.set_result(done.result())
        except BaseException as error:  # noqa: BLE001 - the future's reader raises it
            future.set_exception(error)
