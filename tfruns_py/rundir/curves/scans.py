"""Reads the scalars in one event file, continuing from where the last read stopped.

A scan also notes what `rewinding` needs to know about the file, and leaves out the points that its
cuts drop. The index saves the scans of a live run, so that a query reads only the new bytes.
"""

import copy
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from tfruns_py.rundir.curves.events import (
    EXPERIMENT_TAG,
    ReadPosition,
    hparams_in,
    metrics_declared_in,
    parse,
    purge_in,
    scalars_in,
    valid_payloads,
)
from tfruns_py.rundir.curves.points import Curve, Outline, extremes
from tfruns_py.tracking import COUNTS_ON

BLOCK_BYTES = 4 * 2**20
#: A smaller block is read event by event, which avoids importing NumPy.
FEWEST_BYTES_FOR_NUMPY = 2**17
#: The tag, step and value that Lightning logs by itself at the start of every stage.
_DEFAULT_TAG, _DEFAULT_POINT = "hp_metric", (0, -1)


class Cut(NamedTuple):
    """Drops a tag's points that are at `step` or later, and were written by `time`.

    It applies only to the tag's points in the file with positions from `start` up to `stop`.
    """

    step: float
    time: float = math.inf
    start: float = 0
    stop: float = math.inf


Cuts = Mapping[str, list[Cut]]


@dataclass
class Scan(ReadPosition):
    """The outline of each curve in a file, as far as the file has been read."""

    started: float = math.inf
    hparams: dict[str, Any] = field(default_factory=dict)
    #: The tags known to be scalars. A writer may say so only in a tag's first event.
    scalar_tags: dict[str, None] = field(default_factory=dict)
    #: For each tag that continues the step count of other files, the step at which it does.
    counts_on: dict[str, int] = field(default_factory=dict)
    inode: int = 0
    outlines: dict[str, Outline] = field(default_factory=dict)
    #: How many points each tag has had, including dropped ones.
    counts: dict[str, int] = field(default_factory=dict)
    #: The step and time of each purge, which a writer logs when it restarts.
    purges: list[Sequence[float]] = field(default_factory=list)
    #: The cuts that the file's purges make in its own points.
    cuts: dict[str, list[Cut]] = field(default_factory=dict)
    #: The value of each tag whose latest point is at step 0, and so may be a placeholder.
    at_zero: dict[str, float] = field(default_factory=dict)
    #: The tag, position and value of each point that came with an HParams declaration.
    declared: list[tuple[str, int, float]] = field(default_factory=list)
    #: For each tag: its first step, its latest step, and the position where its steps last
    #: restarted.
    stages: dict[str, list[int]] = field(default_factory=dict)

    def catch_up(self, path: Path, cuts: Cuts) -> Self:
        """Read the file's new bytes, without the points that `cuts` drop.

        An incomplete frame is left for the next call.
        """
        size, self.is_cut_short = path.stat().st_size, False
        with path.open("rb") as file:
            while self.offset < size and not self.is_cut_short:
                is_large = min(size - self.offset, BLOCK_BYTES) >= FEWEST_BYTES_FOR_NUMPY
                if not (is_large and self._read_in_bulk(file, size, cuts)):
                    self._read_one_by_one(file, size, cuts)
        return self

    def with_cuts(self, cuts: Cuts) -> Self:
        """Given this uncut scan, return a scan of the same file to `catch_up` with `cuts`."""
        return type(self)(inode=self.inode)

    def _read_in_bulk(self, file: BinaryIO, size: int, cuts: Cuts) -> bool:
        """Read the next block with NumPy. Return False if it must be read event by event."""
        from tfruns_py.rundir.curves.bulk import read_block

        file.seek(self.offset)
        data = file.read(min(BLOCK_BYTES, size - self.offset))
        block = read_block(data.partition(EXPERIMENT_TAG.encode())[0], self.scalar_tags)
        if block is None:
            return False
        for event in block.other_events:
            self._note(event)
        self.offset += block.size
        self._take_all(block.curves, cuts)
        return True

    def _read_one_by_one(self, file: BinaryIO, size: int, cuts: Cuts) -> None:
        curves: dict[str, Curve] = defaultdict(Curve)
        for payload in valid_payloads(file, self, until=self.offset + BLOCK_BYTES, size=size):
            if (event := parse(payload)) is None:
                self.is_damaged = True
                continue
            self._note(event)
            if purge := purge_in(event):
                self._take_all(curves, cuts)
                self._note_purge(*purge)
                curves.clear()
            elif (
                EXPERIMENT_TAG.encode() in payload
                and (tags := metrics_declared_in(event)) is not None
            ):
                self._take_all(curves, cuts)
                for tag in sorted(self.at_zero.keys() & tags):
                    self.declared.append((tag, self.counts[tag] - 1, self.at_zero.pop(tag)))
                return  # so that the rest can be read in bulk
            else:
                for tag, value, is_float32 in scalars_in(event, self.scalar_tags):
                    curves[tag].add(event.step, event.wall_time, value)
                    curves[tag].is_float32 = is_float32
        self._take_all(curves, cuts)

    def _note(self, event: Any) -> None:
        if self.started == math.inf and not math.isnan(event.wall_time):
            self.started = event.wall_time
        self.hparams.update(hparams_in(event))
        if (message := event.log_message.message).startswith(COUNTS_ON):
            self.counts_on.setdefault(message.removeprefix(COUNTS_ON), event.step)

    def _note_purge(self, step: int, time: float) -> None:
        self.purges.append((step, time))
        for tag, outline in self.outlines.items():
            if step <= outline.last_step:
                self.cuts.setdefault(tag, []).append(Cut(step, stop=self.counts[tag]))

    def _take_all(self, curves: Mapping[str, Curve], cuts: Cuts) -> None:
        for tag, curve in curves.items():
            self._take(tag, curve, cuts.get(tag, ()))

    def _take(self, tag: str, curve: Curve, cuts: Sequence[Cut]) -> None:
        self.at_zero.pop(tag, None)
        if curve.steps[-1] == 0 and (tag, (0, curve.values[-1])) != (_DEFAULT_TAG, _DEFAULT_POINT):
            self.at_zero[tag] = curve.values[-1]
        if tag == _DEFAULT_TAG:  # dropped here: a cut would read each Lightning file twice
            curve = _without_default(curve)
        before = self.counts.get(tag, 0)
        self.counts[tag] = before + len(curve.steps)
        if curve:
            self._note_stage(tag, curve.steps, before)
        if left := _after_cuts(curve, cuts, before):
            self._add(tag, left)

    def _note_stage(self, tag: str, steps: Sequence[int], before: int) -> None:
        first, latest, place = self.stages.get(tag, [steps[0], steps[0], 0])
        if (later := steps if before else steps[1:]) and extremes(later)[0] <= first:
            pairs = enumerate(zip([latest, *steps], steps, strict=False), before)
            place = max((n for n, (last, step) in pairs if step <= first < last), default=place)
        self.stages[tag] = [first, steps[-1], place]

    def _add(self, tag: str, points: Curve) -> None:
        self.outlines.setdefault(tag, Outline()).extend(points.outline())


