"""A run's private copy of the folders around its project, as the script's process uses it.

What is borrowed gives way just before the script changes it, so the project stays as it is.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from os import scandir
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common import BYTECODE, name_in_project
from tfruns_py.errors import listed
from tfruns_py.workspace.copies import Copier
from tfruns_py.workspace.ledger import is_drafting
from tfruns_py.workspace.links import (
    disguise_links,
    entries_below,
    make_link,
    stands_for,
    target_of,
)

#: The most entries that are made for a folder that may be written to, and for one that a program
#: is about to walk.
SMALL_FOLDER, MOST_ENTRIES_ON_DEMAND = 1000, 100_000
_MOST_DATABASE_BYTES = 10**9
_MOST_HOPS = 40
_TURNS_BACK = re.compile(r".*[^./]/\.\.(?=/|$)")
#: What this process has done already, and need not do again.
_done: set[tuple[object, ...]] = set()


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

    @property
    def copier(self) -> Copier:
        return Copier(Path(self.root), Path(self.origin))

    def twin(self, real: Any) -> Path:
        """The path in the workspace that stands for a real one."""
        return Path(self.root, Path(os.path.abspath(real)).relative_to(self.origin))

    def original(self, twin: Path) -> Path:
        """The real path that one in the workspace stands for."""
        return Path(self.origin, twin.relative_to(self.root))

    def is_private(self, path: Path) -> bool:
        is_inside = path.is_relative_to(self.root) and BYTECODE not in path.parts
        return is_inside and not any(map(path.is_relative_to, self.shared))

    def links_at(self, top: Path) -> Iterator[Path]:
        """Our links at or below a path, other than to what is shared."""
        below = () if target_of(top) else entries_below(top)
        found = itertools.chain([top], (Path(entry) for entry in below if entry.is_symlink()))
        return (path for path in found if stands_for(path) and self.is_private(path))

    def reach(self, path: Any, follow: bool = False, most_entries: int | None = None) -> Path:
        """Where a path leads, once each borrowed folder on the way is opened up.

        A last link of the project's or the script's is followed if `follow` is true. A folder with
        more than `most_entries` is not opened, and then the path leads out of the workspace.
        """
        anchor, *names = Path(os.fsdecode(path)).absolute().parts
        here, hops = Path(anchor), 0
        while names:
            name = names.pop(0)
            here = here.parent if name == ".." else here / name
            if names and not os.path.lexists(here) and self.is_private(here):
                with self.copier.ledger.draft():  # another process may be replacing it just now
                    pass
            if not (target := target_of(here)) or not (names or follow):
                continue
            if self._is_borrowed_link(here, target):
                if not (names and here.is_dir()):
                    continue
                if most_entries is None or _is_within(here, most_entries):
                    self.copier.open_up(here)
                    continue
            if (hops := hops + 1) > _MOST_HOPS:
                break
            anchor, *names = (here.parent / target).joinpath(*names).parts
            here = Path(anchor)
        return here

    def enter(self, is_block: bool = False) -> None:
        """Hide our links, and lead imports to the saved source if the project is on the path."""
        disguise_links()
        project = self.original(Path(self.project))
        for index, entry in enumerate([] if is_block else sys.path):  # its process will live on
            if os.path.isabs(entry) and name_in_project(Path(entry, "module"), project):
                sys.path[index] = str(self.twin(entry))

    def with_real_paths(self, json_text: str) -> str:
        """Name the project in place of the workspace, which differs by run and is soon gone."""
        private, real = (json.dumps(p.rstrip(os.sep))[1:-1] for p in (self.root, self.origin))
        return json_text.replace(private, real)

    def with_private_paths(self, word: str) -> str:
        """Lead a word such as `--out=/home/me/project/ckpt` into the workspace."""
        real = re.escape(str(self.original(Path(self.project))))
        is_led = self.isolates and self.root not in word
        return re.sub(rf"(?<![^=]){real}(?![^/])", lambda _: self.project, word) if is_led else word

    def before_writing(self, path: Any, keep_content: bool = True) -> None:
        """Prepare to change a file's content, or the mode or times of a file or folder."""
        if not (file := self._private(path, follow=True) or self._lent_to_run(path)):
            return
        if target_of(file) and file.is_dir():
            self.copier.open_up(file)
        elif target_of(file) or self.copier.lender_of(file):
            self.copier.detach(file, keep_content)
        elif not keep_content and file.exists():  # `copy2` may leave its size and time as they were
            self.copier.ledger.add("given", {str(file): None})

    def before_changing(self, path: Any) -> None:
        """Prepare to make or remove a name, which acts on a link and not on its target."""
        if (entry := self._private(path)) and stands_for(entry) and entry.is_dir():
            self.copier.open_up(entry)

    def before_running(self, arguments: Any, folder: Any = None, variables: Any = None) -> None:
        """Make real what a program's command names, and give notice of what stays a link."""
        from tfruns_py.workspace.programs import read_command

        if not self.isolates:
            return
        self._before_entering(folder or os.curdir)
        start = os.path.abspath(os.fsdecode(folder or os.curdir))
        command = read_command(arguments, start, os.environ if variables is None else variables)
        for output in command.outputs:
            self.before_writing(output)
        self._make_real(command.for_file_tools, MOST_ENTRIES_ON_DEMAND)
        self._make_real(command.for_others, SMALL_FOLDER)

    def audit_handlers(self) -> dict[str, Callable[..., object]]:
        """What to do before each of Python's audit events that could reach the project."""
        if not self.isolates:
            return {}
        changes = ("chflags", "chmod", "chown", "removexattr", "setxattr", "truncate", "utime")
        most = MOST_ENTRIES_ON_DEMAND
        return {
            **{f"os.{name}": lambda path, *_: self.before_writing(path) for name in changes},
            **dict.fromkeys(("open", "os.listdir", "os.scandir"), self._before_reading),
            "os.chdir": self._before_entering,
            "os.exec": lambda _, words, variables: self.before_running(words, None, variables),
            "os.fwalk": lambda top, *_: self._make_real([os.path.abspath(os.fsdecode(top))], most),
            "os.link": self._before_linking,
            "os.mkdir": lambda path, mode, dir_fd: dir_fd == -1 and self._before_making(path),
            "os.posix_spawn": lambda _, words, env: self.before_running(words, None, env),
            "os.remove": lambda path, dir_fd: dir_fd == -1 and self.before_changing(path),
            "os.rename": self._before_renaming,
            "os.rmdir": lambda path, dir_fd: dir_fd == -1 and self.before_changing(path),
            "os.symlink": lambda old, new, *_: self._private(new),
            "os.system": self.before_running,
            "shutil.rmtree": self._before_removing_tree,
            "sqlite3.connect": self._before_connecting,
            "subprocess.Popen": lambda _, *details: self.before_running(*details),
        }

    def _before_reading(self, path: Any, *_: Any) -> None:
        """From a linked folder, `..` would lead to the real project."""
        is_path = isinstance(path, (str, bytes, os.PathLike))
        if is_path and (found := _TURNS_BACK.match(os.fsdecode(path))):
            self.reach(found[0])

    def _before_entering(self, folder: Any) -> None:
        if not isinstance(folder, int) and os.path.isdir(folder):
            self.reach(os.path.join(os.fsdecode(folder), "any"))

    def _before_making(self, path: Any) -> None:
        """Open a folder that the script makes sure of, since native code may write to it next."""
        if os.path.isdir(path):
            self.reach(os.path.join(os.fsdecode(path), "any"), most_entries=SMALL_FOLDER)
        else:
            self._private(path)

    def _before_linking(self, old: Any, new: Any, *_: Any) -> None:
        """A hard link to a file in a borrowed folder is borrowed too."""
        if self._private(new) and os.path.isfile(old):
            real = self.reach(old, follow=True, most_entries=0)
            real = stands_for(real) or real
            if not self.is_private(real) and self.is_private(Path(os.fsdecode(old)).absolute()):
                self.copier.ledger.add("borrowed", {str(real.stat().st_ino): str(real)})

    def _before_renaming(self, old: Any, new: Any, *_: Any) -> None:
        """What leaves the workspace is copied, since nothing would guard the project out there."""
        for path in (old, new) if os.path.lexists(new) else ():  # or a link would count as a file
            self.before_changing(path)
        is_leaving, top = not self._private(new), self._private(old)
        if os.path.isdir(old) or (top and stands_for(top)):
            _done.clear()  # links may be where there were none
        if top and is_leaving:
            self.copier.fill(self.links_at(top), sys.maxsize)
            for file in (top, *map(Path, () if target_of(top) else entries_below(top))):
                if self.copier.lender_of(file):
                    self.copier.detach(file)

    def _before_removing_tree(self, path: Any, dir_fd: int | None = None) -> None:
        """`rmtree` would go through a link at its top, though not through those below."""
        top = self._private(path) if dir_fd is None else None
        if top and stands_for(top) and top.is_dir():
            top.unlink()
            top.mkdir()

    def _before_connecting(self, database: Any) -> None:
        """Copy a database. A huge one is used where it lies, so that its journal is beside it."""
        name, _, options = os.fsdecode(database).removeprefix("file:").partition("?")
        if not (file := self._private(name, follow=True)) or not file.is_file():
            return
        if file.stat().st_size <= _MOST_DATABASE_BYTES and "mode=ro" not in options:
            self.before_writing(file)
        elif (real := self.copier.lender_of(file)) and not stands_for(file):
            with self.copier.ledger.draft() as draft:
                make_link(draft, real)
                draft.replace(file)

    def _make_real(self, paths: list[str], most_entries: int) -> None:
        """Replace the links at and below `paths`, for a reader that would not see through them."""
        paths = [path for path in paths if os.path.exists(os.path.dirname(path))]
        for path in paths:  # a last slash makes a tool follow a link, as if a name came after it
            self.reach(f"{path}any" if path.endswith(os.sep) else path, True, most_entries)
        links: set[Path] = set()
        for top in {self.reach(path, True, most_entries) for path in paths}:
            if not self.is_private(top):
                self._watch(top, top.parent)
            elif top.is_dir() or most_entries > SMALL_FOLDER:  # only a file tool minds a file link
                links.update(self.links_at(top) if _is_first_time(top, most_entries) else ())
        if left := self.copier.fill(links, most_entries):
            self._watch(*filter(None, map(stands_for, left)))
            names = listed(sorted(os.path.relpath(link, self.project) for link in left), 3)
            fact = f"The script's programs found links in place of {names}, too large to copy."
            advice = "`find` and `tar` do not follow links. `isolate=False` makes none."
            self.copier.ledger.add("notices", {f"{fact} {advice}": None})

    def _private(self, path: Any, follow: bool = False) -> Path | None:
        """Where a change to `path` will be made, if that is in the workspace."""
        if not self.isolates or isinstance(path, int) or is_drafting():
            return None
        if self.is_private(found := self.reach(path, follow)):
            return found
        self._watch(found)
        return None

    def _lent_to_run(self, path: Any) -> Path | None:
        """The path, if it is that of another run's file which lies in this run's directory."""
        full = "" if isinstance(path, int) or is_drafting() else os.path.abspath(os.fsdecode(path))
        return Path(full) if full in self.copier.ledger.read("lent") else None

    def _watch(self, *paths: Path) -> None:
        """Have these checked at the end, if they are the real project's. One for each folder."""
        project, ledger = self.original(Path(self.project)), self.copier.ledger
        for path in paths:
            is_ours = name_in_project(path, project) and self.is_private(self.twin(path))
            if is_ours and _is_first_time(path if len(_done) < SMALL_FOLDER else path.parent):
                ledger.watch(path)

    def _is_borrowed_link(self, link: Path, target: str) -> bool:
        """Whether this is our link, or one by which the project leads out of the workspace."""
        if not self.is_private(link):
            return False
        leads_out = os.path.isabs(target) and not Path(target).is_relative_to(self.root)
        return leads_out and bool(stands_for(link) or target_of(self.original(link)))


def _is_within(folder: Path, most_entries: int) -> bool:
    if (folder, "is over", most_entries) not in _done:
        with contextlib.suppress(OSError), scandir(folder) as entries:
            if next(itertools.islice(entries, most_entries, None), None) is None:
                return True
    _done.add((folder, "is over", most_entries))
    return False


def _is_first_time(*deed: object) -> bool:
    is_new = deed not in _done
    _done.add(deed)
    return is_new
