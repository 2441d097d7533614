"""Switching capture on in a process, and what Python's audit events tell us."""

from __future__ import annotations

import functools
import os
import sys
import threading
from typing import Any

from tfruns_py.record.capture import isolation
from tfruns_py.record.capture.constants import track_constants
from tfruns_py.record.capture.environment import save_environment, save_environment_at_exit
from tfruns_py.record.capture.files import (
    looks_like_config,
    note_renamed,
    note_written,
    save_config,
    save_source,
)
from tfruns_py.record.capture.hooks import install_hooks
from tfruns_py.record.capture.project import is_own, is_script, is_worker
from tfruns_py.record.recorder import Recorder, current

_WRITING = os.O_WRONLY | os.O_RDWR
_busy = threading.local()


def start_capture(run: Recorder) -> None:
    if run.workspace:
        isolation.import_from_workspace(run, run.workspace)
    if run.request.capture:
        _install()
    if run.captures("environment"):
        run.at_exit(save_environment_at_exit)


@functools.cache
def _install() -> None:
    """For the life of the process. Outside a run, all of it lets calls pass."""
    install_hooks()
    sys.addaudithook(_audit)


def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event not in _HANDLERS or getattr(_busy, "now", False):
        return
    if run := current():
        _busy.now = True  # what a handler opens and imports raises events too
        try:
            with run.guard("a file"):
                _HANDLERS[event](run, *details)
        finally:
            _busy.now = False


def _on_open(run: Recorder, path: Any, mode: Any, flags: int) -> None:
    if isinstance(path, int):
        return
    if flags & _WRITING:
        note_written(run, path, keep_content=not flags & os.O_TRUNC)
    elif looks_like_config(path) and run.captures("source"):
        save_config(run, path)


def _on_rename(run: Recorder, old: Any, new: Any, *_: Any) -> None:
    isolation.before_changing(run, old, new)
    note_renamed(run, old, new)


def _on_exec(run: Recorder, code: Any) -> None:
    if getattr(code, "co_name", "") != "<module>" or not is_own(run, code.co_filename):
        return
    if run.captures("source"):
        save_source(run, code.co_filename)
    if is_script(run, code.co_filename) and not is_worker():
        save_environment(run)
    if run.captures("flags") and is_script(run, code.co_filename):
        track_constants(run, code)


_HANDLERS: dict[str, Any] = {"open": _on_open, "os.rename": _on_rename, "exec": _on_exec}
_HANDLERS.update(isolation.HANDLERS)
