"""Step 2: chooses a runner from the options, submits the run to it, and waits if asked to."""

import codecs
import contextlib
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tfruns_py.collect import call_off, last_attempt, say_where
from tfruns_py.common import RunPaths
from tfruns_py.display import notice
from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.launch.execute import Outcome, execute
from tfruns_py.launch.job import Job, refuse_on_windows
from tfruns_py.launch.messenger import checked_url, message_about
from tfruns_py.launch.prepare import withdrawn_on_error
from tfruns_py.query import read_run
from tfruns_py.runners import (
    Background,
    Gpus,
    Here,
    Pool,
    QueuedRun,
    Runner,
    Slot,
    Slots,
    Slurm,
    device_slots,
    visible_gpus,
)

_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/\d+")
_ECHO_SECONDS = 0.5


@dataclass(frozen=True)
class Placement:
    """Where and how runs are executed, as given to `train`, `tune` and the like."""

    slurm: Mapping[str, Any] | None = None
    wait: bool = True
    queue: bool = False
    gpus: Gpus = None
    workers: int | None = None
    executor: Executor | None = None
    echo: bool = True
    #: After `__post_init__`: the URL to notify at the end, or "" for none.
    notify: str | bool | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "notify", checked_url(self.notify))

    @property
    def is_detached(self) -> bool:
        return self.queue or not self.wait

    @property
    def starts_at_once(self) -> bool:
        return self.slurm is None and not self.is_detached

    def for_many(self, at_once: int | None, count: int) -> "Placement":
        """Set the default `workers` for Slurm or an executor: `at_once`, or else all runs."""
        if self.workers or self.gpus or (self.slurm is None and not self.executor):
            return self
        return replace(self, workers=at_once or (count if self.executor else None))

    def once_detached(self) -> "Placement":
        """The placement that the background process uses: it waits, and prints no output."""
        return replace(self, echo=False, wait=True, queue=False)

    def slots(self) -> list[Slot]:
        is_any_gpu = self.queue and self.gpus is None
        return device_slots(visible_gpus() if is_any_gpu else self.gpus, self.workers)

    def check(self, job: Job, flags: Sequence[Mapping[str, Any]]) -> None:
        """Raise if this placement cannot execute the job's runs, one for each item of `flags`."""
        if not self.starts_at_once:
            refuse_on_windows()
        if self.workers is not None and not (isinstance(self.workers, int) and self.workers > 0):
            raise TfrunsError(f"workers must be a whole number above 0, not {self.workers!r}.")
        if self.slurm is not None and (self.gpus or self.executor):
            raise TfrunsError("With slurm, give no gpus or executor. Ask for GPUs with 'gres'.")
        if self.slurm is not None and self.queue:
            raise TfrunsError("Slurm has a queue of its own. To return at once, detach the run.")
        if self.executor and self.is_detached:
            raise TfrunsError("An executor lives in this process, so its sweep cannot be detached.")
        device_slots(self.gpus, None)  # raises for a GPU that is not visible
        # A shell's `<(command)` becomes a path such as /dev/fd/63.
        uses = Counter(_DESCRIPTOR.findall(str([(job.command, each) for each in flags])))
        for name in (name for name in uses if Path(name).is_fifo()):
            if self.is_detached:
                raise TfrunsError(f"{name} is a pipe, which ends with this command. Name a file.")
            if len(flags) > 1 and uses[name] > 1:
                raise TfrunsError(
                    f"{name} is a pipe, which the first run would use up. Name a file."
                )


def runner_for(place: Placement, on_start: Callable[[Path], None] | None = None) -> Runner:
    """The runner of a single run. `on_start` gets its directory, if it starts in this process."""
    if place.slurm is not None:
        return _slurm(place)
    if place.is_detached:
        return Background(partial(_execute_in_turn, str(place.notify)), place.slots(), place.queue)
    return Here(partial(execute, echo=place.echo, on_start=on_start), Slots([{}]))


def sweep_runner(place: Placement, slots: Slots, echo: bool, limit: int | None) -> Runner:
    """The runner of a sweep's runs, in the process that has the sweep's loop."""
    if place.slurm is not None:
        return _slurm(place, limit)
    return Pool(partial(execute, echo=echo), slots, place.executor)


def submit(
    run: QueuedRun, place: Placement, on_start: Callable[[Path], None] | None = None
) -> Outcome:
    """Submit a single run. Returns the finished run or, if it is detached, its current state."""
    paths = run.paths
    shown = paths.output.stat().st_size if paths.output.exists() else 0
    # The background process of a detached run sends the message itself.
    notifies_here = place.slurm is not None or not place.is_detached
    with message_about(str(place.notify) * notifies_here, [paths.root]):
        with withdrawn_on_error([run]):
            runner = runner_for(place, on_start)
            futures = runner.submit([run])
        if isinstance(runner, Background):
            follow = f"tfruns output {paths.id} --follow"
            notice(f"Run {paths.id} {runner.state}. To follow it: {follow}")
        if not futures:
            return Outcome(read_run(paths.root))
        with going_on_after_ctrl_c(paths.id):
            if place.echo and not futures[0].done():
                _echo(paths, shown, futures[0])
            outcome = futures[0].result() or Outcome(read_run(last_attempt(paths).root))
    say_where(paths, last_attempt(paths, forget=True))
    if paths.is_hidden and outcome.run.status == "completed":  # an evaluation, now in its run
        shutil.rmtree(paths.root, ignore_errors=True)
    return outcome


@contextlib.contextmanager
def going_on_after_ctrl_c(name: str) -> Iterator[None]:
    """Wrap a wait for Slurm. On Ctrl-C, say that the job goes on, and how to stop it."""
    try:
        yield
    except KeyboardInterrupt:
        notice(f"The job goes on. To stop it: tfruns stop {name}")
        raise


def _slurm(place: Placement, limit: int | None = None) -> Slurm:
    options = {**(place.slurm or {}), **({} if place.wait else {"wait": False})}
    return Slurm(options, str(__package__), limit)


def _execute_in_turn(notify: str, runs: Sequence[QueuedRun], slots: Slots) -> None:
    """The work of a detached `train`'s background process: execute the run once a slot is free."""
    with message_about(notify, [runs[0].run_dir]):
        try:
            Here(execute, slots).submit(runs)
        except TfrunsError as error:
            with contextlib.suppress(OSError, StoreError):  # else it shows as `killed` on exit
                call_off(runs[0].paths, str(error))
            raise


def _echo(paths: RunPaths, shown: int, future: Future[Any]) -> None:
    """Print the output of a run on another machine, from byte `shown`, until the run ends."""
    decoder, is_over = codecs.getincrementaldecoder("utf-8")("replace"), False
    while not is_over:
        is_over = bool(wait([future], _ECHO_SECONDS).done)
        attempt = last_attempt(paths)
        with contextlib.suppress(OSError), attempt.output.open("rb") as output:
            # An attempt that was moved out of its run has only its own part of the output.
            output.seek(shown - (attempt != paths and paths.output.stat().st_size))
            print(decoder.decode(text := output.read()), end="", flush=True)
            shown += len(text)
