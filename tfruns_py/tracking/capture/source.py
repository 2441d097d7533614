"""Saves the project's code and config files in the run, as the script loads them."""

from __future__ import annotations

import codecs
import contextlib
import functools
import os
import sys
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

from tfruns_py.common import (
    CONFIG_ENDINGS,
    INSTALLED,
    MOST_CONFIGS_READ,
    Privacy,
    copy_into_run,
    holds_keys,
    holds_samples,
    is_config,
)
from tfruns_py.tracking.capture.assignments import track_assignments
from tfruns_py.tracking.capture.configs import note_opened
from tfruns_py.tracking.capture.constants import track_constants
from tfruns_py.tracking.capture.environment import save_environment
from tfruns_py.tracking.capture.files import has_written
from tfruns_py.tracking.capture.ownership import (
    caller_is_own,
    in_project,
    is_own,
    is_script,
    is_worker,
)
from tfruns_py.tracking.capture.secrets import learn_keys_in, withhold_if_private
from tfruns_py.tracking.recorder import Recorder

_lately_read: deque[str] = deque(maxlen=16)
_holds_samples = functools.lru_cache(maxsize=1024)(holds_samples)


def before_running(run: Recorder, code: Any) -> None:
    if getattr(code, "co_name", "") != "<module>":
        return
    is_main = code.co_filename == getattr(sys.modules.get("__main__"), "__file__", None)
    if is_main and run.request.script is None and run.captures("flags"):
        track_assignments(run, code.co_filename)
    if not is_own(run, code.co_filename):
        return
    save_source(run, code.co_filename)
    if is_script(run, code.co_filename) and not is_worker():
        save_environment(run)
    if run.captures("flags") and is_script(run, code.co_filename):
        track_constants(run, code)


def before_reading(run: Recorder, path: Any) -> None:
    name = os.fsdecode(path)
    if holds_keys(name) and not name.startswith(INSTALLED):
        learn_keys_in(Path(name))
    if name.lower().endswith(CONFIG_ENDINGS):
        _save_config(run, path)
        if not has_written(run, path):
            note_opened(run, name)
            if "config file" in run.memory:
                withhold_if_private(run, Path(name))
    if not (name.startswith(INSTALLED) or name.endswith(".pyc")):
        _lately_read.append(name)


def before_compiling(run: Recorder, text: Any, filename: Any) -> None:
    """Save the project file that this code was read from, as in `exec(open(name).read())`."""
    if not (isinstance(text, bytes) and _lately_read and caller_is_own(run, "builtins")):
        return
    for name in set(_lately_read):
        with contextlib.suppress(OSError):
            if is_own(run, name) and 0 < os.path.getsize(name) <= 2 * len(text):
                content = b"".join(Path(name).read_bytes().removeprefix(codecs.BOM_UTF8).split())
                if content and content in b"".join(text.split()):
                    save_source(run, name)


def save_source(run: Recorder, path: Any) -> Path:
    """Save a copy of a project file in the run, unless an earlier version is saved already."""
    file = Path(os.path.abspath(os.fsdecode(path)))
    space = run.workspace
    project = space.project if space and file.is_relative_to(space.root) else run.request.project
    name = os.path.relpath(file, project)
    run.memory.setdefault("loaded", {}).setdefault(name, file)
    copy = run.paths.source_of(name)
    if run.captures("source") and not copy.exists() and file.is_file():
        real = space.original(Path(space.project)) if space else Path(project)
        copy_into_run(run.paths, file, copy, Path(project), real)
        if "privacy" not in run.memory:
            run.memory["privacy"] = Privacy(run.paths)
        run.memory["privacy"].protect(copy.relative_to(run.paths.root).as_posix())
    return copy


def save_loaded_modules(run: Recorder) -> None:
    """Save the project's modules that were imported before a `start_run` block began."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and is_own(run, file):
            save_source(run, file)


def _save_config(run: Recorder, path: Any) -> None:
    """Save a file that the script reads as source, if it is a config file and not data."""
    if not is_own(run, path) or has_written(run, path):
        return
    file = Path(os.path.abspath(os.fsdecode(path)))
    name = Path(in_project(run, path) or file.name)
    kept = run.paths.root / name
    if kept.is_file() and kept.stat().st_mtime < run.paths.request.stat().st_mtime:
        return  # it is a part of an earlier attempt's checkpoint
    if run.workspace and str(file) in run.workspace.copier.ledger.read("lent"):
        return  # or of the checkpoint of a run that this one builds on
    read = run.memory.setdefault("configs", defaultdict(dict))
    siblings, namesakes = read[file.parent], read[name.parts[0], name.name]
    if len(siblings) >= MOST_CONFIGS_READ or len(namesakes) > MOST_CONFIGS_READ:
        return
    siblings[file] = None
    if any(map(_holds_samples, list(file.parents)[1 : len(name.parts) - 1])) or not file.is_file():
        return
    if is_config(str(name), file.stat().st_size):
        namesakes[file] = save_source(run, path)
        withhold_if_private(run, file)
    if len(namesakes) > MOST_CONFIGS_READ:  # one in each sample's folder, so they are data
        for copy in namesakes.values():
            copy.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                os.removedirs(copy.parent)
