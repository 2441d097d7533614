"""Step 1 for `resume_run`: makes the job of a run's next attempt, and queues that attempt."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.collect import (
    back_up,
    clear_hidden_runs,
    close_abandoned,
    close_and_publish,
    continued,
    drop_backup,
    note_open,
    run_lock,
    secret_options,
)
from tfruns_py.common import (
    RunPaths,
    StrPath,
    find_name,
    flatten,
    is_masked,
    saved_request,
    without_stamps,
    write_privately,
)
from tfruns_py.display import notice, warn
from tfruns_py.errors import TfrunsError, listed
from tfruns_py.launch.job import FlagsGiven, Job, given_flags, words_of
from tfruns_py.launch.prepare import enqueue, queued_here, writing_to_store
from tfruns_py.launch.saved_job import flag_set_by, saved_job
from tfruns_py.query import Run, as_recorded, corrections_of, read_run
from tfruns_py.rundir import (
    LIVE,
    UNDER_WAY,
    Record,
    current_job,
    current_record,
    is_resume_flag,
    last_heard,
    load_record,
    read_journal,
    restart_count,
    save_heartbeat,
    withdraw_lapsed,
)
from tfruns_py.runners import QueuedRun
from tfruns_py.store import is_archived
from tfruns_py.workspace import files_with_secrets, snapshot_of_project, snapshot_of_run

_SHORTEST_GENERATED_NAME = 6


def resume_job(
    run: Run, flags: FlagsGiven, args: Sequence[object], force: bool, python: StrPath | None
) -> Job:
    """The job of a run's next attempt: the saved job, with `flags` changed and `args` added."""
    paths, words, changes = RunPaths(run.run_dir), words_of(args), flatten(given_flags(flags))
    if is_archived(paths.root):
        raise TfrunsError(f"Run {run.id} is in the archive. Restore it first.")
    if "--help" in words:
        raise TfrunsError("--help would stay in the run's command. Ask the script itself for help.")
    if run.status in LIVE:
        _refuse_if_live(paths, force)
    elif paths.open_note.exists():  # closing may move its last attempt out of the run
        close_and_publish(paths)
        run = as_recorded(read_run(paths.root))
    job = saved_job(run, changes, python, "resumed")

    # Flags that are given now override those that were requested before.
    typed = [name for word in words if (name := flag_set_by(word))]
    typed = [n if find_name(n, run.flags) else re.sub(r"^no[-_]?", "", n) for n in typed]
    asked = {n: v for n, v in job.request.flags.items() if n in changes or not find_name(n, typed)}
    changed = [find_name(name, run.flags) for name in (*changes, *typed)]
    replayed = flags_to_replay(paths) if all(changed) else {}  # a new name may be an alias
    replayed = replayed and {name: v for name, v in replayed.items() if name not in changed}
    request = job.request._replace(flags=asked, saved_flags=replayed)

    _hint_at_resume_flag(run, [*typed, *asked, *map(flag_set_by, job.command)])
    command = job.command if job.command[-len(words) :] == words else [*job.command, *words]
    secrets = [*job.secret_options, *secret_options(["", *words], request.script or "")]
    return replace(job, request=request, command=command, secret_options=secrets, is_resumed=True)


def _hint_at_resume_flag(run: Run, given: list[str]) -> None:
    """Point out an empty flag such as `--resume`, before hours go into training from the start."""
    empty = [name for name, value in run.flags.items() if value in (None, "") or value is False]
    names = [name for name in empty if is_resume_flag(name, None, ())]
    if names and run.files and not any(is_resume_flag(name, None, ()) for name in given):
        notice(
            f"The flag {listed(names)} is not set. If the script needs it to load its checkpoint,"
            f" stop now and pass it. To list the run's files: tfruns show {run.id[-4:]}"
        )


def prepare_attempt(run: Run, job: Job, force: bool) -> QueuedRun:
    """Queue a run's next attempt. Raises if the run is live, or another process resumed it."""
    paths, store, project = RunPaths(run.run_dir), job.store, Path(job.project)
    seen = load_record(paths).began
    clear_hidden_runs(store)
    with writing_to_store(job), run_lock(paths):
        _refuse_if_live(paths, force)
        if close_abandoned(paths, _as_ended(paths)):
            store.publish(paths.root)
        store.fetch(paths.root, lambda _: True)
        job.learn_secrets()
        source = snapshot_of_run(paths, project)  # this also registers the secrets in the source
        if not (source or paths.snapshot.exists()):
            warn(f"Run {run.id} has no saved source, so it uses the project's current source.")
            source = snapshot_of_project(project, job.script_file)
        for file, content in files_with_secrets(paths, project).items():
            write_privately(file, content)
        _refuse_if_live(paths, force)  # again, since the fetch may have updated the status
        is_as_seen = load_record(paths).began == seen
        withdraw_lapsed(paths, corrections_of(run))
        back_up(paths)
        record = continued(_as_ended(paths), queued_here(job))
        try:
            if not (is_as_seen and store.take_over(paths.root, record)):
                raise TfrunsError(f"Run {paths.id} has just been resumed by another process.")
        except BaseException:
            drop_backup(paths)
            raise
        note_open(paths)
        save_heartbeat(paths)
        return enqueue(job, paths, record, source)


def flags_to_replay(paths: RunPaths) -> dict[str, Any] | None:
    """The flag values that later attempts keep from the first: seeds and generated output names.

    The script would generate new ones at each start. Other defaults, such as the device or the
    latest checkpoint, are meant to change.
    """
    if (replayed := saved_request(paths).saved_flags) is not None:
        return replayed
    journal = read_journal(paths)

    def is_output_name(value: Any) -> bool:
        is_text = isinstance(value, str) and len(value) >= _SHORTEST_GENERATED_NAME
        return is_text and (value != without_stamps(value) or value in str([*journal.written]))

    flags = journal.parsed_flags
    generated = [n for n, value in flags.items() if "seed" in n.lower() or is_output_name(value)]
    return {n: flags[n] for n in generated if not is_masked(n, flags[n])} if flags else None


def _refuse_if_live(paths: RunPaths, force: bool) -> None:
    record = current_record(paths)
    if _is_of_this_requeued_job(record):
        return
    if record.status in UNDER_WAY:
        raise TfrunsError(f"Run {paths.id} is {record.status}. Wait for it, or stop it first.")
    if record.status == "unknown" and not force:
        raise TfrunsError(
            f"Run {paths.id} has gone silent on {record.host}, and may still be running there. If"
            " you know that it is not, pass force=True or --force."
        )


def _is_of_this_requeued_job(record: Record) -> bool:
    """Whether the current Slurm job started this run, before Slurm requeued the job."""
    return bool(restart_count() and record.job and record.job == current_job().get("job"))


def _as_ended(paths: RunPaths) -> Record:
    """The record of a run that is known to be over, with a final status in place of a live one."""
    if (record := current_record(paths)).status not in LIVE:
        return record
    status = "interrupted" if record.status == "queued" else "killed"
    return replace(record, status=status, end=last_heard(paths, record))
