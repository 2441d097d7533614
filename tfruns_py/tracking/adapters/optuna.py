"""Optuna. Each trial is a run of its own, with its parameters as flags and its value as result."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

from tfruns_py.common import OWN_STUDY, number
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.capture.inner_runs import InnerRun, begin_inner_run
from tfruns_py.tracking.recorder import Recorder, leave, status_of

_STATUSES = {"COMPLETE": "completed", "PRUNED": "pruned"}


@hook("flags", "optuna:Study.ask")
def _ask(run: Recorder, call: Arguments) -> Steps:
    trial = yield
    if call["self"].study_name == OWN_STUDY:
        return
    inner = begin_inner_run(run, "optuna", name=f"trial {trial.number}", is_certain=True)
    _trials(run, call["self"])[trial.number] = inner
    inner.note_flags(trial.params)
    if isinstance(run, InnerRun) and run.kind == "optuna" and run.thread == inner.thread:
        for each in (run, inner):  # asked for in a batch, so we cannot tell which is being trained
            leave(each, each.outer)


@hook("flags", *(f"optuna:Trial.suggest_{kind}" for kind in ("categorical", "float", "int")))
def _suggest(run: Recorder, call: Arguments) -> Steps:
    value = yield
    if inner := _trials(run, call["self"].study).get(call["self"].number):
        inner.note_flags({call["name"]: value})


@hook("flags", "optuna:Trial.report")
def _report(run: Recorder, call: Arguments) -> Steps:
    yield
    if inner := _trials(run, call["self"].study).get(call["self"].number):
        inner.scalar("value", number(call["value"]), int(call["step"]))


@hook("flags", "optuna:Study.tell")
def _tell(run: Recorder, call: Arguments) -> Steps:
    trial = yield
    _end(run, call["self"], trial.number, _STATUSES.get(trial.state.name, "failed"), trial.values)


@hook("flags", "optuna:Study.optimize")
def _optimize(run: Recorder, call: Arguments) -> None:
    study, objective = call["self"], call["func"]

    @functools.wraps(objective, updated=())
    def tracked(trial: Any) -> Any:
        try:
            result = objective(trial)
        except BaseException as error:
            with run.guard("a trial"):
                if isinstance(error, sys.modules["optuna"].TrialPruned):
                    _end(run, study, trial.number, "pruned")
                _end(run, study, trial.number, status_of(error), error=error)
            raise
        with run.guard("a trial"):
            values = result if isinstance(result, Sequence) else [result]
            is_valid = all(hasattr(value, "__float__") and value == value for value in values)
            _end(run, study, trial.number, "completed" if is_valid else "failed", values)
        return result

    call["func"] = tracked


def _end(
    run: Recorder,
    study: Any,
    trial: int,
    status: str,
    values: Sequence[Any] | None = None,
    error: BaseException | None = None,
) -> None:
    if inner := _trials(run, study).pop(trial, None):
        if status == "completed" and values:
            names = ["value"] if len(values) == 1 else [f"value_{n}" for n in range(len(values))]
            names = getattr(study, "metric_names", None) or names  # new in Optuna 3.2
            inner.note("evaluation", dict(zip(names, map(number, values))))
        inner.end(status, error)


def _trials(run: Recorder, study: Any) -> dict[int, InnerRun]:
    """The open trials of a study, by number."""
    trials: dict[int, InnerRun] = run.whole.memory.setdefault(f"optuna {study.study_name}", {})
    return trials
