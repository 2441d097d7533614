"""The one loop of every sweep: ask a source for flags, run them, and tell it the result."""

import contextlib
import itertools
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from tfruns_py.collect import call_off
from tfruns_py.common import RunPaths, flatten, mask, plain, untaken
from tfruns_py.display import notice
from tfruns_py.errors import FlagError, QueryError, StoreError, TfrunsError
from tfruns_py.launch import (
    Job,
    Placement,
    SweepFacts,
    SweepNotes,
    going_on_after_ctrl_c,
    message_about,
    relay_to_all,
    results_of,
    signal_handlers,
    sweep_runner,
    withdraw,
    withdrawn_on_error,
    writing_to_store,
)
from tfruns_py.query import Run, read_run
from tfruns_py.rundir import StopRequest, ask_to_stop, load_lineage, read_journal
from tfruns_py.runners import STOP_SIGNALS, WARNING_SIGNALS, QueuedRun, Slots
from tfruns_py.text import brief, differences, span

_POLL_SECONDS = 0.1
#: Once the first run has read its flags, how long the other runs wait for it to log a point.
_SETTLING_SECONDS = 3


@dataclass(frozen=True)
class Trial:
    """One combination of flags to be run."""

    number: int
    flags: dict[str, Any]
    #: The flags in which it differs from the other trials, as text.
    label: str
    #: The run id to show, if it is not the id of the trial's own run.
    known_as: str | None = None


class FlagSource(Protocol):
    """Chooses the flags of a sweep's runs, and is told their results."""

    #: How many trials there will be.
    size: int
    #: The objective, and 1 if higher is better or else -1. It is empty if there is no objective.
    goal: Sequence[Any]

    @property
    def standing(self) -> str:
        """The best result so far as text, or "" if there is none."""

    def ask(self) -> Trial | None:
        """The next trial, or None if there is none for now."""

    def watch(self, trial: Trial, run_dir: Path) -> None:
        """Called regularly while a trial's run is running. It may ask that run to stop."""

    def tell(self, trial: Trial, run: Run | None) -> str:
        """Take a trial's finished run, or None if it was lost. Returns its result as text."""


class ListedFlags:
    """A source whose flags are all known in advance, as those of a grid or a table are."""

    standing = ""
    goal: Sequence[Any] = ()

    def __init__(self, combinations: Sequence[dict[str, Any]]) -> None:
        labels = differences([flatten(mask(plain(flags))) for flags in combinations])
        self.size = len(combinations)
        self._trials: Iterator[Trial] = map(Trial, itertools.count(), combinations, labels)

    def ask(self) -> Trial | None:
        return next(self._trials, None)

    def watch(self, trial: Trial, run_dir: Path) -> None:
        pass

    def tell(self, trial: Trial, run: Run | None) -> str:
        return first_results(run) if run else ""


def first_results(run: Run) -> str:
    """The run's first two results or, if it has none, the last value of its main curve."""
    results = list(results_of(run).items())[: min(len(run.evaluation), 2) or 1]
    return " ".join(f"{name}={brief(value, 4)}" for name, value in results)


