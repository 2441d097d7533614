"""The one loop of every sweep: ask a source for flags, run them, and tell it the result."""

import contextlib
import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from tfruns_py.common import flatten, mask, plain
from tfruns_py.display import notice
from tfruns_py.errors import FlagError
from tfruns_py.launch.batch import Batch
from tfruns_py.launch.job import Job
from tfruns_py.query import Run
from tfruns_py.tables import brief, differences, span


@dataclass(frozen=True)
class Trial:
    """One combination of flags to be run."""

    number: int
    flags: dict[str, Any]
    #: The flags that tell it from the others, as text.
    label: str
    #: Whether its source wants to see its run while that goes on.
    is_watched: bool = False


class FlagSource(Protocol):
    """What chooses a sweep's flags."""

    #: How many trials there will be.
    size: int

    @property
    def standing(self) -> str:
        """The best so far, as text, if it has a notion of that."""

    def ask(self) -> Trial | None:
        """The next trial, or None if there is none for now."""

    def watch(self, trial: Trial, run_dir: Path) -> None:
        """Look at a run that is under way. It may ask that run to stop."""

    def tell(self, trial: Trial, run: Run | None) -> str:
        """Take note of how a trial's run ended, or that it was lost. Returns its result as text."""


class Runner(Protocol):
    """What carries out a sweep's jobs: threads, an executor or Slurm."""

    #: Whether a script's output goes to the terminal, which then has no room for a progress bar.
    echoes: bool

    @property
    def running(self) -> int:
        """How many jobs are running, and not waiting."""

    def opened(self) -> AbstractContextManager[None]:
        """The time for which it takes jobs. It clears up after them on the way out."""

    def has_room(self) -> bool: ...

    def start(self, trial: Trial, job: Job) -> None: ...

    def run_dirs(self) -> dict[int, Path]:
        """Where the runs are that may be under way, by trial: at least those that are watched."""

    def wait(self) -> dict[int, Run | None]:
        """Wait a little, and return the runs that are over, by trial. A lost one is None."""


class ListedFlags:
    """A source whose flags are all known in advance, as those of a grid or a table are."""

    standing = ""

    def __init__(self, combinations: Sequence[dict[str, Any]]) -> None:
        labels = differences([flatten(mask(plain(flags))) for flags in combinations])
        self.size = len(combinations)
        self._trials = map(Trial, itertools.count(), combinations, labels)

    def ask(self) -> Trial | None:
        return next(self._trials, None)

    def watch(self, trial: Trial, run_dir: Path) -> None:
        pass

    def tell(self, trial: Trial, run: Run | None) -> str:
        return first_results(run) if run else ""


def first_results(run: Run) -> str:
    return " ".join(f"eval_{name}={brief(v, 4)}" for name, v in list(run.evaluation.items())[:2])


def run_trials(job: Job, source: FlagSource, runner: Runner, batch: Batch) -> list[Run]:
    """Run `job` with each trial's flags, and return the runs in the order of their trials."""
    progress = Progress(source)
    under_way: dict[int, Trial] = {}
    runs: dict[int, Run] = {}
    bar = contextlib.nullcontext() if runner.echoes else progress.bar()
    with runner.opened(), batch.launching(), bar:
        while True:
            while not batch.is_stopped and runner.has_room() and (trial := source.ask()):
                under_way[trial.number] = trial
                runner.start(trial, replace(job, request=job.request._replace(flags=trial.flags)))
            if not under_way:
                break
            progress.running(runner.running)
            for number, run_dir in runner.run_dirs().items():
                source.watch(under_way[number], run_dir)
            for number, run in runner.wait().items():
                trial = under_way.pop(number)
                result = source.tell(trial, run)
                if run:
                    runs[number] = run
                    if run.status != "queued":
                        progress.ended(run, trial.label, result)
        mistake = batch.mistake
    if mistake:
        raise FlagError(f"{mistake} The sweep was stopped.")
    return [runs[number] for number in sorted(runs)]


class Progress:
    """A line for each run that ends and, below them in a terminal, a bar."""

    def __init__(self, source: FlagSource) -> None:
        self._source, self._total = source, source.size
        self._done = self._failed = self._pruned = self._running = 0
        self._began = time.monotonic()
        self._bar: Any = None

    @contextlib.contextmanager
    def bar(self) -> Iterator[None]:
        if not sys.stderr.isatty():
            yield
            return

        from rich import console, progress

        columns = (
            progress.BarColumn(bar_width=24),
            progress.TextColumn("{task.description}", markup=False),
        )
        terminal = console.Console(stderr=True, soft_wrap=True)
        with progress.Progress(*columns, console=terminal, transient=True) as self._bar:
            self._bar.add_task("", total=self._total)
            yield

    def running(self, count: int) -> None:
        self._running = count
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=self._tally())

    def ended(self, run: Run, flags: str, result: str) -> None:
        self._done += 1
        self._failed += run.status not in ("completed", "pruned")
        self._pruned += run.status == "pruned"
        self._running = max(0, self._running - 1)
        outcome = brief(run["error_message"] or result)
        words = [run.id[-4:], flags, f"{run.status}:" if outcome else run.status, outcome]
        notice(" ".join(filter(None, [*words, "" if self._bar else f"[{self._tally()}]"])))

    def _tally(self) -> str:
        parts = [f"{self._done}/{self._total} done"]
        parts += [f"{self._running} running"] if self._running else []
        parts += [f"{self._failed} failed"] if self._failed else []
        parts += [f"{self._pruned} pruned"] if self._pruned else []
        parts += filter(None, [self._source.standing])
        if 0 < self._done < self._total:
            each = (time.monotonic() - self._began) / self._done
            parts.append(f"{span(each * (self._total - self._done))} left")
        return ", ".join(parts)
