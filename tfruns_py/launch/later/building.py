"""Makes a job one that builds on a run: `parent=` for a new run, and `into=` for an evaluation."""

import contextlib
from dataclasses import replace

from tfruns_py.collect import runs_named
from tfruns_py.common import RunPaths, StrPath
from tfruns_py.errors import TfrunsError
from tfruns_py.launch.job import Job
from tfruns_py.launch.later.attempts import changing, complete_files, was_cut_short
from tfruns_py.launch.later.evaluation import clear_away
from tfruns_py.query import Run, Runs, read_run, select_to_change
from tfruns_py.rundir import load_record
from tfruns_py.store import store_of


def building_on(job: Job, parent: Runs, into: Runs, runs_dir: StrPath | None) -> Job:
    """The job as it is, if neither is given."""
    if parent is None and into is None:
        return job
    if parent is not None and into is not None:
        raise TfrunsError("Give parent for a new run, or into for an evaluation, and not both.")
    if into is not None and job.tags:
        raise TfrunsError(
            "An evaluation leaves its run's tags alone. Use tag_runs or `tfruns tag`."
        )
    run = select_to_change(into if parent is None else parent, runs_dir=runs_dir).one()
    paths, own_store = RunPaths(run.run_dir), store_of(run.run_dir)
    store = job.store if into is None else own_store
    runs = [*runs_named(own_store, _built_on(run)), paths]
    for each in runs:
        status = run.status if each == paths else read_run(each.root).status
        if status in ("queued", "running"):
            raise TfrunsError(
                f"Run {each.id} is {status}, so its files are not final. Wait for it."
            )
        if status != "unknown" and was_cut_short(each):
            with changing(each):
                complete_files(each)
    if into is not None:
        clear_away(store)
    names = [each.id if each.store_root == store.root else str(each.root) for each in runs]
    job = replace(job, store_root=str(store.root), parent=run.id, built_on=names)
    return replace(job, is_evaluation=into is not None)


def _built_on(run: Run) -> list[str]:
    """A run inside a script has its files in the run of the whole script."""
    with contextlib.suppress(OSError, ValueError):  # it is R's
        record = load_record(RunPaths(run.run_dir))
        is_inside = record.sweep and record.sweep == record.parent
        return [*record.built_on, *([str(record.parent)] if is_inside else [])]
    return []


def evaluated(job: Job) -> Run:
    """The run that an evaluation is of, as it is now."""
    return read_run(next(runs_named(job.store, job.built_on[-1:])).root)
