"""What every runner gets, and the one thing that it must do."""

import contextlib
import json
import os
import signal
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from tfruns_py.common import RunPaths
from tfruns_py.errors import StoreError
from tfruns_py.rundir import load_record, save_heartbeat, save_record
from tfruns_py.store import Store, store_of

#: The signals that ask for a stop, and those that a scheduler sends ahead of a job's time limit.
STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
WARNING_SIGNALS = [s for s in signal.Signals if s.name in ("SIGUSR1", "SIGUSR2")]
#: Those that a launcher passes on to its script.
RELAYED_SIGNALS = STOP_SIGNALS + WARNING_SIGNALS + [s for s in signal.Signals if "QUIT" in s.name]


@dataclass(frozen=True)
class QueuedRun:
    """A run that has been prepared. Its directory has all that it needs, but for its secrets."""

    run_dir: Path
    #: Tells this job from a later one, should the run be called off and then resumed.
    token: str
    secrets: str = field(repr=False)

    @property
    def paths(self) -> RunPaths:
        return RunPaths(self.run_dir)

    @property
    def is_waiting(self) -> bool:
        """Whether it is yet to be started, and has not been called off or cleaned away."""
        with contextlib.suppress(OSError, ValueError):
            return bool(json.loads(self.paths.job.read_bytes())["token"] == self.token)
        return False


class Runner(Protocol):
    def submit(self, runs: Sequence[QueuedRun]) -> list[Future[Any]]:
        """See to it that each run is executed, or raise.

        It returns a future for each, or none at all if this process is not to wait for them. A
        future's result is what `execute` returned, or None where that cannot come back.
        """


def unawaited_in(store: Store) -> Path:
    """A folder with an empty file for each run that this user has sent off and not waited for."""
    return store.work / f"unawaited.{os.getuid() if os.name == 'posix' else ''}"


def hand_over(
    runs: Sequence[QueuedRun], starters: Sequence[dict[str, Any]], is_awaited: bool = False
) -> None:
    """Record what is to start each run in this process's place, as fields of its record."""
    for run in () if is_awaited else runs:
        (notes := unawaited_in(store_of(run.run_dir))).mkdir(parents=True, exist_ok=True)
        (notes / run.paths.id).touch()
    for run, starter in zip(runs, starters, strict=True):
        if run.is_waiting:
            save_heartbeat(run.paths)  # an older answer from Slurm would not know its job
            save_record(run.paths, replace(load_record(run.paths), **starter))
    with contextlib.suppress(StoreError):  # then they are sent later
        for run in runs:
            store_of(run.run_dir).publish(run.run_dir)
