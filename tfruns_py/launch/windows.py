"""What is refused on Windows, where it could harm a project or a run.

A private copy depends on a mark in its symlinks, which Windows drops. The background depends on a
worker's process id, which in a virtual environment is that of another process. A stop is a signal.
"""

import sys

from tfruns_py.errors import TfrunsError


def refuse_on_windows() -> None:
    if sys.platform == "win32":
        raise TfrunsError(
            "On Windows, runs can be recorded and queried. But sweeps, reruns, resuming, parent and"
            " into, detached and queued runs, and stop need Linux or macOS. Use WSL for those."
        )
