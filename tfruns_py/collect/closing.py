"""Closes a run: gathers what its script left, and saves how it ended.

The launcher normally does this. If it has died, or the run never started, another process does.
"""

import contextlib
import math
import time
from dataclasses import replace
from pathlib import Path

from tfruns_py.collect.attempts import (
    drop_backup,
    end_attempt,
    has_backup,
    run_lock,
    save_end,
    say_where,
)
from tfruns_py.collect.files.earlier_files import drop_outdated, last_sign_of_life
from tfruns_py.collect.files.file_watch import FileWatch
from tfruns_py.collect.files.lineage import record_lineage
from tfruns_py.collect.files.result_files import note_file_results
from tfruns_py.collect.files.written_files import gather_files, release_claims, size_limit
from tfruns_py.collect.inner_runs.runs import InnerRuns
from tfruns_py.common import (
    MASK,
    META,
    Privacy,
    RunPaths,
    is_the_users,
    note_privacy,
    saved_request,
    untaken,
)
from tfruns_py.display import notice
from tfruns_py.errors import StoreError
from tfruns_py.lineage import began_at
from tfruns_py.rundir import (
    LIVE,
    Launcher,
    Record,
    abandoned_runs,
    current_record,
    load_record,
    local_files,
    logged_sizes,
    protect_run,
    read_journal,
)
from tfruns_py.store import Store, store_of
from tfruns_py.tracking import Recorder
from tfruns_py.tracking.capture import unrecorded
from tfruns_py.workspace import was_isolated, workspace_of

_MOST_NOTICES = 5


def note_open(paths: RunPaths) -> None:
    """Mark the run as not yet closed, and save the size limit for its files."""
    paths.open_note.parent.mkdir(exist_ok=True)
    paths.open_note.write_text(str(size_limit()))


def gather(
    paths: RunPaths,
    record: Record,
    inner: InnerRuns,
    files: FileWatch,
    alive_until: float = math.inf,
) -> Record:
    """Save what the script left: its inner runs, lineage, files, and the results in those files.

    `record` says how the script ended. Returns it with what was found added.
    """
    request, limit = saved_request(paths), size_limit()
    with contextlib.suppress(OSError, ValueError):
        limit = int(paths.open_note.read_text())
    inner_runs = inner.finish(record)
    claimed: set[Path] = set()
    with unrecorded(), Recorder(paths).guard("the run's inputs"):
        claimed = record_lineage(paths, record, files, inner.keys, alive_until)
    left_out = gather_files(paths, request, limit, alive_until)
    release_claims(paths, claimed)
    inner.publish()
    if record.earlier_attempts and not was_isolated(request):
        drop_outdated(paths, Path(request.project), alive_until)
    for run in inner_runs:
        protect_run(run)
    messages = [f"{name} is not kept in run {paths.id}: {why}." for name, why in left_out.items()]
    if (more := len(messages) - _MOST_NOTICES) > 0:
        messages[_MOST_NOTICES:] = [f"Other files not kept: {more}. See `tfruns show`."]
    if "metrics" in request.capture:
        messages += (f"Run {paths.id}: {fault}" for fault in note_file_results(paths, inner.is_own))
    # After a failed write, the user gets just one warning.
    for message in () if paths.write_failed.exists() else messages:
        notice(message)
    journal, earlier = read_journal(paths), record.files_left_out.items()
    return replace(
        record,
        files_left_out={n: why for n, why in earlier if not (paths.root / n).exists()} | left_out,
        unused_flags=untaken(request.flags, journal.taken),
        peak_memory=max(record.peak_memory or 0, journal.peak_memory) or None,
    )


def clear_notes(paths: RunPaths) -> None:
    """Remove the temporary files that a run needs only until it is closed."""
    for file in (paths.from_scratch, paths.touches, paths.stop_request, paths.open_note):
        file.unlink(missing_ok=True)


def take_job(paths: RunPaths) -> bool:
    """Claim a queued run, to start it or call it off. Only one caller gets True."""
    try:
        paths.job.rename(paths.taken_job)
    except FileNotFoundError:
        return False
    return True


def give_job_back(paths: RunPaths) -> None:
    """Undo `take_job`, so that the run is queued again."""
    paths.taken_job.rename(paths.job)


