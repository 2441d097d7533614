"""Chooses the files that a script finds when it continues from a run: those that the run left.

The project may have changed since. Other runs write their checkpoints to the same paths, and a
script that loaded one of those would report another model's results.
"""

import contextlib
import filecmp
import math
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from tfruns_py.collect.files.siblings import Siblings
from tfruns_py.common import CODE_ENDINGS, RunPaths
from tfruns_py.display import warn
from tfruns_py.errors import StoreError, listed
from tfruns_py.lineage import UNHEARD_SECONDS, began_at, find_run, kept_files, source_names
from tfruns_py.rundir import (
    Record,
    event_files,
    is_for_dashboards,
    last_heard,
    load_lineage,
    read_journal,
)
from tfruns_py.store import Store
from tfruns_py.workspace import EarlierFiles


def runs_named(store: Store, built_on: Sequence[str]) -> Iterator[RunPaths]:
    """The runs in a record's `built_on`, which may have been archived since."""
    for name in built_on:
        if not (found := find_run(store, name)):
            raise StoreError(f"Run {name} is gone, and this one reads its files.")
        yield found


def earlier_files_of(
    runs: Sequence[RunPaths], own: RunPaths, siblings: Siblings | None
) -> EarlierFiles:
    """The files that `runs` left, for the script of the run `own`. A later run's file wins."""
    in_project, in_run = dict[str, Path](), dict[str, Path]()
    for paths in runs:
        written = read_journal(paths).written
        for each in load_lineage(paths).writes:  # these replace an earlier run's, even if not kept
            in_project.pop(each.path, None)
            in_run.pop(each.path, None)
        for name, file in kept_files(paths).items():
            if siblings and name in siblings.withheld and paths != own:
                continue
            # Other files mostly come from `run_dir()`, where scripts also copy their source.
            is_projects = _is_among(name, written)
            if is_projects or not (name.endswith(CODE_ENDINGS) or paths.source_of(name).exists()):
                in_project[name] = file
            if not (is_projects or paths == own or is_for_dashboards(name)):
                in_run[str(file.relative_to(paths.root))] = file
    if not siblings:
        return EarlierFiles(in_project, in_run)
    if siblings.deleted:
        warn(f"Run {runs[-1].id} no longer has the deleted {listed(siblings.deleted, 3)}.")
    if lost := sorted(siblings.lost.keys() - siblings.deleted):
        warn(f"Run {runs[-1].id} did not keep {listed(lost, 3)}, which others have written since.")
    return EarlierFiles(
        in_project, in_run, {*siblings.hidden, *siblings.withheld}, siblings.folders
    )


def written_in_project(paths: RunPaths) -> dict[str, Path]:
    """A run's copies of the files that it wrote in the project, by their names there."""
    written = read_journal(paths).written
    return {name: file for name, file in kept_files(paths).items() if _is_among(name, written)}


def changed_files(paths: RunPaths, project: Path) -> list[str]:
    """The files that a run wrote in the project, and that have since been changed or deleted."""
    own = written_in_project(paths)
    return sorted(name for name, file in own.items() if not _is_same(project / name, file))


def edited_source(paths: RunPaths, project: Path) -> list[str]:
    written = read_journal(paths).written
    saved = source_names(paths, load_lineage(paths), written)
    edited = (name for name, copy in saved if not _is_same(project / name, copy))
    return sorted(name for name in edited if not _is_among(name, written))


def drop_outdated(paths: RunPaths, project: Path, alive_until: float) -> None:
    """Remove the run's old copies of files that a later attempt has deleted or changed.

    An old copy remains only if the new version could not be kept, and would be mistaken for it. For
    a killed run, deletions and changes after `alive_until` are ignored: anyone may have made them.
    """
    began = began_at(paths)
    for name, copy in written_in_project(paths).items():
        with contextlib.suppress(OSError):
            file = project / name
            is_deleted = alive_until == math.inf and not os.path.lexists(file)
            is_outdated = is_deleted or began < file.stat().st_mtime <= alive_until
            if is_outdated and copy.stat().st_mtime < began:
                copy.unlink()
                os.removedirs(copy.parent)


def last_sign_of_life(paths: RunPaths, record: Record) -> float:
    """The latest time at which an unclosed run's script may have written a file."""
    files = (paths.open_note, paths.output, *event_files(paths.root))
    signs = [last_heard(paths, record), *(file.stat().st_mtime for file in files if file.exists())]
    return max(signs) + (0 if paths.open_note.exists() else UNHEARD_SECONDS)


def _is_among(name: str, written: Collection[str]) -> bool:
    """Whether `name`, or a folder above it, is in `written`."""
    return any(str(path) in written for path in (Path(name), *Path(name).parents))


def _is_same(file: Path, copy: Path) -> bool:
    return file.is_file() and copy.is_file() and filecmp.cmp(file, copy)
