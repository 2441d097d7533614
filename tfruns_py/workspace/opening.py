"""Makes a run's workspace from its snapshot and the project, and points its request there."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tfruns_py.common import (
    LOG_ENDINGS,
    META,
    Privacy,
    Request,
    RunPaths,
    is_binary,
    is_tooling,
    moved,
    variable_for,
    write_privately,
)
from tfruns_py.display import notice
from tfruns_py.errors import FlagError, listed
from tfruns_py.workspace.closing import nearest_paths, remove_workspace
from tfruns_py.workspace.copies import copy_content, expand, fill
from tfruns_py.workspace.layout import SCRATCH, fingerprint, full_path
from tfruns_py.workspace.links import entries_below, make_link, stands_for, target_of
from tfruns_py.workspace.project_paths import ProjectPaths
from tfruns_py.workspace.saved_source import SavedSource, list_source
from tfruns_py.workspace.snapshot import read_snapshot
from tfruns_py.workspace.workspace import Workspace

LEVELS_ABOVE = 3
#: The most files and folders that are made for a run: in the project, and in its parent folder.
MOST_ENTRIES, MOST_ENTRIES_BESIDE = 5000, 1000
_MOST_SIBLINGS = 200


class EarlierFiles(NamedTuple):
    """Which files of earlier runs or attempts a private copy has. Names are from the project."""

    #: For each name in the project, the file in a run directory that is copied there.
    in_project: Mapping[str, Path] = {}
    #: Other runs' files that are also copied into this run's directory.
    in_run: Mapping[str, Path] = {}
    #: The project's files that the script must not find.
    hidden: Collection[str] = ()
    #: The folders that the script creates itself, which may be removed if they become empty.
    own_folders: Collection[str] = ()


def open_workspace(
    root: Path,
    project: Path,
    script: Path | None,
    paths: RunPaths,
    isolate: bool,
    share: Sequence[Path],
    earlier: EarlierFiles,
    command: Sequence[str] = (),
) -> Workspace:
    """Make a workspace in `root`, with the source in the run's snapshot if it has one.

    With `isolate`, the script's writes do not reach the project, except below the paths in `share`.
    The run is also isolated if `command` gives a program other than Python a source file that has
    changed since the snapshot. `root` is outside the run, or TensorBoard would follow its links.
    """
    files = {full_path(project, n): saved for n, saved in read_snapshot(paths.snapshot).items()}
    needed = [_highest_to_copy(project), *filter(None, [script]), *files, *share]
    needed += [full_path(project, name) for name in earlier.in_project]
    origin = Path(os.path.commonpath(needed))
    space = Workspace(str(root), str(origin), "", isolate, [])
    share = [Path(os.path.realpath(path.parent), path.name) for path in share]
    shared = [str(space.twin(path)) for path in (paths.store_root, *share)]
    space = space._replace(project=str(space.twin(project)), shared=shared)

    _make_root(space)
    store = space.twin(paths.store_root)
    if paths.store_root.is_relative_to(origin) and stands_for(_make_parents(space, store)):
        store.unlink()
        store.symlink_to(paths.store_root)  # a visible symlink, or a walk would never end
    files = {real: saved for real, saved in files.items() if space.is_private(space.twin(real))}
    paths_inside = ProjectPaths(space)
    for real, (content, mode, mtime) in files.items():
        (file := _make_parents(space, space.twin(real))).unlink(missing_ok=True)
        file.write_bytes(paths_inside.in_source(file, content) if isolate else content)
        file.chmod(mode)
        os.utime(file, ns=(_in_nanoseconds(mtime, real),) * 2)
        space.ledger.give(file)
    if not isolate:
        list_source(space, files)
        if changed := _changed_for_other_programs(space, command, script):
            notice(
                f"Run {paths.id} works in a private copy of the project, since {listed(changed, 3)}"
                " has changed and is read by a program other than Python. What the run writes will"
                f" be in {paths.root}."
            )
            space = space._replace(isolates=True)
    if space.isolates:
        _copy_what_is_small(space)
        _apply_earlier_files(space, earlier, paths)
        space.ledger.watch(*nearest_paths(space))
    space.ledger.disposable.unlink()
    return space


def _make_root(space: Workspace) -> None:
    """Make a new workspace in which every path links to the real one."""
    root, ledger = Path(space.root), space.ledger
    if os.path.lexists(root) and not ledger.disposable.exists():  # some files are unsaved
        aside = root.rename(f"{root}.{os.urandom(2).hex()}")
        notice(f"What was left of the last attempt's private copy of the project is in {aside}.")
    remove_workspace(space)
    ledger.folder.mkdir(0o700, parents=True)
    ledger.disposable.touch()
    with contextlib.suppress(OSError):  # a sweep that needs symlinks has checked that they work
        make_link(root, space.origin)
        expand(space, root)
        make_link(root / SCRATCH, os.sep)
    _make_parents(space, Path(space.project, "any"))
    root.chmod(0o700)  # it may hold copies of files from private folders


def _changed_for_other_programs(
    space: Workspace, command: Sequence[str], script: Path | None
) -> list[str]:
    """The changed source files that `command` gives to programs other than Python."""
    from tfruns_py.workspace.programs import paths_named

    source = SavedSource(space.found_again)
    named = paths_named(command, space.project, {**os.environ, "PWD": space.project})
    read, written = (
        {space.original(p) if p.is_relative_to(space.root) else p for p in map(full_path, paths)}
        for paths in (named.source_read, named.source_changed)
    )
    read -= {script} if script and script.suffix == ".sh" else set()  # it runs from its copy
    read -= {file for file in read if file.suffix == ".py" and os.access(file, os.X_OK)}
    outputs = {space.original(full_path(p)) for p in named.outputs if p.startswith(space.root)}
    changed = sorted(filter(source.has_changed, read - outputs))
    source.note_programs([] if changed else list(map(str, read)), list(map(str, written)))
    return [os.path.relpath(file, space.real_project) for file in changed]


def files_with_secrets(run: RunPaths, project: Path) -> dict[Path, bytes]:
    """The unmasked content of each output file that was masked when the run was copied."""
    privacy, found = Privacy(run), {}
    for name in privacy.noted_files():
        if name.startswith(META) or not os.access(file := run.root / name, os.R_OK):
            continue
        found[file], missing = privacy.with_secrets(name, project / name)
        for start, end, key in () if name.endswith(LOG_ENDINGS) else missing:
            size = f" of {end - start} characters" * is_binary(file)
            raise FlagError(
                f"Run {run.id} had the secret {key!r} in {name}, and this copy of the run has it"
                f" masked. Set the environment variable {variable_for(key)} to it, or to any text"
                f"{size} if the script does not use it."
            )
    return {file: content for file, content in found.items() if content}


def _in_nanoseconds(mtime: float, real: Path) -> int:
    """Undo a snapshot's rounding of `mtime`, so that an unchanged file has the real file's time."""
    with contextlib.suppress(OSError):
        if abs((found := real.stat()).st_mtime - mtime) < 1e-6:
            return found.st_mtime_ns
    return int(mtime * 1e9)


def _apply_earlier_files(space: Workspace, earlier: EarlierFiles, paths: RunPaths) -> None:
    """Remove hidden files, and copy in earlier runs' files. Links could change a stored run."""
    for name in earlier.hidden:
        if space.is_private(file := space.resolve(full_path(space.project, name))):
            with contextlib.suppress(OSError):
                file.unlink()
                # The script would take an empty `checkpoint-500` for the latest checkpoint.
                for above, folder in zip(list(Path(name).parents)[:-1], file.parents):
                    if str(above) not in earlier.own_folders and not re.search(r"\d", above.name):
                        break
                    folder.rmdir()
    Path(space.project).mkdir(parents=True, exist_ok=True)
    places = {space.resolve(full_path(space.project, n)): f for n, f in earlier.in_project.items()}
    places = {place: real for place, real in places.items() if space.is_private(place)}
    in_run = {paths.root / name: real for name, real in earlier.in_run.items()}
    places |= {place: real for place, real in in_run.items() if not os.path.lexists(place)}
    runs, copied = dict[Path, Privacy](), {}
    for place, real in places.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
        root = next((f for f in real.parents if f in runs or (f / META).is_dir()), real.parent)
        privacy = runs.get(root) or runs.setdefault(root, Privacy(RunPaths(root)))
        name, target = real.relative_to(root).as_posix(), target_of(real)
        try:
            if target and not (os.path.isabs(target) and (real.is_file() or SCRATCH in target)):
                place.symlink_to(target)  # a symlink that the script made, such as `latest.pt`
            else:
                copy_content(real, place)
                shutil.copystat(real, place)
                if content := privacy.with_secrets(name, space.real_project / name)[0]:
                    write_privately(place, content)
            copied[str(place)] = [str(real), fingerprint(real)]
        except (FileNotFoundError, PermissionError) as error:
            notice(f"Run {paths.id} will not find {name}: {error.strerror}: {target or real}.")
    space.ledger.give(*places)
    space.ledger.add("from runs", copied)


