"""The Python that the script runs in: its version, its packages and its peak memory."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from pathlib import Path

from tfruns_py.common import replacing
from tfruns_py.tracking.recorder import Recorder

_METADATA_FOLDER = re.compile(r"([^-]+)-([^-]+)(-.*)?\.(dist|egg)-info")


def save_environment(run: Recorder) -> None:
    if run.captures("environment"):
        found = {"python": sys.version.split()[0], "packages": packages_in(sys.path)}
        with replacing(run.paths.environment) as draft:
            draft.write_text(json.dumps(found, indent=2) + "\n")


def save_environment_at_exit(run: Recorder) -> None:
    if not run.paths.environment.exists():  # no script ran, as with an installed command
        save_environment(run)
    with contextlib.suppress(OSError):
        # Not `getrusage`, which on Linux starts from the size of the process that launched us.
        if peak := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            run.note("memory", {"peak": int(peak[1]) * 1024})


def packages_in(search_path: list[str]) -> dict[str, str]:
    """The installed packages, from the names of their metadata folders, which is quick."""
    found: dict[str, str] = {}
    for folder in filter(os.path.isabs, search_path):
        with contextlib.suppress(OSError):
            for match in filter(None, map(_METADATA_FOLDER.fullmatch, os.listdir(folder))):
                found.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), match[2])
    return dict(sorted(found.items()))
