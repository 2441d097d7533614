"""Us beside Trackio, MLflow, Aim, tensorboardX and TensorBoard's readers: make bench

A ratio is the peer's median over ours. Name some of `parts` to run just those.
"""

import compileall
import contextlib
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import tfruns_py
from benchmarks.peers import events, loading, recording
from benchmarks.stores import fill
from tfruns_py.store.folder import Store

QUIET = {
    "AIM_UI_TELEMETRY_ENABLED": "0",
    "DO_NOT_TRACK": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}
parts = sys.argv[1:] or ["queries", "recording", "events"]

compileall.compile_dir(tfruns_py.__path__[0], quiet=1)  # as pip does on an install
os.environ.update(QUIET, PYTHONPATH=str(Path(__file__).parents[2]))
peers = "trackio", "mlflow", "aim", "tensorboardX", "tensorboard"
print(", ".join(f"{name} {version(name)}" for name in peers))
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    os.environ["TRACKIO_DIR"], store = str(Path(folder, "trackio")), Path(folder, "store")
    if {"queries", "recording"} & {*parts}:
        fill(Store(store))
        table = tfruns_py.ls_runs(runs_dir=store)
        loading.into_trackio(table)
    if "queries" in parts:
        from benchmarks.peers import queries  # the peers read their settings as they load

        loading.into_mlflow(table, Path(folder, "mlflow.db"))
        queries.measure(store)
    if "recording" in parts:
        recording.measure(store)
    if "events" in parts:
        events.measure()
