"""Reads a run's curves, without the points that a restart has replaced.

This is the one rule for rewinding. A purge, which a writer logs when it restarts, drops the points
from its step on that were logged before it. A later file in the same folder does the same to each
of its tags, from the first step that it has. Writers that overlap in time keep all that they log.

A first scan of each file finds out what to drop, and only a file that loses points is read again.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from tfruns_py.rundir.curves.names import curves_by_name
from tfruns_py.rundir.events.points import Curve, Outline
from tfruns_py.rundir.events.reader import Purge, Reader

#: Drops a tag's points from a step on, of its first so many, and of those written by a time.
Cut = Sequence[float]
Cuts = Mapping[str, list[Cut]]


@dataclass
class Scan(Reader):
    """The outline of each curve in a file, as far as the file has been read."""

    inode: int = 0
    outlines: dict[str, Outline] = field(default_factory=dict)
    #: How many points each tag has had, dropped ones too.
    counts: dict[str, int] = field(default_factory=dict)
    purges: list[Sequence[float]] = field(default_factory=list)
    #: What the file's purges drop of its own points.
    cuts: dict[str, list[Cut]] = field(default_factory=dict)

    def catch_up(self, path: Path, cuts: Cuts) -> Self:
        """Take in what the file has gained, less the points that `cuts` drop."""
        for piece in self.read_on(path):
            if isinstance(piece, Purge):
                self.purges.append(piece)
                for tag in (t for t, o in self.outlines.items() if piece.step <= o.last_step):
                    self.cuts.setdefault(tag, []).append((piece.step, self.counts[tag], math.inf))
                continue
            for tag, curve in piece.items():
                before = self.counts.get(tag, 0)
                self.counts[tag] = before + len(curve.steps)
                if left := _after_cuts(curve, cuts.get(tag, ()), before):
                    self.add(tag, left)
        return self

    def add(self, tag: str, points: Curve) -> None:
        self.outlines.setdefault(tag, Outline()).extend(points.outline())


@dataclass
class FullScan(Scan):
    """A scan that also keeps every point."""

    curves: dict[str, Curve] = field(default_factory=dict)

    def add(self, tag: str, points: Curve) -> None:
        super().add(tag, points)
        self.curves.setdefault(tag, Curve()).extend(points)


S = TypeVar("S", bound=Scan)
#: By the file's path in the run, and the cuts that were made.
Scans = dict[str, Scan]


def read_event_file(path: Path) -> FullScan:
    """One file's curves by tag."""
    whole = FullScan().catch_up(path, {})
    return FullScan().catch_up(path, whole.cuts) if whole.cuts else whole


def read_curves(root: Path, files: list[Path], live: bool) -> tuple[dict[str, Curve], list[str]]:
    """The curves by name, and what is wrong with the files. A live run's may end abruptly."""
    kept, problems = _rewound(root, files, live, FullScan, {})
    return curves_by_name(root, [(path, s.curves) for path, s in kept], Curve), problems


def read_outlines(
    root: Path, files: list[Path], live: bool, scans: Scans
) -> tuple[dict[str, Outline], list[str]]:
    """As `read_curves`, but it reads only what is new since `scans`, which it brings up to date."""
    kept, problems = _rewound(root, files, live, Scan, scans)
    return curves_by_name(root, [(path, s.outlines) for path, s in kept], Outline), problems


def dump_scans(scans: Scans) -> str:
    return json.dumps(scans, default=vars)


def load_scans(text: str | None) -> Scans:
    def scan(fields: dict[str, Any]) -> Scan:
        outlines = {tag: Outline(**outline) for tag, outline in fields["outlines"].items()}
        return replace(Scan(**fields), outlines=outlines)

    return {key: scan(fields) for key, fields in json.loads(text or "{}").items()}


def _rewound(
    root: Path, files: list[Path], live: bool, kind: type[S], scans: dict[str, S]
) -> tuple[list[tuple[Path, S]], list[str]]:
    """What is left of each file, oldest first, and what is wrong with the files."""
    earlier = scans.copy()
    scans.clear()

    def scan(path: Path, cuts: Cuts) -> S:
        key = f"{str(path)[len(str(root)) :]} {json.dumps(cuts) if cuts else ''}"
        if key not in scans:
            stat, last = path.stat(), earlier.get(key)
            if (
                not last
                or last.inode != stat.st_ino
                or last.offset > stat.st_size
                or last.is_damaged
            ):
                last = kind(inode=stat.st_ino)
            scans[key] = last.catch_up(path, cuts)
        return scans[key]

    found, problems = _oldest_first(root, files, live, lambda path: scan(path, {}))
    later: dict[Path, list[tuple[str | None, Cut]]] = defaultdict(list)
    kept = []
    for path, whole in reversed(found):
        own = scan(path, whole.cuts)
        cuts = {tag: list(whole.cuts.get(tag, ())) for tag in whole.outlines}
        for only, cut in later[path.parent]:
            for tag in cuts if only is None else cuts.keys() & {only}:
                cuts[tag] += [cut] if cut[0] <= whole.outlines[tag].last_step else []
        kept.append((path, scan(path, {tag: cut for tag, cut in cuts.items() if cut})))
        later[path.parent] += [(None, (step, math.inf, time)) for step, time in whole.purges]
        later[path.parent] += [
            (t, (o.first_step, math.inf, whole.started)) for t, o in own.outlines.items()
        ]
    return kept[::-1], problems


def _oldest_first(
    root: Path, files: list[Path], live: bool, read: Callable[[Path], S]
) -> tuple[list[tuple[Path, S]], list[str]]:
    found, problems = [], []
    for path in files:
        try:
            file = read(path)
        except OSError as error:
            problems.append(f"{path.relative_to(root)} cannot be read: {error.strerror}.")
            continue
        if file.is_damaged or (file.is_cut_short and not live):
            fault = "damaged" if file.is_damaged else "cut short"
            problems.append(f"{path.relative_to(root)} is {fault}; its sound records were kept.")
        found.append((path, file))
    # Names that tie on time end in a counter, so the shorter one is the older.
    return sorted(found, key=lambda pair: (pair[1].started, len(pair[0].name))), problems


def _after_cuts(curve: Curve, cuts: Sequence[Cut], before: int) -> Curve:
    """`before` is how many points of this tag came earlier in the file."""
    if cuts:
        points = enumerate(zip(curve.steps, curve.times, strict=True), before)
        curve.keep(
            [
                all(s < step or n >= count or t > time for step, count, time in cuts)
                for n, (s, t) in points
            ]
        )
    return curve
