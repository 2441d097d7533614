"""Step 1: makes a run's directory, with its job and the source that it will start from.

The run then has the status `queued`, and needs only that directory and its secrets to start.
"""

import contextlib
import errno
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfruns_py.collect import (
    clear_hidden_runs,
    clear_notes,
    close_and_publish,
    continued,
    drop_backup,
    gather_abandoned,
    gather_for_launcher,
    has_backup,
    restore_backup,
    run_lock,
    runs_named,
    size_limit,
    take_job,
)
from tfruns_py.common import RunPaths, StrPath, send_request
from tfruns_py.display import notice
from tfruns_py.errors import QueryError, StoreError, TfrunsError, listed
from tfruns_py.launch.job import Job, refuse_on_windows, save_job
from tfruns_py.lineage import Checker, hash_budget, record_of
from tfruns_py.query import Column, Run, Runs, Selection, make_query, read_run, select_to_change
from tfruns_py.rundir import UNDER_WAY, Launcher, Record, last_heard, load_record, save_record
from tfruns_py.runners import QueuedRun
from tfruns_py.store import store_of
from tfruns_py.tracking import Recorder
from tfruns_py.workspace import Snapshot, files_with_secrets, save_snapshot, snapshot_of_run

_UNWRITABLE = (errno.EACCES, errno.EDQUOT, errno.ENOSPC, errno.EPERM, errno.EROFS)
_PREFIX = re.compile(r"[\w.-]{0,60}")
_MOST_PEERS = 200


def prepare_run(
    job: Job, source: Snapshot | None = None, previous: QueuedRun | None = None
) -> QueuedRun:
    """Make a queued run. With no `source`, it runs the project's files as they are at its start.

    `previous` is a run with the same source. Its snapshot is hard-linked, to save space.
    """
    store, project = job.store, Path(job.project)
    if not project.is_dir():
        raise TfrunsError(f"The project's folder is no longer {project}, so no run can start.")
    size_limit()  # these calls raise on a bad setting now, before there is a run
    hash_budget()
    job.learn_secrets()
    for run in runs_named(store, job.built_on):
        store_of(run.root).fetch(run.root, lambda _: True)
        files_with_secrets(run, project)
    gather_abandoned(store)
    with writing_to_store(job):
        store.create()
        store.change_log.open("ab").close()  # fail now, and leave no half-made run
        if paths := job.requeue_note.earlier_run(store.root):
            if source is None and job.kind != "block":
                source = snapshot_of_run(paths, project)
            return enqueue(job, paths, continued(previous_record(paths), queued_here(job)), source)
        paths = store.new_run_dir(time.time(), is_hidden=job.kind == "evaluation")
        try:
            paths.meta.mkdir()
            send_request(job.request, paths)  # so that its row shows the requested flags
            if job.properties:
                Recorder(paths).note("properties", job.properties)
            return enqueue(job, paths, queued_here(job), source, previous)
        except BaseException:
            shutil.rmtree(paths.root, ignore_errors=True)
            raise


def queued_here(job: Job) -> Record:
    """The `queued` record of a run, with this process as the one that will start or submit it."""
    return replace(job.record("queued"), waiter=list(Launcher.of(os.getpid())))


def enqueue(
    job: Job,
    paths: RunPaths,
    record: Record,
    source: Snapshot | None,
    previous: QueuedRun | None = None,
) -> QueuedRun:
    """Write a queued run's files. The record is last, since it makes the directory a run."""
    if job.isolate:
        _check_symlinks(paths)
    for folder in (Path(name) for name in job.share if not os.path.exists(name)):
        folder.mkdir(parents=True, exist_ok=True)
    for file in (paths.taken_job, paths.stop_request):
        file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # that run has ended, or the disk has no hard links
        if previous:
            os.link(previous.paths.snapshot, paths.snapshot)
    if source is not None and not paths.snapshot.exists():
        save_snapshot(source, paths.snapshot)
    token = os.urandom(8).hex()
    secrets = save_job(job, token, paths.job)
    job.store.reopen(paths.root)
    save_record(paths, record)
    if not job.is_resumed:
        job.requeue_note.remember(paths)
    return QueuedRun(paths.root, token, secrets)


def change_job(run: QueuedRun, job: Job) -> QueuedRun:
    """Replace a queued run's job, as a search does once it has chosen the run's flags."""
    if run.is_waiting and take_job(run.paths):
        send_request(job.request, run.paths)
        run = replace(run, secrets=save_job(job, run.token, run.paths.taken_job))
        run.paths.taken_job.rename(run.paths.job)
    return run


@contextlib.contextmanager
def withdrawn_on_error(runs: Sequence[QueuedRun]) -> Iterator[None]:
    """If the block raises, undo the preparation of each run that has not started."""
    try:
        yield
    except BaseException:
        for run in runs:
            with contextlib.suppress(OSError, StoreError):
                withdraw(run)
        raise


