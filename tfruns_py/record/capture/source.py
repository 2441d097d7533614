"""Saving the project's code and settings at the moment that the run reads them."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any

from tfruns_py.record.capture.files import has_written
from tfruns_py.record.capture.project import in_project, is_own
from tfruns_py.record.recorder import Recorder

MAX_CONFIG_BYTES = 256 * 1024
MOST_CONFIGS_IN_A_FOLDER = 20

CONFIG_ENDINGS = (".cfg", ".conf", ".gin", ".ini", ".json", ".toml", ".yaml", ".yml")
NO_CONFIG = re.compile(r"^data(sets?)?[/\\]|credential|secret|kaggle\.json", re.IGNORECASE)


def save_source(run: Recorder, path: Any) -> None:
    """The first version that the run saw is the one that stays."""
    file = Path(os.path.abspath(os.fsdecode(path)))
    space = run.workspace
    project = space.project if space and file.is_relative_to(space.root) else run.request.project
    copy = run.paths.source_of(os.path.relpath(file, project))
    if not copy.exists() and file.is_file():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())


def save_loaded_modules(run: Recorder) -> None:
    """For a run that starts in a process which is already under way."""
    for module in list(sys.modules.values()) if run.captures("source") else ():
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and is_own(run, file):
            save_source(run, file)


def looks_like_config(path: Any) -> bool:
    return os.fsdecode(path).lower().endswith(CONFIG_ENDINGS)


def save_config(run: Recorder, path: Any) -> None:
    """Many such files in one folder, or a large one, are data."""
    folder = os.path.dirname(os.path.abspath(os.fsdecode(path)))
    seen = run.memory.setdefault("configs", {}).setdefault(folder, set())
    if len(seen) >= MOST_CONFIGS_IN_A_FOLDER or not is_own(run, path) or has_written(run, path):
        return
    seen.add(path)
    name = in_project(run, path) or os.path.basename(os.fsdecode(path))
    is_small = os.path.isfile(path) and os.path.getsize(path) <= MAX_CONFIG_BYTES
    if is_small and not NO_CONFIG.search(name):
        save_source(run, path)
