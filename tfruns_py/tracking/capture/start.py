"""Switches capture on in a process, and passes Python's audit events to what handles them."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from tfruns_py.tracking.capture.environment import save_environment_at_exit
from tfruns_py.tracking.capture.files import FILE_EVENTS, note_written
from tfruns_py.tracking.capture.hooks import install_hooks
from tfruns_py.tracking.capture.secrets import SECRET_HANDLERS, learn_what_was_given
from tfruns_py.tracking.capture.source import before_compiling, before_reading, before_running
from tfruns_py.tracking.recorder import Recorder, current

_WRITING = os.O_WRONLY | os.O_RDWR
_busy = threading.local()
_installing = threading.Lock()
_workspace_handlers: dict[str, Callable[..., object]] = {}


def start_capture(run: Recorder) -> None:
    learn_what_was_given()
    if run.workspace:
        run.workspace.enter(run.request.is_block)
        _workspace_handlers.update(run.workspace.audit_handlers())
    if run.request.capture:
        with _installing:  # blocks may begin in several threads at once
            _install()
    if run.captures("environment"):
        run.at_exit(save_environment_at_exit)


@functools.cache
def _install() -> None:
    """Install the hooks for the life of the process. Outside a run they let all calls pass."""
    install_hooks()
    sys.addaudithook(_audit)


def _audit(event: str, details: tuple[Any, ...]) -> None:
    is_ours = event in _HANDLERS or event in SECRET_HANDLERS or event in _workspace_handlers
    if not is_ours or getattr(_busy, "now", False):
        return
    if run := current():
        run = run.whole  # which keeps the files and the source
        _busy.now = True  # what a handler opens and imports raises events too
        try:
            with run.guard("a file"):
                if event in _workspace_handlers and run.workspace:
                    _workspace_handlers[event](*details)
                if event in SECRET_HANDLERS:
                    SECRET_HANDLERS[event](run, *details)
                if event in _HANDLERS:
                    _HANDLERS[event](run, *details)
        finally:
            _busy.now = False


def _on_open(run: Recorder, path: Any, mode: Any, flags: int) -> None:
    if isinstance(path, int):
        return
    if flags & _WRITING and os.path.isdir(path):  # as `tempfile` opens one, for a nameless file
        return
    if flags & _WRITING:
        note_written(run, path, keep_content=not flags & os.O_TRUNC)
    else:
        before_reading(run, path)
        if run.program:
            run.program.note_read(path)


_HANDLERS: dict[str, Any] = {
    "open": _on_open,
    **FILE_EVENTS,
    "exec": before_running,
    "compile": before_compiling,
}