class Loop:
    """Prepares and submits a run for each trial, as slots become free.

    `job` is what the runs have in common. Unless they are on Slurm, a stop signal is passed on to
    them, and is raised again in this process once they have ended.
    """

    def __init__(
        self,
        job: Job,
        place: Placement,
        slots: Slots,
        source: FlagSource,
        prepare: Callable[[Trial], QueuedRun],
    ) -> None:
        self._job, self._source, self._prepare = job, source, prepare
        self._notes, self._notify = SweepNotes(job.store, str(job.sweep)), str(place.notify)
        self._is_local = place.slurm is None
        self._echo = place.echo and self._is_local and slots.count == 1 and not place.executor
        # Slurm gets all the runs of a list at once, and itself limits how many run at a time.
        is_array = not self._is_local and isinstance(source, ListedFlags)
        self._most = math.inf if is_array else slots.count
        self._runner = sweep_runner(place, slots, self._echo, place.workers if is_array else None)
        self._progress = Progress(source)
        self._under_way: dict[Future[Any], tuple[Trial, QueuedRun]] = {}
        self._runs: dict[int, Run] = {}
        self._flags_work, self._flags_read_at = not self._is_local, math.inf
        #: The signals received, and how many of them have been passed on to the runs.
        self._signals: list[int] = []
        self._passed_on = 0
        self._error: TfrunsError | None = None

    def run(self, prepared: Sequence[QueuedRun] = ()) -> list[Run]:
        """Run the sweep to its end, and return its runs in the order of their trials.

        Runs that were `prepared` in advance and never start are called off.
        """
        bar = contextlib.nullcontext() if self._echo else self._progress.bar()
        facts = SweepFacts(self._source.size, self._source.goal)
        message = message_about(self._notify, [run.run_dir for run in prepared], facts)
        with (
            writing_to_store(self._job),
            self._handling_signals(),
            self._notes.looping(),
            message as mention,
            bar,
        ):
            while self._submit_more(mention) or self._under_way:
                self._pass_on_stops()
                self._progress.running(sum(future.running() for future in self._under_way))
                for future, (trial, run) in self._under_way.items():
                    if future.running():
                        self._source.watch(trial, run.run_dir)
                for future in wait(self._under_way, _POLL_SECONDS, FIRST_COMPLETED).done:
                    self._take_result(future)
            why = self.why_stopped or "The sweep ended first."
            for run in (run for run in prepared if run.is_waiting):
                how = "" if run.paths.is_hidden else f" To start it: tfruns resume {run.paths.id}"
                with contextlib.suppress(OSError, StoreError):
                    call_off(run.paths, why + how)
        if mistake := self._notes.mistake:
            if all(run.status != "queued" for run in self._runs.values()):
                self._notes.forget_mistake()
            raise FlagError(f"{mistake} The sweep was stopped.")
        if self._error:
            raise self._error
        return [self._runs[number] for number in sorted(self._runs)]

    @property
    def why_stopped(self) -> str | None:
        """The reason why no more runs may start, or None if they may."""
        if self._signals:
            name = signal.Signals(self._signals[0]).name.replace("SIGINT", "Ctrl-C")
            return f"Stopped by {name}."
        return str(self._error) if self._error else self._notes.why_stopped

    def _submit_more(self, mention: Callable[[Path], None]) -> bool:
        trials: list[Trial] = []
        runs: list[QueuedRun] = []
        room = 0 if self.why_stopped else self._room()
        try:
            with withdrawn_on_error(runs):
                while len(trials) < room and (trial := self._source.ask()):
                    trials.append(trial)
                    runs.append(self._prepare(trial))
                    mention(runs[-1].run_dir)
                futures = self._runner.submit(runs) if runs else []
        except TfrunsError as error:  # the runs that have started may still finish
            self._error = error
            return False
        self._under_way |= zip(futures, zip(trials, runs, strict=True), strict=False)
        for trial, run in () if futures else zip(trials, runs, strict=True):  # nobody waits
            self._runs[trial.number] = read_run(run.run_dir)
        return bool(runs)

    def _room(self) -> float:
        """How many more runs may start now.

        The first run goes alone until it has accepted its flags, so a mistyped flag costs one run.
        """
        if not self._flags_work and self._under_way:
            [(trial, run)] = self._under_way.values()
            journal = read_journal(run.paths, live=True)
            if not (journal.overwritten or untaken(trial.flags, journal.taken)):
                self._flags_read_at = min(self._flags_read_at, time.monotonic())
                is_late = time.monotonic() - self._flags_read_at > _SETTLING_SECONDS
                self._flags_work = journal.is_settled or is_late
        return (self._most if self._flags_work else 1) - len(self._under_way)

    def _pass_on_stops(self) -> None:
        """If the sweep is stopped, call off waiting runs, and pass any new signal to the rest."""
        if not (self._is_local and (why := self.why_stopped)):
            return
        fresh, self._passed_on = self._signals[self._passed_on :], len(self._signals)
        for future, (_, run) in list(self._under_way.items()):
            with contextlib.suppress(OSError, StoreError):
                if call_off(run.paths, why):
                    self._take_result(future)  # do not wait for an executor to reach it
                elif fresh and not future.done():
                    ask_to_stop(run.run_dir, StopRequest(signal=fresh[-1]))

    def _take_result(self, future: Future[Any]) -> None:
        (trial, queued), run = self._under_way.pop(future), None
        error = future.exception() if future.done() else None
        if isinstance(error, TfrunsError) and queued.is_waiting:  # the run could not start
            self._error = self._error or error
            with contextlib.suppress(OSError, StoreError):
                withdraw(queued)
        elif error:  # an executor's worker has died, say
            notice(f"The launcher of the run {trial.label} failed: {error!r}")
            with contextlib.suppress(OSError, StoreError):
                call_off(queued.paths, f"Its launcher failed: {error!r}")
        else:
            with contextlib.suppress(QueryError):  # the run has been archived
                outcome = future.result() if future.done() else None
                run = outcome.run if outcome else read_run(queued.run_dir)
                self._flags_work |= bool(outcome)
        result = self._source.tell(trial, run)
        if run:
            self._runs[trial.number] = run
            self._progress.ended(run, trial, result)

    @contextlib.contextmanager
    def _handling_signals(self) -> Iterator[None]:
        if not self._is_local:
            with going_on_after_ctrl_c(self._notes.id):
                yield
            return
        handlers = dict.fromkeys(STOP_SIGNALS, lambda number, _: self._signals.append(number))
        with (
            signal_handlers(handlers),
            signal_handlers(dict.fromkeys(WARNING_SIGNALS, relay_to_all)),
        ):
            yield
        for number in self._signals[:1]:
            signal.raise_signal(number)


class Progress:
    """Prints a line for each run that ends and, in a terminal, a progress bar."""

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

    def ended(self, run: Run, trial: Trial, result: str) -> None:
        self._done += 1
        self._failed += run.status not in ("completed", "pruned")
        self._pruned += run.status == "pruned"
        self._running = max(0, self._running - 1)
        outcome = brief(run["error_message"] or result)
        reads = () if run["error_message"] else load_lineage(RunPaths(run.run_dir)).reads or ()
        others = (r for r in reads if r.is_checkpoint and r.written_by != trial.known_as)
        if taken := next((read for read in others if not read.kept_as), None):
            outcome += f" (with {taken.path!r} of {str(taken.written_by)[-4:]})"
        name = (trial.known_as or run.id)[-4:]
        words = [name, trial.label, f"{run.status}:" if outcome else run.status, outcome]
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
