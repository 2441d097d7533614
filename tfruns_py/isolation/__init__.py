"""Runs a script from saved source, in a private copy of its project. Standard library only.

It offers the launcher a way to save the source and to open and close a run's workspace, and the
script's process a `Workspace`, which keeps its writes there.
"""

from tfruns_py.isolation.launcher_side import (
    SavedSource,
    close_workspace,
    open_workspace,
    real_paths,
    request_in,
    save_snapshot,
)
from tfruns_py.isolation.workspace import Workspace
