"""PyTorch's optimizers, as the properties `optimizer` and `learning_rate`.

Those that have taken a step count or, until one has, all that were made. Where their kinds or the
rates of their parameter groups differ, the property is a list.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Optional

from tfruns_py.tracking.capture import Arguments, Steps, hook
from tfruns_py.tracking.recorder import Recorder, current
from tfruns_py.tracking.reported import numbers_in

_MOST_LISTED = 10
_Rates = list[Optional[float]]
#: By its `id`, the rates that each optimizer was made with, until its first step.
_unused: dict[int, _Rates] = {}


@hook("flags", "torch.optim:Optimizer.__init__")
def _made(run: Recorder, call: Arguments) -> Steps:
    yield
    optimizer = call["self"]
    _unused[id(optimizer)] = _rates(optimizer)
    _note(run, "made", optimizer, _rates(optimizer))
    _watch_steps()


@functools.cache
def _watch_steps() -> None:
    """By PyTorch's hook for all optimizers, which leaves nothing on one that may be pickled."""
    is_compiling = getattr(sys.modules.get("torch.compiler"), "is_compiling", None)

    def before_step(optimizer: Any, *_: Any) -> None:
        if is_compiling and not is_compiling() and id(optimizer) in _unused:
            _first_step(optimizer, _unused.pop(id(optimizer)))

    if is_compiling:
        sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(before_step)


def _first_step(optimizer: Any, made: _Rates) -> None:
    if (run := current()) and run.captures("flags"):
        with run.guard("the optimizer"):
            # A rate that was set by hand since is an override or a warm-up, and nothing says which.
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
