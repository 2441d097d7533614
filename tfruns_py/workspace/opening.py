"""Makes a run's workspace from its snapshot and the project."""

from __future__ import annotations

import contextlib
import os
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
    variable_for,
)
from tfruns_py.display import notice
from tfruns_py.errors import FlagError
from tfruns_py.workspace.closing import nearest_paths, remove_workspace
from tfruns_py.workspace.links import entries_below, make_link, stands_for, target_of
from tfruns_py.workspace.snapshot import read_snapshot
from tfruns_py.workspace.workspace import Workspace

LEVELS_ABOVE = 3
#: How many files and folders are made for each run: of the project, and of what lies beside it.
MOST_ENTRIES, MOST_ENTRIES_BESIDE = 5000, 1000
_MOST_SIBLINGS = 200


class View(NamedTuple):
    """How an isolated script sees its project otherwise than it is. Names are from its folder."""

    #: Files in run directories, by the names under which the script finds them.
    in_project: Mapping[str, Path] = {}
    #: Those of other runs that it also finds in its own run's directory.
    in_run: Mapping[str, Path] = {}
    hidden: Collection[str] = ()


def open_workspace(
    root: Path,
    project: Path,
    script: Path | None,
    paths: RunPaths,
    isolate: bool,
    share: Sequence[Path],
    view: View,
) -> Workspace:
    """Make a workspace in `root`, which is outside the run, or TensorBoard would follow links.

    It has the source in the run's snapshot, if there is one. With `isolate`, the script's writes
    are kept from the project, other than those below the paths in `share`.
    """
    files = {_full(project, name): saved for name, saved in read_snapshot(paths.snapshot).items()}
    needed = [_highest_to_mirror(project), *filter(None, [script]), *files, *share]
    origin = Path(os.path.commonpath([*needed, *(_full(project, n) for n in view.in_project)]))
    space = Workspace(str(root), str(origin), "", isolate, [])
    shared = [str(space.twin(p)) for p in (paths.store_root, *share) if p.is_relative_to(origin)]
    space = space._replace(project=str(space.twin(project)), shared=shared)

    ledger = space.copier.ledger
    if os.path.lexists(root) and not ledger.disposable.exists():  # it has files that were stuck
        aside = root.rename(f"{root}.{os.urandom(2).hex()}")
        notice(f"What was left of the last attempt's private copy of the project is in {aside}.")
    remove_workspace(space)
    ledger.folder.mkdir(0o700, parents=True)
    ledger.disposable.touch()
    with contextlib.suppress(OSError):  # the sweep has seen to it that links work if needed
        make_link(root, origin)
    for path in [Path(space.project, "any"), *map(Path, shared)]:
        _make_way(space, path)
    if not target_of(root):
        root.chmod(0o700)  # it has copies of files that only the folders above them kept private
    if paths.store_root.is_relative_to(origin) and stands_for(
        store := space.twin(paths.store_root)
    ):
        store.unlink()
        store.symlink_to(paths.store_root)  # undisguised, or a walk would come back here for ever
    for real, saved in files.items():
        if space.is_private(space.twin(real)):
            space.copier.give(_make_way(space, space.twin(real)), *saved)
    if isolate:
        _copy_what_is_small(space)
        _arrange(space, view, paths)
        ledger.watch(*nearest_paths(space))
    ledger.disposable.unlink()
    return space


def files_with_secrets(run: RunPaths, project: Path) -> dict[Path, bytes]:
    """The true content of each file that a script wrote and that came here masked, as in a copy."""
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


def _put_secrets_back(space: Workspace, places: Mapping[Path, Path]) -> None:
    runs: dict[Path, Privacy] = {}
    project = space.original(Path(space.project))
    for place, real in places.items():
        root = next((f for f in real.parents if f in runs or (f / META).is_dir()), real.parent)
        privacy = runs.get(root) or runs.setdefault(root, Privacy(RunPaths(root)))
        name = real.relative_to(root).as_posix()
        with contextlib.suppress(OSError):  # the script will say so, if it needs the file
            if content := privacy.with_secrets(name, project / name)[0]:
                space.copier.rewrite(place, content)


