"""The `Runner` protocol, the `QueuedRun` that it is given, and what all runners share."""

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
#: The signals that a launcher passes on to its script.
RELAYED_SIGNALS = STOP_SIGNALS + WARNING_SIGNALS + [s for s in signal.Signals if "QUIT" in s.name]


@dataclass(frozen=True)
class QueuedRun:
    """A prepared run. Its directory has everything that it needs, except for its secrets."""

    run_dir: Path
    #: Distinguishes this job from a later one, if the run is called off and then resumed.
    token: str
    secrets: str = field(repr=False)

    @property
    def paths(self) -> RunPaths:
        return RunPaths(self.run_dir)

    @property
    def is_waiting(self) -> bool:
        """Whether the run has not been started, called off or archived yet."""
        with contextlib.suppress(OSError, ValueError):
            return bool(json.loads(self.paths.job.read_bytes())["token"] == self.token)
        return False


class Runner(Protocol):
    def submit(self, runs: Sequence[QueuedRun]) -> list[Future[Any]]:
        """Arrange for each run to be executed, or raise.

        Returns a future for each run, or no futures if this process should not wait. A future's
        result is what `execute` returned, or None if the run was executed out of reach, as on
        Slurm.
        """


def unawaited_in(store: Store) -> Path:
    """The folder with an empty file for each of this user's detached runs not yet waited for."""
    return store.work / f"unawaited.{os.getuid() if os.name == 'posix' else ''}"


def hand_over(
    runs: Sequence[QueuedRun], starters: Sequence[dict[str, Any]], is_awaited: bool = False
) -> None:
    """Record which process or Slurm job will start each run. `starters` are fields of `Record`."""
    for run in () if is_awaited else runs:
        (notes := unawaited_in(store_of(run.run_dir))).mkdir(parents=True, exist_ok=True)
        (notes / run.paths.id).touch()
    for run, starter in zip(runs, starters, strict=True):
        if run.is_waiting:
            save_heartbeat(run.paths)  # a cached answer from Slurm would not list its job
            save_record(run.paths, replace(load_record(run.paths), **starter))
    with contextlib.suppress(StoreError):  # they are uploaded later
        for run in runs:
            store_of(run.run_dir).publish(run.run_dir)
