"""PyTorch, and tensorboardX, which has the same writer. Lightning logs through either."""

from __future__ import annotations

from tfruns_py.record.capture import (
    Arguments,
    Steps,
    flush_at_exit,
    hook,
    logs_a_point,
    move,
    note_written,
)
from tfruns_py.record.flags import note_hyperparameters
from tfruns_py.record.recorder import Recorder

logs_a_point(
    *(
        f"{package}:SummaryWriter.{method}"
        for package in ("torch.utils.tensorboard", "tensorboardX")
        for method in ("add_scalar", "add_scalars")
    )
)


# Not `SummaryWriter`, whose `log_dir` must stay what scripts build their checkpoints' paths from.
@hook("logs", "torch.utils.tensorboard:FileWriter.__init__", "tensorboardX:FileWriter.__init__")
def _writer(run: Recorder, call: Arguments) -> Steps:
    name = "log_dir" if "log_dir" in call else "logdir"
    call[name] = move(run, call[name])
    yield
    flush_at_exit(run, call["self"].close)


@hook("logs", "torch.profiler:tensorboard_trace_handler")
def _profile(run: Recorder, call: Arguments) -> None:
    call["dir_name"] = move(run, call["dir_name"])


@hook(
    "flags",
    "torch.utils.tensorboard:SummaryWriter.add_hparams",
    "tensorboardX:SummaryWriter.add_hparams",
)
def _hparams(run: Recorder, call: Arguments) -> Steps:
    yield
    note_hyperparameters(run, call["hparam_dict"])


@hook("files", "torch:save", "torch:jit.save", "torch:jit.RecursiveScriptModule.save")
def _save(run: Recorder, call: Arguments) -> None:
    note_written(run, call["f"], keep_content=False)
