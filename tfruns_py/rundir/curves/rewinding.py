"""Reads a run's curves, without placeholders and the points that a restart has replaced.

This is the one rule for rewinding. A purge, which a writer logs when it restarts, drops the points
in its folder from its step on that were logged before it. The first file to have a tag after a
resume does the same to that tag, from its first step, as of the time when the file was begun. So
writers that overlap in time keep what they log meanwhile. It reaches only the stage of training
that it resumes. Any other file whose steps go back begins a new stage, and drops nothing. Nor does
one that says that it counts on from the others, as ours do for points with no step.

A run's record and journal say when it was resumed. Of logs that were written without us, any later
file is taken for a resume, unless its name shows that the same process wrote both.

Lightning declares a metric to the HParams dashboard by logging a value at step 0. That is a
placeholder if the metric has other points too, or if it is a blank such as 0. A placeholder is no
point, and rewinds nothing.

A first scan of each file finds out what to drop, and a second one drops it.
"""

import contextlib
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from tfruns_py.common import RunPaths
from tfruns_py.rundir.curves.names import curves_by_name
from tfruns_py.rundir.curves.points import Curve, Outline
from tfruns_py.rundir.curves.scans import Cut, Cuts, FullScan, Scan, Scans
from tfruns_py.rundir.journal import read_journal
from tfruns_py.rundir.record import load_record
from tfruns_py.tracking import REPLACING

#: In a file's name: the host and process, and how many writers that process had made before.
_WRITER = re.compile(r"tfevents\.\d+\.(.+\.\d+)\.(\d+)(\.v2)?$")


S = TypeVar("S", bound=Scan)


def read_event_file(path: Path) -> FullScan:
    """One file's curves by tag."""
    whole = FullScan().catch_up(path, {})
    [cuts] = _own_cuts([whole])
    return whole.to_cut(cuts) if cuts else whole


def read_curves(root: Path, files: list[Path], live: bool) -> tuple[dict[str, Curve], list[str]]:
    """The curves by name, and what is wrong with the files. A live run's may end abruptly."""
    kept, problems = rewound_files(root, files, live, FullScan, {})
    found = {path: (scan.started, scan.curves) for path, scan in kept}
    return curves_by_name(root, found, Curve), problems


def read_outlines(
    root: Path, files: list[Path], live: bool, scans: Scans
) -> tuple[dict[str, Outline], list[str]]:
    """As `read_curves`, but it reads only what is new since `scans`, which it brings up to date."""
    kept, problems = rewound_files(root, files, live, Scan, scans)
    found = {path: (scan.started, scan.outlines) for path, scan in kept}
    return curves_by_name(root, found, Outline), problems


def rewound_files(
    root: Path, files: list[Path], live: bool, kind: type[S], scans: dict[str, S]
) -> tuple[list[tuple[Path, S]], list[str]]:
    """What is left of each file, oldest first, and what is wrong with the files.

    It goes on from `scans`, and brings them up to date.
    """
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
                last = scan(path, {}).to_cut(cuts) if cuts else kind(inode=stat.st_ino)
            scans[key] = last.catch_up(path, cuts)
        return scans[key]

    found, problems = _oldest_first(root, files, live, lambda path: scan(path, {}))
    folders: dict[Path, dict[Path, S]] = defaultdict(dict)
    for path, whole in found:
        folders[path.parent][path] = whole
    kept: dict[Path, S] = {}
    of_the_run = cache(partial(_resumes, root))
    for wholes in folders.values():
        # Such a file replaces all of an earlier import's, whatever attempts the run had.
        is_imported = any(path.name.startswith("imported.") for path in wholes)
        kept |= _rewind_folder(wholes, scan, (lambda: None) if is_imported else of_the_run)
    return [(path, kept[path]) for path, _ in found], problems


