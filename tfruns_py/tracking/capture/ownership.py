"""Tells the user's own files, script and calls from those of libraries and other programs."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

from tfruns_py.common import INSTALLED, name_in_project
from tfruns_py.tracking.capture.installed import is_the_command
from tfruns_py.tracking.recorder import Recorder


def in_project(run: Recorder, path: Any, root: str | None = None) -> str | None:
    """The path from the project's folder, or None for one that is outside it or in the run."""
    is_in_run = os.path.abspath(os.fsdecode(path)).startswith(f"{run.whole.paths.root}{os.sep}")
    return None if is_in_run else name_in_project(path, root or run.request.project)


def is_own(run: Recorder, path: Any) -> bool:
    """Whether this is the script, or lies in the project or beside the script."""
    text, script = os.fsdecode(path), run.request.script
    if text.startswith(("<", *INSTALLED)):
        return False
    roots = [run.request.project, script and os.path.dirname(script)]
    roots += [run.workspace.project] if run.workspace else []
    return any(in_project(run, text, root) for root in roots if root) or is_script(run, text)


def has_flags(run: Recorder, path: str) -> bool:
    """Whether a parser in this file is the run's."""
    return (is_own(run, path) or is_the_command(run, path)) and takes_flags(run)


def is_script(run: Recorder, path: str) -> bool:
    """Whether this is the run's script. A relative path may date from before a `chdir`."""
    script = run.request.script or ""
    if os.path.basename(path) != os.path.basename(script):
        return False
    spellings = (path, os.path.join(run.request.project, path))
    return os.path.realpath(script) in map(os.path.realpath, spellings)


def takes_flags(run: Recorder) -> bool:
    """Whether this process's flags are recorded: it is the script, or another of the project's."""
    return run.is_guest or run.request.script is None or is_script(run, "".join(sys.argv[:1]))


def is_worker() -> bool:
    return "--multiprocessing-fork" in sys.argv or "__mp_main__" in sys.modules


def caller_is_own(run: Recorder, *libraries: str, making: object = None) -> bool:
    """Whether the user's code called us through these modules alone, or is `making` an object."""
    between = tuple(f"{name}." for name in (*libraries, "tfruns_py"))
    frame: FrameType | None = sys._getframe()
    while frame:
        is_between = f"{frame.f_globals.get('__name__')}.".startswith(between)
        is_subclass = frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is making
        if is_own(run, frame.f_code.co_filename) or is_the_command(run, frame.f_code.co_filename):
            return takes_flags(run)
        is_text = frame.f_code.co_filename == "<string>"  # it belongs to whoever ran `exec`
        if not (is_between or is_subclass or is_text):
            return False
        frame = frame.f_back
    return False
