"""Hugging Face's `Trainer`, whatever it reports to, and the files of its tokenizers."""

from __future__ import annotations

import os
import re
from typing import Any

from tfruns_py.tracking.capture.files import note_written
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.flags.requested import note_hyperparameters
from tfruns_py.tracking.log import note_points
from tfruns_py.tracking.recorder import Recorder, current

# Hooking this sees every trainer's events, and adds no callback to its lists or checkpoints.
_EVENTS = "transformers.trainer_callback:CallbackHandler"


@hook("flags", f"{_EVENTS}.on_train_begin", f"{_EVENTS}.on_evaluate", f"{_EVENTS}.on_predict")
def _arguments(run: Recorder, call: Arguments) -> Steps:
    yield  # since a tracker's callback may start another run of the script
    run = current() or run
    if run.memory.get("trainer_state") is not call["state"]:  # each `train` has a new one
        run.memory["trainer_state"] = call["state"]
        note_hyperparameters(run, call["args"].to_dict())


@hook("metrics", f"{_EVENTS}.on_log")
def _log(run: Recorder, call: Arguments) -> Steps:
    """Record the logs from before and after the callbacks, which may add, remove or raise."""
    logs = dict(call["logs"])
    run.memory.setdefault("handed on", {}).update(
        {name: value for name, value in logs.items() if _tag(name).startswith("train/")}
    )
    try:
        yield
    finally:
        run = current() or run
        with run.guard("the Trainer's metrics"):
            logs.update(call["logs"])
            _note(run, call["state"], {_tag(name): value for name, value in logs.items()})


@hook("metrics", f"{_EVENTS}.on_predict")
def _predict(run: Recorder, call: Arguments) -> None:
    metrics = call["metrics"].items()
    _note(run, call["state"], {name.replace("_", "/", 1): value for name, value in metrics})


@hook("files", "transformers.tokenization_utils_base:PreTrainedTokenizerBase.save_pretrained")
def _tokenizer(run: Recorder, call: Arguments) -> Steps:
    """A fast tokenizer is written by native code."""
    if call["self"].is_fast:
        name = "-".join(filter(None, [call["filename_prefix"], "tokenizer.json"]))
        note_written(run, os.path.join(call["save_directory"], name))
    for file in (yield) or ():
        if file and os.path.isfile(file) and not os.path.islink(file):
            note_written(run, file, "update")


def _note(run: Recorder, state: Any, metrics: dict[str, Any]) -> None:
    if state.is_world_process_zero:
        note_points(run, "transformers", metrics, state.global_step)


def _tag(name: str) -> str:
    """The name that the TensorBoard callback gives, so that `report_to` changes no column."""
    split = re.match(r"(eval|test)_(.*)", name)
    return f"{split[1]}/{split[2]}" if split else f"train/{name}"
