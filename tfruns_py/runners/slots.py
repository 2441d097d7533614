"""Slots, each of which takes one run at a time: a GPU, several GPUs, or just a turn.

A sweep's slots are its own. Those of a queued run are shared by all of this user's processes on
this machine, through one file in which each keeps its place. A place counts only while its process
lives, so neither a kill nor a reboot blocks a slot.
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
#: The environment variables that give a run its GPUs. Without GPUs there are none.
Slot = dict[str, str]
_POLL_SECONDS = 0.25


def device_slots(gpus: Gpus, workers: int | None) -> list[Slot]:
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


class Slots:
    """The slots of this process."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.count, self._free = len(slots), list(slots)
        self._changed = threading.Condition()

    def take(self, run: QueuedRun) -> Slot | None:
        """Wait for a slot. There is none for a run that is called off meanwhile."""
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


class _Place(NamedTuple):
    launcher: Launcher
    #: The devices that it waits for, which no later one may take.
    wanted: list[str]
    held: list[str]


class QueuedSlots(Slots):
    """The slots in this machine's queue, for a process that has so many runs to start."""

    def __init__(self, slots: Sequence[Slot], launcher: Launcher, runs: int) -> None:
        super().__init__(slots)
        self._launcher, self._runs_left = launcher, runs
        self._held: list[Slot] = []

    def join(self) -> int:
        """Take the last place, and return how many are ahead."""
        with self._places() as (ahead, _):
            ahead[:] = [place for place in ahead if place.launcher.lives]
            return len(ahead)

    def take(self, run: QueuedRun) -> Slot | None:
        slot = super().take(run)
        with self._places():
            self._runs_left -= 1
        return slot

    def take_if_free(self) -> Slot | None:
        """A slot that no other process holds, and that no earlier one waits for."""
        with self._places() as (ahead, behind):
            claims = [(place.launcher, place.wanted) for place in ahead]
            claims += [(place.launcher, place.held) for place in (*ahead, *behind)]
            for slot in self._free:
                devices = set(_devices([slot]))
                if not any(devices.intersection(theirs) and who.lives for who, theirs in claims):
                    self._free.remove(slot)
                    self._held.append(slot)
                    return slot
        return None

    def give_back(self, slot: Slot) -> None:
        with self._places():
            self._held.remove(slot)
            super().give_back(slot)

    @contextlib.contextmanager
    def _places(self) -> Iterator[tuple[list[_Place], list[_Place]]]:
        """The places ahead and behind, under the lock. Its own is saved afterwards."""
        file = self._file()
        with self._changed, locked(file.with_suffix(".lock")):
            places = []
            with contextlib.suppress(FileNotFoundError, ValueError):  # each puts its own back
                saved = json.loads(file.read_bytes())
                places = [_Place(Launcher(*who), *devices) for who, *devices in saved]
            at = [*(place.launcher for place in places), self._launcher].index(self._launcher)
            ahead, behind = places[:at], places[at + 1 :]
            yield ahead, behind
            wanted = _devices([*self._free, *self._held] if self._runs_left else [])
            now = [*ahead, _Place(self._launcher, wanted, _devices(self._held)), *behind]
            if now != places:
                with replacing(file) as draft:
                    draft.write_text(json.dumps(now))

    def _file(self) -> Path:
        """Several machines may share the cache, as they do a home folder."""
        from platformdirs import user_cache_path

        machine = hashlib.sha256(f"{self._launcher.host} {self._launcher.scope}".encode())
        return user_cache_path("tfruns_py") / "queues" / f"{machine.hexdigest()[:16]}.json"


def visible_gpus() -> int:
    return len(gpu_names() if (visible := visible_devices()) is None else visible)


def _devices(slots: Sequence[Slot]) -> list[str]:
    named = (slot.get("CUDA_VISIBLE_DEVICES", "machine") for slot in slots)
    return sorted({device for devices in named for device in devices.split(",")})
