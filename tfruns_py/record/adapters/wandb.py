"""Weights & Biases: `init`, `log`, `config` and `summary`, in any mode, even disabled."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from tfruns_py.record.capture import Arguments, Steps, begin_part, hook
from tfruns_py.record.recorder import Recorder
from tfruns_py.record.reported import (
    end_tracked,
    note_points,
    note_results,
    note_settings,
    numbers_in,
)

_DISABLED = "wandb.sdk.lib.noop_run:NoopRun"
_CONFIG_WRITERS = ("__setattr__", "__setitem__", "setdefaults", "update")


class _Tracked:
    """One of W&B's runs: where we record it, and the row of its history that is being filled."""

    def __init__(self, theirs: Any, part: Recorder) -> None:
        self.theirs, self.part = theirs, part
        self.step: int | None = None
        #: By each pattern of `define_metric`, the metric that is the step of those that fit it.
        self.axes: dict[str, str] = {}
        #: The last value of each metric, and the row's values whose step is still to come.
        self.latest: dict[str, float] = {}
        self.waiting: dict[str, float] = {}
        self.in_row: set[str] = set()

    def log(self, numbers: dict[str, float], step: int | None, commit: bool | None) -> None:
        if self.step is None:  # after what an earlier attempt of the run logged
            self.step = max((self.part.next_step(name, "wandb") for name in numbers), default=None)
        if step is not None and step != self.step:
            self.write(is_whole=True)
            self.step = step
        self.latest.update(numbers)
        self.waiting.update(numbers)
        self.in_row.update(numbers)
        is_whole = step is None if commit is None else commit
        self.write(is_whole)
        if is_whole:
            self.step = (self.step or 0) + 1

    def write(self, is_whole: bool) -> None:
        """Write each point as soon as its step is known, so that a kill loses none of those."""
        for name in list(self.waiting):
            fits = [pattern for pattern in self.axes if fnmatchcase(name, pattern)]
            axis = self.axes.get(name) or (self.axes[fits[0]] if fits else None)
            if axis and axis not in self.in_row and not is_whole:
                continue
            value, step = self.waiting.pop(name, None), self.latest.get(axis or "")
            if not (type(value) is int and name in self.axes.values()):  # which is no curve
                at = step if type(step) is int else self.step
                note_points(self.part, "wandb", {name: value}, at)
        if is_whole:
            self.in_row.clear()

    def finish(self) -> None:
        if [_tracked.pop(key) for key, each in list(_tracked.items()) if each is self]:
            self._flush()

    def _flush(self) -> None:
        self.write(is_whole=True)
        if isinstance(self.theirs.summary, dict):  # a disabled run's, which `log` writes to as well
            numbers = numbers_in(self.theirs.summary)
            own = {n: v for n, v in numbers.items() if repr(v) != repr(self.latest.get(n))}
            note_results(self.part, own)


#: By the `id` of each of W&B's run objects, and of its config and its summary.
_tracked: dict[int, _Tracked] = {}


def _track(theirs: Any, part: Recorder) -> _Tracked:
    tracked = _Tracked(theirs, part)
    _tracked.update({id(each): tracked for each in (theirs, theirs.config, theirs.summary)})
    part.at_exit(lambda _: tracked.finish())
    return tracked


def _of(run: Recorder, theirs: Any) -> _Tracked:
    """A run that was begun in another process, or before this run of ours, counts as this one."""
    tracked = _tracked.get(id(theirs))
    return tracked if tracked and tracked.part.whole is run.whole else _track(theirs, run)


@hook("metrics", "wandb:init")
def _init(run: Recorder, call: Arguments) -> Steps:
    theirs = yield
    if id(theirs) not in _tracked:  # or else it is the open run again
        part = begin_part(run.left_for or run, "wandb", name=call["name"], identity=theirs.id)
        _track(theirs, part)
    note_settings(_of(run, theirs).part, dict(theirs.config))


@hook("metrics", "wandb:Run.log")
@hook("metrics", f"{_DISABLED}.log", after="wandb")
def _log(run: Recorder, call: Arguments) -> Steps:
    yield
    given = _named(call, "step", "commit")
    _of(run, call["self"]).log(numbers_in(call["data"]), given.get("step"), given.get("commit"))


@hook("metrics", "wandb:Run.define_metric")
@hook("metrics", f"{_DISABLED}.define_metric", after="wandb")
def _define_metric(run: Recorder, call: Arguments) -> Steps:
    yield
    given = _named(call, "name", "step_metric")
    if axis := given.get("step_metric"):
        _of(run, call["self"]).axes[given["name"]] = getattr(axis, "name", axis)


@hook("metrics", *(f"wandb.sdk.wandb_config:Config.{name}" for name in _CONFIG_WRITERS))
def _config(run: Recorder, call: Arguments) -> Steps:
    yield
    if tracked := _tracked.get(id(call["self"])):
        note_settings(tracked.part, dict(call["self"]))


@hook("metrics", "wandb.sdk.wandb_summary:SummaryDict.update")
def _summary(run: Recorder, call: Arguments) -> Steps:
    yield
    if tracked := _tracked.get(id(call["self"])):
        note_results(tracked.part, call["d"])


@hook("metrics", "wandb:Run.finish", "wandb:Run.__exit__")
@hook("metrics", f"{_DISABLED}.finish", after="wandb")
def _finish(run: Recorder, call: Arguments) -> None:
    if tracked := _tracked.get(id(call["self"])):
        tracked.finish()
        has_failed = _named(call, "exit_code").get("exit_code") or call.get("exc_type")
        end_tracked(tracked.part, "failed" if has_failed else "completed")


def _named(call: Arguments, *names: str) -> Mapping[str, Any]:
    """The arguments by name. A disabled run's methods take them as `*args` and `**kwargs`."""
    return {**call, **dict(zip(names, call.get("args", ()))), **call.get("kwargs", {})}
