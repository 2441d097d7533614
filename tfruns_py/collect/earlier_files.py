"""Which files a script finds in its project when it goes on from a run: those that the run left.

The project itself may have moved on since. Other runs write their checkpoints to the same paths,
and a script that loaded one of those would report another model's results as this one's.
"""

import contextlib
import filecmp
import math
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from tfruns_py.common import CODE_ENDINGS, EVENTS, RunPaths, saved_request
from tfruns_py.display import warn
from tfruns_py.errors import StoreError, listed
from tfruns_py.rundir import (
    Record,
    event_files,
    is_for_dashboards,
    is_run,
    last_heard,
    load_record,
    read_journal,
)
from tfruns_py.store import Store, store_of, subfolders
from tfruns_py.workspace import EarlierFiles, files_below, real_paths, was_isolated

#: Why a killed run has not kept a file that it wrote.
OVERWRITTEN = "it was changed after the run was killed"
#: For how long after its last heartbeat a killed run's script may have written.
_UNHEARD_SECONDS = 90
_DRAFT = re.compile(r"\.[0-9a-f]{8}\.")


def runs_named(store: Store, built_on: Sequence[str]) -> Iterator[RunPaths]:
    """The runs in a record's `built_on`, which may have been archived since."""
    for name in built_on:
        places = (store.folder(archived) / name for archived in (False, True))
        if not (found := next(filter(is_run, places), None)):
            raise StoreError(f"Run {name} is gone, and this one reads its files.")
        yield RunPaths(found)


def earlier_files_of(runs: Sequence[RunPaths], own: RunPaths, project: Path) -> EarlierFiles:
    """The project as these runs left it, one after the other, for the script of the run `own`."""
    in_project, in_run, hidden = {}, {}, set()
    for paths in runs:
        kept, written = _kept_files(paths), read_journal(paths).written
        hidden |= (overwritten := written_since(paths, project))
        for name, file in kept.items():
            # The rest are mostly from `run_dir()`, where scripts also put copies of their source.
            is_projects = _is_among(name, written)
            if is_projects or not (name.endswith(CODE_ENDINGS) or paths.source_of(name).exists()):
                in_project[name] = file
            if not (is_projects or paths == own or is_for_dashboards(name)):
                in_run[str(file.relative_to(paths.root))] = file
        if lost := sorted(n for n in overwritten - kept.keys() if _is_among(n, written)):
            warn(f"Run {paths.id} did not keep {listed(lost, 3)}, which others have written since.")
    return EarlierFiles(in_project, in_run, hidden)


def written_in_project(paths: RunPaths) -> dict[str, Path]:
    """A run's copies of the files that it wrote in the project, by their names there."""
    written = read_journal(paths).written
    return {name: file for name, file in _kept_files(paths).items() if _is_among(name, written)}


def changed_files(paths: RunPaths, project: Path) -> list[str]:
    """The files that a run wrote in the project, and that are no longer there as it left them."""
    own = written_in_project(paths)
    return sorted(name for name, file in own.items() if not _is_same(project / name, file))


def edited_source(paths: RunPaths, project: Path) -> list[str]:
    written = read_journal(paths).written
    saved = {paths.original_of(copy): copy for copy in files_below(paths.source)}
    edited = (name for name, copy in saved.items() if not _is_same(project / name, copy))
    return sorted(name for name in edited if not _is_among(name, written))


def drop_outdated(paths: RunPaths, project: Path, alive_until: float) -> None:
    """Remove the run's older copies of the files that a later attempt has deleted or changed.

    A changed one is still there only if its new version could not be kept, and would pass for that.
    What has changed since `alive_until`, or is missing by then, may be anybody's doing.
    """
    began = paths.request.stat().st_mtime
    for name, copy in written_in_project(paths).items():
        with contextlib.suppress(OSError):
            file = project / name
            is_deleted = alive_until == math.inf and not os.path.lexists(file)
            is_outdated = is_deleted or began < file.stat().st_mtime <= alive_until
            if is_outdated and copy.stat().st_mtime < began:
                copy.unlink()
                os.removedirs(copy.parent)


def written_since(paths: RunPaths, project: Path) -> set[str]:
    """The project's files that would pass for this run's, and that something else wrote later.

    Those are the files of later runs of the same script, and any at a path that this run wrote.
    """
    try:
        record, own = load_record(paths), read_journal(paths).written
    except (OSError, ValueError):  # it is R's
        return set()
    start, end = record.start or 0, _last_write(paths, record)
    found = {name for name, time in _times(project, own) if time > end}
    found |= {name for name, why in record.files_left_out.items() if why == OVERWRITTEN}
    for other, theirs in _runs_since(paths, start, project):
        since, until = max(start, theirs.start or 0), _last_write(other, theirs)
        for name, time in _times(project, read_journal(other).written):
            if since <= time <= until and (theirs.script == record.script or _is_among(name, own)):
                found.add(name)
    kept = _kept_files(paths)
    return {name for name in found if not (name in kept and _is_same(project / name, kept[name]))}


def _runs_since(paths: RunPaths, start: float, project: Path) -> Iterator[tuple[RunPaths, Record]]:
    """The store's other runs that may have worked in the project itself since `start`."""
    for folder in map(store_of(paths.root).folder, (False, True)):
        for other in (RunPaths(folder / name) for name in subfolders(folder) - {paths.id}):
            with contextlib.suppress(OSError, ValueError, TypeError):
                if other.meta.stat().st_mtime >= start:
                    request, record = saved_request(other), load_record(other)
                    was_here = record.earlier_attempts or not was_isolated(request)
                    if was_here and real_paths(request)[0] == project:
                        yield other, record


def last_sign_of_life(paths: RunPaths, record: Record) -> float:
    """When the script of a run that has not been closed may last have written a file."""
    files = (paths.open_note, paths.output, *event_files(paths.root))
    signs = [last_heard(paths, record), *(file.stat().st_mtime for file in files if file.exists())]
    return max(signs) + (0 if paths.open_note.exists() else _UNHEARD_SECONDS)


def _last_write(paths: RunPaths, record: Record) -> float:
    """Files' own times count too, since a file server's clock may be ahead."""
    if record.earlier_attempts and not record.began:
        return (record.earlier_attempts[-1].end or 0) + _UNHEARD_SECONDS
    if record.sizes is None:
        return last_sign_of_life(paths, record) + 1
    was_closed_late = record.status == "killed" and record.exit_code is None
    return max(record.end or 0, 0 if was_closed_late else paths.record.stat().st_mtime) + 1


def _times(project: Path, names: Collection[str]) -> Iterator[tuple[str, float]]:
    """When each file at or below these names was written."""
    for path in (project / name for name in names):
        for file in files_below(path) if path.is_dir() else [path]:
            with contextlib.suppress(OSError):
                yield file.relative_to(project).as_posix(), file.stat().st_mtime


def _kept_files(paths: RunPaths) -> dict[str, Path]:
    """A run's own files, less its events, by their paths from the project's folder."""
    return {
        paths.original_of(paths.source / file.relative_to(paths.root)): file
        for file in files_below(paths.root)
        if EVENTS not in file.name and not _DRAFT.match(file.name)
    }


def _is_among(name: str, written: Collection[str]) -> bool:
    return any(str(path) in written for path in (Path(name), *Path(name).parents))


def _is_same(file: Path, copy: Path) -> bool:
    return file.is_file() and copy.is_file() and filecmp.cmp(file, copy)
