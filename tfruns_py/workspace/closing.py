"""Moves what a script wrote from its workspace into its run, and checks on the real project."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections import deque
from collections.abc import Iterator
from os import scandir
from pathlib import Path

from tfruns_py.common import META, RunPaths, has_source_ending, is_tooling, mode_in_run
from tfruns_py.display import notice
from tfruns_py.workspace.ledger import fingerprint
from tfruns_py.workspace.links import entries_below, target_of
from tfruns_py.workspace.workspace import SMALL_FOLDER, Workspace

MOST_FILES_CHECKED, _MOST_CHECKED_IN_A_FOLDER = 2000, 200
_ESCAPED = "it changed in the project itself, perhaps by a writer that isolation does not cover"


def close_workspace(space: Workspace, paths: RunPaths, room: int) -> dict[str, str]:
    """Move what the script wrote into the run. Returns what was left out, with reasons.

    What it only renamed is still the project's, so that is copied, while it fits in `room` bytes.
    """
    copier, began = space.copier, paths.request.stat().st_mtime
    if copier.ledger.disposable.exists() or not copier.ledger.folder.exists():
        return {}
    links = space.links_at(Path(space.root)) if space.isolates else ()
    copier.fill([link for link in links if not copier.is_in_place(link)], SMALL_FOLDER)
    replaceable = _take_back(space, paths)
    given, files = copier.ledger.read("given"), set(files_below(Path(space.root)))
    lenders = {file: copier.lender_of(file) for file in files}
    foreign = {f: real for f, real in lenders.items() if real and paths.root not in real.parents}
    changed = _changed_in_project(space, foreign, began) if space.isolates else []
    written = {
        file
        for file in files
        if not (lenders[file] and copier.is_in_place(file))
        and fingerprint(file) != given.get(str(file))
        and str(file) not in space.shared
    }
    places = written | {folder for file in written for folder in file.parents}
    left_out, is_stuck = {}, False
    for file in sorted(written, key=lambda file: (not target_of(file), file)):
        name, kept = os.path.relpath(file, space.project), _place_in_run(space, paths, file)
        try:
            if lender := lenders[file]:
                if file in foreign and (not file.is_file() or file.stat().st_size > room):
                    left_out[name] = f"it is {lender} under another name, and too large to copy"
                    continue
                room -= file.stat().st_size
                copier.detach(file)
            elif (end := _end_of(file)) and end.is_relative_to(space.root) and space.isolates:
                if end not in places:
                    left_out[name] = f"it is a link to {space.original(end)}, outside the run"
                    continue
                file.unlink()
                file.symlink_to(os.path.relpath(_place_in_run(space, paths, end), kept.parent))
            if not space.isolates:  # written beside the script, and meant for the project
                shutil.copy2(file, _made_room_for(space.original(file)))
            if space.isolates and os.path.lexists(kept) and kept not in replaceable:
                raise FileExistsError(None, "the run has another file of that name")
            if not target_of(file):
                project = Path(space.project)
                file.chmod(mode_in_run(paths, file, kept, project, space.original(project)))
            file.replace(_made_room_for(kept))
        except OSError as error:
            left_out[name], is_stuck = f"{error.strerror}, so it stays as {file}", True
    for message in copier.ledger.read("notices"):
        notice(f"Run {paths.id}: {message}")
    if not is_stuck:
        remove_workspace(space)
    return left_out | dict.fromkeys(changed, _ESCAPED)


def remove_workspace(space: Workspace) -> None:
    ledger = space.copier.ledger
    if os.path.lexists(space.root) or ledger.folder.exists():
        ledger.disposable.touch()
        if target_of(space.root):
            os.unlink(space.root)
        for folder in (space.root, ledger.folder):
            shutil.rmtree(folder, ignore_errors=True)
        ledger.disposable.unlink()


def _take_back(space: Workspace, paths: RunPaths) -> set[Path]:
    """Remove from the run what it only had on loan, and those of its files that the script deleted.

    Returns the run's other files from an earlier attempt, which give way to newer versions.
    """
    given, earlier = space.copier.ledger.read("given"), set()
    for place, (real, as_lent) in space.copier.ledger.read("lent").items():
        needless = None
        if paths.root in Path(place).parents and fingerprint(place) == given.get(place):
            needless = place
        elif paths.root in Path(real).parents and fingerprint(real) == as_lent:
            earlier.add(Path(real))
            needless = None if os.path.lexists(place) else real
        with contextlib.suppress(OSError):
            if needless:
                os.unlink(needless)
                os.removedirs(os.path.dirname(needless))
    return earlier


def files_below(root: Path) -> Iterator[Path]:
    """Every file and link below `root`, but for our records. Links are not followed."""
    files = (Path(e) for e in entries_below(root) if not e.is_dir(follow_symlinks=False))
    return (file for file in files if META not in file.parts[len(root.parts) :])


def nearest_paths(space: Workspace) -> Iterator[str]:
    """The real project's nearest files, and the folders that hold the rest. Source is left out."""
    folders, budget = deque([str(space.original(Path(space.project)))]), MOST_FILES_CHECKED
    shared = {str(space.original(Path(path))) for path in space.shared}
    while folders and budget > 0:
        with contextlib.suppress(OSError), scandir(folder := folders.popleft()) as entries:
            for entry in itertools.islice(entries, _MOST_CHECKED_IN_A_FOLDER):
                budget -= 1
                if entry.path in shared or is_tooling(entry) or has_source_ending(entry.name):
                    continue
                if entry.is_dir():
                    folders.append(entry.path)
                else:
                    yield entry.path
            yield from [folder] if next(entries, None) else []
    yield from folders


def _changed_in_project(space: Workspace, lenders: dict[Path, Path], began: float) -> list[str]:
    """The real paths that were changed, made or removed during the run, as far as we can tell."""
    project, watched = space.original(Path(space.project)), space.copier.ledger.read("watched")
    above = set(Path(space.project).parents)  # what lies in those is mostly none of the script's
    linked = (real for file, real in lenders.items() if file.parent not in above)
    changed = {path for path, before in watched.items() if fingerprint(path) != before}
    for path in {*nearest_paths(space), *map(str, linked)} - watched.keys():
        with contextlib.suppress(OSError):
            is_private = not Path(path).is_relative_to(project) or space.is_private(
                space.twin(path)
            )
            if is_private and os.path.isfile(path) and os.stat(path).st_mtime > began:
                changed.add(path)
    own_output = {os.fstat(descriptor).st_ino for descriptor in (1, 2)}
    return sorted(
        os.path.relpath(path, project)
        for path in changed - {str(project), *map(os.path.dirname, changed)}
        if not path.endswith(".ipynb") and (fingerprint(path) or [0])[0] not in own_output
    )


def _end_of(link: Path) -> Path | None:
    return Path(os.path.normpath(link.parent / target)) if (target := target_of(link)) else None


def _place_in_run(space: Workspace, paths: RunPaths, file: Path) -> Path:
    name = os.path.relpath(file, space.project)
    return paths.root / paths.source_of(name).relative_to(paths.source)


def _made_room_for(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
