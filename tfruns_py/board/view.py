"""The folder that TensorBoard is pointed at: a link for each selected run, and nothing else.

`--logdir_spec` needs no folder, but mangles commas and colons, and turns the fast loader off.
"""

import contextlib
import shutil
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfruns_py.record.paths import RunPaths
from tfruns_py.rundir.curves import event_files
from tfruns_py.rundir.store import is_run

_MIRROR_SECONDS = 2


def plan_view(folders: Sequence[Path]) -> dict[str, Path]:
    """What to call each folder on the board, and what to link it to."""
    labels = {folder: folder.name for folder in folders}
    for depth in range(2, max(len(folder.parts) for folder in folders)):
        uses = Counter(labels.values())
        labels |= {f: " ".join(f.parts[1:][-depth:]) for f in folders if uses[labels[f]] > 1}
    return {label: _target(folder) for folder, label in labels.items()}


def build_view(view: Path, plan: Mapping[str, Path]) -> None:
    """Where links cannot be made, event files are copied, and kept up to date."""
    view.mkdir()
    unlinked = {}
    for label, target in plan.items():
        try:
            (view / label).symlink_to(target, target_is_directory=True)
        except OSError:
            unlinked[label] = target

    def keep_mirroring() -> None:
        while True:
            time.sleep(_MIRROR_SECONDS)
            _mirror(view, unlinked)

    if unlinked:
        _mirror(view, unlinked)
        threading.Thread(target=keep_mirroring, daemon=True).start()


def _target(folder: Path) -> Path:
    """A run's `logs`, which keeps that word out of the legend, if all its events are there."""
    logs = RunPaths(folder).logs()
    files = event_files(folder) if is_run(folder) else []
    return logs if files and all(file.is_relative_to(logs) for file in files) else folder


def _mirror(view: Path, plan: Mapping[str, Path]) -> None:
    """Append, since TensorBoard's fast loader does not follow a file that is replaced."""
    for label, target in plan.items():
        for source in event_files(target):
            copy = view / label / source.relative_to(target)
            with contextlib.suppress(OSError):
                if view.is_dir():
                    copy.parent.mkdir(parents=True, exist_ok=True)
                with source.open("rb") as original, copy.open("ab") as mirror:
                    original.seek(mirror.tell())
                    shutil.copyfileobj(original, mirror)
