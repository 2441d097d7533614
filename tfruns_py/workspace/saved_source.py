"""Makes a script that works in the project itself read the saved copies of its source.

Python's calls that open, stat or list a source file get the saved copy, even if the real file has
been edited or deleted. So do imports. The script sees only real paths, so its writes go to the
project. A file that a run has written no longer counts as source.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import json
import os
import re
import sys
from collections.abc import Callable, Collection
from importlib.machinery import ModuleSpec, SourceFileLoader
from os import listdir, open as true_open, scandir, stat  # the originals
from pathlib import Path
from types import CodeType
from typing import Any

from tfruns_py.common import ARCHIVE, CHANGE_LOG, CODE_ENDINGS, JOURNAL, RunPaths, saved_request
from tfruns_py.workspace.layout import Layout, fingerprint
from tfruns_py.workspace.links import ListedAs, Listing, replace_calls, target_of

_HOLDERS = "os posix io _io builtins tokenize pathlib._NormalAccessor glob._StringGlobber"
#: `runpy` would run the saved script as a module. It gets this code, which runs it as a script.
_START = compile("__loader__.run(globals())", "<saved script>", "exec")
#: Matches a journal's entry for a file that the script wrote.
_WRITTEN = re.compile(rb'\{"written": \{("(?:[^"\\\n]|\\.)*")')
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_CLOCK_SLACK_SECONDS, _SAME_TIME_SECONDS = 0.05, 1e-5


def list_source(space: Layout, files: Collection[Path]) -> None:
    """Symlink each saved file from the ledger, by a number so that capture sees no config file."""
    for number, file in enumerate(files):
        link = space.ledger.folder / str(number)
        link.symlink_to(os.path.relpath(space.twin(file), link.parent))
    space.ledger.add("source", {_real_path(file): str(n) for n, file in enumerate(files)})


class SavedSource:
    """Knows which real files have a saved copy to read in their place."""

    def __init__(self, find_workspace: Callable[[], Layout]) -> None:
        self._find_workspace = find_workspace
        self._files: dict[str, str] = {}
        #: For each real folder, the names in it that are saved files or folders that contain some.
        self._folders: dict[str, set[str]] = {}
        self._names = {"", os.curdir, os.pardir}
        self._load()

    def _load(self) -> None:
        self.space = space = self._find_workspace()
        self._ledger = space.ledger
        self._files |= self._ledger.read("source")
        project = os.path.join(space.real_project, "")
        for path in self._files:
            while not project.startswith(os.path.join(path, "")):
                path, name = os.path.split(path)
                self._folders.setdefault(path, set()).add(name)
                self._names.add(name)

    def copy_of(self, path: Any) -> str | None:
        """The saved copy to read in place of a source file or a deleted source folder."""
        real = self._locate(path)
        if real in self._files:
            copy = os.path.join(self._ledger.folder, self._files[real])
            return None if self._is_written(real) or self._is_output_of_a_run(real, copy) else copy
        is_gone = real in self._folders and not fingerprint(real) and self.missing_in(real)
        return str(self.space.twin(real)) if is_gone else None

    def missing_in(self, folder: Any) -> list[str]:
        """The saved files and subfolders that have been deleted from a real folder."""
        real = "" if isinstance(folder, int) else _real_path(os.path.join(os.fsdecode(folder), ""))
        paths = (os.path.join(real, name) for name in self._folders.get(real, ()))
        return sorted(path for path in paths if not fingerprint(path) and self.copy_of(path))

    def has_changed(self, path: Any) -> bool:
        """Whether `path` is a source file that has been edited or deleted since it was saved."""
        if (real := self._locate(path)) not in self._files or not (copy := self.copy_of(real)):
            return False
        try:
            with open(true_open(real, os.O_RDONLY), "rb") as file:
                return file.read() != Path(copy).read_bytes()
        except OSError:
            return True

    def note_written(self, *paths: Any) -> None:
        """From now on, have all the run's processes read the real files at and below `paths`."""
        for real in map(self._locate, paths):
            is_saved = real in self._files or real in self._folders
            if is_saved and not self.space.real_project.is_relative_to(real):
                self._ledger.add("written", {} if self._is_written(real) else {real: None})

    def note_programs(self, read: list[str], changed: list[str]) -> None:
        """Note the source that other programs read and change, since they get the real files."""
        self.note_written(*changed)
        saved = filter(self._files.__contains__, map(self._locate, read))
        self._ledger.add("read by programs", dict.fromkeys(saved))

    def restore_folder(self, folder: Any) -> None:
        """Recreate a deleted source folder that the script still sees and is about to use."""
        if (real := self._locate(folder)) in self._folders and self.copy_of(real):
            Path(real).mkdir(parents=True, exist_ok=True)

    def _locate(self, path: Any) -> str:
        """The real path, or "" if its last part is not the name of any saved file or folder."""
        with contextlib.suppress(TypeError, ValueError, OSError):  # the real call will raise it
            text = path if type(path) is str else os.fsdecode(path)
            if text and text.rpartition(os.sep)[2] in self._names:
                if not fingerprint(self._ledger.folder):  # the project moved, or the run is over
                    self._load()
                return _real_path(text) if fingerprint(self._ledger.folder) else ""
        return ""

    def _is_written(self, real: str) -> bool:
        written = self._ledger.read("written")
        return any(real == path or real.startswith(path + os.sep) for path in written)

    def _is_output_of_a_run(self, real: str, copy: str) -> bool:
        """Whether a config file has changed because a run wrote it, as with `state.json`."""
        if real.endswith(CODE_ENDINGS):
            return False
        saved, now = _modified(copy), _modified(real)
        if abs(saved - now) < _SAME_TIME_SECONDS:
            return False
        store, project = Path(self.space.root).parents[1], self.space.real_project
        if fingerprint(RunPaths(store / "any").claims(real)):  # by a run that has not ended
            return True
        name = Path(os.path.relpath(real, project))
        names = {str(path) for path in (name, *name.parents)}
        runs = _runs_in(store, _modified(store / CHANGE_LOG))
        since = ((run, end) for run, end in runs if end >= saved - _CLOCK_SLACK_SECONDS)
        return any(names & _written_by(run, project, end) for run, end in since)


