"""Opening the user's browser, where it is on this machine."""

import os
import sys
import threading
import webbrowser

from tfruns_py.notebook import in_notebook


def has_browser() -> bool:
    """Without a display, `webbrowser` would take over the terminal with a text browser."""
    if in_notebook() or "SSH_CONNECTION" in os.environ or "SLURM_JOB_ID" in os.environ:
        return False
    signs = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform in ("darwin", "win32") or any(os.environ.get(name) for name in signs)


def open_in_browser(url: str) -> None:
    """Some browsers do not return until they are closed."""
    opening = threading.Thread(target=webbrowser.open, args=[url], daemon=True)
    opening.start()
    opening.join(timeout=1)
