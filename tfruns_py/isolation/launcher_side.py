"""Making a run's workspace, and moving what it wrote there into its directory."""

import contextlib
import itertools
import os
import shutil
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tfruns_py.isolation.snapshot import is_source, is_tooling
from tfruns_py.isolation.workspace import BYTECODE, Workspace
from tfruns_py.layout.paths import EVENTS, META, RunPaths
from tfruns_py.store.folder import store_of

if TYPE_CHECKING:
    from tfruns_py.launch.job import Job, SavedSource


LEVELS_ABOVE = 3
MOST_FILES_CHECKED = 2000
_MOST_SIBLINGS = 200


def open_workspace(job: "Job", source: "SavedSource", paths: RunPaths) -> Workspace:
    """It is not in the run directory, where TensorBoard would follow its links."""
    project, saved = Path(job.project), source.saved
    files = {_full(project, saved.original_of(f)): f for f in _files(saved.source)}
    store = store_of(paths.root)[0]
    needed = [_highest_to_mirror(project), *filter(None, [job.script_file]), *files, *source.share]
    origin = Path(os.path.commonpath(needed))
    root = store.work / paths.id
    space = Workspace(str(root), str(origin), "", source.isolate, [])
    shared = [str(space.twin(p)) for p in (store.root, *source.share) if p.is_relative_to(origin)]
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


def close_workspace(space: Workspace, paths: RunPaths) -> dict[str, str]:
    """Returns what did not end up in the run, each with a reason."""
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
    """The time that saved source is given. A write changes it, and a copy has another's."""
    return 10**9 - zlib.crc32(os.fsencode(file)) % 10**8


def _highest_to_mirror(project: Path) -> Path:
    """So that `../data` is there. Each entry of each folder on the way costs a link."""
    highest = project
    with contextlib.suppress(OSError):
        for folder in project.parents[:LEVELS_ABOVE]:
            if highest != project and len(os.listdir(folder)) > _MOST_SIBLINGS:
                break
            highest = folder
    return highest


def _changed_since(began: float, space: Workspace) -> Iterator[str]:
    """Nearest first, and only so many, since there may be millions. SavedSource may be edited."""
    project = space.original(Path(space.project))
    folders, budget = deque([project]), MOST_FILES_CHECKED
    shared = {str(space.original(Path(path))) for path in space.shared}
    own_output = {os.fstat(descriptor).st_ino for descriptor in (1, 2)}
    while folders and budget > 0:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in itertools.islice(entries, MOST_FILES_CHECKED // 10):
                budget -= 1
                if entry.path in shared or is_tooling(entry) or is_source(entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry.path))
                elif entry.is_file() and entry.stat().st_mtime > began:
                    is_the_users = entry.inode() in own_output or entry.name.endswith(".ipynb")
                    yield from [] if is_the_users else [os.path.relpath(entry.path, project)]


def _files(root: Path) -> Iterator[Path]:
    """And links, which are not followed."""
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
