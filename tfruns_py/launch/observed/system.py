"""Samples how much CPU, memory and GPU a script and its workers use, as `system/` curves."""

import contextlib
import threading
import time
from collections.abc import Collection, Iterator
from typing import Any

import psutil

from tfruns_py.common import RunPaths
from tfruns_py.rundir import system_folder
from tfruns_py.tracking import EventWriter

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 600
_GIGABYTE = 1e9


def pause_after(seconds: float) -> float:
    """Samples thin out as a run goes on, so that one of weeks has only thousands."""
    return min(max(seconds / 50, _SHORTEST_PAUSE), _LONGEST_PAUSE)


class SystemCurves:
    """A point's step is the number of seconds since `start`."""

    def __init__(self, paths: RunPaths, start: float) -> None:
        self._paths, self._start = paths, start
        self._events: EventWriter | None = None
        self._writing, self._stopped = threading.Lock(), threading.Event()

    def follow(self, pid: int) -> None:
        threading.Thread(target=self._sample, args=[pid], daemon=True).start()

    def stop(self) -> None:
        """It does not wait for a sample, since a GPU's driver can take seconds to answer."""
        with self._writing:
            self._stopped.set()
            if self._events:
                self._events.close()

    def _sample(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error, OSError), contextlib.closing(Gpus()) as gpus:
            script = psutil.Process(pid)
            began = then = time.monotonic()
            before = _usage([script])[0]
            while not self._stopped.wait(pause_after(then - began)):
                family = [script, *script.children(recursive=True)]
                (seconds, memory), now = _usage(family), time.monotonic()
                if not memory:  # it has just ended
                    return
                values = {"memory": memory / _GIGABYTE}
                if seconds >= before:  # or a worker has left the family, and taken its time along
                    values["cpu"] = round(100 * (seconds - before) / (now - then), 1)
                before, then = seconds, now
                self._write(values | dict(gpus.used_by({process.pid for process in family})))

    def _write(self, values: dict[str, float]) -> None:
        with self._writing:
            for name, value in () if self._stopped.is_set() else sorted(values.items()):
                self._events = self._events or EventWriter(system_folder(self._paths))
                self._events.write(f"system/{name}", value, int(time.time() - self._start))


def _usage(family: list[psutil.Process]) -> tuple[float, int]:
    """Their CPU seconds, with those of their children that have ended, and their resident bytes."""
    seconds, memory = 0.0, 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
            memory += process.memory_info().rss
    return seconds, memory


class Gpus:
    """NVIDIA's cards, numbered in the order in which the run is first seen on them."""

    def __init__(self) -> None:
        self._nvml: Any = None
        self._count: int | None = None
        self._numbers: dict[int, int] = {}

    def used_by(self, pids: Collection[int]) -> Iterator[tuple[str, float]]:
        """The load of each card that these processes are on, and their memory there."""
        import pynvml  # only now, so that a short run never loads it

        if self._count is None:
            self._count = 0
            with contextlib.suppress(pynvml.NVMLError):  # as where there is no driver
                pynvml.nvmlInit()
                self._nvml, self._count = pynvml, pynvml.nvmlDeviceGetCount()
        for index in range(self._count):
            with contextlib.suppress(pynvml.NVMLError):  # MIG, for one, tells no load
                card = pynvml.nvmlDeviceGetHandleByIndex(index)
                users = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
                if used := [user.usedGpuMemory for user in users if user.pid in pids]:
                    name = f"gpu{self._numbers.setdefault(index, len(self._numbers))}"
                    if None not in used:  # Windows does not tell
                        yield f"{name}_memory", sum(used) / _GIGABYTE
                    yield name, pynvml.nvmlDeviceGetUtilizationRates(card).gpu

    def close(self) -> None:
        if self._nvml:
            with contextlib.suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()
