"""The project's files that a run touches: it saves those it reads, and notes those it writes."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any

from tfruns_py.layout.paths import EVENTS
from tfruns_py.record.capture.isolation import before_writing
from tfruns_py.record.capture.project import in_project, is_own
from tfruns_py.record.recorder import Recorder

MAX_CONFIG_BYTES = 256 * 1024
MOST_CONFIGS_IN_A_FOLDER = 20

CONFIG_ENDINGS = (".cfg", ".conf", ".gin", ".ini", ".json", ".toml", ".yaml", ".yml")
NO_CONFIG = re.compile(r"^data(sets?)?[/\\]|credential|secret|kaggle\.json", re.IGNORECASE)

#: A folder that gets more new files than this holds a data set.
MOST_FILES_IN_A_FOLDER = 1000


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


def note_written(run: Recorder, path: Any, keep_content: bool = True) -> None:
    """Call this before the write. `path` may be a folder, all of which is the run's work."""
    if not (run.captures("files") and isinstance(path, (str, bytes, os.PathLike))):
        return
    before_writing(run, path, keep_content)
    name = in_project(run, path)
    if name is None or EVENTS in name:
        return
    siblings = _written(run).setdefault(os.path.dirname(name), set())
    if name not in siblings:
        if len(siblings) > MOST_FILES_IN_A_FOLDER:
            return
        siblings.add(name)
        run.note("written", {name: True})
    if run.workspace and run.workspace.isolates:
        return
    claim = run.paths.claims(os.path.join(run.request.project, name)) / run.paths.id
    try:
        os.utime(claim)
    except FileNotFoundError:
        claim.parent.mkdir(parents=True, exist_ok=True)
        claim.touch()


def note_renamed(run: Recorder, old: Any, new: Any) -> None:
    """A draft that takes its final name. A folder that the run only moves is not its work."""
    name = in_project(run, old)
    if name is None or name in _written(run) or not os.path.isdir(old):
        note_written(run, new, keep_content=False)


def has_written(run: Recorder, path: Any) -> bool:
    name = in_project(run, path)
    return name is not None and name in _written(run).get(os.path.dirname(name), ())


def _written(run: Recorder) -> dict[str, set[str]]:
    """By folder."""
    written: dict[str, set[str]] = run.memory.setdefault("written", {})
    return written
