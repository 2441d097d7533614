"""The entries of the board's legend, and their names: runs, log folders and means over seeds."""

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from tfruns_py.layout.paths import RunPaths
from tfruns_py.query.run import Run
from tfruns_py.rundir.curves.names import SPLITS, stable_folder
from tfruns_py.rundir.points import Curve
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


class Names:
    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._taken: set[str] = set()

    def __contains__(self, thing: Hashable) -> bool:
        return thing in self._given

    def name(self, thing: Hashable, *choices: str) -> str:
        """The name that `thing` has, or else the first of `choices` that is free."""
        if thing not in self._given:
            numbered = (f"{choices[-1]} ({number})" for number in itertools.count(2))
            free = (n for n in itertools.chain(choices, numbered) if n not in self._taken)
            self._given[thing] = next(free)
            self._taken.add(self._given[thing])
        return self._given[thing]


def folder_choices(label: str, folder: PurePath, others: Collection[PurePath]) -> Iterable[str]:
    """For one of a run's event folders, shortest first: `k3f9`, or `k3f9/train` for a split."""
    is_outermost = all(other.is_relative_to(folder) for other in others)
    if is_outermost and folder.name.lower() not in SPLITS:
        yield label
    for parts in (stable_folder(folder.parts), folder.parts):
        is_distinct = parts == folder.parts or stable_folder([folder.name])
        for start in reversed(range(len(parts) if is_distinct else 0)):
            yield "/".join([label, *parts[start:]])
    yield label
