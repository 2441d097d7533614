"""A sweep's runs, in this process's threads or in an executor of the user's."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from tfruns_py.errors import TfrunsError
from tfruns_py.launch.batch import Batch
from tfruns_py.launch.ending import STOP_SIGNALS
from tfruns_py.launch.job import Job
from tfruns_py.launch.process.script import handling
from tfruns_py.launch.progress import Progress
from tfruns_py.layout.paths import RunPaths
from tfruns_py.layout.values import untaken
from tfruns_py.notices import notice
from tfruns_py.query.run import Run
from tfruns_py.rundir.journal import read_journal
from tfruns_py.store.folder import create_run_dir

Gpus = int | Sequence[int | str] | None

_POLL_SECONDS = 0.1


def device_slots(gpus: Gpus, workers: int | None) -> list[dict[str, str]]:
    """Each worker's environment. Numbers count among the devices that this process can see."""
    devices = [str(gpu) for gpu in (range(gpus) if isinstance(gpus, int) else gpus or ())]
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        own = {str(number): name.strip() for number, name in enumerate(visible.split(","))}
        if missing := [n for d in devices for n in d.split(",") if n.isdecimal() and n not in own]:
            raise TfrunsError(f"There is no GPU {missing[0]} in CUDA_VISIBLE_DEVICES={visible}.")
        devices = [",".join(own.get(n, n) for n in device.split(",")) for device in devices]
    slots = [{"CUDA_VISIBLE_DEVICES": device} for device in devices] or [{}]
    return [slots[number % len(slots)] for number in range(workers or len(slots))]


def run_in_pool(
    batch: Batch,
    jobs: Sequence[Job],
    labels: Sequence[str],
    slots: list[dict[str, str]],
    executor: Executor | None,
    echo: bool,
) -> list[Run]:
    """A signal stops the runs, and is then raised again for the caller."""
    progress, echo = Progress(len(jobs)), echo and len(slots) == 1 and not executor
    waiting = list(enumerate(jobs))[::-1]
    runs: dict[int, Run] = {}
    running: dict[Future[Run | None], tuple[int, dict[str, str]]] = {}
    probe = create_run_dir(jobs[0].store, time.time())
    may_fan_out = _has_taken_flags(jobs[0], probe)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_unused, probe.root)
        stack.enter_context(
            handling(dict.fromkeys(STOP_SIGNALS, lambda n, _: batch.send_signal(n)))
        )
        stack.enter_context(contextlib.nullcontext() if echo else progress.bar())
        pool = executor or stack.enter_context(ThreadPoolExecutor(len(slots)))
        while running or waiting:
            if batch.mistake or batch.signals():
                waiting.clear()
                for future in list(running) if executor else ():
                    if not future.running():
                        future.cancel()
            while waiting and slots and (not running or runs or may_fan_out()):
                (index, job), slot = waiting.pop(), slots.pop(0)
                job = replace(job, variables=slot, run_dir=None if index else probe.root)
                running[pool.submit(batch.run, job, echo)] = index, slot
            progress.running(len(running))
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                index, slot = running.pop(future)
                slots.append(slot)
                if run := _result(future, labels[index]):
                    runs[index] = run
                    progress.ended(run, labels[index])
    for number in batch.signals()[:1]:
        signal.raise_signal(number)
    return [runs[index] for index in sorted(runs)]


def _has_taken_flags(job: Job, paths: RunPaths) -> Callable[[], bool]:
    """The first run goes alone until then, so that a mistyped flag costs just that one."""
    return lambda: not untaken(job.request.flags, read_journal(paths, live=True).taken)


def _result(future: "Future[Run | None]", label: str) -> Run | None:
    if future.cancelled():
        return None
    if error := future.exception():  # such as a worker that died
        notice(f"The run {label} could not be seen to its end: {error!r}")
        return None
    return future.result()


def _remove_if_unused(run_dir: Path) -> None:
    with contextlib.suppress(OSError):
        run_dir.rmdir()