def withdraw(run: QueuedRun) -> None:
    paths, store = run.paths, store_of(run.run_dir)
    if not (run.is_waiting and take_job(paths)):
        return
    if has_backup(paths):
        with run_lock(paths):
            store.reopen(paths.root)
            restore_backup(paths)
            drop_backup(paths)
            clear_notes(paths)
        store.publish(paths.root)
    elif (record := load_record(paths)).earlier_attempts:  # Slurm has requeued it
        save_record(paths, replace(record, status="interrupted", end=time.time(), waiter=None))
    else:
        for path in (paths.root, *store.work.glob(f"{paths.id}*")):
            shutil.rmtree(path, ignore_errors=True)


def previous_record(paths: RunPaths) -> Record:
    """The run's record from before this attempt. If the launcher died, gather its files first."""
    record = load_record(paths)
    if record.began and not record.end:
        record = replace(record, end=last_heard(paths, record))
    if record.status != "running":
        return record
    return gather_for_launcher(paths, replace(record, status="killed"))


@contextlib.contextmanager
def writing_to_store(job: Job) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise TfrunsError(f"Cannot start the run: {error}") from error
        raise StoreError(
            f"Cannot write to {job.store.root} ({error.strerror}), so the run was not started."
            " Make room, or name another store with runs_dir= or TFRUNS_DIR."
        ) from None


def building_on(
    job: Job, parent: Runs, into: Runs, runs_dir: StrPath | None, prefix: str | None = None
) -> Job:
    """Make the job a child of the run `parent`, or an evaluation of the run `into`, if given."""
    if parent is not None and into is not None:
        raise TfrunsError("Give parent for a new run, or into for an evaluation, and not both.")
    if into is None and prefix is not None:
        raise TfrunsError("A prefix is for an evaluation's results. Name its run with into.")
    if parent is None and into is None:
        return job
    run = select_to_change(into if parent is None else parent, runs_dir=runs_dir).one()
    job = with_files_of(run, job if into is None else as_evaluation(job, prefix, [run]))
    clear_hidden_runs(job.store)
    return job


def as_evaluation(job: Job, prefix: str | None, runs: Sequence[Run]) -> Job:
    """Make the job an evaluation of these runs. `with_files_of` then picks one of them."""
    if job.tags or job.name or job.note:
        raise TfrunsError(
            "An evaluation leaves its run's labels alone. Use tag_runs or `tfruns tag`."
        )
    if prefix is not None and not (isinstance(prefix, str) and _PREFIX.fullmatch(prefix)):
        raise TfrunsError(
            f"The prefix {prefix!r:.100} cannot be part of a column's name. Use up to 60 letters,"
            " digits, hyphens, dots and underscores."
        )
    if len(stores := {store_of(run.run_dir) for run in runs} or {job.store}) > 1:
        raise QueryError("These runs are in several stores. Evaluate one store's at a time.")
    store, scripts = stores.pop(), {run["script"] for run in runs}
    alike = Selection(store, make_query(Column("script").isin(scripts), limit=_MOST_PEERS))
    peers = [*(run.id for run in runs[:_MOST_PEERS]), *(peer.name for peer in alike.folders())]
    return replace(
        job,
        store_root=str(store.root),
        kind="evaluation",
        prefix=prefix and prefix.rstrip("_"),
        peers=list(dict.fromkeys(peers)),
        taken_results=sorted({f"eval_{name}" for run in runs for name in run.evaluation}),
    )


def with_files_of(run: Run, job: Job) -> Job:
    """Make the job build on `run`: it is isolated, and its script finds that run's files."""
    refuse_on_windows()
    paths, store = RunPaths(run.run_dir), job.store
    runs = [*runs_named(store_of(run.run_dir), record_of(run.run_dir).needs), paths]
    for each in runs:
        status = run.status if each == paths else read_run(each.root).status
        if status in UNDER_WAY:
            raise TfrunsError(
                f"Run {each.id} is {status}, so its files are not final. Wait for it."
            )
        if each.open_note.exists() or status == "killed":
            close_and_publish(each)
    if changed := Checker(patience=3).changes(run.run_dir).trained:
        notice(f"Run {run.id} is stale, since {listed(sorted(changed), 3)} changed.")
    return replace(
        job,
        parent=run.id,
        built_on=[each.id if each.store_root == store.root else str(each.root) for each in runs],
        isolate=True,
    )


def evaluated(job: Job) -> Run:
    """The run that an evaluation's job evaluates, freshly read."""
    return read_run(next(runs_named(job.store, job.built_on[-1:])).root)


def _check_symlinks(paths: RunPaths) -> None:
    try:
        (link := paths.meta / ".link").symlink_to("nowhere")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise TfrunsError(
            f"Runs are isolated by symlinks, and none can be made here ({error.strerror}). Pass"
            " isolate=False."
        ) from None
    link.unlink()
