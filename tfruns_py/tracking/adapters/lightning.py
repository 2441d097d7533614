"""Lightning's hyperparameters, and the metrics for its loggers, even if it has no logger."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfruns_py.tracking.capture.hooks import Arguments, hook
from tfruns_py.tracking.flags.requested import note_hyperparameters
from tfruns_py.tracking.log import note_points, numbers_in
from tfruns_py.tracking.recorder import Recorder

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_FABRICS = ("lightning.fabric", "lightning_fabric")
_CONNECTOR = "trainer.connectors.logger_connector.logger_connector:_LoggerConnector|LoggerConnector"
_LOGGERS = [
    f"{package}.loggers:{logger}.log_hyperparams"
    for package in _PACKAGES
    for logger in ("CSVLogger", "TensorBoardLogger")
]


@hook("flags", *(f"{package}:Trainer.fit" for package in _PACKAGES))
def _fit(run: Recorder, call: Arguments) -> None:
    for part in (call["datamodule"], call["train_dataloaders"], call["model"]):
        note_hyperparameters(run, _public(getattr(part, "hparams_initial", {})))


@hook("flags", *_LOGGERS, *(f"{f}.loggers:TensorBoardLogger.log_hyperparams" for f in _FABRICS))
def _logged(run: Recorder, call: Arguments) -> None:
    values = call["params"] or {}
    note_hyperparameters(run, _public(values if isinstance(values, Mapping) else vars(values)))


def _metrics(run: Recorder, call: Arguments) -> None:
    """Record points with the names and steps that Lightning's loggers get, so that they agree."""
    trainer, step, metrics = call["self"].trainer, call["step"], call["metrics"]
    if metrics and trainer.is_global_zero:
        numbers = numbers_in(metrics)
        if step is None and "step" in numbers:
            step = int(numbers.pop("step"))
        elif step is None:
            numbers.setdefault("epoch", trainer.current_epoch)
            step = trainer.fit_loop.epoch_loop._batches_that_stepped
        note_points(run, "lightning", numbers, step)


# Without a logger, only this private method sees the metrics, unless we add a callback.
for _package in _PACKAGES:
    hook("metrics", f"{_package}.{_CONNECTOR}.log_metrics", after=_package)(_metrics)


@hook("metrics", *(f"{package}:Fabric.log_dict" for package in _FABRICS))
def _fabric_metrics(run: Recorder, call: Arguments) -> None:
    if call["self"].is_global_zero:
        note_points(run, "lightning", call["metrics"], call["step"])


def _public(values: Mapping[Any, Any]) -> dict[Any, Any]:
    return {name: value for name, value in values.items() if not str(name).startswith("_")}
