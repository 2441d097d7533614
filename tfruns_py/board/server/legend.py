"""The entries of the board's legend, and their names: runs, log folders and means over seeds."""

import itertools
import threading
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from statistics import mean
from typing import Any

import numpy as np

from tfruns_py.query import Run, curves_of
from tfruns_py.report.lines import spread_of
from tfruns_py.rundir import SPLITS, Curve, stable_folder
from tfruns_py.tables import Group
from tfruns_py.text import differences

METHOD = "Each step's mean is over the runs that reach that step, as counted under ~count."
# The tilde sorts these charts after the means.
_SPREAD, _COUNT, LOWER, UPPER = "~sd/", "~count/", "~mean-sd/", "~mean+sd/"


@dataclass(frozen=True)
class LegendEntry:
    """One line of the legend: a run, a log folder, or a mean over runs."""

    label: str
    #: The folder with its event files. A mean has none.
    folder: Path | None = None
    #: These three fill its row in the HParams tab. A log folder has no status, and so no row.
    status: str | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    results: Mapping[str, float] = field(default_factory=dict)
    #: The curves that are not in its event files, such as means.
    curves: Mapping[str, Curve] = field(default_factory=dict)
    start: float = 0


def run_entry(run: Run, label: str, added: Mapping[str, Curve]) -> LegendEntry:
    start = run["start"]
    began = start.timestamp() if start else 0
    return LegendEntry(label, run.run_dir, run.status, run.flags, _final_values(run), added, began)


def _final_values(run: Run) -> dict[str, float]:
    return run.metrics | {f"eval_{name}": value for name, value in run.evaluation.items()}


def folder_labels(folders: Sequence[Path]) -> list[str]:
    """Label each log folder with the shortest end of its path that is unique."""
    labels = {folder: folder.name for folder in folders}
    for depth in range(2, max((len(folder.parts) for folder in folders), default=0)):
        uses = Counter(labels.values())
        labels |= {f: " ".join(f.parts[1:][-depth:]) for f in folders if uses[labels[f]] > 1}
    return list(labels.values())


class Names:
    """Gives out unique names. The same thing always gets the same name."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._taken: set[str] = set()
        self._naming = threading.Lock()

    def __contains__(self, thing: Hashable) -> bool:
        return thing in self._given

    def name(self, thing: Hashable, *choices: str) -> str:
        """Return the name that `thing` already has, or else the first of `choices` that is free."""
        with self._naming:
            if thing not in self._given:
                numbered = (f"{choices[-1]} ({number})" for number in itertools.count(2))
                free = (n for n in itertools.chain(choices, numbered) if n not in self._taken)
                self._given[thing] = next(free)
                self._taken.add(self._given[thing])
            return self._given[thing]


def legend_flags(rows: Mapping[str, Mapping[str, Any]], last: Mapping[str, str]) -> dict[str, str]:
    """Return the flags that label each row. A row keeps its `last` label while that is unique.

    TensorBoard treats a new name as a new run, and gives it another colour.
    """
    fresh = dict(zip(rows, differences(list(rows.values())), strict=True))
    kept = {key: last.get(key) or flags for key, flags in fresh.items()}
    uses = Counter(kept.values())
    return {key: flags if uses[flags] == 1 else fresh[key] for key, flags in kept.items()}


def folder_choices(label: str, folder: PurePath, others: Collection[PurePath]) -> Iterable[str]:
    """Yield possible names for one of a run's event folders, shortest first: `k3f9/train`."""
    is_outermost = all(other.is_relative_to(folder) for other in others)
    if is_outermost and folder.name.lower() not in SPLITS:
        yield label
    for parts in (stable_folder(folder.parts), folder.parts):
        is_distinct = parts == folder.parts or stable_folder([folder.name])
        for start in reversed(range(len(parts) if is_distinct else 0)):
            yield "/".join([label, *parts[start:]])
    yield label


def mean_entry(group: Group, label: str) -> LegendEntry:
    pieces, results = defaultdict(list), defaultdict(list)
    for run in group.runs:
        for name, curve in curves_of(run.run_dir).items():
            pieces[name].append(curve)
        for name, value in _final_values(run).items():
            results[name].append(value)
    return LegendEntry(
        label,
        status="completed",
        flags={name.removeprefix("flag_"): value for name, value in group.configuration.items()},
        results={name: mean(v) for name, v in results.items()} | {"count": len(group.runs)},
        curves={k + name: c for name in pieces for k, c in _statistics(pieces[name]).items()},
    )


def _statistics(curves: Sequence[Curve]) -> dict[str, Curve]:
    steps, centre, spread, count = spread_of([(curve.steps, curve.values) for curve in curves])
    when = spread_of([(curve.steps, curve.times) for curve in curves]).mean
    found = {"": centre, _COUNT: count, _SPREAD: spread}
    with np.errstate(all="ignore"):
        found |= {LOWER: centre - spread, UPPER: centre + spread}
    axes = array("q", steps.tolist()), array("d", when.tolist())
    return {kind: Curve(*axes, array("d", line.tolist())) for kind, line in found.items()}
