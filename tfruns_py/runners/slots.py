"""Slots, each of which takes one run at a time: a GPU, several GPUs, or a worker with no GPU.

A sweep has its own slots. Queued runs share theirs with all of this user's processes on this
machine, through one file with an entry for each process. An entry counts only while its process is
alive, so neither a kill nor a reboot blocks a slot.
"""

import contextlib
import hashlib
import json
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfruns_py.collect import gpu_names, visible_devices
from tfruns_py.common import replacing
from tfruns_py.display import counted
from tfruns_py.errors import TfrunsError
from tfruns_py.rundir import Launcher
from tfruns_py.runners.runner import QueuedRun
from tfruns_py.store import locked

Gpus = int | Sequence[int | str] | None
#: The environment variables that give a run its GPUs. It is empty if there are no GPUs.
Slot = dict[str, str]
_POLL_SECONDS = 0.25


def device_slots(gpus: Gpus, workers: int | None) -> list[Slot]:
    """One slot for each worker. GPU numbers are positions in `CUDA_VISIBLE_DEVICES`, if set."""
    if isinstance(gpus, str):  # from the command line: "2" is a count. "0", "2," and "2,3" are ids.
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


class Slots:
    """Hands out the slots that belong to this process."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.count, self._free = len(slots), list(slots)
        self._changed = threading.Condition()

    def take(self, run: QueuedRun) -> Slot | None:
        """Wait for a free slot. Returns None if the run is called off meanwhile."""
        with self._changed:
            while run.is_waiting:
                if (slot := self.take_if_free()) is not None:
                    return slot
                self._changed.wait(_POLL_SECONDS)
        return None

    def take_if_free(self) -> Slot | None:
        return self._free.pop(0) if self._free else None

    def give_back(self, slot: Slot) -> None:
        with self._changed:
            self._free.append(slot)
            self._changed.notify()


class _QueueEntry(NamedTuple):
    launcher: Launcher
    #: The devices that the process waits for. No process behind it in the queue may take them.
    wanted: list[str]
    held: list[str]


class QueuedSlots(Slots):
    """Slots that are shared through this machine's queue. The process has `runs` runs to start."""

    def __init__(self, slots: Sequence[Slot], launcher: Launcher, runs: int) -> None:
        super().__init__(slots)
        self._launcher, self._runs_left = launcher, runs
        self._held: list[Slot] = []

    def join(self) -> int:
        """Join the end of the queue, and return how many processes are ahead."""
        with self._queue() as (ahead, _):
            ahead[:] = [entry for entry in ahead if entry.launcher.lives]
            return len(ahead)

    def take(self, run: QueuedRun) -> Slot | None:
        slot = super().take(run)
        with self._queue():
            self._runs_left -= 1
        return slot

    def take_if_free(self) -> Slot | None:
        """Take a slot that no other process holds, and that no process ahead waits for."""
        with self._queue() as (ahead, behind):
            claims = [(entry.launcher, entry.wanted) for entry in ahead]
            claims += [(entry.launcher, entry.held) for entry in (*ahead, *behind)]
            for slot in self._free:
                devices = set(_devices([slot]))
                if not any(devices.intersection(theirs) and who.lives for who, theirs in claims):
                    self._free.remove(slot)
                    self._held.append(slot)
                    return slot
        return None

    def give_back(self, slot: Slot) -> None:
        with self._queue():
            self._held.remove(slot)
            super().give_back(slot)

    @contextlib.contextmanager
    def _queue(self) -> Iterator[tuple[list[_QueueEntry], list[_QueueEntry]]]:
        """Lock the queue and yield the entries ahead of and behind ours. Then save our entry."""
        file = self._file()
        with self._changed, locked(file.with_suffix(".lock")):
            entries = []
            with contextlib.suppress(FileNotFoundError, ValueError):  # each process re-adds itself
                saved = json.loads(file.read_bytes())
                entries = [_QueueEntry(Launcher(*who), *devices) for who, *devices in saved]
            at = [*(entry.launcher for entry in entries), self._launcher].index(self._launcher)
            ahead, behind = entries[:at], entries[at + 1 :]
            yield ahead, behind
            wanted = _devices([*self._free, *self._held] if self._runs_left else [])
            now = [*ahead, _QueueEntry(self._launcher, wanted, _devices(self._held)), *behind]
            if now != entries:
                with replacing(file) as draft:
                    draft.write_text(json.dumps(now))

    def _file(self) -> Path:
        """The queue's file. Its name is per machine, since machines may share a home folder."""
        from platformdirs import user_cache_path

        machine = hashlib.sha256(f"{self._launcher.host} {self._launcher.scope}".encode())
        return user_cache_path("tfruns_py") / "queues" / f"{machine.hexdigest()[:16]}.json"


def visible_gpus() -> int:
    return len(gpu_names() if (visible := visible_devices()) is None else visible)


def _devices(slots: Sequence[Slot]) -> list[str]:
    named = (slot.get("CUDA_VISIBLE_DEVICES", "machine") for slot in slots)
    return sorted({device for devices in named for device in devices.split(",")})
