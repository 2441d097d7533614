"""Runs a script from saved source, in a private copy of its project. Standard library only.

It offers the launcher a way to save the source and to open and close a run's workspace, and the
script's process a `Workspace`, which keeps its writes there. A `View` puts the files of an
earlier run or attempt in it.

What is small is really copied, since only a copy looks right to every program. What is large is
borrowed (`copies`): a file by a hard link, and a folder by a link that Python is made to take for
the folder itself (`links`). What is borrowed gives way just before the script changes it, or
starts a program that names it (`workspace`, `programs`).
"""

from tfruns_py.workspace.closing import close_workspace, files_below
from tfruns_py.workspace.opening import (
    View,
    command_in,
    files_with_secrets,
    open_workspace,
    real_paths,
    request_in,
    was_isolated,
)
from tfruns_py.workspace.snapshot import (
    Snapshot,
    read_snapshot,
    save_snapshot,
    snapshot_of_project,
    snapshot_of_run,
)
from tfruns_py.workspace.workspace import Workspace
