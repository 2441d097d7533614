"""How we speak to the user when there is nothing to raise."""

import contextlib
import os
import sys
import warnings

from tfruns_py.errors import TfrunsWarning


def notice(message: str) -> None:
    """Print to stderr. This never raises, so it also serves for faults in a training process."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"tfruns: {message}\n")
        sys.stderr.flush()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def warn(message: str) -> None:
    """Issue a `TfrunsWarning` that points at the user's call."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TfrunsWarning, stacklevel=level)
