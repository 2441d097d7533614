"""Saves the project's code and config files in the run, as the script loads them."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from tfruns_py.layout import CONFIG_ENDINGS, MOST_CONFIGS_READ, is_config
from tfruns_py.record.capture.constants import track_constants
from tfruns_py.record.capture.environment import save_environment
from tfruns_py.record.capture.files import has_written
from tfruns_py.record.capture.ownership import in_project, is_own, is_script, is_worker
from tfruns_py.record.recorder import Recorder


def before_running(run: Recorder, code: Any) -> None:
    if getattr(code, "co_name", "") != "<module>" or not is_own(run, code.co_filename):
        return
    if run.captures("source"):
        save_source(run, code.co_filename)
    if is_script(run, code.co_filename) and not is_worker():
        save_environment(run)
    if run.captures("flags") and is_script(run, code.co_filename):
        track_constants(run, code)


def before_reading(run: Recorder, path: Any) -> None:
    if os.fsdecode(path).lower().endswith(CONFIG_ENDINGS) and run.captures("source"):
        _save_config(run, path)


def save_source(run: Recorder, path: Any) -> None:
    """Save a copy of a project file in the run, unless an earlier version is saved already."""
    file = Path(os.path.abspath(os.fsdecode(path)))
    space = run.workspace
    project = space.project if space and file.is_relative_to(space.root) else run.request.project
    copy = run.paths.source_of(os.path.relpath(file, project))
    if not copy.exists() and file.is_file():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())


def save_loaded_modules(run: Recorder) -> None:
    """Save the project's modules that were imported before a `start_run` block began."""
    for module in list(sys.modules.values()) if run.captures("source") else ():
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and is_own(run, file):
            save_source(run, file)


def _save_config(run: Recorder, path: Any) -> None:
    """Save a file that the script reads as source, if it is a config file and not data."""
    folder = os.path.dirname(os.path.abspath(os.fsdecode(path)))
    seen = run.memory.setdefault("configs", {}).setdefault(folder, set())
    if len(seen) >= MOST_CONFIGS_READ or not is_own(run, path) or has_written(run, path):
        return
    seen.add(path)
    name = in_project(run, path) or os.path.basename(os.fsdecode(path))
    if os.path.isfile(path) and is_config(name, os.path.getsize(path)):
        save_source(run, path)
