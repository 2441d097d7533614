"""What a run has written, and which of that is a checkpoint.

A checkpoint is what it wrote after its first point or, if it has no curve, what it wrote and did
not read back. The rest, such as a download or a cache, is data.
"""

import contextlib
import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tfruns_py.common import (
    EVENTS,
    MOST_FILES_IN_A_FOLDER,
    WRITES,
    Request,
    RunPaths,
    Touch,
    saved_request,
    touches_in,
)
from tfruns_py.lineage.names import Place, Places, full_path
from tfruns_py.lineage.versions import stamp_of
from tfruns_py.rundir import Record, Version, Written, first_point_time, last_heard, read_journal
from tfruns_py.workspace import files_below, real_paths, was_isolated

#: A file's time may be this far behind the clock.
CLOCK_SLACK_SECONDS = 0.05
#: For how long after its last heartbeat a killed run's script may have written.
UNHEARD_SECONDS = 90
_DRAFT = re.compile(r"\.[0-9a-f]{8}\.")


def began_at(paths: RunPaths) -> float:
    """When the run's last attempt began, by the clock of the store's disk."""
    return paths.request.stat().st_mtime


def kept_files(paths: RunPaths) -> dict[str, Path]:
    """A run's own files, less its events, by their paths from the project's folder."""
    return {
        paths.original_of(paths.source / file.relative_to(paths.root)): file
        for file in files_below(paths.root)
        if EVENTS not in file.name and not _DRAFT.match(file.name)
    }


def changed_files(
    touches: Iterable[Touch], places: Places, began: float
) -> dict[Place, list[Touch]]:
    """Each file that these notes have written, with its notes. It may be gone by now."""
    found = defaultdict(list)
    for touch in (touch for touch in touches if touch.how in WRITES and not touch.pattern):
        top = places.of(touch.path)
        inside = itertools.islice(top.file.rglob("*"), MOST_FILES_IN_A_FOLDER)
        names = (os.path.join(touch.path, file.relative_to(top.file)) for file in inside)
        for place in map(places.of, names) if top.file.is_dir() else [top]:
            is_sure = touch.how == "write" and place is top  # an archive keeps its files' times
            is_new = is_sure or modified(place.file) >= began - CLOCK_SLACK_SECONDS
            if is_new and not place.file.is_dir():
                found[place].append(touch)
    return found


def as_written(
    place: Place,
    version: Version | None,
    notes: Sequence[Touch],
    first_point: float | None,
    reads: Mapping[Path, float],
) -> Written:
    """`notes` are those of the run's writes to the file, and `reads` are its `last_reads`."""
    time = max([modified(place.file) if version else 0, *(touch.time for touch in notes)])
    is_read_back = any(touch.time < reads.get(place.file, 0) for touch in notes)
    return Written(
        place.name,
        version,
        time,
        is_checkpoint=not is_read_back if first_point is None else time >= first_point,
        is_in_place=not place.is_private,
        is_read_back=is_read_back,
        is_log=any(touch.how == "append" for touch in notes),
    )


def last_reads(touches: Iterable[Touch], places: Places) -> dict[Path, float]:
    return {places.of(touch.path).file: touch.time for touch in touches if touch.how == "read"}


def written_so_far(paths: RunPaths, request: Request) -> list[Written]:
    """What other runs may find of a run that has not been closed. Nothing is hashed."""
    with paths.touches.open("rb") as notes:
        touches, places = touches_in(notes), Places(paths, request)
    shared = [touch for touch in touches if not places.of(touch.path).is_private]
    began, reads, found = began_at(paths), last_reads(shared, places), []
    files = changed_files(shared, places, began)
    first_point = first_point_time(paths, since=began) if files else None
    for place, own in files.items():
        with contextlib.suppress(OSError):
            found.append(as_written(place, stamp_of(place.file), own, first_point, reads))
    return found


def written_before_lineage(paths: RunPaths, record: Record) -> list[Written]:
    """What a run with no lineage wrote, as far as its journal and its kept files tell."""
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
    """A journal may name a whole folder."""
    for name in names:
        is_folder = (project / name).is_dir()
        yield from (each for each in kept if each.startswith(f"{name}/")) if is_folder else [name]


def modified(file: Path) -> float:
    try:
        return file.stat().st_mtime
    except OSError:
        return -math.inf
