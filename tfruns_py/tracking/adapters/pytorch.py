"""PyTorch, and tensorboardX, which has the same writer. Lightning logs through either."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tfruns_py.common import number
from tfruns_py.tracking.capture import (
    Arguments,
    Part,
    Steps,
    begin_hparams,
    end_part,
    flush_at_exit,
    hook,
    logs_a_point,
    move,
    move_writer,
    note_written,
)
from tfruns_py.tracking.recorder import Recorder

_WRITERS = ("torch.utils.tensorboard:SummaryWriter", "tensorboardX:SummaryWriter")

logs_a_point(*(f"{writer}.add_scalar{plural}" for writer in _WRITERS for plural in ("", "s")))


# Not `SummaryWriter`, whose `log_dir` must stay what scripts build their checkpoints' paths from.
@hook("logs", "torch.utils.tensorboard:FileWriter.__init__", "tensorboardX:FileWriter.__init__")
def _writer(run: Recorder, call: Arguments) -> Steps:
    move_writer(run, call, "log_dir" if "log_dir" in call else "logdir", "flush_secs")
    yield
    flush_at_exit(run, call["self"].close)


@hook("logs", "torch.profiler:tensorboard_trace_handler")
def _profile(run: Recorder, call: Arguments) -> None:
    call["dir_name"] = move(run, call["dir_name"])


@hook("flags", *(f"{writer}.add_hparams" for writer in _WRITERS))
def _hparams(run: Recorder, call: Arguments) -> Steps:
    if isinstance(call["hparam_dict"], dict):
        part = begin_hparams(run, call["hparam_dict"], _folder_of(call["self"]))
        yield
        if call["metric_dict"]:  # or else the trial is only beginning
            end_part(part)


@hook("logs", *(f"{w}.add_scalar" for w in _WRITERS), when=lambda run: run is not run.whole)
def _scalar_of_a_part(run: Recorder, call: Arguments) -> None:
    """Give a trial the points that it logs through a writer which all trials share."""
    if isinstance(run, Part) and not run.is_tentative:
        folder = _folder_of(call["self"])
        if folder not in run.claimed and not (folder and folder.is_relative_to(run.paths.root)):
            if not run.has_curve(call["tag"]):
                run.whole.note("lent", {call["tag"]: True})
            run.scalar(call["tag"], number(call["scalar_value"]), int(call["global_step"] or 0))


def _folder_of(writer: Any) -> Path | None:
    """Where its events really go. A writer that has been closed does not say."""
    folder = getattr(writer.file_writer, "get_logdir", lambda: None)()
    return Path(folder).resolve() if folder else None


@hook("files", "torch:save", "torch:jit.save", "torch:jit.RecursiveScriptModule.save")
def _save(run: Recorder, call: Arguments) -> None:
    note_written(run, call["f"], keep_content=False)
