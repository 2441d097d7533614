"""Tells the project's files from others, saves those that a run reads, and notes those written."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from tfruns_py.layout import (
    EVENTS,
    INSTALLED,
    MOST_CONFIGS_READ,
    MOST_FILES_IN_A_FOLDER,
    is_config,
    name_in_project,
)
from tfruns_py.record.recorder import Recorder


def in_project(run: Recorder, path: Any, root: str | None = None) -> str | None:
    """The path from the project's folder, or None for one that is outside it or in the run."""
    is_in_run = os.path.abspath(os.fsdecode(path)).startswith(f"{run.paths.root}{os.sep}")
    return None if is_in_run else name_in_project(path, root or run.request.project)


def is_own(run: Recorder, path: Any) -> bool:
    """Whether this is the script, or lies in the project or beside the script."""
    text, script = os.fsdecode(path), run.request.script
    if text.startswith(("<", *INSTALLED)):
        return False
    roots = [run.request.project, script and os.path.dirname(script)]
    roots += [run.workspace.project] if run.workspace else []
    return any(in_project(run, text, root) for root in roots if root) or is_script(run, text)


def is_script(run: Recorder, path: str) -> bool:
    """Whether this is the run's script. A relative path may date from before a `chdir`."""
    script = run.request.script or ""
    if os.path.basename(path) != os.path.basename(script):
        return False
    spellings = (path, os.path.join(run.request.project, path))
    return os.path.realpath(script) in map(os.path.realpath, spellings)


def takes_flags(run: Recorder) -> bool:
    """Whether this process is the script, and not another program that the script started."""
    return run.request.script is None or is_script(run, "".join(sys.argv[:1]))


def is_worker() -> bool:
    return "--multiprocessing-fork" in sys.argv or "__mp_main__" in sys.modules


def caller_is_own(run: Recorder, library: str, making: object = None) -> bool:
    """Whether it was the user's code that called into `library`, or that is `making` an object."""
    frame: FrameType | None = sys._getframe()
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_subclass = frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is making
        if is_own(run, frame.f_code.co_filename):
            return takes_flags(run)
        if package not in (library, "tfruns_py") and not is_subclass:
            return False
        frame = frame.f_back
    return False


def save_source(run: Recorder, path: Any) -> None:
    """Save a copy of a project file in the run, unless an earlier version is saved already."""
    file = Path(os.path.abspath(os.fsdecode(path)))
    space = run.workspace
    project = space.project if space and file.is_relative_to(space.root) else run.request.project
    copy = run.paths.source_of(os.path.relpath(file, project))
    if not copy.exists() and file.is_file():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())


def save_loaded_modules(run: Recorder) -> None:
    """Save the project's modules that were imported before a `start_run` block began."""
    for module in list(sys.modules.values()) if run.captures("source") else ():
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and is_own(run, file):
            save_source(run, file)


def save_config(run: Recorder, path: Any) -> None:
    """Save a file that the script reads as source, if it is a config file and not data."""
    folder = os.path.dirname(os.path.abspath(os.fsdecode(path)))
    seen = run.memory.setdefault("configs", {}).setdefault(folder, set())
    if len(seen) >= MOST_CONFIGS_READ or not is_own(run, path) or has_written(run, path):
        return
    seen.add(path)
    name = in_project(run, path) or os.path.basename(os.fsdecode(path))
    if os.path.isfile(path) and is_config(name, os.path.getsize(path)):
        save_source(run, path)


def note_written(run: Recorder, path: Any, keep_content: bool = True) -> None:
    """Note that the script is about to write this file or folder, so that the run keeps it."""
    if not (run.captures("files") and isinstance(path, (str, bytes, os.PathLike))):
        return
    if run.workspace:
        run.workspace.before_writing(path, keep_content)
    name = in_project(run, path)
    if name is None or EVENTS in name:
        return
    siblings = _written(run).setdefault(os.path.dirname(name), set())
    if name not in siblings:
        if len(siblings) > MOST_FILES_IN_A_FOLDER:
            return
        siblings.add(name)
        run.note("written", {name: True})
    if run.workspace and run.workspace.isolates:
        return
    claim = run.paths.claims(os.path.join(run.request.project, name)) / run.paths.id
    try:
        os.utime(claim)
    except FileNotFoundError:
        claim.parent.mkdir(parents=True, exist_ok=True)
        claim.touch()


def note_renamed(run: Recorder, old: Any, new: Any, *_: Any) -> None:
    """Note a rename as a write, since that is how drafts are saved. A moved folder is none."""
    name = in_project(run, old)
    if name is None or name in _written(run) or not os.path.isdir(old):
        note_written(run, new, keep_content=False)


def has_written(run: Recorder, path: Any) -> bool:
    name = in_project(run, path)
    return name is not None and name in _written(run).get(os.path.dirname(name), ())


def _written(run: Recorder) -> dict[str, set[str]]:
    """The names that the script has written so far, by folder."""
    written: dict[str, set[str]] = run.memory.setdefault("written", {})
    return written
