"""Facts about a run's machine: git's state, packages, GPUs, and its load as curves."""

import contextlib
import json
import math
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile
from typing import Any

import psutil

from tfruns_py.common import RunPaths
from tfruns_py.rundir import system_folder
from tfruns_py.tracking import EventWriter
from tfruns_py.tracking.capture import packages_in

_PATIENCE_SECONDS = 10
# The lines of `nvidia-smi -L`. Each card is followed by the MIG instances that it is split into.
_CARD = re.compile(r"^GPU \d+: (.+) \(UUID: (\S+)\)((?:\n +MIG .*)*)", re.MULTILINE)
_INSTANCE = re.compile(r"(MIG \S+) +Device +\d+: \(UUID: (\S+)\)")
# One item of CUDA_VISIBLE_DEVICES. Like C's `strtoul`, CUDA ignores text after a number.
_DEVICE = re.compile(r"((?:GPU|MIG)-\S+)|\+?0*([0-9]+)")
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 600
_GIGABYTE = 1e9


def git_commit(project: str) -> str | None:
    return _output("git", "-C", project, "rev-parse", "--verify", "HEAD") or None


def git_is_dirty(project: str) -> bool | None:
    """Whether tracked files have changed. To find untracked ones, git would walk the data."""
    status = ["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"]
    changes = _output("git", "-C", project, *status)
    return None if changes is None else bool(changes)


def visible_devices(environment: Mapping[str, str] = os.environ) -> list[str] | None:
    """The numbers and UUIDs in CUDA_VISIBLE_DEVICES, as CUDA reads it. None if it is not set.

    The list ends at the first item that names no device. A repeat hides every device.
    """
    if (text := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    found = takewhile(bool, (_DEVICE.match(item.strip()) for item in text.split(",")))
    devices = [match[1] or match[2] for match in found if match]
    if len(set(devices)) < len(devices):
        return []
    cards = _CARD.findall(_output("nvidia-smi", "-L") or "") if devices else []
    count = sum(len(_INSTANCE.findall(rest)) or 1 for *_, rest in cards) or math.inf
    return list(takewhile(lambda device: not device.isdecimal() or int(device) < count, devices))


def gpu_names(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The NVIDIA GPUs that CUDA shows a process with this environment, as far as we can know."""
    found = _CARD.findall(_output("nvidia-smi", "-L") or "")
    cards = {uuid: name for name, uuid, _ in found}
    instances = {
        uuid: f"{name} {size}" for name, _, rest in found for size, uuid in _INSTANCE.findall(rest)
    }
    # With MIG, CUDA's numbering depends on the driver, unless there is only one instance.
    numbered = list((instances or cards).values())
    if instances and len(cards) + len(instances) > 2:
        numbered = []
    if (visible := visible_devices(environment)) is None:
        return numbered
    # nvidia-smi orders GPUs by PCI bus, and CUDA by speed.
    is_in_order = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len(set(numbered)) == 1
    names = []
    for device in visible:
        fits = [name for uuid, name in (cards | instances).items() if uuid.startswith(device)]
        if device.isdecimal() and is_in_order:
            fits = numbered[int(device) :][:1]
        if len(fits) != 1:  # CUDA too stops at the first invalid item
            break
        names += fits
        if device.startswith("MIG-"):  # most drivers give a process only one instance
            break
    return names


def sagemaker_job() -> str | None:
    with contextlib.suppress(LookupError, ValueError, TypeError):
        return str(json.loads(os.environ["SM_TRAINING_ENV"])["job_name"])
    return os.environ.get("TRAINING_JOB_NAME")


def changed_packages(before: Mapping[str, str], program: str) -> list[str]:
    """How the packages differ from `before`, in the Python that is `program` or is beside it."""
    folder = os.path.dirname(shutil.which(program) or "")
    is_python = os.path.basename(program).startswith("python")
    python = program if is_python else shutil.which("python", path=folder)
    search_path = python and _output(python, "-c", "import sys; print(*sys.path, sep='\\n')")
    now = packages_in(search_path.splitlines()) if search_path else {}
    changed = (name for name in before if now and now.get(name) != before[name])
    return [f"{name} {before[name]} is {now.get(name, 'gone')}" for name in changed]


def _output(*command: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        ).strip()
    return None


def pause_after(seconds: float) -> float:
    """The pause before the next sample. It grows, so that a run of weeks has only thousands."""
    return min(max(seconds / 50, _SHORTEST_PAUSE), _LONGEST_PAUSE)


class SystemCurves:
    """Logs a script's CPU, memory and GPU use. A point's step is the seconds since `start`."""

    def __init__(self, paths: RunPaths, start: float) -> None:
        self._paths, self._start = paths, start
        self._events: EventWriter | None = None
        self._writing, self._stopped = threading.Lock(), threading.Event()

    def follow(self, pid: int) -> None:
        threading.Thread(target=self._sample, args=[pid], daemon=True).start()

    def stop(self) -> None:
        """Stop without waiting for the current sample, since a GPU driver can take seconds."""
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
                if seconds >= before:  # the total drops if a worker is orphaned
                    values["cpu"] = round(100 * (seconds - before) / (now - then), 1)
                before, then = seconds, now
                self._write(values | dict(gpus.used_by({process.pid for process in family})))

    def _write(self, values: dict[str, float]) -> None:
        with self._writing:
            for name, value in () if self._stopped.is_set() else sorted(values.items()):
                self._events = self._events or EventWriter(system_folder(self._paths))
                self._events.write(f"system/{name}", value, int(time.time() - self._start))


def _usage(family: list[psutil.Process]) -> tuple[float, int]:
    """The processes' CPU seconds, including their ended children's, and their resident bytes."""
    seconds, memory = 0.0, 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
            memory += process.memory_info().rss
    return seconds, memory


class Gpus:
    """Reads the load of NVIDIA GPUs, numbered in the order that the run first uses them."""

    def __init__(self) -> None:
        self._nvml: Any = None
        self._count: int | None = None
        self._numbers: dict[int, int] = {}

    def used_by(self, pids: Collection[int]) -> Iterator[tuple[str, float]]:
        """The load of each GPU that these processes use, and their memory on it."""
        import pynvml  # only now, so that a short run never loads it

        if self._count is None:
            self._count = 0
            with contextlib.suppress(pynvml.NVMLError):  # as where there is no driver
                pynvml.nvmlInit()
                self._nvml, self._count = pynvml, pynvml.nvmlDeviceGetCount()
        for index in range(self._count):
            with contextlib.suppress(pynvml.NVMLError):  # as with MIG, which reports no load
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