def _rewind_folder(
    wholes: Mapping[Path, S],
    scan: Callable[[Path, Cuts], S],
    resumes: Callable[[], list[float] | None],
) -> Iterator[tuple[Path, S]]:
    """What is left of each file in one folder. `wholes` has their uncut scans, oldest first."""
    purges = [(p, Cut(*purge)) for p, whole in wholes.items() for purge in whole.purges]
    #: For each tag, the cuts that are under way, and the next file that has it.
    restarts: dict[str, list[Cut]] = defaultdict(list)
    next_file: dict[str, tuple[Path, S]] = {}
    own_cuts = _own_cuts(list(wholes.values()))
    for path, own in reversed(list(zip(wholes, own_cuts, strict=True))):
        left, cuts = scan(path, own), dict(own)
        purged = [cut for other, cut in purges if other != path and left.started <= cut.time]
        for tag, outline in left.outlines.items():
            if tag in next_file:
                later_path, later = next_file[tag]
                cut = Cut(later.outlines[tag].first_step, later.started)
                if cut.step != later.counts_on.get(tag):
                    if _is_resume(path, left.started, later_path, later.started, resumes()):
                        restarts[tag].append(cut)
                    elif cut.step <= outline.last_step and outline.last_time <= later.started:
                        restarts[tag].clear()  # this file has an earlier stage
            next_file[tag] = path, left
            reaching = [cut for cut in restarts[tag] if cut.step <= outline.last_step]
            if reaching and (place := left.stages[tag][2]) and resumes() is not None:
                reaching, restarts[tag] = [cut._replace(start=place) for cut in reaching], []
            if more := [*(cut for cut in purged if cut.step <= outline.last_step), *reaching]:
                cuts[tag] = [*own.get(tag, ()), *more]
        yield path, scan(path, cuts)


def _resumes(folder: Path) -> list[float] | None:
    """When the run that has this folder was resumed. None if we did not see it run."""
    folder = folder.resolve()
    for paths in map(RunPaths, (folder, *folder.parents)):
        with contextlib.suppress(OSError, ValueError):
            if not (record := load_record(paths)).began and not record.earlier_attempts:
                return None
            starts = [*(attempt.start for attempt in record.earlier_attempts), record.began or 0]
            return [*starts[1:], *read_journal(paths, live=True).restarts]
    return None


def _is_resume(
    file: Path, began: float, later: Path, later_began: float, resumes: list[float] | None
) -> bool:
    if later.name.endswith(REPLACING):
        return True
    if resumes is not None:
        return any(began < time <= later_began for time in resumes)
    one, other = _WRITER.search(file.name), _WRITER.search(later.name)
    return not (one and other and one[1] == other[1] and int(one[2]) < int(other[2]))


def _own_cuts(folder: Sequence[Scan]) -> list[Cuts]:
    """For each file in a folder, what its own purges drop, and its placeholders."""
    undeclared: Counter[str] = Counter()
    for whole in folder:
        undeclared.update(whole.counts)
        undeclared.subtract(tag for tag, _, _ in whole.declared)
    found: list[Cuts] = []
    for whole in folder:
        cuts = dict(whole.cuts)
        for tag, place, value in whole.declared:
            if undeclared[tag] or value in (0, -1) or not math.isfinite(value):
                cuts[tag] = [*cuts.get(tag, ()), Cut(0, start=place, stop=place + 1)]
        found.append(cuts)
    return found


def _oldest_first(
    root: Path, files: list[Path], live: bool, read: Callable[[Path], S]
) -> tuple[list[tuple[Path, S]], list[str]]:
    found, problems = [], []
    for path in files:
        try:
            file = read(path)
        except OSError as error:
            if not (live and isinstance(error, FileNotFoundError)):  # it has just been replaced
                problems.append(f"{path.relative_to(root)} cannot be read: {error.strerror}.")
            continue
        if file.is_damaged or (file.is_cut_short and not live):
            fault = "damaged" if file.is_damaged else "cut short"
            problems.append(f"{path.relative_to(root)} is {fault}; its sound records were kept.")
        found.append((path, file))
    # Names that tie on time end in a counter, so the shorter one is the older.
    return sorted(found, key=lambda pair: (pair[1].started, len(pair[0].name))), problems
