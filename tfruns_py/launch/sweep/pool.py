"""A sweep's runs, in this process's threads or in an executor of the user's."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from tfruns_py.collect import visible_devices
from tfruns_py.common import RunPaths, untaken
from tfruns_py.display import counted, notice
from tfruns_py.errors import TfrunsError
from tfruns_py.launch.batch import Batch
from tfruns_py.launch.closing.ending import STOP_SIGNALS
from tfruns_py.launch.job import Job
from tfruns_py.launch.process.script import handling, relay_to_all
from tfruns_py.launch.process.watchdog import WARNING_SIGNALS
from tfruns_py.launch.sweep.loop import Trial
from tfruns_py.query import Run
from tfruns_py.rundir import read_journal

Gpus = int | Sequence[int | str] | None

_POLL_SECONDS = 0.1
#: How long the others wait for the first run to log a point, once it has read its flags.
_SETTLING_SECONDS = 3


def device_slots(gpus: Gpus, workers: int | None) -> list[dict[str, str]]:
    """Each worker's environment. Numbers count among the devices that this process can see."""
    if isinstance(gpus, str):  # as typed: "2" is a count, while "0", "2," and "2,3" name devices
        named = [together.replace("+", ",") for together in gpus.replace(",", " ").split()]
        gpus = int(gpus) if gpus.isdecimal() and int(gpus) > 0 else named
    chosen = range(gpus) if isinstance(gpus, int) else gpus or ()
    devices = [",".join(str(gpu).replace(",", " ").split()) for gpu in chosen]
    if devices and (visible := visible_devices()) is not None:
        own = {str(number): name for number, name in enumerate(visible)}
        if missing := [n for d in devices for n in d.split(",") if n.isdecimal() and n not in own]:
            raise TfrunsError(
                f"There is no GPU {missing[0]}: with CUDA_VISIBLE_DEVICES="
                f"{os.environ['CUDA_VISIBLE_DEVICES']!r}, CUDA sees {counted(len(own), 'GPU')}."
            )
        devices = [",".join(own.get(n, n) for n in device.split(",")) for device in devices]
    slots = [{"CUDA_VISIBLE_DEVICES": device} for device in devices] or [{}]
    return [slots[number % len(slots)] for number in range(workers or len(slots))]


class PoolRunner:
    """Runs a job in each slot. A signal stops the runs, and is then raised again for the caller."""

    def __init__(
        self, batch: Batch, slots: list[dict[str, str]], executor: Executor | None, echo: bool
    ) -> None:
        self.echoes = echo and len(slots) == 1 and not executor
        self._batch, self._slots, self._is_theirs = batch, slots, executor is not None
        self._executor = executor or ThreadPoolExecutor(len(slots))
        self._futures: dict[Future[Run | None], tuple[Trial, dict[str, str]]] = {}
        self._first: tuple[Job, RunPaths] | None = None
        #: The directories that were made in advance, for the runs that are not over.
        self._run_dirs: dict[int, Path] = {}
        self._has_one_ended, self._taken_at = False, 0.0

    @property
    def running(self) -> int:
        return len(self._futures)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        handlers = dict.fromkeys(STOP_SIGNALS, lambda number, _: self._batch.send_signal(number))
        try:
            with (
                handling(handlers),
                handling(dict.fromkeys(WARNING_SIGNALS, relay_to_all)),
                contextlib.nullcontext() if self._is_theirs else self._executor,
            ):
                yield
        finally:
            for number in list(self._run_dirs):
                self._forget(number)
            signals = self._batch.signals()
            self._batch.remove()
        for number in signals[:1]:
            signal.raise_signal(number)

    def has_room(self) -> bool:
        """The first run goes alone until its flags are seen to hold, so a mistake costs one run."""
        if self._slots and self._first and self._futures and not self._has_one_ended:
            job, paths = self._first
            journal = read_journal(paths, live=True)
            if journal.overwritten or untaken(job.request.flags, journal.taken):
                return False
            self._taken_at = self._taken_at or time.monotonic()
            is_late = time.monotonic() - self._taken_at > _SETTLING_SECONDS
            return journal.is_settled or is_late
        return bool(self._slots)

    def start(self, trial: Trial, job: Job) -> None:
        if trial.is_watched or not self._first:
            paths = job.make_run_dir()
            self._first, self._run_dirs[trial.number] = self._first or (job, paths), paths.root
            job = replace(job, run_dir=str(paths.root))
        slot = self._slots.pop(0)
        job = replace(job, variables={**job.variables, **slot})
        future = self._executor.submit(self._batch.run, job, self.echoes)
        self._futures[future] = trial, slot

    def run_dirs(self) -> dict[int, Path]:
        return self._run_dirs

    def wait(self) -> dict[int, Run | None]:
        for future in self._futures if self._is_theirs and self._batch.is_stopped else ():
            if not future.running():
                future.cancel()
        ended: dict[int, Run | None] = {}
        for future in wait(self._futures, _POLL_SECONDS, FIRST_COMPLETED).done:
            trial, slot = self._futures.pop(future)
            self._slots.append(slot)
            self._forget(trial.number)
            if not future.cancelled() and (error := future.exception()):  # a worker died, say
                notice(f"The run {trial.label} could not be seen to its end: {error!r}")
            ended[trial.number] = None if future.cancelled() or error else future.result()
        self._has_one_ended |= any(ended.values())
        return ended

    def _forget(self, number: int) -> None:
        with contextlib.suppress(KeyError, OSError):
            self._run_dirs.pop(number).rmdir()  # which it can be only if its run never started
