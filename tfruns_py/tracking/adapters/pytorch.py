"""PyTorch: the profiler, optimizers and `torch.distributed`.

Optimizers give the properties `optimizer` and `learning_rate`. Once any optimizer has taken a step,
only those that have stepped count. If classes or rates differ, the property is a list.
`SummaryWriter` is hooked in `tensorboard.py`, and `torch.save` in `native_files.py`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import Any, Optional

from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.capture.logs import move_logs
from tfruns_py.tracking.log import numbers_in
from tfruns_py.tracking.ownership import loaded_code
from tfruns_py.tracking.processes import RANK_VARIABLE, rank
from tfruns_py.tracking.recorder import Recorder, current, describe_error

_MOST_LISTED = 10
_Rates = list[Optional[float]]
#: The initial learning rates of each optimizer that has not stepped yet, by its `id`.
_unused: dict[int, _Rates] = {}

_INIT = "torch.distributed.distributed_c10d:init_process_group"


@hook("logs", "torch.profiler:tensorboard_trace_handler")
def _profile(run: Recorder, call: Arguments) -> None:
    call["dir_name"] = move_logs(run, call["dir_name"])


# Optimizers


@hook("flags", "torch.optim:Optimizer.__init__")
def _made(run: Recorder, call: Arguments) -> Steps:
    yield
    optimizer = call["self"]
    _unused[id(optimizer)] = _rates(optimizer)
    _note(run, "made", optimizer, _rates(optimizer))
    _watch_steps()


@functools.cache
def _watch_steps() -> None:
    """Use PyTorch's global step hook, since a hook on an optimizer would be pickled with it."""
    is_compiling = getattr(sys.modules.get("torch.compiler"), "is_compiling", None)

    def before_step(optimizer: Any, *_: Any) -> None:
        if is_compiling and not is_compiling() and id(optimizer) in _unused:
            _first_step(optimizer, _unused.pop(id(optimizer)))

    if is_compiling:
        sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(before_step)


def _first_step(optimizer: Any, made: _Rates) -> None:
    if (run := current()) and run.captures("flags"):
        with run.guard("the optimizer"):
            # A rate changed by hand may be an override or a warm-up. We cannot tell, so omit it.
            rates = _rates(optimizer)
            _note(run, "stepped", optimizer, rates if rates[: len(made)] == made else [None])


def _rates(optimizer: Any) -> _Rates:
    """Each group's rate, before any scheduler scales it."""
    rates = (group.get("initial_lr", group.get("lr")) for group in optimizer.param_groups)
    return [numbers_in({"lr": rate}).get("lr") for rate in rates]


def _note(run: Recorder, stage: str, optimizer: Any, rates: _Rates) -> None:
    holder = run.whole if getattr(run, "is_tentative", False) else run
    stages = holder.memory.setdefault("optimizers", {})
    before = stages.get(stage, {})
    stages[stage] = {
        name: list(dict.fromkeys([*before.get(name, ()), *values]))[: _MOST_LISTED + 1]
        for name, values in (("optimizer", [type(optimizer).__name__]), ("learning_rate", rates))
    }
    if stages[stage] != before and (stage == "stepped" or "stepped" not in stages):
        known = {n: v for n, v in stages[stage].items() if None not in v and len(v) <= _MOST_LISTED}
        run.note("optimizers", {n: v if len(v) > 1 else v[0] for n, v in known.items()})


# Distributed jobs, whose ranks may not be in any environment variable


@hook("logs", _INIT)
@hook("metrics", _INIT)
def _joined(run: Recorder, call: Arguments) -> Steps:
    yield
    group = sys.modules["torch.distributed"]
    if group.get_world_size() > 1:
        _switch_rank(run, group.get_rank())


@hook("metrics", "torch.multiprocessing.spawn:_wrap", after="torch")
def _spawned(run: Recorder, call: Arguments) -> None:
    """Set a spawned process's rank early, since it may log before it joins the process group."""
    function = call["fn"]
    if "init_process_group" in loaded_code(run):
        _switch_rank(run, rank() or call["i"])

    def tracked(*args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:  # which PyTorch catches, and hands to the parent as text
            with run.guard("the error"):
                run.whole.note("error", {**describe_error(error), "is_rank": True})
            raise

    call["fn"] = tracked


def _switch_rank(run: Recorder, number: int) -> None:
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
            # The old writer is not closed: its thread is gone after a fork, and it is idle.
            type(call["self"]).__init__(**{**call, folder: str(moved)})
