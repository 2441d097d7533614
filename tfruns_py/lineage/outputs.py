"""Lists the files that a run has written."""

import contextlib
import fnmatch
import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfruns_py.common import (
    EVENTS,
    MOST_FILES_IN_A_FOLDER,
    WRITES,
    Request,
    RunPaths,
    Touch,
    looks_like_a_model,
    saved_request,
    touches_in,
)
from tfruns_py.lineage.guesses import guess_checkpoint
from tfruns_py.lineage.names import Place, Places
from tfruns_py.lineage.versions import stamp_of
from tfruns_py.rundir import Record, Version, Written, first_point_time, last_heard, read_journal
from tfruns_py.workspace import files_below, full_path, real_paths, was_isolated

#: A file's time may be this far behind the clock.
CLOCK_SLACK_SECONDS = 0.05
#: For how long after its last heartbeat a killed run's script may have written.
UNHEARD_SECONDS = 90
_MOST_CHECKPOINTS = 20_000
_DRAFT = re.compile(r"\.[0-9a-f]{8}\.")


def began_at(paths: RunPaths) -> float:
    """When the run's last attempt began, by the clock of the store's disk."""
    return paths.request.stat().st_mtime


def kept_files(paths: RunPaths) -> dict[str, Path]:
    """The files in a run's directory, except event files, by their paths from the project."""
    return {
        paths.original_of(paths.source / file.relative_to(paths.root)): file
        for file in files_below(paths.root)
        if EVENTS not in file.name and not _DRAFT.match(file.name)
    }


def changed_files(
    touches: Sequence[Touch], places: Places, began: float, first_point: float | None
) -> dict[Place, list[Touch]]:
    """Each file that these touches wrote, with its touches. The file may no longer exist.

    A folder that got many files is a data set, and its files are left out, unless they are models
    saved during training.
    """
    found, crowded = defaultdict(list), []
    for touch in (touch for touch in touches if touch.how in WRITES):
        top = places.of(touch.path)
        is_late = touch.time > (first_point or math.inf)
        if touch.pattern and not (is_late and looks_like_a_model(touch.pattern)):
            crowded.append((top.file, touch.pattern))
            continue
        inside = top.file.glob(touch.pattern or "**/*")
        most = _MOST_CHECKPOINTS if touch.pattern else MOST_FILES_IN_A_FOLDER
        names = [file.relative_to(top.file) for file in itertools.islice(inside, most + 1)]
        below = (places.of(os.path.join(touch.path, name)) for name in names if len(names) <= most)
        for place in below if top.file.is_dir() else [top]:
            is_sure = touch.how == "write" and place is top  # unpacked files keep old times
            is_new = is_sure or modified(place.file) >= began - CLOCK_SLACK_SECONDS
            if is_new and not place.file.is_dir():
                found[place].append(touch)
    return {
        place: notes
        for place, notes in found.items()
        if not any(fits(folder, pattern, place.file) for folder, pattern in crowded)
    }


def as_written(
    place: Place,
    version: Version | None,
    notes: Sequence[Touch],
    first_point: float | None,
    reads: "LastReads",
) -> Written:
    """Describe a written file. `notes` are the run's writes to it."""
    time = max([modified(place.file) if version else 0, *(touch.time for touch in notes)])
    is_read_back = any(touch.time < reads.of(place.file) for touch in notes)
    is_checkpoint = guess_checkpoint(place.name, time, first_point, is_read_back)
    is_log = any(touch.how == "append" for touch in notes)
    return Written(
        place.name, version, time, is_checkpoint, not place.is_private, is_read_back, is_log
    )


class LastReads:
    """When each file was last read, singly or as part of a large folder."""

    def __init__(self, touches: Iterable[Touch], places: Places) -> None:
        reads = [(places.of(touch.path).file, touch) for touch in touches if touch.how == "read"]
        self._files = {file: touch.time for file, touch in reads}
        self._folders = [(folder, touch.pattern) for folder, touch in reads if touch.pattern]

    def of(self, file: Path) -> float:
        is_among_many = any(fits(folder, pattern, file) for folder, pattern in self._folders)
        return math.inf if is_among_many else self._files.get(file, 0)


def fits(folder: Path, pattern: str, file: Path) -> bool:
    """Whether `file` matches the glob `pattern` in `folder`. `file` may itself be a pattern."""
    depth = len(file.parts) - len(folder.parts)
    is_inside = depth == pattern.count("/") + 1 and file.is_relative_to(folder)
    return is_inside and fnmatch.fnmatchcase(file.name, pattern.rpartition("/")[2])


def written_so_far(paths: RunPaths, request: Request) -> list[Written]:
    """What an unclosed run has written where other runs can see it. Nothing is hashed."""
    with paths.touches.open("rb") as notes:
        touches, places = touches_in(notes), Places(paths, request)
    shared = [touch for touch in touches if not places.of(touch.path).is_private]
    began, reads, found = began_at(paths), LastReads(shared, places), []
    has_written = any(touch.how in WRITES for touch in shared)
    first_point = first_point_time(paths, since=began) if has_written else None
    for place, own in changed_files(shared, places, began, first_point).items():
        with contextlib.suppress(OSError):
            found.append(as_written(place, stamp_of(place.file), own, first_point, reads))
    return found


def written_before_lineage(paths: RunPaths, record: Record) -> list[Written]:
    """What an old run with no lineage wrote, as far as its journal and kept files show."""
    request, kept, found = saved_request(paths), kept_files(paths), []
    project, names = real_paths(request)[0], read_journal(paths).written
    end = record.end or last_heard(paths, record) + UNHEARD_SECONDS
    is_in_place = not was_isolated(request) or bool(record.earlier_attempts)
    first_point = first_point_time(paths) if names else None
    for name in _files_among(names, project, kept):
        time = modified(file := kept.get(name, full_path(project, name)))
        is_own = name in kept or (record.start or 0) - 1 <= time <= end + 1
        version = stamp_of(file) if is_own and time > 0 else None
        is_checkpoint = not is_own or time >= (first_point or 0) - CLOCK_SLACK_SECONDS
        if version or name in record.files_left_out:
            when = time if version else end
            found.append(Written(name, version, when, is_checkpoint, is_in_place))
    return found


def _files_among(names: Iterable[str], project: Path, kept: dict[str, Path]) -> Iterator[str]:
    """Replace each folder among `names` by its kept files."""
    for name in names:
        is_folder = (project / name).is_dir()
        yield from (each for each in kept if each.startswith(f"{name}/")) if is_folder else [name]


def modified(file: Path) -> float:
    try:
        return file.stat().st_mtime
    except OSError:
        return -math.inf
