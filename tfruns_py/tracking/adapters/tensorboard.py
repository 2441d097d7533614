"""The TensorBoard writers of PyTorch and tensorboardX, and TensorBoard's own helper functions."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import mask, mask_message, number
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook, logs_a_point
from tfruns_py.tracking.capture.inner_runs import InnerRun, begin_hparams, end_inner_run
from tfruns_py.tracking.capture.logs import bring_embeddings, flush_at_exit, move_writer
from tfruns_py.tracking.recorder import Recorder

_PYTORCH = ("torch.utils.tensorboard", "tensorboardX")
_WRITERS = ("torch.utils.tensorboard:SummaryWriter", "tensorboardX:SummaryWriter")

logs_a_point(*(f"{writer}.add_scalar{plural}" for writer in _WRITERS for plural in ("", "s")))


# `SummaryWriter.log_dir` must not change, since scripts build checkpoint paths from it.
@hook("logs", "torch.utils.tensorboard:FileWriter.__init__", "tensorboardX:FileWriter.__init__")
def _writer(run: Recorder, call: Arguments) -> Steps:
    move_writer(run, call, "log_dir" if "log_dir" in call else "logdir", "flush_secs")
    yield
    flush_at_exit(run, call["self"].close)


@hook("flags", *(f"{writer}.add_hparams" for writer in _WRITERS))
def _add_hparams(run: Recorder, call: Arguments) -> Steps:
    if isinstance(call["hparam_dict"], dict):
        inner = begin_hparams(run, call["hparam_dict"], _folder_of(call["self"]))
        yield
        if call["metric_dict"]:  # or else the trial is only beginning
            end_inner_run(inner)


@hook("logs", *(f"{w}.add_scalar" for w in _WRITERS), when=lambda run: run is not run.whole)
def _scalar_of_a_trial(run: Recorder, call: Arguments) -> None:
    """Give a trial the points that it logs through a writer which all trials share."""
    if isinstance(run, InnerRun) and not run.is_tentative:
        folder = _folder_of(call["self"])
        if folder not in run.claimed and not (folder and folder.is_relative_to(run.paths.root)):
            if not run.has_curve(call["tag"]):
                run.whole.note("lent", {call["tag"]: True})
            run.scalar(call["tag"], number(call["scalar_value"]), int(call["global_step"] or 0))


def _folder_of(writer: Any) -> Path | None:
    """The folder that a writer's events really go to, or None if the writer is closed."""
    folder = getattr(writer.file_writer, "get_logdir", lambda: None)()
    return Path(folder).resolve() if folder else None


# TensorBoard's own helpers


@hook("flags", "tensorboard.plugins.hparams.summary_v2:hparams")
def _written(run: Recorder, call: Arguments) -> None:
    """Begin a trial. Its logs go to TensorFlow's default writer, usually the last one created."""
    begin_hparams(run, call["hparams"], run.whole.memory.pop("last logs", None))


@hook("flags", "tensorboard.plugins.hparams.summary_v2:hparams_pb")
def _hparams(run: Recorder, call: Arguments) -> Steps:
    yield
    begin_hparams(run, call["hparams"], None)


@hook("logs", "tensorboard.plugins.projector:visualize_embeddings")
def _embeddings(run: Recorder, call: Arguments) -> None:
    if not hasattr(call["logdir"], "get_logdir"):  # a writer's folder has moved already
        bring_embeddings(run, call["logdir"], config_is_moved=False)


# Secrets, which must not get into event files


@hook("logs", *(f"{package}.summary:text" for package in _PYTORCH))
@hook("logs", "tensorboard.plugins.text.summary_v2:text")
def _mask_text(run: Recorder, call: Arguments) -> None:
    name = "text" if "text" in call else "data"
    if isinstance(call[name], str) and (masked := mask_message(call[name])) != call[name]:
        call[name] = masked


@hook("logs", *(f"{package}.summary:hparams" for package in _PYTORCH))
@hook("logs", "tensorboard.plugins.hparams.summary_v2:hparams_pb")
def _mask_hparams(run: Recorder, call: Arguments) -> None:
    name = "hparam_dict" if "hparam_dict" in call else "hparams"
    if isinstance(values := call[name], Mapping):
        texts = {key: value for key, value in values.items() if isinstance(value, str)}
        masked = {key: mask(text, at=getattr(key, "name", str(key))) for key, text in texts.items()}
        if masked != texts:
            call[name] = {**values, **masked}
