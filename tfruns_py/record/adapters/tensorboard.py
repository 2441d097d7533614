"""The helpers that come with TensorBoard itself."""

from __future__ import annotations

from tfruns_py.record.capture import Arguments, Steps, bring_embeddings, hook
from tfruns_py.record.flags import note_hyperparameters
from tfruns_py.record.recorder import Recorder


@hook("flags", "tensorboard.plugins.hparams.summary_v2:hparams_pb")
def _hparams(run: Recorder, call: Arguments) -> Steps:
    yield
    note_hyperparameters(run, call["hparams"])


@hook("logs", "tensorboard.plugins.projector:visualize_embeddings")
def _embeddings(run: Recorder, call: Arguments) -> None:
    if not hasattr(call["logdir"], "get_logdir"):  # a writer's folder has moved already
        bring_embeddings(run, call["logdir"], config_is_moved=False)
