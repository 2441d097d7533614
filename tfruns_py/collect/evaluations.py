"""An evaluation whose results go into an earlier run.

It is a run like any other, but in a hidden directory of the store, so no query lists it. Only once
it has completed is anything added to the run that it is of.
"""

import contextlib
import shutil
from pathlib import Path

from tfruns_py.collect.attempts import run_lock
from tfruns_py.common import EVENTS, RunPaths
from tfruns_py.display import notice
from tfruns_py.errors import StoreError, listed
from tfruns_py.rundir import (
    Evaluation,
    Record,
    Summary,
    encode_record,
    load_lineage,
    local_files,
    read_evaluations,
    save_evaluation,
)
from tfruns_py.store import store_of

#: The properties that describe an evaluation itself.
_ITS_OWN = ("parent", "slurm_job", "sagemaker_job", "log_urls")


def join_evaluation(own: RunPaths, record: Record, summary: Summary, run: RunPaths) -> Path:
    """Add a completed evaluation to its run. Returns the directory that it has there."""
    store, kept = store_of(run.root), run.evaluations / own.id.lstrip(".")
    try:
        with run_lock(run), store.adding_to(run.root):
            _add(own, record, summary, run, kept)
    except StoreError as error:
        notice(str(error))
    except OSError as error:
        raise StoreError(
            f"Cannot add the evaluation to run {run.id}: {error}. It is in {own.root}."
        ) from None
    return kept


def _add(own: RunPaths, record: Record, summary: Summary, run: RunPaths, kept: Path) -> None:
    """The results join by one rename, and no file is ever without a home."""
    files = [
        n for n in local_files(own.root) if not n.startswith(own.meta.name) and EVENTS not in n
    ]
    stored = store_of(run.root).file_sizes(run.root)
    replaceable = {name for earlier in read_evaluations(run) for name in earlier.files}
    taken = [name for name in files if name in stored and name not in replaceable]
    free = [name for name in files if name not in taken]

    def carry(file: str, place: str) -> None:
        """Its record and logs stay here too, for whoever waits for it."""
        (shutil.move if Path(file) in movable else shutil.copy2)(file, place)

    movable = {own.root / name for name in files}
    run.evaluations.mkdir(exist_ok=True)
    shutil.copytree(own.root, kept, symlinks=True, copy_function=carry)
    RunPaths(kept).record.write_bytes(encode_record(record))
    for note in RunPaths(kept).meta.glob(".*"):
        note.unlink()
    row, lineage = summary.row, load_lineage(own).properties()
    results = {n: [row[n], ends["min"], ends["max"]] for n, ends in summary.extremes.items()}
    properties = {n[5:]: v for n, v in row.items() if n[:5] == "prop_" and n[5:] not in _ITS_OWN}
    properties = {n: value for n, value in properties.items() if lineage.get(n) != value}
    save_evaluation(
        run, Evaluation(kept.name, row["start"], summary.command, results, properties, free)
    )
    for name in free:
        with contextlib.suppress(OSError):  # then it stays with the evaluation
            (run.root / name).parent.mkdir(parents=True, exist_ok=True)
            (kept / name).replace(run.root / name)
    if taken:
        notice(f"Run {run.id} keeps its own {listed(taken, 3)}. The new version is in {kept}.")
