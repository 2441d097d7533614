"""Adds an evaluation's results and files to the earlier run that it evaluates.

An evaluation is a run in a hidden directory of the store, so no query lists it. Nothing is added to
the evaluated run until the evaluation has completed.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.collect.attempts import hidden_runs, run_lock
from tfruns_py.collect.evaluation_labels import (
    Taken,
    general_forms,
    is_repeat,
    label_for,
    replaced_by,
)
from tfruns_py.common import EVENTS, Request, RunPaths, saved_request
from tfruns_py.display import notice
from tfruns_py.errors import StoreError, listed
from tfruns_py.rundir import (
    Evaluation,
    Record,
    Summary,
    all_files,
    changing,
    current_record,
    encode_record,
    flags_given,
    labelled,
    labelled_column,
    load_lineage,
    local_files,
    not_replaced,
    own_media,
    read_evaluations,
    read_journal,
    save_evaluation,
)
from tfruns_py.store import Store, locked, store_of
from tfruns_py.workspace import real_paths

#: Properties that describe the evaluation itself, and are not copied to its run.
_NOT_COPIED = ("parent", "slurm_job", "sagemaker_job", "log_urls")


def as_asked(own_id: str, record: Record, request: Request) -> Evaluation:
    """An evaluation, as far as it is known before it starts."""
    facts, script = (own_id.lstrip("."), record.start or 0, record.command), record.script
    if script and os.path.isabs(script):
        script = os.path.relpath(script, real_paths(request)[0])
    return Evaluation(*facts, script=script, given=flags_given(request), prefix=record.prefix)


def evaluations_in(store: Store) -> Iterator[tuple[RunPaths, Record]]:
    """A store's running evaluations, and those that ended in the last day with nobody waiting."""
    for paths in hidden_runs(store):
        with contextlib.suppress(OSError, ValueError):
            if (record := current_record(paths)).kind == "evaluation":
                yield paths, record


def join_evaluation(
    own: RunPaths,
    record: Record,
    summary: Summary,
    run: RunPaths,
    peers: Sequence[str],
    results: Sequence[str],
) -> tuple[Path, Summary]:
    """Add a completed evaluation to `run`. `peers` and `results` come from its job.

    Returns its directory inside the run, and its summary with the labelled names of its results.
    """
    store, flags, label = store_of(run.root), read_journal(run).flags, ""
    new = _completed(own, record, summary, flags)
    others = [RunPaths(run.root.with_name(name)) for name in peers if name != run.id]
    try:
        # One at a time in the whole store, so that each sees the labels that its peers have.
        with run_lock(run), store.adding_to(run.root), locked(store.work / "locks" / "labels"):
            earlier = not_replaced(read_evaluations(run))
            of_peers = [e for peer in others for e in not_replaced(read_evaluations(peer))[::-1]]
            taken = Taken(earlier, of_peers, results, flags)
            named = _with_label(new, label := label_for(new, taken))
            with changing(run):
                _add(own, record, replace(named, replaces=replaced_by(named, earlier)), run)
    except StoreError as error:
        notice(str(error))
    except OSError as error:
        raise StoreError(
            f"Cannot add the evaluation to run {run.id}: {error}. It is in {own.root}."
        ) from None
    row = {labelled_column(label, n) if n in new.results else n: v for n, v in summary.row.items()}
    return run.evaluations / new.id, replace(summary, row=row)


def _completed(
    own: RunPaths, record: Record, summary: Summary, of_the_run: Mapping[str, Any]
) -> Evaluation:
    """Describe a completed evaluation. `of_the_run` are the flags of the run that it evaluates."""
    row, lineage = summary.row, load_lineage(own)
    of_lineage = lineage.properties()
    properties = {n[5:]: v for n, v in row.items() if n[:5] == "prop_" and n[5:] not in _NOT_COPIED}
    flags = {n[5:]: v for n, v in row.items() if n[:5] == "flag_"}
    flags = json.loads(json.dumps(flags).replace(own.id, ""))  # from `{run_dir}`
    new = replace(
        as_asked(own.id, record, saved_request(own)),
        results={n: [row[n], ends["min"], ends["max"]] for n, ends in summary.extremes.items()},
        properties={n: v for n, v in properties.items() if of_lineage.get(n) != v},
        flags={name: None if name in lineage.output_flags else v for name, v in flags.items()},
        media=sorted({name for _, name in own_media(own)}),
    )
    loaded = [read.path for read in lineage.reads or () if read.written_by == record.parent]
    return replace(new, general=general_forms(new, str(record.parent), of_the_run, loaded))


def _with_label(new: Evaluation, label: str) -> Evaluation:
    results = {labelled_column(label, name): ends for name, ends in new.results.items()}
    properties = {labelled(label, name): value for name, value in new.properties.items()}
    media = [labelled(label, name) for name in new.media]
    return replace(new, label=label, results=results, properties=properties, media=media)


def _add(own: RunPaths, record: Record, new: Evaluation, run: RunPaths) -> None:
    """Move the evaluation into the run. A kill loses no file, and adds all results or none."""
    files = [
        n for n in local_files(own.root) if not n.startswith(own.meta.name) and EVENTS not in n
    ]
    stored, kept = all_files(run.root), run.evaluations / new.id
    replaceable = {n for old in read_evaluations(run) if is_repeat(new, old) for n in old.files}
    taken = [name for name in files if name in stored and name not in replaceable]
    free = [name for name in files if name not in taken]

    def carry(file: str, place: str) -> None:
        """Move an output file, but copy the record and logs, which a waiting process reads."""
        (shutil.move if Path(file) in movable else shutil.copy2)(file, place)

    movable = {own.root / name for name in files}
    run.evaluations.mkdir(exist_ok=True)
    shutil.copytree(own.root, kept, symlinks=True, copy_function=carry)
    RunPaths(kept).record.write_bytes(encode_record(record))
    for note in RunPaths(kept).meta.glob(".*"):
        note.unlink()
    save_evaluation(run, replace(new, files=free))
    for name in free:
        with contextlib.suppress(OSError):  # then it stays with the evaluation
            (run.root / name).parent.mkdir(parents=True, exist_ok=True)
            (kept / name).replace(run.root / name)
    if taken and not record.sweep:
        notice(f"Run {run.id} already has {listed(taken, 3)}. The new version is in {kept}.")
