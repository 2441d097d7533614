"""This machine's queue: one file, in which each waiting process keeps its place and its slots.

A place counts only while its process lives, so neither a kill nor a reboot blocks a slot.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from tfruns_py.collect import gpu_names, visible_devices
from tfruns_py.common import replacing
from tfruns_py.rundir import Launcher
from tfruns_py.store import locked

#: The environment variables that give a run its GPUs. Without GPUs there are none.
Slot = dict[str, str]


class _Place(NamedTuple):
    launcher: Launcher
    #: The devices that it waits for, which no later one may take.
    wanted: list[str]
    held: list[str]


@dataclass
class Ticket:
    """A process's place in the queue, for as many runs as it has to start."""

    launcher: Launcher
    #: The slots that its runs may take, and those that they have taken.
    free: list[Slot]
    held: list[Slot] = field(default_factory=list)
    #: Whether it has runs that are yet to start.
    is_waiting: bool = True

    def join(self) -> int:
        """Take the last place, and return how many are ahead."""
        with self._places() as (ahead, _):
            ahead[:] = [place for place in ahead if place.launcher.lives]
            return len(ahead)

    def take(self) -> Slot | None:
        """A slot that no other holds, and that no earlier one waits for."""
        with self._places() as (ahead, behind):
            claims = [(place.launcher, place.wanted) for place in ahead]
            claims += [(place.launcher, place.held) for place in (*ahead, *behind)]
            for slot in self.free:
                devices = set(_devices([slot]))
                if not any(devices.intersection(theirs) and who.lives for who, theirs in claims):
                    self.free.remove(slot)
                    self.held.append(slot)
                    return slot
        return None

    def give_back(self, slot: Slot) -> None:
        with self._places():
            self.held.remove(slot)
            self.free.append(slot)

    def stop_waiting(self) -> None:
        with self._places():
            self.is_waiting = False

    @contextlib.contextmanager
    def _places(self) -> Iterator[tuple[list[_Place], list[_Place]]]:
        """The places ahead and behind, under the lock. Its own is saved afterwards."""
        file = self._file()
        with locked(file.with_suffix(".lock")):
            places = []
            with contextlib.suppress(FileNotFoundError, ValueError):  # each puts its own back
                saved = json.loads(file.read_bytes())
                places = [_Place(Launcher(*who), *devices) for who, *devices in saved]
            at = [*(place.launcher for place in places), self.launcher].index(self.launcher)
            ahead, behind = places[:at], places[at + 1 :]
            yield ahead, behind
            wanted = _devices([*self.free, *self.held] if self.is_waiting else [])
            now = [*ahead, _Place(self.launcher, wanted, _devices(self.held)), *behind]
            if now != places:
                with replacing(file) as draft:
                    draft.write_text(json.dumps(now))

    def _file(self) -> Path:
        """Several machines may share the cache, as they do a home folder."""
        machine = hashlib.sha256(f"{self.launcher.host} {self.launcher.scope}".encode())
        return user_cache_path("tfruns_py") / "queues" / f"{machine.hexdigest()[:16]}.json"


def visible_gpus() -> int:
    return len(gpu_names() if (visible := visible_devices()) is None else visible)


def _devices(slots: Sequence[Slot]) -> list[str]:
    named = (slot.get("CUDA_VISIBLE_DEVICES", "machine") for slot in slots)
    return sorted({device for devices in named for device in devices.split(",")})
