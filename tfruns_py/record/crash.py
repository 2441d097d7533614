"""The exception that ended a process."""

from __future__ import annotations

import contextlib
import sys

from tfruns_py.notices import notice
from tfruns_py.record.recorder import current


def describe(error: BaseException) -> dict[str, str]:
    """Its message, and its traceback from the user's first frame on."""
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("tfruns_py."):
        frames = frames.tb_next
    text = str(error)
    return {
        "message": f"{type(error).__name__}: {text}" if text else type(error).__name__,
        "traceback": "".join(traceback.format_exception(type(error), error, frames)),
    }


def record_uncaught() -> None:
    """For `atexit`: Python leaves the exception in `sys`, whatever `excepthook` the script set."""
    error, run = getattr(sys, "last_value", None), current()
    if error is not None and run:
        with run.guard("the error"):
            run.note("error", describe(error))
    if isinstance(error, KeyboardInterrupt):
        # Python dies of SIGINT only if the last code that it ran from text was interrupted.
        # Our imports above have run some since, which would turn the exit code into 1.
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def print_without_traceback(error: Exception) -> None:
    """If `error` ends the program, it is a usage error, and the message says it all."""
    hook = sys.excepthook
    sys.excepthook = lambda *info: notice(str(error)) if info[1] is error else hook(*info)
