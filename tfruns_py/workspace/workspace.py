"""Prepares the workspace for each change that the script's process is about to make to a file.

In a private copy, a link is replaced by a copy just before the script changes it, so the real
project is not changed. In the project itself, a source file that the script changes is from then on
read from the project, and no longer from its saved copy.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import sys
from collections.abc import Callable
from os import access, scandir
from pathlib import Path
from typing import Any

from tfruns_py.common import moved, name_in_project, renamed_folder
from tfruns_py.errors import listed
from tfruns_py.workspace.copies import copy_hard_links, expand, fill, linked_to, make_copy
from tfruns_py.workspace.layout import SCRATCH, Layout, fingerprint, has_lock
from tfruns_py.workspace.links import (
    entries_below,
    hide_links,
    make_link,
    paths_at,
    stands_for,
    target_of,
)
from tfruns_py.workspace.saved_source import SavedSource, redirect_reads

#: The largest folder that is expanded because it may be written to, and the largest that is
#: expanded because a program will walk it.
SMALL_FOLDER, MOST_ENTRIES_ON_DEMAND = 1000, 100_000
_MOST_DATABASE_BYTES = 10**9
_MOST_HOPS = 40
_TURNS_BACK = re.compile(r".*[^./]/\.\.(?=/|$)")
#: What this process has done already, and need not do again.
_done: set[tuple[object, ...]] = set()
#: By workspace name: the saved source that this process reads in place of the project's.
_redirected: dict[str, SavedSource] = {}
#: By its old root, each workspace that this process has found again after a rename.
_renamed: dict[str, Workspace] = {}


class Workspace(Layout):
    def enter(self) -> None:
        """Set up a starting process to see the workspace's files, for the rest of its life."""
        space = self.found_again()
        if self.isolates or any(space.root in path for path in (os.getcwd(), *sys.argv[:1])):
            hide_links()
        if self.isolates:
            for index, entry in enumerate(sys.path):
                if os.path.isabs(entry) and name_in_project(Path(entry, "any"), space.real_project):
                    sys.path[index] = str(space.twin(entry))
        else:
            source = _redirected[os.path.basename(self.root)] = SavedSource(self.found_again)
            redirect_reads(source)

    def enter_block(self) -> Callable[[], None]:
        """Hide our symlinks during a `start_run` block. Returns the function that undoes this."""
        return hide_links()

    def resolve(self, path: Any, follow: bool = False, most_entries: int | None = None) -> Path:
        """Resolve a path, and expand each of our folder links on the way into a real folder.

        If the last part is a user's symlink, it is followed only with `follow`. A folder with more
        than `most_entries` entries is not expanded, and the result is then outside the workspace.
        """
        anchor, *names = Path(os.fsdecode(path)).absolute().parts
        here, hops = Path(anchor), 0
        while names:
            name = names.pop(0)
            here = here.parent if name == ".." else here / name
            if names and not os.path.lexists(here) and self.is_private(here):
                with self.ledger.locked():  # another process may be replacing it just now
                    pass
            if not (target := target_of(here)) or not (names or follow):
                continue
            if self.is_placeholder(here) or self._leads_to_far_file(here, target):
                if not (names and here.is_dir()):
                    continue
                if most_entries is None or _has_at_most(here, most_entries):
                    expand(self, here)
                    if not (target := target_of(here)):  # a link to a scratch disk remains one
                        continue
            if (hops := hops + 1) > _MOST_HOPS:
                break
            anchor, *names = (here.parent / target).joinpath(*names).parts
            here = Path(anchor)
        return here

    def with_real_paths(self, json_text: str) -> str:
        """Replace the workspace's temporary paths in JSON text by the real project's paths."""
        private, real = (json.dumps(p.rstrip(os.sep))[1:-1] for p in (self.root, self.origin))
        if SCRATCH in json_text:
            own = re.escape(f"/{SCRATCH}/{os.path.basename(self.root)}")
            json_text = re.sub(rf"{re.escape(f'{private}/{SCRATCH}')}|{own}[.\d]*", "", json_text)
        return json_text.replace(private, real)

    def is_from_a_run(self, file: Path) -> bool:
        """Whether this is a copy of a file that an earlier run or attempt wrote."""
        return str(file) in self.ledger.read("from runs")

    def after_rename(self, old: Path, new: Path) -> Workspace:
        """Update the links and the ledger after a folder above the workspace has been renamed.

        `old` and `new` are the paths of that folder, or of anything in it. Returns the new
        workspace.
        """
        old, new = renamed_folder(old, new)
        root, project, *shared = (
            str(moved(Path(path), old, new)) for path in (self.root, self.project, *self.shared)
        )
        renamed = [*self.renamed, [str(old), str(new)]]
        space = self._replace(root=root, project=project, shared=shared, renamed=renamed)
        with contextlib.suppress(FileNotFoundError), space.ledger.locked():  # unless it is closed
            space.ledger.rename(old, new)
            for folder in (root, *space.ledger.read("own folders")):
                for link in [Path(e) for e in entries_below(folder) if e.is_symlink()]:
                    if (end := Path(target_of(link))).is_relative_to(old):
                        space._relink(link, moved(end, old, new))
        return space

    def found_again(self) -> Workspace:
        """The workspace at its current path, which the working directory shows after a rename."""
        space = _renamed.get(self.root, self)
        if not access(space.root, os.F_OK):
            with contextlib.suppress(OSError, ValueError):  # it is closed, or outside the project
                name, here = Path(space.root).relative_to(space.real_project), Path.cwd()
                for folder in (f for f in (here, *here.parents) if fingerprint(f / name)):
                    space = _renamed[self.root] = space.after_rename(space.real_project, folder)
                    break
        return space

    def before_writing(self, path: Any, keep_content: bool = True) -> None:
        """Prepare to change a file's content, or the mode or times of a file or folder."""
        space = self.found_again()
        if not (file := space._before_change_at(path, follow=True)):
            return
        if target_of(file) and file.is_dir():
            expand(space, file)
        elif target_of(file) or linked_to(space, file):
            make_copy(space, file, keep_content)
        elif not keep_content and file.exists():  # `copy2` may leave its size and time as they were
            space.ledger.add("given", {str(file): None})

    def before_changing(self, path: Any) -> None:
        """Prepare to create, rename or remove `path`, which would otherwise act on our symlink."""
        if (entry := self._before_change_at(path)) and stands_for(entry) and entry.is_dir():
            expand(self, entry)

    def before_running(self, arguments: Any, folder: Any = None, variables: Any = None) -> None:
        """Replace our links among a command's paths. Warn about those too large to copy."""
        from tfruns_py.workspace.programs import paths_named

        self._before_entering(folder or os.curdir)
        start = os.path.abspath(os.fsdecode(folder or os.curdir))
        paths = paths_named(arguments, start, os.environ if variables is None else variables)
        if source := self._saved_source:
            source.note_programs(paths.source_read, paths.source_changed)
        elif self.isolates:
            for output in paths.outputs:
                self.before_writing(output)
            self._make_real(paths.for_file_tools, MOST_ENTRIES_ON_DEMAND)
            self._make_real(paths.for_others, SMALL_FOLDER)

    @staticmethod
    def is_at_work() -> bool:
        """Whether this thread's audit events come from our own code, and not from the script."""
        return has_lock()

    def audit_handlers(self) -> dict[str, Callable[..., object]]:
        """What to do before each of Python's audit events that could change the project."""
        handlers: dict[str, Callable[..., object]] = {
            "os.chdir": Workspace._before_entering,
            "os.exec": lambda space, _, words, env: space.before_running(words, None, env),
            "os.link": Workspace._before_linking,
            "os.mkdir": lambda space, path, _, dir_fd: dir_fd == -1 and space._before_making(path),
            "os.posix_spawn": lambda space, _, words, env: space.before_running(words, None, env),
            "os.remove": lambda space, path, dir_fd: dir_fd == -1 and space.before_changing(path),
            "os.rename": Workspace._before_renaming,
            "os.rmdir": lambda space, path, dir_fd: dir_fd == -1 and space.before_changing(path),
            "os.symlink": lambda space, old, new, *_: space._before_change_at(new),
            "os.system": Workspace.before_running,
            "os.truncate": lambda space, path, *_: space.before_writing(path),
            "shutil.rmtree": Workspace._before_removing_tree,
            "subprocess.Popen": lambda space, _, *details: space.before_running(*details),
        }
        if self.isolates:
            for event in ("open", "os.listdir", "os.scandir"):
                handlers[event] = Workspace._before_reading
            for name in ("chflags", "chmod", "chown", "removexattr", "setxattr", "utime"):
                handlers[f"os.{name}"] = handlers["os.truncate"]
            handlers["os.fwalk"] = Workspace._before_walking
            handlers["sqlite3.connect"] = Workspace._before_connecting

        def bound(handler: Callable[..., object]) -> Callable[..., object]:
            return lambda *details: handler(self.found_again(), *details)

        return {event: bound(handler) for event, handler in handlers.items()}

    @property
    def _saved_source(self) -> SavedSource | None:
        return _redirected.get(os.path.basename(self.root))

    def _before_reading(self, path: Any, *_: Any) -> None:
        """Expand the folders before a `..`, which would otherwise lead to the real project."""
        text = "" if path is None or isinstance(path, int) else os.fsdecode(path)
        if ".." in text and (found := _TURNS_BACK.match(text)):
            self.resolve(found[0])

    def _before_walking(self, top: Any, *_: Any) -> None:
        self._make_real([os.path.abspath(os.fsdecode(top))], MOST_ENTRIES_ON_DEMAND)

    def _before_entering(self, folder: Any) -> None:
        if source := self._saved_source:
            source.restore_folder(folder)
        elif self.isolates and not isinstance(folder, int) and os.path.isdir(folder):
            self.resolve(os.path.join(os.fsdecode(folder), "any"))

    def _before_making(self, path: Any) -> None:
        """Before `mkdir`, expand an existing folder, since native code may write to it next."""
        if source := self._saved_source:
            source.restore_folder(os.path.dirname(path))
        elif os.path.isdir(path):
            self.resolve(os.path.join(os.fsdecode(path), "any"), most_entries=SMALL_FOLDER)
        else:
            self._before_change_at(path)

    def _before_linking(self, old: Any, new: Any, *_: Any) -> None:
        """Note the script's hard link to a real file, so that it is copied before a write."""
        if self._before_change_at(new) and os.path.isfile(old):
            real = self.resolve(old, follow=True, most_entries=0)
            real = stands_for(real) or real
            if not self.is_private(real) and self.is_private(Path(os.fsdecode(old)).absolute()):
                self.ledger.add("hard links", {str(real.stat().st_ino): str(real)})

    def _before_renaming(self, old: Any, new: Any, *_: Any) -> None:
        """Copy the links that are moved out of the workspace, where nothing would guard them."""
        for path in (old, new) if os.path.lexists(new) else ():  # a folder link is no folder
            self.before_changing(path)
        is_leaving, top = not self._before_change_at(new), self._before_change_at(old)
        if os.path.isdir(old) or (top and stands_for(top)):
            _done.clear()  # the rename may bring links into folders that had none
        if top and is_leaving:
            fill(self, self.placeholders_at(top), sys.maxsize)
            for file in list(paths_at(top)):
                if linked_to(self, file):
                    make_copy(self, file)

    def _before_removing_tree(self, path: Any, dir_fd: int | None = None) -> None:
        """Replace a link by an empty folder, or `rmtree` would delete the real folder's files."""
        if source := self._saved_source:
            source.restore_folder(path)
        top = self._before_change_at(path) if dir_fd is None else None
        if top and stands_for(top) and top.is_dir():
            top.unlink()
            top.mkdir()

    def _before_connecting(self, database: Any) -> None:
        """Copy an SQLite database. A huge or read-only one is used in place, beside its journal."""
        name, _, options = os.fsdecode(database).removeprefix("file:").partition("?")
        if not (file := self._before_change_at(name, follow=True)) or not file.is_file():
            return
        if file.stat().st_size <= _MOST_DATABASE_BYTES and "mode=ro" not in options:
            self.before_writing(file)
        elif (real := linked_to(self, file)) and not stands_for(file):
            with self.draft(file) as draft:
                make_link(draft, real)
                draft.replace(file)

    def _make_real(self, paths: list[str], most_entries: int) -> None:
        """Replace our links at and below `paths`, for a program that would see them as links."""
        paths = [path for path in paths if os.path.exists(os.path.dirname(path))]
        for path in paths:  # a trailing slash makes a program follow the link
            self.resolve(f"{path}any" if path.endswith(os.sep) else path, True, most_entries)
        links: set[Path] = set()
        is_for_file_tools = most_entries > SMALL_FOLDER  # other programs follow links to files
        for top in {self.resolve(path, True, most_entries) for path in paths}:
            if str(stands_for(top)) in self.ledger.read("scratch"):
                top = self.resolve(top / "any", most_entries=most_entries).parent
            if not self.is_private(top):
                self._watch(top, top.parent)
            elif (top.is_dir() or is_for_file_tools) and _is_first_time(top, most_entries):
                links.update(self.placeholders_at(top))
                if is_for_file_tools:
                    copy_hard_links(self, top)
        if left := fill(self, links, most_entries):
            self._watch(*filter(None, map(stands_for, left)))
            names = listed(sorted(os.path.relpath(link, self.project) for link in left), 3)
            fact = f"The script's programs found links in place of {names}, too large to copy."
            advice = "`find` and `tar` do not follow links. `isolate=False` makes none."
            self.ledger.add("notices", {f"{fact} {advice}": None})

    def _before_change_at(self, path: Any, follow: bool = False) -> Path | None:
        """Note that `path` is about to change. Returns it resolved, if it is in a private copy."""
        if isinstance(path, int) or has_lock():
            return None
        if source := self._saved_source:
            source.restore_folder(os.path.dirname(path))
            source.note_written(path)
        if not self.isolates:
            return None
        if self.is_private(found := self.resolve(path, follow)):
            return found
        self._watch(found)
        return None

    def _watch(self, *paths: Path) -> None:
        """Have these project paths checked for changes at the end. If many, one per folder."""
        for path in paths:
            is_ours = name_in_project(path, self.real_project) and self.is_private(self.twin(path))
            if is_ours and _is_first_time(path if len(_done) < SMALL_FOLDER else path.parent):
                self.ledger.watch(path)

    def _leads_to_far_file(self, link: Path, target: str) -> bool:
        """Whether this is the project's own symlink to a file outside the workspace."""
        leads_out = os.path.isabs(target) and not Path(target).is_relative_to(self.root)
        if not (leads_out and self.is_private(link)) or link.is_dir():
            return False
        return bool(target_of(self.original(link)))

    def _relink(self, link: Path, end: Path) -> None:
        """Point a symlink at `end`, without making it count as written by the script."""
        was_given = fingerprint(link) == self.ledger.read("given").get(str(link))
        draft = link.with_name(f".{os.urandom(8).hex()}")
        make_link(draft, end) if stands_for(link) else draft.symlink_to(end)
        draft.replace(link)
        if was_given:
            self.ledger.give(link)


def _has_at_most(folder: Path, most_entries: int) -> bool:
    if (folder, "is over", most_entries) not in _done:
        with contextlib.suppress(OSError), scandir(folder) as entries:
            if next(itertools.islice(entries, most_entries, None), None) is None:
                return True
    _done.add((folder, "is over", most_entries))
    return False


def _is_first_time(*task: object) -> bool:
    is_new = task not in _done
    _done.add(task)
    return is_new
