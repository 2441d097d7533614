"""What is on the board: a run, a log folder, or a configuration's mean."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfruns_py.query.run import Run
from tfruns_py.record.paths import RunPaths
from tfruns_py.rundir.curve import Curve
from tfruns_py.rundir.r_format import is_r_run, read_r_run


@dataclass(frozen=True)
class Entry:
    label: str
    #: Where its event files are.
    folder: Path | None = None
    #: Its line in the HParams tab. A log folder has no status, and no line.
    status: str | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    results: Mapping[str, float] = field(default_factory=dict)
    #: The curves that are in no event file.
    curves: Mapping[str, Curve] = field(default_factory=dict)
    start: float = 0


def run_entry(run: Run, label: str, has_events: bool) -> Entry:
    paths, start = RunPaths(run.run_dir), run["start"]
    history = read_r_run(paths)[1] if not has_events and is_r_run(paths) else {}
    began = start.timestamp() if start else 0
    return Entry(label, run.run_dir, run.status, run.flags, results_of(run), history, began)


def results_of(run: Run) -> dict[str, float]:
    return run.metrics | {f"eval_{name}": value for name, value in run.evaluation.items()}


def folder_labels(folders: Sequence[Path]) -> list[str]:
    """The ends of their paths that tell them apart."""
    labels = {folder: folder.name for folder in folders}
    for depth in range(2, max((len(folder.parts) for folder in folders), default=0)):
        uses = Counter(labels.values())
        labels |= {f: " ".join(f.parts[1:][-depth:]) for f in folders if uses[labels[f]] > 1}
    return list(labels.values())