def redirect_reads(source: SavedSource) -> None:
    """Have this process read the saved source. Call it before Python has opened its main script."""
    old_open, old_scandir, old_listdir = builtins.open, os.scandir, os.listdir

    def open_file(file: Any, mode: Any = "r", *args: Any, **options: Any) -> Any:
        is_read = mode in ("r", "rb", "rt", "br", "tr") and len(args) < 6
        if is_read and not options.get("opener") and (copy := source.copy_of(file)):
            options["opener"] = lambda _, flags: true_open(copy, flags)  # so it keeps its name
        return old_open(file, mode, *args, **options)

    def open_descriptor(path: Any, flags: int, *args: Any, **options: Any) -> int:
        is_read = not flags & _WRITING and options.get("dir_fd") is None
        if is_read and (copy := source.copy_of(path)):
            sys.audit("open", path, None, flags)  # so that capture saves the file
            return true_open(copy, flags & ~os.O_NOFOLLOW)
        return true_open(path, flags, *args, **options)

    def looking(call: Callable[..., Any], at_copy: Callable[..., Any]) -> Callable[..., Any]:
        def look(path: Any = None, *args: Any, **options: Any) -> Any:
            if options.get("dir_fd") is None and (copy := source.copy_of(path)):
                return at_copy(copy, *args, **{k: v for k, v in options.items() if k == "mode"})
            return call(path, *args, **options)

        return look

    def list_names(path: Any = None) -> list[Any]:
        if not (missing := source.missing_in(path or os.curdir)):
            return old_listdir(path)
        names = [] if source.copy_of(path) else old_listdir(path)
        return [*names, *(_spelled_like(path, os.path.basename(real)) for real in missing)]

    def list_entries(path: Any = None) -> Any:
        if not (missing := source.missing_in(path or os.curdir)):
            return old_scandir(path)
        entries: list[Any] = [] if source.copy_of(path) else list(old_scandir(path))
        folder, names = os.fspath(path or os.curdir), set(map(os.path.basename, missing))
        for saved in scandir(source.space.twin(os.path.dirname(missing[0]))):
            if saved.name in names:
                entries += [ListedAs(saved, os.path.join(folder, _spelled_like(path, saved.name)))]
        return Listing(iter(entries), lambda: None)

    calls: dict[Any, Any] = {old_open: open_file, os.open: open_descriptor}
    calls |= {old_listdir: list_names, old_scandir: list_entries, os.lstat: looking(os.lstat, stat)}
    # Imports have the built-in `stat`, even where `os` has the one that hides our links.
    lookers = [stat, os.stat, os.access, *(getattr(os, f"{x}xattr", stat) for x in ("list", "get"))]
    replace_calls(calls | {call: looking(call, call) for call in lookers}, _HOLDERS)
    _redirect_imports(source)


