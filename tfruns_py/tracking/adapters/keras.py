"""Keras, on any backend: `fit`, `evaluate` and the TensorBoard callback."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfruns_py.common import number
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.capture.logs import bring_embeddings, move_logs
from tfruns_py.tracking.log import numbers_in
from tfruns_py.tracking.recorder import Recorder

LONGEST_SUMMARY = 20_000
_DEFAULT_BATCH_SIZE = 32


@hook("logs", "keras:callbacks.TensorBoard.set_model")
def _tensorboard(run: Recorder, call: Arguments) -> Steps:
    """Move the callback's folders into the run. The script goes on seeing its own `log_dir`."""
    callback, named = call["self"], call["self"].log_dir
    if callback.embeddings_freq:
        bring_embeddings(run, named, config_is_moved=True)
    callback.log_dir = move_logs(run, named)
    try:
        yield
    finally:
        callback.log_dir = named


@hook("keras", "keras:Model.fit")
def _fit(run: Recorder, call: Arguments) -> Steps:
    progress = run.memory.setdefault("keras", _Progress())
    model, offset = call["self"], None
    replaced: set[str] = set()
    planned = {} if progress.next_step else {"epochs": call["epochs"]}
    run.note("properties", {**_settings(model, call), **planned})

    def on_epoch_begin(epoch: int, logs: object = None) -> None:
        """Work out the step offset. `BackupAndRestore` may change the first epoch until now."""
        nonlocal offset
        if offset is not None:
            return
        if not (progress.is_unfinished and epoch):  # otherwise a failed fit is resuming
            progress.offset = max(0, progress.next_step - epoch)
        offset, progress.is_unfinished = progress.offset, True
        replaced.update(progress.curves if offset + epoch < progress.next_step else ())
        run.note("properties", {"epochs": offset + call["epochs"]})

    def on_epoch_end(epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        step = (offset or 0) + epoch
        progress.next_step = step + 1
        for name, value in numbers_in(logs).items():
            if name in replaced:
                replaced.remove(name)
                run.replace_from(name, value, step)
            elif name in progress.curves or not run.has_curve(name):  # or the script logs it itself
                progress.curves.add(name)
                run.scalar(name, value, step)
        run.note("properties", {"epochs_completed": progress.next_step})
        if model is not progress.summarized:  # some models are built only by their first step
            progress.summarized = model
            run.note("properties", {"model": _summary(model)})

    progress.fits_under_way += 1
    try:
        with _listening(run, call, on_epoch_begin, on_epoch_end):
            yield
        progress.is_unfinished = False
    finally:
        progress.fits_under_way -= 1
        progress.summarized = None


@hook("keras", "keras:Model.evaluate")
def _evaluate(run: Recorder, call: Arguments) -> Steps:
    def on_test_end(logs: Mapping[str, Any] | None = None) -> None:
        run.note("evaluation", numbers_in(logs))

    if not run.memory.setdefault("keras", _Progress()).fits_under_way:
        with _listening(run, call, on_test_end):
            yield


class _Progress:
    """What carries over from one `fit` to the next."""

    def __init__(self) -> None:
        self.next_step = 0
        #: The step of the last fit's epoch 0, and whether that fit has not returned.
        self.offset = 0
        self.is_unfinished = False
        self.fits_under_way = 0
        self.curves: set[str] = set()
        self.summarized: object = None


@contextlib.contextmanager
def _listening(run: Recorder, call: Arguments, *methods: Callable[..., None]) -> Iterator[None]:
    """Add a callback. It has no per-batch method, which would make Keras wait for each step."""
    callbacks, given = sys.modules["keras"].callbacks, call["callbacks"]
    ours = callbacks.Callback()
    for method in methods:
        setattr(ours, method.__name__, run.guard("Keras' metrics")(method))
    if isinstance(given, callbacks.CallbackList):
        given.append(ours)
        try:
            yield
        finally:
            given.callbacks.remove(ours)
    else:
        theirs = given if isinstance(given, (list, tuple)) else [given] if given else []
        call["callbacks"] = [*theirs, ours]
        yield


def _settings(model: Any, call: Arguments) -> dict[str, Any]:
    """The run's properties that come from `fit`, named as in R's tfruns."""
    data, optimizer = call["x"], getattr(model, "optimizer", None)
    is_array = hasattr(data, "shape") or isinstance(data, (dict, list, tuple))
    default_size = _DEFAULT_BATCH_SIZE if is_array and not call["steps_per_epoch"] else None
    rate = getattr(optimizer, "learning_rate", None)
    rate = getattr(rate, "value", rate)
    found = {
        "optimizer": optimizer and type(getattr(optimizer, "inner_optimizer", optimizer)).__name__,
        "learning_rate": None if rate is None else float(f"{number(rate):.7g}"),
        "loss_function": _loss_name(getattr(model, "loss", None)),
        "batch_size": getattr(data, "batch_size", None) or call["batch_size"] or default_size,
    }
    return {name: value for name, value in found.items() if value is not None}


def _loss_name(loss: Any) -> Any:
    if isinstance(loss, Mapping):
        loss = list(loss.values())
    if isinstance(loss, (list, tuple)):
        return [_loss_name(each) for each in loss]
    return getattr(loss, "name", loss)


def _summary(model: Any) -> str:
    pieces: list[str] = []
    model.summary(print_fn=lambda text, **_: pieces.append(text))
    text, half = "\n".join(pieces).rstrip(), LONGEST_SUMMARY // 2
    return text if len(text) <= LONGEST_SUMMARY else f"{text[:half]}\n...\n{text[-half:]}"
