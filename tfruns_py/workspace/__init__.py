"""Runs a script from saved source, in its project or in a private copy. Standard library only.

The launcher saves the source (`snapshot`), and makes and removes the run's workspace (`opening`,
`closing`). The script's process tells its `Workspace` about each change before it makes it.

In a private copy, small files are real copies and large files are hard links. A large folder is a
symlink that Python is made to see as a folder (`links`). A link is replaced by a copy (`copies`)
just before the script changes it, or starts a program that names it (`programs`). Absolute paths
into the project are rewritten to point into the copy (`project_paths`).

A script that works in the project itself reads the saved copies of its source (`saved_source`).
"""

from tfruns_py.workspace.closing import close_workspace
from tfruns_py.workspace.copies import copy_content
from tfruns_py.workspace.layout import SCRATCH, full_path
from tfruns_py.workspace.links import files_below
from tfruns_py.workspace.opening import (
    EarlierFiles,
    command_in,
    files_with_secrets,
    open_workspace,
    real_paths,
    request_after_rename,
    request_in,
    was_isolated,
    workspace_of,
)
from tfruns_py.workspace.project_paths import ProjectPaths
from tfruns_py.workspace.snapshot import (
    Snapshot,
    read_snapshot,
    save_snapshot,
    snapshot_of_project,
    snapshot_of_run,
)
from tfruns_py.workspace.workspace import Workspace
