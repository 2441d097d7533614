"""Reads a tree of TensorBoard logs: which folders make one run, and what its flags were."""

import contextlib
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfruns_py.common import EVENTS
from tfruns_py.display import warn
from tfruns_py.manage.importers.lightning_logs import hyperparameters
from tfruns_py.manage.importers.tool_runs import ToolRun
from tfruns_py.manage.importers.trainer_state import arguments_in
from tfruns_py.rundir import (
    SPLITS,
    Curve,
    add_scalars_key,
    is_for_dashboards,
    read_curves,
    read_event_file,
)
from tfruns_py.workers import spread

_SLACK_SECONDS = 60
#: The arguments of a `Trainer` that may change when it is resumed.
_OF_A_RESUME = {"logging_dir", "max_steps", "num_train_epochs", "overwrite_output_dir"}
_OF_A_RESUME |= {"resume_from_checkpoint", "run_name"}


@dataclass
class Logs:
    """A summary of the event files of one folder or, after `join`, of one run."""

    files: list[Path] = field(default_factory=list)
    #: How many points each scalar has.
    points: dict[str, int] = field(default_factory=dict)
    hparams: dict[str, Any] = field(default_factory=dict)
    start: float = math.inf
    end: float = 0
    #: The first step and epoch that a Hugging Face `Trainer` logged.
    first_epoch: tuple[int, float] | None = None

    def join(self, other: "Logs") -> None:
        self.files += other.files
        self.points |= other.points
        self.hparams |= other.hparams
        self.first_epoch = self.first_epoch or other.first_epoch
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)


def read(top: Path, files: list[Path]) -> Iterator[ToolRun]:
    """The runs among the `files` below `top`. Their curves are left empty."""
    wanted = [file for file in files if is_for_dashboards(file.relative_to(top).as_posix())]
    for root, logs in _find_runs(top, wanted).items():
        tool_run = ToolRun("tensorboard", root, files=logs.files)
        tool_run.record = {"start": logs.start, "end": logs.end}
        tool_run.flags = arguments_in(logs.files[0]) | hyperparameters(root, logs.hparams)
        tool_run.curves = {tag: Curve() for tag in logs.points}
        yield tool_run


def with_curves(scratch: Path, tool_run: ToolRun) -> ToolRun:
    events = [file for file in tool_run.files if EVENTS in file.name]
    root = Path(os.path.commonpath([tool_run.folder, *events]))
    tool_run.curves, _ = read_curves(root, events, True)
    return tool_run.with_curves_in(scratch)


def _find_runs(top: Path, files: list[Path]) -> dict[Path, Logs]:
    folders: dict[Path, Logs] = defaultdict(Logs)
    events = [file for file in files if EVENTS in file.name]
    for file, logs in zip(events, spread(_read, events, "Reading logs"), strict=True):
        folders[file.parent].join(logs)

    runs: dict[Path, Logs] = defaultdict(Logs)
    roots = _roots(top, dict(folders)) | _resumed_trainers(folders)
    for folder in sorted(roots, key=lambda folder: (folder != roots[folder], folder)):
        runs[roots[folder]].join(folders[folder])
    for file in (file for file in files if EVENTS not in file.name):
        if root := next((folder for folder in file.parents if folder in runs), None):
            runs[root].files.append(file)
    above = {folder for root in runs for folder in root.parents}
    # A sweep's own folder may have an event file that only describes the sweep.
    return {r: logs for r, logs in runs.items() if logs.points or logs.hparams or r not in above}


def _read(file: Path) -> Logs:
    with contextlib.suppress(OSError):
        found, changed = read_event_file(file), file.stat().st_mtime
        start = found.started if 0 < found.started < changed else changed
        end = max([start, *(curve.times[-1] for curve in found.curves.values() if curve.times)])
        points = {tag: len(curve.steps) for tag, curve in found.curves.items()}
        epochs = found.curves.get("train/epoch")
        first = (epochs.steps[0], epochs.values[0]) if epochs else None
        return Logs([file], points, found.hparams, start, end, first)
    warn(f"{file} cannot be read, and was left out.")
    return Logs()


def _roots(top: Path, folders: Mapping[Path, Logs]) -> dict[Path, Path]:
    """Map each folder of event files to the top folder of its run."""
    trials = defaultdict(set)
    for folder, logs in folders.items():
        if _is_from_add_hparams(logs):
            trials[folder.parent].add(repr(logs.hparams))

    def root(folder: Path) -> Path:
        logs, parent = folders[folder], folder.parent
        if folder == top:
            return folder
        for above in (above for above in folder.parents if above in folders):
            if add_scalars_key(folder.relative_to(above).parts, logs.points):
                return root(above)
        is_split, train = folder.name.lower() in SPLITS, folders.get(parent / "train")
        is_lone_trial = _is_from_add_hparams(logs) and len(trials[parent]) == 1
        if parent in folders and (is_split or is_lone_trial):
            return root(parent)
        is_meanwhile = (
            train and train.start - _SLACK_SECONDS < logs.start < train.end + _SLACK_SECONDS
        )
        return parent if train and (is_split or is_meanwhile) else folder

    return {folder: root(folder) for folder, logs in folders.items() if logs.files}


def _resumed_trainers(folders: Mapping[Path, Logs]) -> dict[Path, Path]:
    """Map each folder that a resumed `Trainer` logged to, to the first folder of the same run."""
    roots, began = {}, dict[tuple[Path, str], tuple[Path, int, float]]()
    for folder, logs in sorted(folders.items(), key=lambda item: item[1].start):
        if logs.first_epoch and (arguments := arguments_in(logs.files[0])):
            step, epoch = logs.first_epoch
            key = folder.parent, repr({n: v for n, v in arguments.items() if n not in _OF_A_RESUME})
            if key in began and step > began[key][1] and epoch > began[key][2]:
                roots[folder] = began[key][0]
            else:
                began[key] = folder, step, epoch
    return roots


def _is_from_add_hparams(logs: Logs) -> bool:
    return bool(logs.hparams) and all(count == 1 for count in logs.points.values())
