"""The formats that can be imported, and the search of a folder for them."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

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
from tfruns_py.workers import spread

#: How a file's path ends, and what reads it. Where two disagree on a run's flag, the later wins.
FORMATS: dict[str, Callable[..., Iterator[Trace]]] = {
    r"[0-9a-f]{32}/meta\.yaml": mlflow_stores.read_folder,
    r"(mlflow|mlruns)[^/]*\.(db|sqlite3?)": mlflow_stores.read_database,
    r"run-[^/]+\.wandb": wandb_logs.read,
    r"trainer_state\.json": trainer_state.read,
    r"metrics\.csv": lightning_csv.read,
    r"\.hydra/config\.yaml": hydra_jobs.read,
}
#: A reader, and the file for it, or all the files of a run that was resumed.
_Task = tuple[Callable[..., Iterator[Trace]], Sequence[Path]]


def find_traces(top: Path, shelf: Path) -> list[Trace]:
    """All that a folder or one file holds: TensorBoard's logs, then the formats in their order.

    Their curves wait in `shelf`.
    """
    files = sorted(filter(Path.is_file, _files(top))) if top.is_dir() else [top]
    there = set(files)
    files = [file for file in files if not (file.is_symlink() and file.resolve() in there)]
    readable: list[_Task] = []
    for ending, read in FORMATS.items():
        fits = re.compile(f"/{ending}$").search
        found = [file for file in files if fits(file.as_posix())]
        groups = wandb_logs.by_run(top, found) if read is wandb_logs.read else zip(found)
        readable += [(read, group) for group in groups]
    traces = list(chain.from_iterable(spread(partial(_read, shelf), readable, "Reading logs")))
    logs = list(tensorboard_logs.read(top, files)) if top.is_dir() else []
    if any(trace.curves for trace in traces):  # which theirs are to be compared with
        logs = list(spread(partial(tensorboard_logs.with_curves, shelf), logs, "Comparing logs"))
    return [*logs, *traces]


def _read(shelf: Path, task: _Task) -> list[Trace]:
    read, files = task
    with left_out_if_damaged(files[0]):
        return [replace(trace, source=files[0]).shelved(shelf) for trace in read(*files)]
    return []


def _files(top: Path) -> Iterator[Path]:
    """The files below `top`, less hidden ones and those in runs of ours."""
    for folder, subfolders, names in os.walk(top):
        shown = (name for name in subfolders if name[0] != "." or name == ".hydra")
        subfolders[:] = [name for name in shown if not is_run(Path(folder, name))]
        yield from (Path(folder, name) for name in names if name[0] != ".")
