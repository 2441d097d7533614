"""A run's private copy of the folders around its project, made of links.

A link gives way just before the script writes there, so the project itself stays as it is.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.layout import BYTECODE, name_in_project

_SMALL_FOLDER = 1000


class Workspace(NamedTuple):
    #: The private folder, and the real one that it stands for. The project lies below both.
    root: str
    origin: str
    #: The project's folder in `root`.
    project: str
    #: Whether the script works in there. If not, just its source is read from there.
    isolates: bool
    #: Paths in `root` that stay links, so that writes go through.
    shared: list[str]

    def twin(self, real: Any) -> Path:
        """The path in the workspace that stands for a real one."""
        return Path(self.root, Path(os.path.abspath(real)).relative_to(self.origin))

    def original(self, twin: Path) -> Path:
        """The real path that one in the workspace stands for."""
        return Path(self.origin, twin.relative_to(self.root))

    def own(self, path: Any) -> Path | None:
        """The absolute form of `path` if it is private to this run, and else None."""
        full = Path(os.path.abspath(os.fsdecode(path)))
        is_inside = full.is_relative_to(self.root) and BYTECODE not in full.parts
        return full if is_inside and not any(map(full.is_relative_to, self.shared)) else None

    def open_up(self, folder: Path) -> None:
        """Make each link on the way to `folder`, and itself, a real folder of links."""
        for step in [*reversed(folder.parents), folder][len(Path(self.root).parts) - 1 :]:
            if is_ours(step) and step.is_dir():
                target, draft = Path(os.readlink(step)), step.with_name(f".{os.urandom(4).hex()}")
                draft.mkdir()
                with contextlib.suppress(PermissionError):  # as in a /home that cannot be listed
                    for name in set(os.listdir(target)) - {BYTECODE}:
                        os.symlink(target / name, draft / name)
                try:
                    step.unlink()
                    draft.rename(step)
                except OSError:  # another process of the run was quicker
                    for link in draft.iterdir():
                        link.unlink()
                    draft.rmdir()

    def give_way(self, file: Path, keep_content: bool) -> None:
        """Remove the link at `file`, or put a copy in its place, so that a write stays private."""
        self.open_up(file.parent)
        if is_ours(file) and not file.is_dir():
            target = os.readlink(file)
            file.unlink()
            if keep_content and os.path.isfile(target):
                shutil.copyfile(target, file)

    def import_from_here(self) -> None:
        """Lead imports to the saved source, where the project is on PYTHONPATH or installed."""
        project = self.original(Path(self.project))
        for index, entry in enumerate(sys.path):
            if os.path.isabs(entry) and name_in_project(Path(entry, "module"), project):
                sys.path[index] = str(self.twin(entry))

    def with_real_paths(self, json_text: str) -> str:
        """Name the project in place of the workspace, which differs by run and is soon gone."""
        private, real = (json.dumps(p.rstrip(os.sep))[1:-1] for p in (self.root, self.origin))
        return json_text.replace(private, real)

    def before_writing(self, path: Any, keep_content: bool = False) -> None:
        if file := self._isolated(path):
            self.give_way(file, keep_content)

    def before_changing(self, *paths: Any) -> None:
        """Prepare to make, rename or remove these, which acts on a link and not on its target."""
        for entry in filter(None, map(self._isolated, paths)):
            self.open_up(entry.parent)

    def before_entering(self, path: Any) -> None:
        if folder := self._isolated(path):
            self.open_up(folder)

    def audit_handlers(self) -> dict[str, Callable[..., object]]:
        """What to do before each of Python's audit events that could reach the project."""
        return {
            "os.chdir": self.before_entering,
            "os.link": lambda old, new, *_: self.before_changing(new),
            "os.mkdir": lambda path, mode, dir_fd: self._before_making(path, dir_fd),
            "os.remove": self._before_removing,
            "os.rename": lambda old, new, *_: self.before_changing(old, new),
            "os.rmdir": self._before_removing_folder,
            "os.symlink": lambda old, new, *_: self.before_changing(new),
            "os.truncate": lambda path, _: self.before_writing(path, keep_content=True),
            "os.walk": self._before_walking,
            "pathlib.Path.glob": self._before_matching,
            "pathlib.Path.rglob": self._before_walking,
            "shutil.rmtree": self._before_removing_folder,
            "sqlite3.connect": self._before_connecting,
        }

    def _before_making(self, path: Any, dir_fd: int) -> None:
        """Open a folder that the script makes sure of, since native code may write to it next."""
        folder = self._isolated(path) if dir_fd == -1 else None
        if folder and not folder.is_dir():
            self.open_up(folder.parent)
        elif folder and len(os.listdir(folder)) <= _SMALL_FOLDER:
            self.open_up(folder)

    def _before_removing(self, path: Any, dir_fd: int) -> None:
        if dir_fd == -1:
            self.before_changing(path)

    def _before_removing_folder(self, path: Any, dir_fd: int | None = None) -> None:
        if dir_fd in (-1, None):
            self.before_entering(path)  # since a link would be refused

    def _before_matching(self, top: Any, pattern: Any) -> None:
        if "**" in str(pattern):
            self._before_walking(Path(top, str(pattern).partition("*")[0]))

    def _before_walking(self, path: Any, *_: Any) -> None:
        """Open every folder below, since a walk passes over the links that it meets."""
        top = self._isolated(path)
        if top and top.resolve() == top and top.is_relative_to(self.project):
            for parent, names, _files in os.walk(top):
                for below in (Path(parent, name) for name in names if name[0] != "."):
                    if is_ours(below) and self.own(below) and not self.original(below).is_symlink():
                        self.open_up(below)

    def _before_connecting(self, database: Any) -> None:
        """Make a new database private. One that exists is taken for data, and is not copied."""
        if database and not os.path.exists(database):
            self.before_changing(database)

    def _isolated(self, path: Any) -> Path | None:
        return self.own(path) if self.isolates and not isinstance(path, int) else None


def is_ours(path: Path) -> bool:
    """Whether this is one of our links, which are absolute, unlike most that scripts make."""
    return path.is_symlink() and os.path.isabs(os.readlink(path))
