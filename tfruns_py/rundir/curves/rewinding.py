"""x"""

import json
import math
import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from tfruns_py.layout.paths import EVENTS, META, RANK_FOLDER
from tfruns_py.rundir.curves.names import Origin, keras_name, name_curves, stable_folder
from tfruns_py.rundir.events.reader import Purge, Reader, read_event_file
from tfruns_py.rundir.points import Curve, Outline

C = TypeVar("C", Curve, Outline)
R = TypeVar("R", bound=Reader)

#: Drops a tag's points from a step on, of its first so many, and of those written by a time.
Cut = Sequence[float]


def event_files(root: Path) -> list[Path]:
    return files_under(root, EVENTS)


def files_under(root: Path, part_of_name: str = "") -> list[Path]:
    """Less our own, and less hidden ones, which are copies in the making."""
    found = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != META]
        found += [Path(folder, name) for name in names if part_of_name in name and name[0] != "."]
    return sorted(found)


def read_curves(root: Path, files: list[Path], live: bool) -> tuple[dict[str, Curve], list[str]]:
    """The curves by name, and what is wrong with the files.

    A later file rewinds what was written before it began. Writers that overlap keep all they log.
    """
    found, problems = oldest_first(root, files, live, read_event_file)
    folders: dict[Path, dict[str, Curve]] = defaultdict(lambda: defaultdict(Curve))
    for path, file in found:
        curves = folders[path.parent]
        for purge in file.purges:
            for curve in curves.values():
                curve.rewind(purge.step, written_by=purge.time)
        for tag, later in file.curves.items():
            if later:
                curves[tag].rewind(later.steps[0], written_by=file.started)
                curves[tag].extend(later)
    return by_name(root, folders, Curve), problems


def oldest_first(
    root: Path, files: list[Path], live: bool, read: Callable[[Path], R]
) -> tuple[list[tuple[Path, R]], list[str]]:
    """Each file as read, and what is wrong with them. A live run's may end abruptly."""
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


def by_name(root: Path, folders: Mapping[Path, Mapping[str, C]], kind: type[C]) -> dict[str, C]:
    """From each folder's curves by tag. Where several ranks log one, the lowest counts."""
    pieces: dict[Origin, list[tuple[int, C]]] = defaultdict(list)
    for folder, curves in folders.items():
        parts = folder.parts[len(root.parts) :]
        ranks = [int(match[1]) for part in parts if (match := RANK_FOLDER.fullmatch(part))]
        stable, rank = stable_folder(parts), max(ranks, default=0)
        for tag, curve in curves.items():
            if curve:
                pieces[Origin(stable, tag)].append((rank, curve))

    def is_repeated(origin: Origin) -> bool:
        """Whether this is the TensorBoard callback's copy of what we recorded from Keras' `fit`."""
        name = keras_name(origin)
        ours = [curve for s in pieces if s.tag == name for _, curve in pieces[s]] if name else []
        known = {repr(value) for curve in ours for value in array("f", curve.tail)}
        return any(repr(value) in known for value in pieces[origin][-1][1].tail[-2:])

    named: dict[str, C] = defaultdict(kind)
    for origin, name in name_curves([s for s in pieces if not is_repeated(s)]).items():
        lowest = min(rank for rank, _ in pieces[origin])
        for rank, curve in pieces[origin]:
            if rank == lowest:
                named[name].extend(curve)
    return dict(named)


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
