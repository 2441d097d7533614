"""Where the user sees things: in a notebook, or in a browser on this machine."""

import os
import re
import sys

_KERNEL = re.compile(r"ipykernel(_launcher|.__main__)\.py$|kernel_launcher\.py$|ipython3?$")


def in_notebook() -> bool:
    """Whether `sys.argv` is a kernel's. Under `%run` it is the script's."""
    return bool(_KERNEL.search("".join(sys.argv[:1])))


def has_browser() -> bool:
    """Without a display, `webbrowser` would take over the terminal with a text browser."""
    if in_notebook() or "SSH_CONNECTION" in os.environ or "SLURM_JOB_ID" in os.environ:
        return False
    signs = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform in ("darwin", "win32") or any(os.environ.get(name) for name in signs)


def open_in_browser(url: str) -> None:
    """Some browsers do not return until they are closed."""
    import threading
    import webbrowser

    opening = threading.Thread(target=webbrowser.open, args=[url], daemon=True)
    opening.start()
    opening.join(timeout=1)
