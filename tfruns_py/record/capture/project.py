"""Which files and code are the user's own, and not a library's or a launcher's."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from tfruns_py.layout.paths import META
from tfruns_py.record.recorder import Recorder

# This package, the standard library, and the environment's programs.
_INSTALLED = tuple(
    f"{folder}{os.sep}"
    for folder in (Path(__file__).parents[2], Path(os.__file__).parent, Path(sys.executable).parent)
)
_NOT_THE_PROJECT = {"__pycache__", "dist-packages", "site-packages", META}


def in_project(run: Recorder, path: Any, root: str | None = None) -> str | None:
    """The path from the project's folder, or None for one outside it, hidden, or in the store."""
    full = os.path.abspath(os.fsdecode(path))
    root = os.path.join(root or run.request.project, "")
    if not full.startswith(root) or full.startswith((*_INSTALLED, f"{run.paths.root}{os.sep}")):
        return None
    parts = full[len(root) :].split(os.sep)
    if any(part.startswith(".") or part in _NOT_THE_PROJECT for part in parts):
        return None
    return None if os.path.isdir(Path(root, *parts[:2], META)) else os.sep.join(parts)


def is_own(run: Recorder, path: Any) -> bool:
    """Whether this is the script, or lies in the project or beside the script."""
    text, script = os.fsdecode(path), run.request.script
    if text.startswith("<") or text.startswith(_INSTALLED):
        return False
    roots = [run.request.project, script and os.path.dirname(script)]
    roots += [run.workspace.project] if run.workspace else []
    return any(in_project(run, text, root) for root in roots if root) or is_script(run, text)


def is_script(run: Recorder, path: str) -> bool:
    """A relative path may be from before the script changed directory."""
    script = run.request.script or ""
    if os.path.basename(path) != os.path.basename(script):
        return False
    spellings = (path, os.path.join(run.request.project, path))
    return os.path.realpath(script) in map(os.path.realpath, spellings)


def takes_flags(run: Recorder) -> bool:
    """False in another program that the script starts, which has options of its own."""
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
