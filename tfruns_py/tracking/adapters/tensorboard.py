"""The helpers that come with TensorBoard itself."""

from __future__ import annotations

from tfruns_py.tracking.capture import Arguments, Steps, begin_hparams, bring_embeddings, hook
from tfruns_py.tracking.recorder import Recorder


@hook("flags", "tensorboard.plugins.hparams.summary_v2:hparams")
def _written(run: Recorder, call: Arguments) -> None:
    """These go to TensorFlow's default writer, which scripts make just before."""
    begin_hparams(run, call["hparams"], run.whole.memory.pop("last logs", None))


@hook("flags", "tensorboard.plugins.hparams.summary_v2:hparams_pb")
def _hparams(run: Recorder, call: Arguments) -> Steps:
    yield
    begin_hparams(run, call["hparams"], None)


@hook("logs", "tensorboard.plugins.projector:visualize_embeddings")
def _embeddings(run: Recorder, call: Arguments) -> None:
    if not hasattr(call["logdir"], "get_logdir"):  # a writer's folder has moved already
        bring_embeddings(run, call["logdir"], config_is_moved=False)
