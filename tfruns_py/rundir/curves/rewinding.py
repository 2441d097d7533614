"""Reads a run's curves, without placeholders and without the points that a restart has replaced.

Points are dropped ("rewound") in two cases, and only within one folder of event files:

- A writer logs a purge when it restarts. That drops the earlier points from the purge's step on.
- After a resume, the first file that has a tag drops that tag's points from its own first step on.
  Only points logged before that file began are dropped, so writers that overlap in time lose
  nothing. Only the stage of training that is resumed is affected.

Any other file whose steps go back begins a new stage, and drops nothing. Nor does a file that says
it continues the step count of the others, as ours do for points that were logged with no step.

A run's record and journal say when it was resumed. In logs written without tfruns_py, every later
file counts as a resume, unless its name shows that the same process wrote both files.

Lightning declares a metric to the HParams dashboard by logging a value at step 0. That value is a
placeholder if the metric has other points too, or if it is 0, -1 or not finite. A placeholder is
dropped, and rewinds nothing.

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
    """Read one event file. The result's `curves` are keyed by tag."""
    whole = FullScan().catch_up(path, {})
    [cuts] = _own_cuts([whole])
    return whole.with_cuts(cuts) if cuts else whole


def read_curves(root: Path, files: list[Path], live: bool) -> tuple[dict[str, Curve], list[str]]:
    """Return the curves by name, and the files' problems. A `live` file may end in mid-event."""
    kept, problems = rewound_files(root, files, live, FullScan, {})
    found = {path: (scan.started, scan.curves) for path, scan in kept}
    return curves_by_name(root, found, Curve), problems


def read_outlines(
    root: Path, files: list[Path], live: bool, scans: Scans
) -> tuple[dict[str, Outline], list[str]]:
    """Like `read_curves`, but return outlines. Files are read on from `scans`, which is updated."""
    kept, problems = rewound_files(root, files, live, Scan, scans)
    found = {path: (scan.started, scan.outlines) for path, scan in kept}
    return curves_by_name(root, found, Outline), problems


def rewound_files(
    root: Path, files: list[Path], live: bool, kind: type[S], scans: dict[str, S]
) -> tuple[list[tuple[Path, S]], list[str]]:
    """Return each file's scan after rewinding, oldest first, and the files' problems.

    Files are read on from `scans`, which is updated.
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
                last = scan(path, {}).with_cuts(cuts) if cuts else kind(inode=stat.st_ino)
            scans[key] = last.catch_up(path, cuts)
        return scans[key]

    found, problems = _oldest_first(root, files, live, lambda path: scan(path, {}))
    folders: dict[Path, dict[Path, S]] = defaultdict(dict)
    for path, whole in found:
        folders[path.parent][path] = whole
    kept: dict[Path, S] = {}
    resume_times = cache(partial(_resume_times, root))
    for uncut_scans in folders.values():
        # An imported file always replaces an earlier import, whatever attempts the run had.
        is_imported = any(path.name.startswith("imported.") for path in uncut_scans)
        kept |= _rewind_folder(uncut_scans, scan, (lambda: None) if is_imported else resume_times)
    return [(path, kept[path]) for path, _ in found], problems


def _rewind_folder(
    uncut_scans: Mapping[Path, S],
    scan: Callable[[Path, Cuts], S],
    resumes: Callable[[], list[float] | None],
) -> Iterator[tuple[Path, S]]:
    """Yield each file of one folder with its rewound scan. `uncut_scans` is oldest first."""
    purges = [(p, Cut(*purge)) for p, whole in uncut_scans.items() for purge in whole.purges]
    #: For each tag: the cuts from later resumes that still apply, and the next file with the tag.
    restarts: dict[str, list[Cut]] = defaultdict(list)
    next_file: dict[str, tuple[Path, S]] = {}
    own_cuts = _own_cuts(list(uncut_scans.values()))
    for path, own in reversed(list(zip(uncut_scans, own_cuts, strict=True))):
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
                        restarts[tag].clear()  # this file belongs to an earlier stage
            next_file[tag] = path, left
            reaching = [cut for cut in restarts[tag] if cut.step <= outline.last_step]
            if reaching and (place := left.stages[tag][2]) and resumes() is not None:
                reaching, restarts[tag] = [cut._replace(start=place) for cut in reaching], []
            if more := [*(cut for cut in purged if cut.step <= outline.last_step), *reaching]:
                cuts[tag] = [*own.get(tag, ()), *more]
        yield path, scan(path, cuts)


def _resume_times(folder: Path) -> list[float] | None:
    """Return when the run that has this folder was resumed. None if tfruns_py did not run it."""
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
    """Return, for each file in a folder, the cuts for its own purges and its placeholders."""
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
            if not (live and isinstance(error, FileNotFoundError)):  # a live file was just replaced
                problems.append(f"{path.relative_to(root)} cannot be read: {error.strerror}.")
            continue
        if file.is_damaged or (file.is_cut_short and not live):
            fault = "damaged" if file.is_damaged else "cut short"
            problems.append(f"{path.relative_to(root)} is {fault}; its sound records were kept.")
        found.append((path, file))
    # Files that began at the same time end in a counter, so the shorter name is the older.
    return sorted(found, key=lambda pair: (pair[1].started, len(pair[0].name))), problems
