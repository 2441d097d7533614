"""Another attempt of a run, whether `resume` asks for it or Slurm has requeued its job.

The run keeps its id, its labels and all that it has logged. Its record lists the earlier attempts.
"""

import contextlib
import os
import platform
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.collect import (
    PartRuns,
    changed_files,
    edited_source,
    gather_files,
    size_limit,
    written_since,
)
from tfruns_py.common import RunPaths, is_masked, saved_request, without_stamps, write_privately
from tfruns_py.display import notice
from tfruns_py.errors import StoreError, TfrunsError, listed
from tfruns_py.launch.job import Job, SavedSource
from tfruns_py.launch.process.watchdog import wait_for_watchdog
from tfruns_py.rundir import (
    Record,
    attempts_of,
    current_job,
    current_record,
    last_heard,
    load_record,
    look_at,
    pid_scope,
    process_identity,
    read_journal,
    restart_count,
    save_heartbeat,
    save_record,
    summarize,
)
from tfruns_py.store import locked, store_of
from tfruns_py.workspace import files_with_secrets, was_isolated

_OF_THE_RUN = ("name", "tags", "sweep", "parent", "built_on")
_OF_ITS_FIRST_ATTEMPT = ("start", "git_commit", "git_dirty", "files_left_out")
_SHORTEST_MADE_UP_NAME = 6
#: What an attempt that could not record its end has come to, by the status that it last saved.
_CUT_SHORT = {"running": "killed", "queued": "interrupted"}


def continued(paths: RunPaths, new: Record) -> Record:
    """`new` as the next record of this run, with all that it keeps of the one that it has."""
    if not paths.record.exists():
        return new
    last = _as_ended(paths)
    attempts = attempts_of(last, last.end)
    kept = (*_OF_THE_RUN, *(_OF_ITS_FIRST_ATTEMPT if attempts else ()))
    return replace(new, earlier_attempts=attempts, **{name: getattr(last, name) for name in kept})


def _as_ended(paths: RunPaths) -> Record:
    """A run's record, with an end even if its last attempt could not save one."""
    record = load_record(paths)
    if not record.began:
        return record
    if not record.end:
        record = replace(record, status=_CUT_SHORT[record.status], end=last_heard(paths, record))
    if record.status == "killed" and record.exit_code is None and (state := look_at(paths.root)):
        end = summarize(replace(state, record=record)).row["end"]  # its last point may be later
        record = replace(record, end=end, error_message=None)
    return record


def running_here(job: Job) -> Record:
    """The record of a run that this process is about to start."""
    return replace(
        job.record("running"),
        host=platform.node(),
        pid_scope=pid_scope(),
        processes=[process_identity(os.getpid())],
        **current_job(),
    )


@contextlib.contextmanager
def taken_over(job: Job, force: bool) -> Iterator[None]:
    """Make the job's run this process's to start, or raise if it is live. Of two, one succeeds.

    If the block fails before the attempt has begun or been queued, the run is as it was.
    """
    paths, store = RunPaths(Path(str(job.run_dir))), job.store
    seen = load_record(paths)
    with changing(paths):
        refuse_if_live(paths, force)
        complete_files(paths)
        before, record = _as_ended(paths), continued(paths, running_here(job))
        # Only now do we know the secrets in its command.
        for file, content in files_with_secrets(paths, Path(job.project)).items():
            write_privately(file, content)
        if before.began != seen.began or not store.take_over(paths.root, record):
            raise TfrunsError(f"Run {paths.id} has just been resumed by another process.")
        paths.stop_request.unlink(missing_ok=True)
        save_record(paths, record)
        store.reopen(paths.root)
    try:
        save_heartbeat(paths)
        yield
    except BaseException:
        with contextlib.suppress(OSError, StoreError):
            if load_record(paths) == record:
                save_record(paths, before)
                store.publish(paths.root)
        raise


