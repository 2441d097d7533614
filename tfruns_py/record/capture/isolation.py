"""Keeping an isolated run's work in its workspace: what each audit event calls for."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfruns_py.isolation.workspace import Workspace, is_ours
from tfruns_py.record.capture.project import in_project
from tfruns_py.record.recorder import Recorder

_SMALL_FOLDER = 1000


def import_from_workspace(run: Recorder, space: Workspace) -> None:
    """For a project that is on PYTHONPATH, or installed as editable."""
    project = space.original(Path(space.project))
    for index, entry in enumerate(sys.path):
        if os.path.isabs(entry) and in_project(run, Path(entry, "module"), str(project)):
            sys.path[index] = str(space.twin(entry))


def before_writing(run: Recorder, path: Any, keep_content: bool = False) -> None:
    _in_workspace(run, path, lambda space, file: space.give_way(file, keep_content))


def before_changing(run: Recorder, *paths: Any) -> None:
    """For making, renaming and removing, which act on a link and not on what it leads to."""
    for path in paths:
        _in_workspace(run, path, lambda space, entry: space.open_up(entry.parent))


def before_entering(run: Recorder, path: Any, *_: Any) -> None:
    _in_workspace(run, path, Workspace.open_up)


def _on_mkdir(run: Recorder, path: Any, mode: int, dir_fd: int) -> None:
    """A script makes sure of the folders that it writes to, perhaps by means that we do not see."""

    def prepare(space: Workspace, folder: Path) -> None:
        if not folder.is_dir():
            space.open_up(folder.parent)
        elif len(os.listdir(folder)) <= _SMALL_FOLDER:
            space.open_up(folder)

    if dir_fd == -1:
        _in_workspace(run, path, prepare)


def _on_remove(run: Recorder, path: Any, dir_fd: int) -> None:
    if dir_fd == -1:
        before_changing(run, path)


def _on_remove_folder(run: Recorder, path: Any, dir_fd: int | None = None) -> None:
    if dir_fd in (-1, None):
        before_entering(run, path)  # since a link would be refused


def _on_glob(run: Recorder, top: Any, pattern: Any) -> None:
    if "**" in str(pattern):
        _on_walk(run, Path(top, str(pattern).partition("*")[0]))


def _on_walk(run: Recorder, top: Any, *_: Any) -> None:
    """A walk starts through a link, but passes over those that it meets."""

    def open_all(space: Workspace, folder: Path) -> None:
        if folder.resolve() == folder and folder.is_relative_to(space.project):
            for parent, names, _ in os.walk(folder):
                for below in (Path(parent, name) for name in names if name[0] != "."):
                    if (
                        is_ours(below)
                        and space.own(below)
                        and not space.original(below).is_symlink()
                    ):
                        space.open_up(below)

    _in_workspace(run, top, open_all)


def _on_connect(run: Recorder, database: Any) -> None:
    """A database that is there already is taken for data, and is not copied."""
    if database and not os.path.exists(database):
        before_changing(run, database)


def _in_workspace(run: Recorder, path: Any, act: Callable[[Workspace, Path], None]) -> None:
    space = run.workspace
    if space and space.isolates and not isinstance(path, int) and (own := space.own(path)):
        act(space, own)


HANDLERS: dict[str, Callable[..., object]] = {
    "os.chdir": before_entering,
    "os.link": lambda run, old, new, *_: before_changing(run, new),
    "os.mkdir": _on_mkdir,
    "os.remove": _on_remove,
    "os.rmdir": _on_remove_folder,
    "os.symlink": lambda run, old, new, *_: before_changing(run, new),
    "os.truncate": lambda run, path, _: before_writing(run, path, keep_content=True),
    "os.walk": _on_walk,
    "pathlib.Path.glob": _on_glob,
    "pathlib.Path.rglob": _on_walk,
    "shutil.rmtree": _on_remove_folder,
    "sqlite3.connect": _on_connect,
}
