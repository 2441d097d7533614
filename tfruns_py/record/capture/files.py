"""Noting the files that a run writes in its project. The launcher copies them at the end."""

from __future__ import annotations

import os
from typing import Any

from tfruns_py.record.capture.isolation import before_writing
from tfruns_py.record.capture.project import in_project
from tfruns_py.record.paths import EVENTS
from tfruns_py.record.recorder import Recorder

#: A folder that gets more new files than this holds a data set.
MOST_FILES_IN_A_FOLDER = 1000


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
