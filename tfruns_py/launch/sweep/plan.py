"""The first half of a sweep: its options are checked, and it becomes a `Plan` of plain data."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfruns_py.common import StrPath, flatten, mask, plain
from tfruns_py.display import counted, notice
from tfruns_py.errors import TfrunsError, require
from tfruns_py.launch.job import Job
from tfruns_py.launch.slurm import waits_for
from tfruns_py.launch.sweep.combinations import Space, Sweep
from tfruns_py.launch.sweep.pool import Gpus, device_slots
from tfruns_py.launch.sweep.resuming import earlier_trials, still_to_do
from tfruns_py.launch.sweep.search import Expression, Search, curve_of, objective_of
from tfruns_py.query import Run, Table, columns_of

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
    wait: bool = True
    queue: bool = False

    @property
    def is_detached(self) -> bool:
        return self.queue or not self.wait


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

    def say_best(self, runs: Sequence[Run]) -> None:
        """End a search by naming its best run, unless it has only just been sent off."""
        if self.search and not (runs and self.placement.is_detached):
            self.search.say_best(runs)

    def table(self) -> Table:
        """What a dry run shows."""
        if rest := self.size - len(self.chosen):
            notice(f"Optuna will choose the flags of {counted(rest, 'more run')} by the results.")
        return columns_of([flatten(mask(plain(flags)), at="flag_") for flags in self.chosen])


def plan_sweep(job: Job, parts: Iterable[Sweep], choice: Choice, placement: Placement) -> Plan:
    """Check the options, and work out the runs to make. It starts nothing, and makes no store."""
    space = Space(parts)
    if search := _plan_search(job, space, choice):
        if not waits_for(placement.slurm or {}):
            raise TfrunsError(
                "A search chooses as its runs end, so detach it in place of wait=false."
            )
        chosen = list(map(space.flags_at, search.first))
    else:
        chosen = list(map(space.flags_at, space.choose(choice.sample, choice.trials, choice.seed)))
        chosen = still_to_do(job, chosen) if choice.resume else chosen
    return checked(Plan(job, placement, chosen, search))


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


def checked(plan: Plan) -> Plan:
    place = plan.placement
    if place.workers is not None and not (isinstance(place.workers, int) and place.workers > 0):
        raise TfrunsError(f"workers must be a whole number above 0, not {place.workers!r}.")
    if place.slurm is not None and (place.gpus or place.has_executor):
        raise TfrunsError("With slurm, give no gpus or executor. Ask for GPUs with 'gres'.")
    if place.slurm is not None and place.queue:
        raise TfrunsError("Slurm has a queue of its own. To return at once, detach the run.")
    if place.has_executor and place.is_detached:
        raise TfrunsError("An executor lives in this process, so its sweep cannot be detached.")
    device_slots(place.gpus, None)  # which refuses a GPU that this machine hides
    uses = 1 if place.is_detached else 2
    if plan.size >= uses and (pipes := _inherited_pipes(plan, uses)):
        fault = "ends with this command" if place.is_detached else "the first run would use up"
        raise TfrunsError(f"{pipes[0]} is a pipe, which {fault}. Name a file.")
    return plan


def _inherited_pipes(plan: Plan, uses: int) -> list[str]:
    """What a shell's `<(command)` has left in the arguments, or in the flags of `uses` runs."""
    flags = Counter(_DESCRIPTOR.findall(str(plan.chosen)))
    named = _DESCRIPTOR.findall(str(plan.job.command)) + [n for n in flags if flags[n] >= uses]
    return [name for name in named if Path(name).is_fifo()]
