"""A run's curves as their last, least and greatest values, in bounded memory.

What has been read of each file is kept in `Scans`, so that a later look reads only its new bytes.
A file that a later one rewinds over is read once more, less the points that are cut.
"""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfruns_py.rundir.curve import Curve, Outline
from tfruns_py.rundir.curves import by_name, oldest_first
from tfruns_py.rundir.event_file import Purge, Reader

#: Drops a tag's points from a step on, of its first so many, and of those written by a time.
Cut = Sequence[float]


@dataclass
class Scan(Reader):
    inode: int = 0
    outlines: dict[str, Outline] = field(default_factory=dict)
    #: How many points each tag has had, cut ones too.
    counts: dict[str, int] = field(default_factory=dict)
    purges: list[Sequence[float]] = field(default_factory=list)
    #: What its purges do to its own points.
    cuts: dict[str, list[Cut]] = field(default_factory=dict)


#: By the file's path in the run, and the cuts that were made.
Scans = dict[str, Scan]


def read_outlines(
    root: Path, files: list[Path], live: bool, scans: Scans
) -> tuple[dict[str, Outline], list[str]]:
    """As `read_curves`. `scans` is brought up to date."""
    earlier = scans.copy()
    scans.clear()

    def scan(path: Path, cuts: Mapping[str, list[Cut]] | None = None) -> Scan:
        key = f"{str(path)[len(str(root)) :]} {json.dumps(cuts) if cuts else ''}"
        if key not in scans:
            scans[key] = _read_on(path, earlier.get(key), cuts or {})
        return scans[key]

    found, problems = oldest_first(root, files, live, scan)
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

    folders: dict[Path, dict[str, Outline]] = defaultdict(lambda: defaultdict(Outline))
    for path, cut_short in reversed(kept):
        outlines = folders[path.parent]
        for tag, outline in cut_short.outlines.items():
            outlines[tag].extend(outline)
    return by_name(root, folders, Outline), problems


def dump_scans(scans: Scans) -> str:
    return json.dumps(scans, default=vars)


def load_scans(text: str | None) -> Scans:
    def scan(fields: dict[str, Any]) -> Scan:
        outlines = {tag: Outline(**outline) for tag, outline in fields["outlines"].items()}
        return replace(Scan(**fields), outlines=outlines)

    return {key: scan(fields) for key, fields in json.loads(text or "{}").items()}


def _read_on(path: Path, scan: Scan | None, cuts: Mapping[str, list[Cut]]) -> Scan:
    stat = path.stat()
    if scan is None or scan.inode != stat.st_ino or scan.offset > stat.st_size or scan.is_damaged:
        scan = Scan(inode=stat.st_ino)
    for piece in scan.read_on(path):
        if isinstance(piece, Purge):
            scan.purges.append(piece)
            for tag, outline in scan.outlines.items():
                if piece.step <= outline.last_step:
                    scan.cuts.setdefault(tag, []).append((piece.step, scan.counts[tag], math.inf))
            continue
        for tag, curve in piece.items():
            before = scan.counts.get(tag, 0)
            scan.counts[tag] = before + len(curve.steps)
            if left := _less(curve, cuts.get(tag, ()), before):
                scan.outlines.setdefault(tag, Outline()).extend(left.outline())
    return scan


def _less(curve: Curve, cuts: Sequence[Cut], before: int) -> Curve:
    if cuts:
        points = enumerate(zip(curve.steps, curve.times, strict=True), before)
        curve.keep(
            [
                all(s < step or n >= count or t > time for step, count, time in cuts)
                for n, (s, t) in points
            ]
        )
    return curve
