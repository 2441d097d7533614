"""The launcher's part: saves the source, makes a workspace from it, and moves the results out."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tfruns_py.isolation.workspace import Workspace
from tfruns_py.layout import (
    BYTECODE,
    CODE_ENDINGS,
    EVENTS,
    META,
    MOST_CONFIGS_HELD,
    Request,
    RunPaths,
    has_source_ending,
    is_config,
    is_tooling,
)

_LEVELS_BELOW_CODE = 3
LEVELS_ABOVE = 3
MOST_FILES_CHECKED = 2000
_MOST_SIBLINGS = 200


class SavedSource(NamedTuple):
    """Source to run from, in place of the project's own."""

    #: The run directory, or the folder of a sweep, that holds it.
    folder: str
    #: Whether the script's writes are kept from the project too.
    isolate: bool
    #: The absolute paths that stay in common.
    share: list[str]


def save_snapshot(project: Path, script: Path | None, to: RunPaths) -> None:
    files = {*filter(None, [script]), *_sources(project, project, _LEVELS_BELOW_CODE)}
    if script and not script.is_relative_to(project):
        files.update(_sources(script.parent, project, 1))
    for file in filter(Path.is_file, files):
        copy = to.source_of(os.path.relpath(file, project))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _sources(folder: Path, project: Path, levels_left: int) -> Iterator[Path]:
    try:
        with os.scandir(folder) as listing:
            entries = [
                e for e in listing if e.is_dir(follow_symlinks=False) or has_source_ending(e.name)
            ]
    except OSError:
        return
    folders = [entry for entry in entries if entry.is_dir()]
    files = [entry for entry in entries if entry.is_file() and entry.name[0] != "."]
    code = [Path(entry.path) for entry in files if entry.name.endswith(CODE_ENDINGS)]
    yield from code
    for entry in files if len(files) - len(code) <= MOST_CONFIGS_HELD else ():
        if is_config(os.path.relpath(entry.path, project), entry.stat().st_size):
            yield Path(entry.path)
    levels_left = _LEVELS_BELOW_CODE if code else levels_left
    if levels_left and (code or len(folders) <= MOST_CONFIGS_HELD):
        for entry in folders:
            if not is_tooling(entry):
                yield from _sources(Path(entry.path), project, levels_left - 1)


def open_workspace(
    root: Path, source: SavedSource, project: Path, script: Path | None, paths: RunPaths
) -> Workspace:
    """Make a workspace in `root`, which is outside the run, or TensorBoard would follow links."""
    saved, share = RunPaths(Path(source.folder)), [Path(path) for path in source.share]
    files = {_full(project, saved.original_of(f)): f for f in _files(saved.source)}
    needed = [_highest_to_mirror(project), *filter(None, [script]), *files, *share]
    origin = Path(os.path.commonpath(needed))
    space = Workspace(str(root), str(origin), "", source.isolate, [])
    shared = [str(space.twin(p)) for p in (paths.store_root, *share) if p.is_relative_to(origin)]
    space = space._replace(project=str(space.twin(project)), shared=shared)

    if not root.exists():  # which it does after a job was killed and requeued
        root.parent.mkdir(exist_ok=True)
        with contextlib.suppress(OSError):  # the sweep has seen to it that links work if needed
            root.symlink_to(origin)
    for folder in [Path(space.project), *(Path(path).parent for path in shared)]:
        space.open_up(folder)
        folder.mkdir(parents=True, exist_ok=True)
    for real, copy in files.items():
        if not space.own(space.twin(real)):
            continue
        _place(space, space.twin(real))
        shutil.copyfile(copy, space.twin(real))
        space.twin(real).chmod(0o755 if copy.suffix != ".py" or os.access(real, os.X_OK) else 0o644)
        os.utime(space.twin(real), (_untouched(space.twin(real)),) * 2)
    for file in _files(paths.root) if source.isolate else ():  # from before a requeue
        if EVENTS not in file.name:
            name = saved.original_of(saved.source / file.relative_to(paths.root))
            file.replace(_place(space, _full(space.project, name)))
    return space