@dataclass
class FullScan(Scan):
    """A scan that also keeps every point."""

    curves: dict[str, Curve] = field(default_factory=dict)

    def with_cuts(self, cuts: Cuts) -> Self:
        """Cut the points that are in memory, so that the file need not be read again."""
        if self.cuts:  # after a purge, the precision or the order of tags may differ
            return super().with_cuts(cuts)
        scan = copy.deepcopy(replace(self, outlines={}, curves={}))
        for tag, curve in self.curves.items():
            if left := _after_cuts(curve, cuts.get(tag, ()), 0):
                scan._add(tag, left)
        return scan

    def _add(self, tag: str, points: Curve) -> None:
        super()._add(tag, points)
        self.curves.setdefault(tag, Curve()).extend(points)


#: Scans, keyed by the file's path in the run and the cuts that were made.
Scans = dict[str, Scan]


def dump_scans(scans: Scans) -> str:
    return json.dumps(scans, default=vars)


def load_scans(text: str | None) -> Scans:
    def scan(fields: dict[str, Any]) -> Scan:
        outlines = {tag: Outline(**outline) for tag, outline in fields["outlines"].items()}
        return replace(Scan(**fields), outlines=outlines)

    return {key: scan(fields) for key, fields in json.loads(text or "{}").items()}


def _without_default(curve: Curve) -> Curve:
    """Drop Lightning's default point. `Curve.keep` would import NumPy for each such run."""
    rest = Curve(is_float32=curve.is_float32)
    for step, time, value in zip(curve.steps, curve.times, curve.values, strict=True):
        if (step, value) != _DEFAULT_POINT:
            rest.add(step, time, value)
    return rest


def _after_cuts(curve: Curve, cuts: Sequence[Cut], before: int) -> Curve:
    """Apply cuts to a piece of a curve. `before` counts the tag's earlier points in the file."""
    if not (cuts and curve):
        return curve
    import numpy as np

    steps, times = np.asarray(curve.steps), np.asarray(curve.times)
    places, is_kept = np.arange(before, before + len(steps)), np.ones(len(steps), bool)
    for step, time, start, stop in cuts:
        is_kept &= (steps < step) | (times > time) | (places < start) | (places >= stop)
    return replace(curve).keep(is_kept)
