"""XGBoost and LightGBM: each round's scores, and the files that native code reads and writes.

Their scikit-learn interfaces go through the same calls. A second fit continues the steps.
"""

from __future__ import annotations

import os
from typing import Any

from tfruns_py.tracking.capture.files import note_all_read, note_written
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.log import note_points
from tfruns_py.tracking.recorder import Recorder


@hook("metrics", "xgboost.callback:CallbackContainer.after_iteration")
def _xgboost_round(run: Recorder, call: Arguments) -> Steps:
    yield
    scores = {
        # Cross-validation gives a mean and a deviation.
        f"{data}/{metric}": values[-1][0] if isinstance(values[-1], tuple) else values[-1]
        for data, metrics in call["self"].history.items()
        for metric, values in metrics.items()
    }
    note_points(run, "xgboost", scores, None)


@hook("metrics", "lightgbm:train", "lightgbm:cv")
def _lightgbm_rounds(run: Recorder, call: Arguments) -> None:
    def after_round(state: Any) -> None:
        with run.guard("LightGBM's metrics"):
            found = state.evaluation_result_list or ()
            scores = {f"{data}/{metric}": value for data, metric, value, *_ in found}
            note_points(run, "lightgbm", scores, None)

    # Ours goes first, so that the others keep their order and early stopping cannot skip it.
    call["callbacks"] = [after_round, *(call["callbacks"] or ())]


@hook("files", "xgboost:Booster.save_model")
def _xgboost_model(run: Recorder, call: Arguments) -> None:
    if isinstance(call["fname"], (str, os.PathLike)):
        note_written(run, os.path.expanduser(call["fname"]))


@hook("files", "xgboost:Booster.load_model", "xgboost:DMatrix.__init__")
@hook("files", "lightgbm:Booster.__init__", "lightgbm:Dataset.__init__")
def _load(run: Recorder, call: Arguments) -> None:
    path = next(call[name] for name in ("fname", "model_file", "data") if name in call)
    if isinstance(path, (str, os.PathLike)):
        note_all_read(run, os.fspath(path).partition("?")[0])
