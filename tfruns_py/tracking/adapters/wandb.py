"""Weights & Biases: `init`, `log`, `config` and `summary`, in any mode, even disabled."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from tfruns_py.common import flatten, plain
from tfruns_py.display import notice
from tfruns_py.tracking.capture.hooks import Arguments, Hook, Steps, hook, hook_method
from tfruns_py.tracking.capture.inner_runs import begin_inner_run, end_tracked
from tfruns_py.tracking.flags.requested import note_hyperparameters
from tfruns_py.tracking.log import note_labels, note_results, numbers_in, result_name, whole_step
from tfruns_py.tracking.recorder import Recorder

_RUN = "wandb.sdk.wandb_run:Run"
_CONFIG_WRITERS = ("__setattr__", "__setitem__", "persist", "setdefaults", "update")
_LABELS = ("name", "tags", "notes", "group", "project")


class _Tracked:
    """A W&B run, our recorder for it, and the current row of its history."""

    def __init__(self, theirs: Any, ours: Recorder) -> None:
        self.theirs, self.ours = theirs, ours
        #: A disabled run is a stub. Its summary is a dict, to which `log` also writes.
        self.is_disabled = isinstance(theirs.summary, dict)
        self.in_summary: dict[str, float] = {}
        #: W&B's step, and the offset that makes it continue after an earlier attempt of the run.
        self.step = 0
        self.offset: int | None = None
        #: The `step_metric` for each name or glob given to `define_metric`.
        self.axes: dict[str, str] = {}
        #: The last value of each metric, and the row's values whose step is not known yet.
        self.latest: dict[str, float] = {}
        self.waiting: dict[str, float] = {}
        self.in_row: set[str] = set()
        self.written: set[str] = set()
        #: Metrics that were logged several times in one row. W&B keeps the last value.
        self.repeated: set[str] = set()
        #: The names that its config and its summary have given so far.
        self.settings: set[str] = set()
        self.results: set[str] = set()
        self.labels: dict[str, Any] = {}
        self.has_dropped = False

    def log(self, numbers: dict[str, float], step: int | None, commit: bool | None) -> None:
        if sys.modules["wandb"].patched["tensorboard"]:  # then W&B numbers the rows itself
            step = None
        if self.is_disabled:
            self.in_summary.update(numbers)
        if step is not None and step < self.step:
            if self.is_disabled and not self.has_dropped:  # or else W&B says so itself
                notice(
                    f"wandb.log got step {step} after {self.step}. Like W&B, we drop such calls."
                )
            self.has_dropped = True
            return
        if step is not None and step > self.step:
            self.write(is_whole=True)
        if step is not None:
            self.step, self.offset = step, 0
        elif self.offset is None and numbers:
            self.offset = max(self.ours.next_step(name, "wandb") for name in numbers)
        self.latest.update(numbers)
        self.waiting.update(numbers)
        self.repeated |= self.in_row & numbers.keys()
        self.in_row.update(numbers)
        is_whole = step is None if commit is None else commit
        self.write(is_whole)
        self.step += bool(is_whole)

    def write(self, is_whole: bool) -> None:
        """Write each point as soon as its step is known, so that a kill does not lose it."""
        for name in list(self.waiting):
            fits = [pattern for pattern in self.axes if fnmatchcase(name, pattern)]
            axis = self.axes.get(name) or (self.axes[fits[0]] if fits else None)
            if not is_whole and (name in self.repeated or (axis and axis not in self.in_row)):
                continue
            value, step = self.waiting.pop(name, None), self.latest.get(axis or "")
            if value is None or (type(value) is int and name in self.axes.values()):  # no curve
                continue
            at = step if type(step) is int else whole_step(self.step + (self.offset or 0))
            is_again = name in self.written and not axis
            (self.ours.replace_from if is_again else self.ours.scalar)(name, value, at, "wandb")
            self.written.add(name)
        if is_whole:
            self.in_row.clear()
            self.written.clear()

    def note_config(self) -> None:
        values = dict(self.theirs.config)
        before, self.settings = self.settings, set(flatten(plain(values)))
        self._withdraw("hyperparameters", before - self.settings)
        note_hyperparameters(self.ours, values)

    def note_summary(self, key: str, value: Any) -> None:
        """Record a summary value, which replaces all results that were under its key."""
        numbers = numbers_in({key: value})
        replaced = {name for name in self.results if f"{name}.".startswith(f"{key}.")}
        self.results = self.results - replaced | numbers.keys()
        self._withdraw("evaluation", set(map(result_name, replaced - numbers.keys())))
        note_results(self.ours, numbers)

    def note_labels(self, given: Mapping[str, Any] | None = None) -> None:
        """Record the name, tags and notes. A disabled run invents them, so then use `given`."""
        found = given if self.is_disabled else {n: getattr(self.theirs, n) for n in _LABELS}
        labels = {name: found[name] for name in _LABELS if found and found[name]}
        if labels and labels != self.labels:
            self.labels = dict(labels)
            note_labels(self.ours, labels.pop("name", None), labels.pop("tags", ()), labels)

    def finish(self) -> None:
        if [_tracked.pop(key) for key, each in list(_tracked.items()) if each is self]:
            self.write(is_whole=True)
            self.note_labels()
            numbers = numbers_in(self.theirs.summary) if self.is_disabled else {}
            own = {n: v for n, v in numbers.items() if repr(v) != repr(self.in_summary.get(n))}
            note_results(self.ours, own)

    def _withdraw(self, kind: str, names: set[str]) -> None:
        if names:
            self.ours.note("withdrawn", dict.fromkeys(names, kind))


#: By the `id` of each W&B run object, and also of its config and of its summary.
_tracked: dict[int, _Tracked] = {}


def _track(theirs: Any, ours: Recorder) -> _Tracked:
    tracked = _Tracked(theirs, ours)
    _tracked.update({id(each): tracked for each in (theirs, theirs.config, theirs.summary)})
    ours.at_exit(lambda _: tracked.finish())
    return tracked


def _state_of(run: Recorder, theirs: Any) -> _Tracked:
    """Find a W&B run's state. One that began in another process or earlier joins `run`."""
    tracked = _tracked.get(id(theirs))
    return tracked if tracked and tracked.ours.whole is run.whole else _track(theirs, run)


