"""Notes the files that the script writes, so that its run keeps them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from tfruns_py.common import EVENTS, MOST_FILES_IN_A_FOLDER, belongs_to_store
from tfruns_py.tracking.capture.ownership import caller_is_own, in_project
from tfruns_py.tracking.recorder import Recorder


def note_written(run: Recorder, path: Any, keep_content: bool = True) -> None:
    """Note that the script is about to write this file or folder, so that the run keeps it."""
    if isinstance(path, (str, bytes, os.PathLike)):
        if run.workspace:
            run.workspace.before_writing(path, keep_content)
        note_changed(run, path)


def note_changed(run: Recorder, path: Any) -> None:
    """Have the run keep this file, if it is still there and has changed when the run ends."""
    name = in_project(run, path) if run.captures("files") else None
    if name is None or EVENTS in name:
        return
    file = os.path.join(run.request.project, name)
    if belongs_to_store(file, run.paths.store_root):  # we write there too, from this process
        return
    siblings = _written(run).setdefault(os.path.dirname(name), set())
    if name not in siblings:
        if len(siblings) > MOST_FILES_IN_A_FOLDER:
            return
        siblings.add(name)
        run.note("written", {name: True})
    if run.workspace and run.workspace.isolates:
        return
    claim = run.paths.claims(file) / run.paths.id
    try:
        os.utime(claim)
    except FileNotFoundError:
        claim.parent.mkdir(parents=True, exist_ok=True)
        claim.touch()


def note_renamed(run: Recorder, old: Any, new: Any, *_: Any) -> None:
    """Note a rename as a write, since that is how drafts are saved. A moved folder is none."""
    name = in_project(run, old)
    if name is None or name in _written(run) or not os.path.isdir(old):
        note_changed(run, new)


def _note_symlink(run: Recorder, old: Any, new: Any, *_: Any) -> None:
    """As in `best.pt`. The links that trackers make in their own folders would double each file."""
    target = os.path.join(os.path.dirname(os.fsdecode(new)), os.fsdecode(old))
    if has_written(run, target) and caller_is_own(run, "pathlib", "lightning", "pytorch_lightning"):
        note_changed(run, new)


def _note_database(run: Recorder, database: Any) -> None:
    """A library's database, such as MLflow's or Optuna's, holds all runs and belongs to none."""
    name, _, options = os.fsdecode(database).removeprefix("file:").partition("?")
    is_file = name not in ("", ":memory:") and "mode=ro" not in options
    if is_file and caller_is_own(run, "sqlite3"):
        note_changed(run, name)


#: The audit events other than `open` after which a name may have new content.
FILE_EVENTS: dict[str, Callable[..., None]] = {
    "os.link": note_renamed,
    "os.rename": note_renamed,
    "os.symlink": _note_symlink,
    "sqlite3.connect": _note_database,
}


def has_written(run: Recorder, path: Any) -> bool:
    name = in_project(run, path)
    return name is not None and name in _written(run).get(os.path.dirname(name), ())


def _written(run: Recorder) -> dict[str, set[str]]:
    """The names that the script has written so far, by folder."""
    written: dict[str, set[str]] = run.memory.setdefault("written", {})
    return written