def _redirect_imports(source: SavedSource) -> None:
    old_stats = SourceFileLoader.path_stats

    def path_stats(loader: SourceFileLoader, path: str) -> Any:
        """Skip a changed file's bytecode, which is checked only by size and whole seconds."""
        if source.has_changed(path):
            raise OSError("The saved version of a module has no bytecode.")
        return old_stats(loader, path)

    def find_script(path: str) -> _SavedScript:
        """Take over a changed main script. Python asks the path hooks first, then opens it in C."""
        is_script = sys._getframe().f_back is None and source.has_changed(path)
        if not is_script:
            raise ImportError
        return _SavedScript("__main__", path)

    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign, assignment]
    sys.path_hooks.insert(0, find_script)
    for folder in [folder for folder in sys.path_importer_cache if source.missing_in(folder)]:
        del sys.path_importer_cache[folder]


class _SavedScript(SourceFileLoader):
    """Runs the saved copy of a main script, as Python would run the file itself."""

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=self.path) if name == self.name else None

    def get_code(self, fullname: str) -> CodeType:
        return _START

    def run(self, names: dict[str, Any]) -> None:
        del sys.path_importer_cache[self.path]
        is_safe = getattr(sys.flags, "safe_path", False)
        sys.path[:1] = [] if is_safe else [os.path.dirname(_real_path(self.path))]
        loader = SourceFileLoader(self.name, self.path)
        names.update(__spec__=None, __package__=None, __loader__=loader)
        exec(self.source_to_code(self.get_data(self.path), self.path), names)


def _spelled_like(folder: Any, name: str) -> Any:
    return os.fsencode(name) if isinstance(folder, bytes) else name


def _real_path(path: Any) -> str:
    """The absolute path with symlinks resolved in its folders, which need not exist."""
    folder, name = os.path.split(path if os.path.isabs(path) else os.path.join(os.getcwd(), path))
    return os.path.normpath(os.path.join(_real_folder(folder), name))


@functools.lru_cache(maxsize=4096)
def _real_folder(folder: str) -> str:
    path = folder if folder == os.path.dirname(folder) else _real_path(folder)
    return os.path.realpath(path) if target_of(path) else path


def _modified(file: Any) -> float:
    try:
        return stat(file).st_mtime
    except OSError:
        return -1


@functools.lru_cache(maxsize=1)
def _runs_in(store: Path, version: float) -> list[tuple[RunPaths, float]]:
    """Each run of a store, and when its record last changed. `version` is only a cache key."""
    folders = filter(fingerprint, (store, store / ARCHIVE))
    runs = [RunPaths(folder / name) for folder in folders for name in listdir(folder)]
    return [(run, _modified(run.record)) for run in runs]


@functools.cache
def _written_by(run: RunPaths, project: Path, version: float) -> set[str]:
    """The files and folders that a run wrote in the project itself."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        journals = b"".join(file.read_bytes() for file in run.in_meta(JOURNAL))
        if (names := _WRITTEN.findall(journals)) and saved_request(run).project == str(project):
            return {json.JSONDecoder().decode(name.decode()) for name in names}
    return set()
