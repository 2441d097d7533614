"""MLflow's runs, metrics and parameters. Its fluent calls and autologging go through its client."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from tfruns_py.common import Untyped
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.capture.inner_runs import begin_inner_run, end_tracked
from tfruns_py.tracking.flags.requested import note_hyperparameters
from tfruns_py.tracking.log import note_labels, note_points
from tfruns_py.tracking.recorder import Recorder

_CLIENT = "mlflow:MlflowClient"
_NAME = "mlflow.runName"
_STATUSES = {"FAILED": "failed", "KILLED": "interrupted"}
#: The current fluent call's arguments. The client gets 0 for no step, and parameters as text.
_fluent: ContextVar[Mapping[str, Any]] = ContextVar("mlflow")


@hook("metrics", "mlflow:start_run", f"{_CLIENT}.create_run")
def _begin(run: Recorder, call: Arguments) -> Steps:
    theirs = yield
    is_nested, run_id = "mlflow.parentRunId" in theirs.data.tags, theirs.info.run_id
    inner = begin_inner_run(
        run, "mlflow", name=call["run_name"], identity=run_id, is_certain=is_nested
    )
    _inner_runs(run)[run_id] = inner
    _note_tags(inner, {_NAME: call["run_name"], **(call["tags"] or {})})


@hook("metrics", f"{_CLIENT}.set_terminated")
def _end(run: Recorder, call: Arguments) -> None:
    if inner := _inner_runs(run).get(call["run_id"]):
        end_tracked(inner, _STATUSES.get(call["status"], "completed"))


@hook("metrics", "mlflow:log_metric", "mlflow:log_metrics", "mlflow:log_params")
def _fluent_call(run: Recorder, call: Arguments) -> Steps:
    token = _fluent.set(call)
    try:
        yield
    finally:
        _fluent.reset(token)


@hook("metrics", f"{_CLIENT}.log_metric")
def _metric(run: Recorder, call: Arguments) -> Steps:
    yield
    _note_metric(_run_of(run, call), call["key"], call["value"], call["step"])


@hook("metrics", f"{_CLIENT}.log_param")
def _parameter(run: Recorder, call: Arguments) -> Steps:
    yield
    note_hyperparameters(_run_of(run, call), {call["key"]: call["value"]})


@hook("metrics", f"{_CLIENT}.set_tag")
def _tag(run: Recorder, call: Arguments) -> Steps:
    yield
    _note_tags(_run_of(run, call), {call["key"]: call["value"]})


@hook("metrics", f"{_CLIENT}.log_batch")
def _batch(run: Recorder, call: Arguments) -> Steps:
    yield
    inner = _run_of(run, call)
    # A metric comes once for each model that it is linked to.
    for (name, step), value in {(m.key, m.step): m.value for m in call["metrics"]}.items():
        _note_metric(inner, name, value, step)
    if texts := {each.key: Untyped(str(each.value)) for each in call["params"]}:
        note_hyperparameters(inner, _fluent.get({}).get("params", texts))
    _note_tags(inner, {each.key: each.value for each in call["tags"]})


def _note_tags(inner: Recorder, tags: Mapping[str, Any]) -> None:
    own = {name: str(value) for name, value in tags.items() if not name.startswith("mlflow.")}
    note_labels(inner, tags.get(_NAME), (), own)


def _note_metric(inner: Recorder, name: str, value: Any, step: int | None) -> None:
    if not name.startswith("system/"):  # MLflow's own samples of the machine
        value = float(value) if isinstance(value, str) else value
        note_points(inner, "mlflow", {name: value}, _fluent.get({}).get("step", step))


def _inner_runs(run: Recorder) -> dict[str, Recorder]:
    runs: dict[str, Recorder] = run.whole.memory.setdefault("mlflow runs", {})
    return runs


def _run_of(run: Recorder, call: Arguments) -> Recorder:
    return _inner_runs(run).get(call["run_id"], run)
