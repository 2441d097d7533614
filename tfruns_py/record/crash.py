"""The exception that ended a process."""

from __future__ import annotations

import sys

from tfruns_py.record.recorder import current


def describe(error: BaseException) -> dict[str, str]:
    import traceback

    text = str(error)
    return {
        "message": f"{type(error).__name__}: {text}" if text else type(error).__name__,
        "traceback": "".join(traceback.format_exception(type(error), error, error.__traceback__)),
    }


def record_uncaught() -> None:
    """For `atexit`: Python leaves the exception in `sys`, whatever `excepthook` the script set."""
    error, run = getattr(sys, "last_value", None), current()
    if error is not None and run:
        with run.guard("the error"):
            run.note("error", describe(error))