def _arrange(space: Workspace, view: View, paths: RunPaths) -> None:
    for name in view.hidden:
        if space.is_private(file := space.reach(_full(space.project, name))):
            with contextlib.suppress(OSError):
                file.unlink()
                os.removedirs(file.parent)  # an empty `checkpoint-500` would pass for the latest
    Path(space.project).mkdir(parents=True, exist_ok=True)
    places = {space.reach(_full(space.project, n)): real for n, real in view.in_project.items()}
    places = {place: real for place, real in places.items() if space.is_private(place)}
    in_run = {paths.root / name: real for name, real in view.in_run.items()}
    places |= {place: real for place, real in in_run.items() if not os.path.lexists(place)}
    for place in places:
        place.parent.mkdir(parents=True, exist_ok=True)
    space.copier.lend(places)
    _put_secrets_back(space, places)
    space.copier.ledger.watch(*(f for f in places.values() if not f.is_relative_to(paths.root)))


def _make_way(space: Workspace, path: Path) -> Path:
    """Make the folders that lead to `path` real. Returns the path with no link in it."""
    path = space.reach(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _copy_what_is_small(space: Workspace) -> None:
    """Fill in the project, and the folder around it unless that is, or holds, the user's home."""
    project = space.reach(space.project, follow=True)
    if not space.is_private(project):
        return
    space.copier.fill(_worth_copying(space, project), MOST_ENTRIES)
    around = project.parent
    if space.is_private(around) and not Path.home().is_relative_to(space.original(around)):
        beside = (link for link in _worth_copying(space, around) if project not in link.parents)
        space.copier.fill(beside, MOST_ENTRIES_BESIDE)


def _worth_copying(space: Workspace, folder: Path) -> Iterator[Path]:
    """Our links below `folder`, but for hidden folders, Python environments and stores of runs."""
    for entry in entries_below(folder):
        if entry.is_symlink() and not (entry.is_dir() and is_tooling(entry)):
            yield from space.links_at(Path(entry))


def request_in(space: Workspace, request: Request) -> Request:
    """The request with the paths that the script will see."""
    script = request.script and str(space.twin(request.script))
    request = request._replace(script=script, workspace=space)
    if not space.isolates:
        return request
    # The hooks that see files being written are the ones that make links give way.
    return request._replace(project=space.project, capture=sorted({*request.capture, "files"}))


def command_in(
    space: Workspace, command: Sequence[str], script: str | None, has_run_files: bool
) -> list[str]:
    """The command that starts the saved source. Call this just before it is started.

    `script` is the word that names the script's file, if one does. `has_run_files` says that the
    workspace shows an earlier run's files, to which absolute paths into the project must then lead.
    """
    project, name = space.original(Path(space.project)), os.path.expanduser(script or "")
    program, *rest = (str(space.twin(project / w)) if name and w == name else w for w in command)
    if has_run_files:
        rest = list(map(space.with_private_paths, rest))
    # An interpreter in the project needs its real path, to find its environment.
    words = [os.path.join(project, program) if os.sep in program else program, *rest]
    space.before_running(words, space.project)
    return words


def was_isolated(request: Request) -> bool:
    return bool(request.workspace and Workspace(*request.workspace).isolates)


def real_paths(request: Request) -> tuple[Path, list[str]]:
    """The project that a run's request stands for, and the paths that the run shared with it."""
    if not request.workspace:
        return Path(request.project), []
    space = Workspace(*request.workspace)
    return space.original(Path(space.project)), [str(space.original(Path(p))) for p in space.shared]


def _highest_to_mirror(project: Path) -> Path:
    """The highest folder to link to, so that `../data` is there. Large ones cost too much."""
    highest = project
    with contextlib.suppress(OSError):
        for folder in project.parents[:LEVELS_ABOVE]:
            if highest != project and len(os.listdir(folder)) > _MOST_SIBLINGS:
                break
            highest = folder
    return highest


def _full(folder: Path | str, name: str) -> Path:
    return Path(os.path.normpath(os.path.join(folder, name)))
