"""Lightning's hyperparameters. Its events go through PyTorch's writer, or tensorboardX's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfruns_py.record.capture import Arguments, hook
from tfruns_py.record.flags import note_hyperparameters
from tfruns_py.record.recorder import Recorder

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_LOGGERS = [
    f"{package}.loggers:{logger}.log_hyperparams"
    for package in _PACKAGES
    for logger in ("CSVLogger", "TensorBoardLogger")
]


@hook("flags", *(f"{package}:Trainer.fit" for package in _PACKAGES))
def _fit(run: Recorder, call: Arguments) -> None:
    for part in (call["datamodule"], call["train_dataloaders"], call["model"]):
        note_hyperparameters(run, _public(getattr(part, "hparams_initial", {})))


@hook("flags", *_LOGGERS, "lightning.fabric.loggers:TensorBoardLogger.log_hyperparams")
def _logged(run: Recorder, call: Arguments) -> None:
    values = call["params"] or {}
    note_hyperparameters(run, _public(values if isinstance(values, Mapping) else vars(values)))


def _public(values: Mapping[Any, Any]) -> dict[Any, Any]:
    return {name: value for name, value in values.items() if not str(name).startswith("_")}
