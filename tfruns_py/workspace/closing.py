"""Moves what a script wrote from its workspace into its run, and looks for writes that escaped."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import shutil
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from os import scandir
from pathlib import Path

from tfruns_py.common import RunPaths, has_source_ending, is_tooling, mode_in_run, moved
from tfruns_py.display import notice
from tfruns_py.errors import listed
from tfruns_py.workspace.copies import fill, is_in_place, linked_to, make_copy
from tfruns_py.workspace.layout import fingerprint, full_path
from tfruns_py.workspace.links import entries_below, files_below, marked, target_of
from tfruns_py.workspace.saved_source import SavedSource
from tfruns_py.workspace.workspace import SMALL_FOLDER, Workspace

MOST_FILES_CHECKED, _MOST_CHECKED_IN_A_FOLDER = 2000, 200
_ESCAPED = "it changed in the project itself, perhaps by a writer that isolation does not cover"


def close_workspace(space: Workspace, paths: RunPaths, room: int) -> dict[str, str]:
    """Move what the script wrote into the run. Returns the files left out, with reasons.

    Files on a scratch disk stay there, and the run gets symlinks to them. Project files that the
    script only renamed are copied, up to a total of `room` bytes.
    """
    ledger, began = space.ledger, paths.request.stat().st_mtime
    if ledger.disposable.exists() or not ledger.folder.exists():
        return {}
    tops = [Path(space.root), *map(Path, ledger.read("own folders"))]
    found = _maybe_written(space, tops, began)
    links = filter(space.is_placeholder, found if space.isolates else ())
    if renamed := [link for link in links if not is_in_place(space, link)]:
        fill(space, renamed, SMALL_FOLDER)
        found = _maybe_written(space, tops, began)
    replaceable, given = _drop_unchanged_and_deleted(space, paths), ledger.read("given")
    files = {file: linked_to(space, file) for file in found}
    changed = _changed_in_project(space, files, began) if space.isolates else []
    written = {
        file: _as_the_script_named(space, file)
        for file, real in files.items()
        if not (real and is_in_place(space, file))
        and fingerprint(file) != given.get(str(file))
        and str(file) not in space.shared
    }
    places = {place for named in written.values() for place in (named, *named.parents)}
    left_out, is_stuck, on_scratch = {}, False, set()
    for file in sorted(written, key=lambda file: (not target_of(file), file)):
        named = written[file]
        name, kept = os.path.relpath(named, space.project), _place_in_run(space, paths, named)
        try:
            if real := files[file]:
                if not file.is_file() or file.stat().st_size > room:
                    left_out[name] = f"it is {real} under another name, and too large to copy"
                    continue
                room -= file.stat().st_size
                make_copy(space, file)
            elif space.isolates and (end := _target_in_workspace(space, file)):
                if end not in places:
                    left_out[name] = f"it is a link to {space.original(end)}, outside the run"
                    continue
                file.unlink()
                file.symlink_to(os.path.relpath(_place_in_run(space, paths, end), kept.parent))
            if not space.isolates:  # written beside a shell script, and meant for the project
                shutil.copy2(file, _with_parents_made(space.original(file)))
            if space.isolates and os.path.lexists(kept) and kept not in replaceable:
                raise FileExistsError(None, "the run has another file of that name")
            if space.own_folder(file):
                on_scratch.add(file)
                with space.draft(kept) as draft:
                    draft.symlink_to(target_of(file) or file)
                    draft.replace(_with_parents_made(kept))
                continue
            if not target_of(file):
                file.chmod(mode_in_run(paths, file, kept, Path(space.project), space.real_project))
            file.replace(_with_parents_made(kept))
        except OSError as error:
            left_out[name], is_stuck = f"{error.strerror}, so it stays as {file}", True
    for message in (*ledger.read("notices"), *_source_read_too_late(space)):
        notice(f"Run {paths.id}: {message}")
    if not is_stuck:
        remove_workspace(space, keep=on_scratch)
    return left_out | dict.fromkeys(changed, _ESCAPED)


def _maybe_written(space: Workspace, tops: list[Path], began: float) -> list[Path]:
    """The files and symlinks below `tops`, except our links that are unmoved and unchanged."""
    hard_links = space.ledger.read("hard links")
    real_folder = functools.cache(lambda folder: os.path.join(space.original(Path(folder)), ""))

    def is_untouched(entry: os.DirEntry[str]) -> bool:
        real = real_folder(entry.path[: -len(entry.name)]) + entry.name
        with contextlib.suppress(OSError):
            if (found := entry.stat()).st_mtime <= began:
                if entry.is_symlink():
                    return target_of(entry.path) == marked(real)
                return hard_links.get(str(found.st_ino)) == real
        return False

    return [file for top in tops for file in files_below(top, unless=is_untouched)]


def remove_workspace(space: Workspace, keep: Collection[Path] | None = None) -> None:
    """Remove a workspace. If `keep` is given, also remove its other files on scratch disks."""
    ledger = space.ledger
    if os.path.lexists(space.root) or ledger.folder.exists():
        ledger.disposable.touch()
        for own in () if keep is None else ledger.read("own folders"):
            _remove_all_but(keep or (), Path(own))
        if target_of(space.root):
            os.unlink(space.root)
        for folder in (space.root, ledger.folder):
            shutil.rmtree(folder, ignore_errors=True)
        ledger.disposable.unlink()


def _remove_all_but(keep: Collection[Path], own: Path) -> None:
    """Remove the run's scratch folder, except for `keep`. Its parent is removed too, if empty."""
    for path in reversed([own.parent, own, *map(Path, entries_below(own))]):
        with contextlib.suppress(OSError):
            if path not in keep:
                path.unlink() if target_of(path) or not path.is_dir() else path.rmdir()


