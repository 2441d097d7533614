"""Reads the scalars in one event file, going on from where it last stopped."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tfruns_py.rundir.events.frames import (
    Place,
    hparams_in,
    parse,
    purge_in,
    scalars_in,
    sound_payloads,
)
from tfruns_py.rundir.points import Curve

BLOCK_BYTES = 4 * 2**20
#: Below this, a block is read payload by payload, which spares loading NumPy.
FEWEST_BYTES_FOR_NUMPY = 2**17


class Purge(NamedTuple):
    """A restart, which disowns the points from `step` on that were logged before it."""

    step: int
    time: float


@dataclass
class Reader(Place):
    """How far a file has been read, and what was found on the way, other than points."""

    started: float = math.inf
    hparams: dict[str, Any] = field(default_factory=dict)
    #: Only a tag's first event need say that it is a scalar.
    scalar_tags: dict[str, None] = field(default_factory=dict)

    def read_on(self, path: Path) -> Iterator[dict[str, Curve] | Purge]:
        """What the file has gained, in order. A payload that is cut short is left for next time."""
        size, self.is_cut_short = path.stat().st_size, False
        with path.open("rb") as file:
            while self.offset < size and not self.is_cut_short:
                is_large = min(size - self.offset, BLOCK_BYTES) >= FEWEST_BYTES_FOR_NUMPY
                curves = self._in_bulk(file, size) if is_large else None
                yield from self._one_by_one(file, size) if curves is None else [curves]

    def _one_by_one(self, file: BinaryIO, size: int) -> Iterator[dict[str, Curve] | Purge]:
        curves: dict[str, Curve] = defaultdict(Curve)
        for payload in sound_payloads(file, self, until=self.offset + BLOCK_BYTES, size=size):
            if (event := parse(payload)) is None:
                self.is_damaged = True
            elif purge := purge_in(event):
                self._note(event)
                yield from (curves, Purge(*purge))
                curves = defaultdict(Curve)
            else:
                self._note(event)
                for tag, value, is_float32 in scalars_in(event, self.scalar_tags):
                    curves[tag].add(event.step, event.wall_time, value)
                    curves[tag].is_float32 = is_float32
        yield curves

    def _in_bulk(self, file: BinaryIO, size: int) -> dict[str, Curve] | None:
        """None for a block that has anything unusual in it."""
        from tfruns_py.rundir.events.bulk import read_block

        file.seek(self.offset)
        block = read_block(file.read(min(BLOCK_BYTES, size - self.offset)), self.scalar_tags)
        if block is None:
            return None
        for event in block.other_events:
            self._note(event)
        self.offset += block.size
        return block.curves

    def _note(self, event: Any) -> None:
        if self.started == math.inf:
            self.started = event.wall_time
        self.hparams.update(hparams_in(event))


@dataclass
class EventFile(Reader):
    """All of a file's points."""

    curves: dict[str, Curve] = field(default_factory=lambda: defaultdict(Curve))
    purges: list[Purge] = field(default_factory=list)


def read_event_file(path: Path) -> EventFile:
    found = EventFile()
    for piece in found.read_on(path):
        if isinstance(piece, Purge):
            found.purges.append(piece)
            for curve in found.curves.values():
                curve.rewind(piece.step)
        else:
            for tag, curve in piece.items():
                found.curves[tag].extend(curve)
    return found
