"""Handles the audit events by which Python reports the files that a script opens.

Written files are noted, so that the run keeps them. The project's code and config files are saved
as source, and other files that are read are noted as inputs. Files in the run that may hold a
secret are made unreadable to other users.
"""

from __future__ import annotations

import codecs
import contextlib
import functools
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfruns_py.common import (
    CODE_ENDINGS,
    CONFIG_ENDINGS,
    EVENTS,
    HELD,
    INSTALLED,
    LOG_ENDINGS,
    META,
    MOST_CONFIGS_READ,
    MOST_FILES_IN_A_FOLDER,
    How,
    Privacy,
    belongs_to_store,
    copy_into_run,
    earlier_attempts_time,
    holds_keys,
    holds_samples,
    is_config,
    is_owners_alone,
    is_the_users,
    knows_any,
    note_privacy,
    open_if_held,
    secrets_in,
    withhold,
    write_privately,
)
from tfruns_py.tracking.capture.touched import after_changing_folder, touched_now
from tfruns_py.tracking.flags.configs import note_opened
from tfruns_py.tracking.ownership import OwnRead, caller_is_own, in_project, is_own, text_of
from tfruns_py.tracking.recorder import Recorder

_lately_read: deque[str] = deque(maxlen=16)
_holds_samples = functools.lru_cache(maxsize=1024)(holds_samples)

WRITING = os.O_WRONLY | os.O_RDWR
_MOST_READ = 2**18
#: A glob's fixed folder, and the rest of it.
_GLOB = re.compile(r"([^*?[]*/|)([^/]*[*?[].*)")
#: The private files and folders that `tempfile` has made, and the paths they were moved to.
_drafts: set[str] = set()
#: The files in the run that other users cannot read until they are searched for secrets.
_held: set[str] = set()


def _on_open(run: Recorder, path: Any, mode: Any, flags: int) -> None:
    if isinstance(path, (int, OwnRead)):
        return
    if flags & WRITING and os.path.isdir(path):  # as `tempfile` opens one, for a nameless file
        return
    if not flags & WRITING:
        _before_reading(run, path)
    if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
        note_read(run, path)
    if flags & WRITING:
        how: How = "append" if flags & os.O_APPEND else "write" if flags & os.O_TRUNC else "update"
        note_written(run, path, how)


def note_read(run: Recorder, path: Any) -> None:
    """Note that the script is about to read this file, which may be one of the run's inputs."""
    if isinstance(path, (str, bytes, os.PathLike)):
        name = os.fsdecode(path)
        _note_resuming(run, name)
        if run.program:
            run.program.note_read(name)
        if run.captures("files") and not name.endswith(CODE_ENDINGS):
            touched_now(run).read(name)


def note_all_read(run: Recorder, paths: Any) -> None:
    """Like `note_read`, for a library that also takes a folder, a glob or a list of those."""
    import glob

    for path in paths if isinstance(paths, (list, tuple)) else [paths]:
        if isinstance(path, (str, os.PathLike)) and "://" not in (name := os.fspath(path)):
            name = os.path.expanduser(name)
            if os.path.isdir(name):
                name = os.path.join(glob.escape(name), "**")
            for file in [name] if os.path.exists(name) else glob.iglob(name, recursive=True):
                if not touched_now(run).knows(file):
                    note_read(run, file)


def _note_listed(run: Recorder, path: Any) -> None:
    if isinstance(path := path or "", (str, bytes, os.PathLike)) and run.captures("files"):
        touched_now(run).listed(os.fsdecode(path), "")


def _note_glob(run: Recorder, glob: Any, recursive: bool, root: Any = None, *_: Any) -> None:
    parts = _GLOB.fullmatch(os.fsdecode(glob).replace(os.sep, "/"))
    if parts and run.captures("files"):
        folder = os.path.join(os.fsdecode(root or ""), parts[1])
        touched_now(run).listed(folder, parts[2] if recursive else parts[2].replace("**", "*"))


def _note_resuming(run: Recorder, path: Any) -> None:
    """Note that a resumed script has read a file that an earlier attempt wrote."""
    if "earlier time" not in run.memory:
        run.memory["earlier time"] = earlier_attempts_time(run.paths)
    start, end = run.memory["earlier time"]
    if not end or (file := os.path.abspath(os.fsdecode(path))).endswith(CODE_ENDINGS):
        return
    is_in_run = file.startswith(run.prefix) and META not in file
    with contextlib.suppress(OSError):
        if (is_in_run or in_project(run, file)) and start <= os.stat(file).st_mtime <= end:
            run.memory["earlier time"] = 0, 0
            run.paths.from_scratch.unlink()


# Files that the script writes


def note_written(run: Recorder, path: Any, how: How = "write") -> None:
    """Note that the script is about to write this file or folder, so that the run keeps it."""
    if isinstance(path, (str, bytes, os.PathLike)):
        if run.workspace:
            run.workspace.before_writing(path, keep_content=how != "write")
        note_changed(run, path, how)


