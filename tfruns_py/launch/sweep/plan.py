"""The first half of a sweep: its options are checked, and it becomes a `Plan` of plain data."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfruns_py.display import counted, notice
from tfruns_py.errors import TfrunsError, require
from tfruns_py.launch.job import Job
from tfruns_py.launch.slurm import waits_for
from tfruns_py.launch.sweep.combinations import Space, Sweep
from tfruns_py.launch.sweep.pool import Gpus
from tfruns_py.launch.sweep.resuming import earlier_trials, still_to_do
from tfruns_py.launch.sweep.search import Expression, Search, curve_of, objective_of
from tfruns_py.layout import StrPath, flatten, mask, plain
from tfruns_py.query import Table, columns_of

_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/\d+")
_SEARCH_WORKERS = 4


@dataclass(frozen=True, eq=False)
class Choice:
    """The options of `tune` that say which combinations are run."""

    sample: float | None = None
    seed: int | None = None
    resume: bool = False
    trials: int | None = None
    maximize: Expression = None
    minimize: Expression = None
    prune: Expression = None


@dataclass(frozen=True)
class Placement:
    """The options of `tune` that say where and how the runs go."""

    workers: int | None = None
    gpus: Gpus = None
    isolate: bool = True
    share: Sequence[StrPath] = ()
    slurm: Mapping[str, Any] | None = None
    echo: bool = True
    has_executor: bool = False


@dataclass(frozen=True)
class Plan:
    """All that a sweep needs. It can be pickled, so another process may carry it out."""

    job: Job
    placement: Placement
    #: The flags of each run, or of a search's first runs.
    chosen: Sequence[dict[str, Any]]
    search: Search | None = None

    @property
    def size(self) -> int:
        return self.search.size if self.search else len(self.chosen)

    @property
    def workers(self) -> int | None:
        """How many runs go at once. None is one for each GPU, or one, or as Slurm sees fit."""
        place = self.placement
        if place.workers or place.gpus or (place.slurm is None and not place.has_executor):
            return place.workers
        if self.search:  # which would learn nothing if all its runs began at once
            return _SEARCH_WORKERS
        return self.size if place.has_executor else None

    def table(self) -> Table:
        """What a dry run shows."""
        if rest := self.size - len(self.chosen):
            notice(f"Optuna will choose the flags of {counted(rest, 'more run')} by the results.")
        return columns_of([flatten(mask(plain(flags)), at="flag_") for flags in self.chosen])


def plan_sweep(job: Job, parts: Iterable[Sweep], choice: Choice, placement: Placement) -> Plan:
    """Check the options, and work out the runs to make. It starts nothing, and makes no store."""
    _check(placement)
    space = Space(parts)
    if search := _plan_search(job, space, choice):
        if not waits_for(placement.slurm or {}):
            raise TfrunsError("A search chooses as its runs end, so it must wait for Slurm's jobs.")
        chosen = list(map(space.flags_at, search.first))
    else:
        chosen = list(map(space.flags_at, space.choose(choice.sample, choice.trials, choice.seed)))
        chosen = still_to_do(job, chosen) if choice.resume else chosen
    plan = Plan(job, placement, chosen, search)
    if plan.size > 1 and (pipes := _inherited_pipes(job, plan.chosen)):
        raise TfrunsError(f"{pipes[0]} is a pipe, which the first run would use up. Name a file.")
    return plan


def _plan_search(job: Job, space: Space, choice: Choice) -> Search | None:
    """None for a sweep that has no use for its results."""
    objective = objective_of(choice.maximize, choice.minimize)
    curve = curve_of(choice.prune, objective, job.store)
    if not (objective or curve):
        return None
    require("optuna", "search", "A sweep with maximize, minimize or prune")
    points = space.choose(choice.sample, choice.trials, choice.seed)
    earlier = earlier_trials(job, space) if choice.resume else {}
    first = [point for point in points if point not in earlier]
    size = len(first)
    if objective and choice.trials:
        at_random = min(max(len(points) // 4, 4), 10, len(points))
        size, first = max(0, len(points) - len(earlier)), first[: max(0, at_random - len(earlier))]
    return Search(space, objective, curve, size, first, earlier, choice.seed or 0)


def _check(place: Placement) -> None:
    if place.workers is not None and not (isinstance(place.workers, int) and place.workers > 0):
        raise TfrunsError(f"workers must be a whole number above 0, not {place.workers!r}.")
    if place.slurm is not None and (place.gpus or place.has_executor):
        raise TfrunsError("With slurm, give no gpus or executor. Ask for GPUs with 'gres'.")


def _inherited_pipes(job: Job, chosen: Sequence[dict[str, Any]]) -> list[str]:
    """What a shell's `<(command)` has left in the arguments or flags that several runs share."""
    flags = Counter(_DESCRIPTOR.findall(str(chosen)))
    named = _DESCRIPTOR.findall(str(job.command)) + [name for name in flags if flags[name] > 1]
    return [name for name in named if Path(name).is_fifo()]
