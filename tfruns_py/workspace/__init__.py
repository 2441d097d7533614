"""Runs a script from saved source, in its project or in a private copy. Standard library only.

The launcher saves the source (`snapshot`), and opens and closes a run's workspace (`opening`,
`closing`). The script's process tells its `Workspace` of each change that it is about to make.

A private copy has real copies of what is small. A large file is a hard link, and a large folder is
a symlink that Python takes for the folder itself (`links`). Such a link is replaced by a copy
(`copies`) just before the script changes it, or starts a program that names it (`programs`).
Absolute paths into the project are made to lead into the copy (`project_paths`).

A script that works in the project itself has its reads of source led to the saved files
(`saved_source`).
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