def refuse_if_live(paths: RunPaths, force: bool) -> None:
    record = current_record(paths)
    if restart_count() and record.job and record.job == current_job().get("job"):
        return  # it is this Slurm job's own, from before the job was requeued
    if record.status in ("queued", "running"):
        raise TfrunsError(f"Run {paths.id} is {record.status}. Wait for it, or stop it first.")
    if record.status == "unknown" and not force:
        raise TfrunsError(
            f"Run {paths.id} has gone silent on {record.host}, and may still be running there. If"
            " you know that it is not, pass force=True or --force."
        )


def changing(paths: RunPaths) -> contextlib.AbstractContextManager[object]:
    """A lock on a run that has ended, for those who change it. It ends with its process."""
    return locked(store_of(paths.root).work / "locks" / f"{paths.id}.changing")


def complete_files(paths: RunPaths) -> None:
    """See to it that all of an ended run's files are in its directory here. Hold `changing`."""
    store = store_of(paths.root)
    if was_cut_short(paths):
        wait_for_watchdog(paths.root)
        keep_what_was_left(paths)
        store.publish(paths.root)
    store.fetch(paths.root, lambda _: True)


def was_cut_short(paths: RunPaths) -> bool:
    """Whether its launcher died within reach of here, and may have left files outside the run."""
    with contextlib.suppress(OSError, ValueError):  # it is R's
        record = load_record(paths)
        is_in_reach = store_of(paths.root).shares_run_dirs_with(record.host)
        return bool(record.began and record.sizes is None and is_in_reach)
    return False


def keep_what_was_left(paths: RunPaths) -> None:
    """Do what a launcher that died would have done with the script's files, if none has."""
    store = store_of(paths.root)
    store.reopen(paths.root)
    with contextlib.suppress(FileNotFoundError):
        request = saved_request(paths)
        PartRuns(paths).finish(load_record(paths))
        if request.workspace and Path(request.workspace[0]).parent != store.work:
            return  # the store is a copy, and the workspace is the original's
        others = {Path(name) for name in written_since(paths, Path(request.project))}
        others |= {folder for file in others for folder in file.parents}
        own = [name for name in read_journal(paths).written if Path(name) not in others]
        gather_files(paths, request, own, size_limit())


def as_later_attempt(job: Job, paths: RunPaths) -> Job:
    """The job as it goes on: where the run worked before, unless the project has moved on since.

    A requeued job leaves the project only if its own files are no longer there, since the commands
    that follow it in a batch script will look for what it writes.
    """
    before, project = saved_request(paths), Path(job.project)
    if before.is_block:
        return job
    if not job.is_resumed:
        job = replace(job, request=job.request._replace(saved_flags=flags_to_replay(paths)))
    source = job.source or SavedSource(str(paths.root), False, [])
    if source.isolate or was_isolated(before):
        return replace(job, source=source._replace(isolate=True))

    is_own = source.folder == str(paths.root)
    changed, edited = changed_files(paths, project), edited_source(paths, project) if is_own else []
    if job.is_resumed:
        changed += [*edited, *sorted(written_since(paths, project) - {*changed})]
    if changed:
        notice(
            f"The project has changed since run {paths.id}, in {listed(changed, 3)}. So the run"
            " goes on in a private copy, with its own source and files. What it writes will be in"
            f" {paths.root}."
        )
    is_needed = changed or edited or not is_own
    return replace(job, source=source._replace(isolate=bool(changed)) if is_needed else None)


def flags_to_replay(paths: RunPaths) -> dict[str, Any] | None:
    """The first attempt's values that a script may make up anew: seeds, and names for its output.

    Other defaults are meant to change, as the device and the latest checkpoint do.
    """
    if (replayed := saved_request(paths).saved_flags) is not None:
        return replayed
    journal = read_journal(paths)

    def is_a_name(value: Any) -> bool:
        is_text = isinstance(value, str) and len(value) >= _SHORTEST_MADE_UP_NAME
        return is_text and (value != without_stamps(value) or value in str([*journal.written]))

    flags = journal.parsed_flags
    made_up = [name for name, value in flags.items() if "seed" in name.lower() or is_a_name(value)]
    return {n: flags[n] for n in made_up if not is_masked(n, flags[n])} if flags else None
