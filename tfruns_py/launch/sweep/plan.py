"""The first half of a sweep: its options are checked, and it becomes a `Plan` of plain data."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfruns_py.errors import TfrunsError
from tfruns_py.launch.job import Job
from tfruns_py.launch.sweep.combinations import Space, Sweep
from tfruns_py.launch.sweep.pool import Gpus
from tfruns_py.launch.sweep.resuming import still_to_do
from tfruns_py.layout import StrPath, flatten, mask, plain
from tfruns_py.query import Table, columns_of

_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/\d+")


@dataclass(frozen=True)
class Choice:
    """The options of `tune` that say which combinations are run."""

    sample: float | None = None
    seed: int | None = None
    resume: bool = False
    trials: int | None = None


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
    #: The flags of each run that is to be made.
    chosen: Sequence[dict[str, Any]]
    placement: Placement

    @property
    def size(self) -> int:
        return len(self.chosen)

    @property
    def workers(self) -> int | None:
        """How many runs go at once. None is one for each GPU, or one, or as Slurm sees fit."""
        place = self.placement
        return place.workers or (self.size if place.has_executor and not place.gpus else None)

    def table(self) -> Table:
        """What a dry run shows."""
        return columns_of([flatten(mask(plain(flags)), at="flag_") for flags in self.chosen])


def plan_sweep(job: Job, parts: Iterable[Sweep], choice: Choice, placement: Placement) -> Plan:
    """Check the options, and work out the runs to make. It starts nothing, and makes no store."""
    _check(placement)
    space = Space(parts)
    chosen = list(map(space.flags_at, space.choose(choice.sample, choice.trials, choice.seed)))
    plan = Plan(job, still_to_do(job, chosen) if choice.resume else chosen, placement)
    if plan.size > 1 and (pipes := _inherited_pipes(job, plan.chosen)):
        raise TfrunsError(f"{pipes[0]} is a pipe, which the first run would use up. Name a file.")
    return plan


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
