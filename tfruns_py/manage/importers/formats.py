"""The formats that can be imported, and the search of a folder for them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tfruns_py.display import with_progress
from tfruns_py.manage.importers import (
    hydra_jobs,
    lightning_csv,
    mlflow_stores,
    tensorboard_logs,
    trainer_state,
    wandb_logs,
)
from tfruns_py.manage.importers.trace import Trace, left_out_if_damaged
from tfruns_py.rundir import is_run

#: How a file's path ends, and what reads it. Where two disagree on a run's flag, the later wins.
FORMATS = {
    r"[0-9a-f]{32}/meta\.yaml": mlflow_stores.read_folder,
    r"(mlflow|mlruns)[^/]*\.(db|sqlite3?)": mlflow_stores.read_database,
    r"run-[^/]+\.wandb": wandb_logs.read,
    r"trainer_state\.json": trainer_state.read,
    r"metrics\.csv": lightning_csv.read,
    r"\.hydra/config\.yaml": hydra_jobs.read,
}


def find_traces(top: Path) -> list[Trace]:
    """All that a folder or one file holds: TensorBoard's logs, then the formats in their order."""
    files = sorted(filter(Path.is_file, _files(top))) if top.is_dir() else [top]
    traces = []
    for ending, read in FORMATS.items():
        fits = re.compile(f"/{ending}$").search
        for file in with_progress([f for f in files if fits(f.as_posix())], "Reading logs"):
            with left_out_if_damaged(file):
                traces += list(read(file))
    with_curves = any(trace.curves for trace in traces)
    return [*(tensorboard_logs.read(top, files, with_curves) if top.is_dir() else ()), *traces]


def _files(top: Path) -> Iterator[Path]:
    """The files below `top`, less hidden ones and those in runs of ours."""
    for folder, subfolders, names in os.walk(top):
        shown = (name for name in subfolders if name[0] != "." or name == ".hydra")
        subfolders[:] = [name for name in shown if not is_run(Path(folder, name))]
        yield from (Path(folder, name) for name in names if name[0] != ".")