@hook("metrics", "wandb:init")
def _init(run: Recorder, call: Arguments) -> Steps:
    theirs = yield
    if id(theirs) not in _tracked:  # `init` may also return the run that is already open
        ours = begin_inner_run(run.left_for or run, "wandb", name=call["name"], identity=theirs.id)
        if _track(theirs, ours).is_disabled:
            _hook_disabled_run(theirs)
    _state_of(run, theirs).note_config()
    _state_of(run, theirs).note_labels(call)


def _hook_disabled_run(theirs: Any) -> None:
    """Hook a disabled run's own methods and `wandb.log`, since its class differs by version."""
    wandb = sys.modules["wandb"]

    def replace(name: str, function: Hook, *parameters: str) -> None:
        def named(run: Recorder, call: Arguments) -> Steps | None:
            given = dict(zip(parameters, call["args"]), **call["kwargs"])
            return function(run, {**given, "self": theirs})

        hook_method("metrics", theirs, name, named)
        if wandb.run is theirs and name != "finish":
            setattr(wandb, name, getattr(theirs, name))

    replace("log", _log, "data", "step", "commit")
    replace("define_metric", _define_metric, "name", "step_metric")
    replace("finish", _finish, "exit_code")


@hook("metrics", f"{_RUN}.log", after="wandb")
def _log(run: Recorder, call: Arguments) -> Steps:
    yield
    _state_of(run, call["self"]).log(numbers_in(call["data"]), call.get("step"), call.get("commit"))


@hook("metrics", f"{_RUN}.define_metric", after="wandb")
def _define_metric(run: Recorder, call: Arguments) -> Steps:
    yield
    if axis := call.get("step_metric"):
        _state_of(run, call["self"]).axes[call["name"]] = str(getattr(axis, "name", axis))


@hook("metrics", *(f"wandb.sdk.wandb_config:Config.{name}" for name in _CONFIG_WRITERS))
def _config(run: Recorder, call: Arguments) -> Steps:
    yield
    if tracked := _tracked.get(id(call["self"])):
        tracked.note_config()


# No public name sees a nested value being set, or a key being deleted.
@hook("metrics", "wandb.sdk.wandb_summary:Summary._update", after="wandb")
def _summary(run: Recorder, call: Arguments) -> Steps:
    yield
    if tracked := _tracked.get(id(call["self"])):
        for item in (*call["record"].update, *call["record"].remove):
            tracked.note_summary(".".join(map(str, item.key)), item.value)


@hook("metrics", f"{_RUN}.finish", f"{_RUN}.__exit__", after="wandb")
def _finish(run: Recorder, call: Arguments) -> None:
    if tracked := _tracked.get(id(call["self"])):
        tracked.finish()
        has_failed = call.get("exit_code") or call.get("exc_type")
        end_tracked(tracked.ours, "failed" if has_failed else "completed")