def _drop_unchanged_and_deleted(space: Workspace, paths: RunPaths) -> set[Path]:
    """Remove from the run the unchanged copies of other runs' files, and what the script deleted.

    Returns the run's files from earlier attempts, which new versions may replace.
    """
    given, earlier = space.ledger.read("given"), set()
    for place, (real, as_copied) in space.ledger.read("from runs").items():
        needless = None
        if paths.root in Path(place).parents and fingerprint(place) == given.get(place):
            needless = place
        elif paths.root in Path(real).parents and fingerprint(real) == as_copied:
            earlier.add(Path(real))
            needless = None if os.path.lexists(place) else real
        with contextlib.suppress(OSError):
            if needless:
                os.unlink(needless)
                os.removedirs(os.path.dirname(needless))
    return earlier


def _source_read_too_late(space: Workspace) -> Iterator[str]:
    """A warning, if a program other than Python may have read source that has changed."""
    read = space.ledger.read("read by programs")
    if changed := read and sorted(filter(SavedSource(space.found_again).has_changed, read)):
        names = listed([os.path.relpath(file, space.real_project) for file in changed], 3)
        yield f"{names} changed while it ran, and a program other than Python may have read that."


def nearest_paths(space: Workspace) -> Iterator[str]:
    """The project's paths to check for changes, nearest its top first. Source is left out."""
    folders, budget = deque([str(space.real_project)]), MOST_FILES_CHECKED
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


def _changed_in_project(
    space: Workspace, links: Mapping[Path, Path | None], began: float
) -> list[str]:
    """The real paths that were changed, created or removed during the run, as far as is known."""
    project, watched = space.real_project, space.ledger.read("watched")
    above = set(Path(space.project).parents)  # files there are rarely the script's
    linked = (real for file, real in links.items() if real and file.parent not in above)
    changed = {path for path, before in watched.items() if fingerprint(path) != before}
    for path in {*nearest_paths(space), *map(str, linked)} - watched.keys():
        is_shared = Path(path).is_relative_to(project) and not space.is_private(space.twin(path))
        with contextlib.suppress(OSError):
            if not is_shared and os.path.isfile(path) and os.stat(path).st_mtime > began:
                changed.add(path)
    own_output = {os.fstat(descriptor).st_ino for descriptor in (1, 2)}
    return sorted(
        os.path.relpath(path, project)
        for path in changed - {str(project), *map(os.path.dirname, changed)}
        if not path.endswith(".ipynb") and (fingerprint(path) or [0])[0] not in own_output
    )


def _as_the_script_named(space: Workspace, path: Path) -> Path:
    """A path on a scratch disk, spelled through the project's symlink to that disk."""
    if scratch := space.ledger.read("scratch"):
        real = space.original(path)
        for folder in (folder for folder in real.parents if str(folder) in scratch):
            return moved(real, folder, scratch[str(folder)])
    return path


def _target_in_workspace(space: Workspace, link: Path) -> Path | None:
    """The target of a symlink, if it is in the workspace."""
    end = full_path(link.parent, target_of(link))
    is_inside = end.is_relative_to(space.root) or space.own_folder(end)
    return _as_the_script_named(space, end) if target_of(link) and is_inside else None


def _place_in_run(space: Workspace, paths: RunPaths, file: Path) -> Path:
    name = os.path.relpath(file, space.project)
    return paths.root / paths.source_of(name).relative_to(paths.source)


def _with_parents_made(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
