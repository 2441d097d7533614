"""`torch.distributed`, whose processes may have their ranks in no environment variable."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from tfruns_py.tracking.capture import Arguments, Steps, hook
from tfruns_py.tracking.ranks import RANK_VARIABLE, rank
from tfruns_py.tracking.recorder import Recorder, describe_error

_INIT = "torch.distributed.distributed_c10d:init_process_group"


@hook("logs", _INIT)
@hook("metrics", _INIT)
def _joined(run: Recorder, call: Arguments) -> Steps:
    yield
    group = sys.modules["torch.distributed"]
    if group.get_world_size() > 1:
        _become(run, group.get_rank())


@hook("metrics", "torch.multiprocessing.spawn:_wrap", after="torch")
def _spawned(run: Recorder, call: Arguments) -> None:
    """A process that is going to join a group may begin to log before it does."""
    function, files = call["fn"], list(run.whole.memory.get("loaded", {}).values())
    if any(file.is_file() and b"init_process_group" in file.read_bytes() for file in files):
        _become(run, rank() or call["i"])

    def tracked(*args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:  # which PyTorch catches, and hands to the parent as text
            with run.guard("the error"):
                run.whole.note("error", {**describe_error(error), "is_rank": True})
            raise

    call["fn"] = tracked


def _become(run: Recorder, number: int) -> None:
    """Log as this rank from now on, also through the writers that are open already."""
    is_new, before = number != rank(), run.log_folder() if run.whole.memory.get("writers") else None
    if number and not rank() and run.whole.program and run.whole.program.is_begun_here:
        run.whole.note("part", {"rank": number})
    os.environ[RANK_VARIABLE] = str(number)
    if not is_new:
        return
    for each in (run, run.whole):
        each.close_events()
    for call, folder in run.whole.memory.pop("writers", ()) if before else ():
        with contextlib.suppress(ValueError):  # the script logs to `run_dir()` by itself
            moved = run.log_folder() / Path(call[folder]).relative_to(before or "")
            # Not closed, since after a fork its thread is gone. It has nothing more to write.
            type(call["self"]).__init__(**{**call, folder: str(moved)})