def _make_parents(space: Workspace, path: Path) -> Path:
    """Make the parents of `path` real folders. Returns the resolved path."""
    path = space.resolve(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _copy_what_is_small(space: Workspace) -> None:
    """Copy the small files of the project, and of its parent unless that holds the user's home."""
    project = space.resolve(space.project, follow=True)
    if not space.is_private(project):
        return
    fill(space, _worth_copying(space, project), MOST_ENTRIES)
    around = project.parent
    if space.is_private(around) and not Path.home().is_relative_to(space.original(around)):
        beside = (link for link in _worth_copying(space, around) if project not in link.parents)
        fill(space, beside, MOST_ENTRIES_BESIDE)


def _worth_copying(space: Workspace, folder: Path) -> Iterator[Path]:
    """Our links below `folder`, except those to hidden folders, Python environments and stores."""
    for entry in entries_below(folder):
        if entry.is_symlink() and not (entry.is_dir() and is_tooling(entry)):
            yield from space.placeholders_at(Path(entry))


def request_in(space: Workspace, request: Request) -> Request:
    """The request with the paths that the script will see."""
    if not space.isolates:
        return request._replace(workspace=space)
    script = request.script and str(space.twin(request.script))
    # Isolation needs the hooks of "files" capture, which replace links by copies before a write.
    capture = sorted({*request.capture, "files"})
    return request._replace(workspace=space, script=script, project=space.project, capture=capture)


def command_in(space: Workspace, command: Sequence[str], script: str | None) -> list[str]:
    """The command that starts the saved source. Call this just before starting it.

    `script` is the word of the command that names the script's file, if there is one.
    """
    project, name = space.real_project, os.path.expanduser(script or "")
    # Our hooks give Python the saved script under its real name. A shell needs the copy's path.
    is_moved = name and (space.isolates or name.endswith(".sh"))
    program, *rest = (
        str(space.twin(project / w)) if is_moved and w == name else w for w in command
    )
    if space.isolates:
        rest = list(map(ProjectPaths(space).made_private, rest))
    # An interpreter in the project needs its real path, to find its environment.
    words = [os.path.join(project, program) if os.sep in program else program, *rest]
    if space.isolates:
        space.before_running(words, space.project)
    return words


def request_after_rename(request: Request, old: Path, new: Path) -> Request:
    """The request after the project has moved from `old` to `new`. Also updates the workspace."""
    space = request.workspace and Workspace(*request.workspace).after_rename(old, new)
    script = request.script and str(moved(Path(request.script), old, new))
    project = space.project if space and space.isolates else str(new)
    return request._replace(project=project, script=script, workspace=space)


def workspace_of(request: Request) -> Workspace | None:
    return Workspace(*request.workspace) if request.workspace else None


def was_isolated(request: Request) -> bool:
    return bool((space := workspace_of(request)) and space.isolates)


def real_paths(request: Request) -> tuple[Path, list[str]]:
    """The real project of a run's request, and the real paths that the run shared with it."""
    if not (space := workspace_of(request)):
        return Path(request.project), []
    return space.real_project, [str(space.original(Path(p))) for p in space.shared]


def _highest_to_copy(project: Path) -> Path:
    """The highest parent folder to copy, so that `../data` works. Stops below large folders."""
    highest = project
    with contextlib.suppress(OSError):
        for folder in project.parents[:LEVELS_ABOVE]:
            if highest != project and len(os.listdir(folder)) > _MOST_SIBLINGS:
                break
            highest = folder
    return highest