def call_off(paths: RunPaths, why: str) -> bool:
    """Record that a queued run will not start. Returns False if it is too late for that."""
    if not take_job(paths):
        return False
    record = replace(load_record(paths), status="interrupted", end=time.time(), waiter=None)
    record = replace(record, sizes=logged_sizes(paths))  # or queries would go on watching it
    store = store_of(paths.root)
    store.reopen(paths.root)
    try:
        end_attempt(paths, replace(record, error_message=f"It was not started. {why}"))
    except OSError:
        give_job_back(paths)
        raise
    clear_notes(paths)
    store.publish(paths.root)
    return True


def gather_abandoned(store: Store) -> None:
    """Close the runs that were killed with their launchers."""
    for paths in abandoned_runs(store.root):
        with contextlib.suppress(OSError, ValueError, StoreError):  # the next command tries again
            if not _is_watched(load_record(paths)):
                with run_lock(paths):
                    close_abandoned(paths)


def close_and_publish(paths: RunPaths) -> None:
    """Close and publish an abandoned run now, for a caller who needs its files."""
    with run_lock(paths):
        if close_abandoned(paths):
            store_of(paths.root).publish(paths.root)


def close_abandoned(paths: RunPaths, record: Record | None = None) -> bool:
    """Close a run that has ended, if its launcher did not. Hold `run_lock`.

    `record` says how it ended, if the caller knows better than the run's status. Returns whether
    the run has changed, and so must be published.
    """
    store, saved = store_of(paths.root), load_record(paths)
    record = record or current_record(paths)
    if record.status in LIVE or not (saved.status in LIVE or paths.open_note.exists()):
        return False
    if saved.host and not store.shares_run_dirs_with(saved.host):
        return False
    while _is_watched(saved):
        time.sleep(0.05)
    is_unclosed = saved.status in LIVE or bool(saved.began and saved.sizes is None)
    if has_backup(paths) and is_unclosed and not store.take_over(paths.root, saved):
        drop_backup(paths)  # another machine has resumed it since
    was_resumed = has_backup(paths)
    if saved.began and saved.sizes is None:
        record = gather_for_launcher(paths, record)
        _hold_back_unsearched(paths, record)
    if is_unclosed or was_resumed:
        store.reopen(paths.root)
        attempt = save_end(paths, replace(record, waiter=None, sizes=logged_sizes(paths)))
        say_where(paths, attempt)
        for run in {paths, attempt} if was_resumed else ():
            store.publish(run.root)
    clear_notes(paths)
    return is_unclosed


def gather_for_launcher(paths: RunPaths, record: Record) -> Record:
    """Call `gather` for a run whose launcher has died."""
    store, alive_until = store_of(paths.root), last_sign_of_life(paths, record)
    with contextlib.suppress(FileNotFoundError):  # it died before it started the script
        space = workspace_of(saved_request(paths))
        # In a copied store, the workspace belongs to the original store.
        if not space or Path(space.root).parent == store.work:
            store.reopen(paths.root)
            end = max(record.end or 0, alive_until) if paths.open_note.exists() else record.end
            record = replace(record, end=end)
            return gather(paths, record, InnerRuns(paths), FileWatch(paths), alive_until)
    return record


def _hold_back_unsearched(paths: RunPaths, record: Record) -> None:
    """Make a killed run's new files private, if only its dead launcher knew one of its secrets."""
    with contextlib.suppress(FileNotFoundError):
        if MASK in str([record.command, saved_request(paths).flags]):
            began = began_at(paths)
            for name in filter(is_the_users, local_files(paths.root)):
                if META not in name and (found := (paths.root / name).stat()).st_mtime >= began:
                    note_privacy(paths, "unsearched", name)
                    (paths.root / name).chmod(found.st_mode & 0o700)


def clear_unsearched(paths: RunPaths) -> None:
    """Undo `_hold_back_unsearched`, since a new attempt's launcher searches every file."""
    for name in Privacy(paths).unsearched_files():
        note_privacy(paths, "unsearched", name, False)


def _is_watched(record: Record) -> bool:
    """Whether the run's watchdog is still stopping the script's workers or saving its files."""
    return bool(record.watchdog and Launcher(*record.watchdog).lives)