def note_changed(run: Recorder, path: Any, how: How = "write") -> None:
    """Have the run keep this file, if it is still there and has changed when the run ends."""
    run.whole.follow_rename()
    if not run.captures("files"):
        return
    file = os.path.abspath(os.fsdecode(path))
    is_noted = touched_now(run).written(how, os.fsdecode(path))
    is_kept = _keep(run, file)
    space = run.workspace if run.workspace and run.workspace.isolates else None
    is_private = file.startswith((run.prefix, *([space.root] if space else [])))
    if (is_noted or is_kept) and not is_private and file not in _drafts:
        _claim(run, file)


def _keep(run: Recorder, file: str) -> bool:
    """Note a project file for the run to keep. Return whether it will be kept."""
    name = in_project(run, file)
    # Our own writes to the store raise audit events too.
    if name is None or EVENTS in name or belongs_to_store(file, run.paths.store_root):
        return False
    siblings = _written(run).setdefault(os.path.dirname(name), set())
    if name not in siblings and len(siblings) <= MOST_FILES_IN_A_FOLDER:
        siblings.add(name)
        run.note("written", {name: True})
    return name in siblings


def _claim(run: Recorder, file: str) -> None:
    """Record in the store when this run last wrote a file, since other runs may write it too."""
    claim = run.paths.claims(file) / run.paths.id
    try:
        os.utime(claim)
    except FileNotFoundError:
        claim.parent.mkdir(parents=True, exist_ok=True)
        claim.touch()


def _note_folder(run: Recorder, path: Any, mode: int, dir_fd: int) -> None:
    if dir_fd == -1 and run.captures("files"):
        touched_now(run).written("folder", os.fsdecode(path))


def _note_renamed(run: Recorder, old: Any, new: Any, *_: Any) -> None:
    """Note a rename as a write, since that is how atomic saves work. Skip a folder of old files."""
    name = in_project(run, old)
    if name is None or name in _written(run) or not os.path.isdir(old):
        note_changed(run, new)


def _note_symlink(run: Recorder, old: Any, new: Any, *_: Any) -> None:
    """Keep a symlink such as `best.pt`, but not a tracker's, which would duplicate its target."""
    target = os.path.join(os.path.dirname(os.fsdecode(new)), os.fsdecode(old))
    between = ("pathlib", "lightning", "pytorch_lightning")
    if _has_written(run, target) and caller_is_own(run, *between):
        note_changed(run, new)


def _note_database(run: Recorder, database: Any) -> None:
    """Note a SQLite file that the script opens. A library's, such as MLflow's, is not kept."""
    name, _, options = os.fsdecode(database).removeprefix("file:").partition("?")
    is_file = name not in ("", ":memory:") and "mode=ro" not in options
    if "optuna" in sys.modules:  # reading an earlier attempt's study counts as resuming
        _note_resuming(run, name)
    if caller_is_own(run, "sqlite3"):
        note_read(run, name)
        if is_file:
            note_changed(run, name, "update")


def _has_written(run: Recorder, path: Any) -> bool:
    name = in_project(run, path)
    return name is not None and name in _written(run).get(os.path.dirname(name), ())


def _written(run: Recorder) -> dict[str, set[str]]:
    """The names that the script has written so far, by folder."""
    written: dict[str, set[str]] = run.memory.setdefault("written", {})
    return written


# Files that it reads


def _before_reading(run: Recorder, path: Any) -> None:
    name = os.fsdecode(path)
    if holds_keys(name) and not name.startswith(INSTALLED):
        secrets_in(text_of(Path(name), _MOST_READ), os.path.basename(name))  # to learn them
    if name.lower().endswith(CONFIG_ENDINGS):
        _save_config(run, path)
        if not _has_written(run, path):
            note_opened(run, name)
            if "config file" in run.memory:
                _withhold_if_private(run, Path(name))
    if not (name.startswith(INSTALLED) or name.endswith(".pyc")):
        _lately_read.append(name)


def _before_compiling(run: Recorder, text: Any, filename: Any) -> None:
    """Save the project file that this code was read from, as in `exec(open(name).read())`."""
    if not (isinstance(text, bytes) and _lately_read and caller_is_own(run, "builtins")):
        return
    for name in set(_lately_read):
        with contextlib.suppress(OSError):
            if is_own(run, name) and 0 < os.path.getsize(name) <= 2 * len(text):
                content = b"".join(Path(name).read_bytes().removeprefix(codecs.BOM_UTF8).split())
                if content and content in b"".join(text.split()):
                    save_source(run, name)


def save_source(run: Recorder, path: Any) -> Path:
    """Save a copy of a project file in the run, unless an earlier version is saved already."""
    file = Path(os.path.abspath(os.fsdecode(path)))
    space = run.workspace
    project = space.project if space and file.is_relative_to(space.root) else run.request.project
    name = os.path.relpath(file, project)
    run.memory.setdefault("loaded", {}).setdefault(name, file)
    copy = run.paths.source_of(name)
    if run.captures("source") and not copy.exists() and file.is_file():
        real = space.original(Path(space.project)) if space else Path(project)
        copy_into_run(run.paths, file, copy, Path(project), real)
        if space and (original := space.ledger.original_of(file)).exists():
            mode = copy.stat().st_mode
            write_privately(copy, original.read_bytes())
            copy.chmod(mode)
        if "privacy" not in run.memory:
            run.memory["privacy"] = Privacy(run.paths)
        run.memory["privacy"].protect(copy.relative_to(run.paths.root).as_posix())
    return copy


