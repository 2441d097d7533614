"""Shows things to the user: notices, warnings, progress bars, and pages in a browser."""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tfruns_py.errors import TfrunsWarning

_KERNEL = re.compile(r"ipykernel(_launcher|.__main__)\.py$|kernel_launcher\.py$|ipython3?$")
T = TypeVar("T")


def notice(message: str) -> None:
    """Print a message to stderr. It never raises, so it is safe inside a training process."""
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


def print_warnings_plainly() -> None:
    """Print warnings as notices. For our own processes, which have no user code to point at."""
    warnings.showwarning = lambda message, *_, **__: notice(str(message))


def in_notebook() -> bool:
    """Whether this code runs in a notebook's cell. A script under `%run` does not count."""
    return bool(_KERNEL.search("".join(sys.argv[:1])))


def has_browser() -> bool:
    """Whether a graphical browser can open here. A text browser would take over the terminal."""
    if in_notebook() or "SSH_CONNECTION" in os.environ or "SLURM_JOB_ID" in os.environ:
        return False
    signs = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform in ("darwin", "win32") or any(os.environ.get(name) for name in signs)


def open_in_browser(url: str) -> None:
    """Open a URL from a thread, since some browsers do not return until they are closed."""
    import threading
    import webbrowser

    opening = threading.Thread(target=webbrowser.open, args=[url], daemon=True)
    opening.start()
    opening.join(timeout=1)


def with_progress(items: Sequence[T], what: str) -> Iterable[T]:
    if len(items) < 3 or not sys.stderr.isatty():
        return items

    from rich.console import Console
    from rich.progress import track

    return track(items, what, console=Console(stderr=True), transient=True)