def request_in(space: Workspace, request: Request) -> Request:
    """The request with the paths that the script will see."""
    script = request.script and str(space.twin(request.script))
    request = request._replace(script=script, workspace=space)
    if not space.isolates:
        return request
    # The hooks that see files being written are the ones that make links give way.
    return request._replace(project=space.project, capture=sorted({*request.capture, "files"}))


def real_paths(request: Request) -> tuple[Path, list[str]]:
    """The project that a run's request stands for, and the paths that the run shared with it."""
    if not request.workspace:
        return Path(request.project), []
    space = Workspace(*request.workspace)
    return space.original(Path(space.project)), [str(space.original(Path(p))) for p in space.shared]


def close_workspace(space: Workspace, paths: RunPaths) -> dict[str, str]:
    """Move what the script wrote into the run. Returns what was left out, with reasons."""
    stuck, began = {}, paths.request.stat().st_mtime
    for file in _files(Path(space.root)):
        is_our_link = file.is_symlink() and file.readlink() == space.original(file)
        if not is_our_link and file.lstat().st_mtime != _untouched(file):
            name = os.path.relpath(file, space.project)
            kept = paths.root / paths.source_of(name).relative_to(paths.source)
            try:
                if not space.isolates:  # written beside the script, and meant for the project
                    shutil.copy2(file, _made_room_for(space.original(file)))
                if space.isolates and os.path.lexists(kept):
                    raise FileExistsError(None, "the run has another file of that name")
                file.replace(_made_room_for(kept))
            except OSError as error:
                stuck[name] = f"{error.strerror}, so it stays as {file}"
    escaped = dict.fromkeys(
        _changed_since(began, space) if space.isolates else (),
        "it changed in the project itself, perhaps by a writer that isolation does not cover",
    )
    if not stuck:
        shutil.rmtree(space.root, ignore_errors=True)
    return stuck | escaped


def _untouched(file: Path) -> int:
    """The modification time that saved source is given, by which any later write shows."""
    return 10**9 - zlib.crc32(os.fsencode(file)) % 10**8


def _highest_to_mirror(project: Path) -> Path:
    """The highest folder to link to, so that `../data` is there. Large ones cost too much."""
    highest = project
    with contextlib.suppress(OSError):
        for folder in project.parents[:LEVELS_ABOVE]:
            if highest != project and len(os.listdir(folder)) > _MOST_SIBLINGS:
                break
            highest = folder
    return highest


def _changed_since(began: float, space: Workspace) -> Iterator[str]:
    """Files that changed in the real project. Only the nearest are checked, and no source."""
    project = space.original(Path(space.project))
    folders, budget = deque([project]), MOST_FILES_CHECKED
    shared = {str(space.original(Path(path))) for path in space.shared}
    own_output = {os.fstat(descriptor).st_ino for descriptor in (1, 2)}
    while folders and budget > 0:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in itertools.islice(entries, MOST_FILES_CHECKED // 10):
                budget -= 1
                if entry.path in shared or is_tooling(entry) or has_source_ending(entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry.path))
                elif entry.is_file() and entry.stat().st_mtime > began:
                    is_the_users = entry.inode() in own_output or entry.name.endswith(".ipynb")
                    yield from [] if is_the_users else [os.path.relpath(entry.path, project)]


def _files(root: Path) -> Iterator[Path]:
    """Every file and link below `root`. Links are not followed."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in (META, BYTECODE)]
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        yield from (Path(folder, name) for name in (*names, *links))


def _full(folder: Path | str, name: str) -> Path:
    return Path(os.path.normpath(os.path.join(folder, name)))


def _place(space: Workspace, file: Path) -> Path:
    space.give_way(file, keep_content=False)
    return _made_room_for(file)


def _made_room_for(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