def save_loaded_modules(run: Recorder) -> None:
    """Save the project's modules that were imported before a `start_run` block began."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and is_own(run, file):
            save_source(run, file)


def _save_config(run: Recorder, path: Any) -> None:
    """Save a file that the script reads as source, if it is a config file and not data."""
    if not is_own(run, path) or _has_written(run, path):
        return
    file = Path(os.path.abspath(os.fsdecode(path)))
    name = Path(in_project(run, path) or file.name)
    kept = run.paths.root / name
    if kept.is_file() and kept.stat().st_mtime < run.paths.request.stat().st_mtime:
        return  # it is a part of an earlier attempt's checkpoint
    if run.workspace and run.workspace.is_from_a_run(file):
        return  # it is a part of the checkpoint of a run that this one builds on
    read = run.memory.setdefault("configs", defaultdict(dict))
    siblings, namesakes = read[file.parent], read[name.parts[0], name.name]
    if len(siblings) >= MOST_CONFIGS_READ or len(namesakes) > MOST_CONFIGS_READ:
        return
    siblings[file] = None
    if any(map(_holds_samples, list(file.parents)[1 : len(name.parts) - 1])) or not file.is_file():
        return
    if is_config(str(name), file.stat().st_size):
        namesakes[file] = save_source(run, path)
        _withhold_if_private(run, file)
    if len(namesakes) > MOST_CONFIGS_READ:  # each sample's folder has one: data
        for copy in namesakes.values():
            copy.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                os.removedirs(copy.parent)


# Secrets and private files


def _withhold_if_private(run: Recorder, config: Path) -> None:
    """If only its owner can read a config file, mask its long values in the run's flags."""
    project = Path(run.request.project)
    space = run.workspace
    tops = [project, space.original(project)] if space and space.isolates else [project]
    if config.is_file() and is_owners_alone(run.paths, config, *tops):
        withhold(config.name, text_of(config, _MOST_READ))


def _close_until_searched(run: Recorder, path: Any, mode: Any, flags: int) -> None:
    """Create a config or log file in the run with the mode `HELD`, since it may get a secret."""
    if not (mode and flags & os.O_CREAT) or flags & os.O_EXCL or isinstance(path, int):
        return
    file = Path(os.path.abspath(os.fsdecode(path)))
    is_in_run = file.is_relative_to(run.paths.root) and is_the_users(str(file))
    if is_in_run and file.suffix in (*CONFIG_ENDINGS, *LOG_ENDINGS) and knows_any():
        with contextlib.suppress(OSError):
            file.touch(HELD, exist_ok=False)
            _held.add(str(file))


def _note_draft(run: Recorder, path: Any) -> None:
    _drafts.add(os.path.abspath(os.fsdecode(path)))


def _follow_draft(run: Recorder, old: Any, new: Any, *_: Any) -> None:
    """Note a file that gets its private mode from a temporary file, and so only by accident."""
    if not (_drafts or _held) or isinstance(old, int) or isinstance(new, int):
        return
    old, new = (os.path.abspath(os.fsdecode(path)) for path in (old, new))
    in_run = new.removeprefix(os.path.join(run.paths.root, ""))
    if old in _held and in_run == new:  # a file that leaves the run gets its normal mode
        open_if_held(run.paths, Path(old))
    if old in _drafts and new not in _drafts:
        _drafts.add(new)
        if name := in_run if in_run != new else in_project(run, new):
            note_privacy(run.paths, "draft", name.replace(os.sep, "/"))


#: What to do before each of these audit events, in order.
FILE_HANDLERS: dict[str, list[Callable[..., None]]] = {
    "compile": [_before_compiling],
    "glob.glob/2" if sys.version_info >= (3, 10) else "glob.glob": [_note_glob],
    "open": [_close_until_searched, _on_open],
    "os.chdir": [after_changing_folder],
    "os.link": [_follow_draft, _note_renamed],
    "os.listdir": [_note_listed],
    "os.mkdir": [_note_folder],
    "os.rename": [_follow_draft, _note_renamed],
    "os.scandir": [_note_listed],
    "os.symlink": [_note_symlink],
    "pathlib.Path.glob": [lambda run, root, glob: _note_glob(run, glob, True, root)],
    "pathlib.Path.rglob": [lambda run, root, glob: _note_glob(run, f"**/{glob}", True, root)],
    "shutil.copymode": [_follow_draft],
    "shutil.copystat": [_follow_draft],
    "sqlite3.connect": [_note_database],
    "tempfile.mkdtemp": [_note_draft],
    "tempfile.mkstemp": [_note_draft],
}
