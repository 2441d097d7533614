"""Stops runs, waits for them and follows their output, whichever process started them."""

import contextlib
import math
import platform
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfruns_py.collect import call_off, evaluations_in, gather_abandoned, last_attempt, say_where
from tfruns_py.common import RunPaths, StrPath
from tfruns_py.display import notice
from tfruns_py.errors import SlurmError, TfrunsError
from tfruns_py.launch.job import refuse_on_windows
from tfruns_py.launch.sweep_notes import SweepNotes
from tfruns_py.query import (
    Column,
    Filter,
    Run,
    Runs,
    Selection,
    load_runs,
    make_query,
    read_run,
    select,
    select_to_change,
)
from tfruns_py.rundir import (
    GRACE_SECONDS,
    LIVE,
    STATUSES,
    STOPPED,
    UNDER_WAY,
    UNSUCCESSFUL,
    Launcher,
    Record,
    StopRequest,
    ask_to_stop,
    call_slurm,
    current_record,
    is_asked_to_stop,
    job_owner,
    load_record,
    look_at,
    read_evaluations,
)
from tfruns_py.runners import unawaited_in
from tfruns_py.store import Store, fetch, store_of

if TYPE_CHECKING:
    import pandas as pd

_ANSWER_SECONDS = 10
#: The time after the grace period for SIGTERM, SIGKILL and saving the run's files.
_ENDING_SECONDS = 60
_REMEMBERED_SECONDS = 24 * 3600


def stop_runs(
    runs: Runs, *, grace: float = GRACE_SECONDS, runs_dir: StrPath | None = None
) -> list[str]:
    """Stop the running and queued ones of `runs`, or a whole sweep, and return their ids.

    Args:
        grace: The seconds that a script has between Ctrl-C and SIGTERM.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        stop_runs("status == 'running' and val_loss > 10")
    """
    return stop_selection(select_to_change(runs, runs_dir=runs_dir), grace)


def stop_selection(selection: Selection, grace: float) -> list[str]:
    refuse_on_windows()
    if not grace >= 0:
        raise TfrunsError(f"grace must be a number of seconds, not {grace!r}.")
    named = selection.runs()
    whole = _whole_sweeps(selection, named)
    for sweep in whole:
        sweep.stop()
    evaluations = [read_run(paths.root) for _, paths, _ in _evaluations_of(named, UNDER_WAY)]
    live = [run for run in (*_with_new_runs(named, whole), *evaluations) if run.status in LIVE]
    scripts = {run.id for run in live}
    faults = [
        f"Run {run.id} is a part of the script of run {run['sweep']}. Stop that run."
        for run in live
        if _is_trial(run) and run["sweep"] not in scripts
    ]
    # Stop queued runs first, or they would start in the slots that the stopped runs free.
    queued_first = sorted(live, key=lambda run: run.status != "queued")
    asked = []
    for paths in [RunPaths(run.run_dir) for run in queued_first if not _is_trial(run)]:
        try:
            _request_stop(paths, grace)
            asked.append(paths)
        except (OSError, TfrunsError) as error:
            faults.append(f"Cannot stop run {paths.id}: {error}")
    unanswered = _wait_for_answers(asked)
    faults += unanswered.values()
    answered = [paths.root for paths in asked if paths.id not in unanswered]
    for run in still_under_way(answered, time.monotonic() + grace + _ENDING_SECONDS):
        notice(f"Run {run.id} has been told to stop, and is still ending.")
    for sweep in set(_unfinished_sweeps(named)) - set(whole):
        if sweep.loops_here:
            notice(f"The sweep goes on. To stop all of it: tfruns stop {sweep.id}")
    _mark_as_awaited(live)
    if faults:
        raise TfrunsError("\n".join(faults))
    return [run.id for run in live]


def _request_stop(paths: RunPaths, grace: float) -> None:
    """Write a stop request. A queued run gets one too, since it may be starting at this moment."""
    record = current_record(paths)
    is_queued = record.status == "queued"
    if is_queued and record.job:
        _cancel(paths, record)
    elif is_queued and not store_of(paths.root).shares_run_dirs_with(_host(record)):
        raise TfrunsError(f"It is queued on {_host(record)}. Stop it there.")
    ask_to_stop(paths.root, StopRequest(grace=grace))
    call_off(paths, STOPPED)


def _wait_for_answers(asked: Sequence[RunPaths]) -> dict[str, str]:
    """Wait for the launchers to take their stop requests. Returns error messages by run id.

    An unanswered request is removed, and the run's Slurm job is cancelled if it has one.
    """
    deadline, faults = time.monotonic() + _ANSWER_SECONDS, {}
    for paths in asked:
        while is_asked_to_stop(paths) and (record := current_record(paths)).status in LIVE:
            is_starting = record.waiter and Launcher(*record.waiter).lives  # a start can be slow
            if is_starting:
                deadline = time.monotonic() + _ANSWER_SECONDS
            if time.monotonic() < deadline:
                time.sleep(0.1)
                continue
            paths.stop_request.unlink(missing_ok=True)
            try:
                _cancel(paths, record)
            except TfrunsError as error:
                faults[paths.id] = f"Cannot stop run {paths.id}: {error}"
    return faults


def _cancel(paths: RunPaths, record: Record) -> None:
    """Cancel the Slurm job that we submitted for a run, or raise if there is no such job.

    A job that the user submitted is never cancelled, since it may hold other work.
    """
    host, job = _host(record), record.job
    if not job or (record.status != "queued" and not paths.job_log.exists()):
        if host != platform.node():
            raise TfrunsError(f"It is on {host}, and does not answer from here. Stop it there.")
        raise TfrunsError(
            "Its launcher does not answer. That may be suspended, or from an earlier release, or"
            " a start_run block outside the main thread."
        )
    cluster = str(record.job_owner).rpartition("@")[2]
    if record.job_owner != job_owner(cluster):
        raise SlurmError(f"It is Slurm job {job} of {record.job_owner}, which is out of reach.")
    call_slurm("scancel", job, cluster=cluster)


def _host(record: Record) -> str | None:
    return record.waiter[0] if record.waiter else record.host


def _is_trial(run: Run) -> bool:
    """Whether the run is one of several in one script, as an Optuna trial is."""
    with contextlib.suppress(OSError, ValueError):
        return load_record(RunPaths(run.run_dir)).kind == "trial"
    return False


def wait_runs(
    runs: Runs, *, timeout: float | None = None, runs_dir: StrPath | None = None
) -> "pd.DataFrame":
    """Wait until `runs` and their evaluations have ended, and return their table.

    Args:
        timeout: Raise `TimeoutError` after this many seconds. The runs go on.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        wait_runs([train("train.py", {"lr": lr}, queue=True) for lr in (0.01, 0.1)])
    """
    from tfruns_py.tables import runs_frame

    return runs_frame(wait_for_selection(select(runs, runs_dir=runs_dir), timeout)[0])


def wait_for_selection(selection: Selection, timeout: float | None) -> tuple[list[Run], bool]:
    """Wait for the runs. Returns them, and whether they and their evaluations all succeeded."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    runs = selection.runs()
    whole = _whole_sweeps(selection, runs)
    for _ in _polls(deadline):
        if not any(sweep.loops_here for sweep in whole):
            run_dirs = [run.run_dir for run in _with_new_runs(runs, whole)]
            evaluations = [paths.root for _, paths, _ in _evaluations_of(runs, UNDER_WAY)]
            if not still_under_way([*run_dirs, *evaluations], deadline):
                unawaited = _unawaited(selection.store)
                awaited = {r.run_dir for r in runs if r.status in UNDER_WAY or r.id in unawaited}
                ended = _as_ended(run_dirs, awaited if selection.follows_store else run_dirs)
                has_failed = _say_which_evaluations_failed(ended, unawaited)
                _mark_as_awaited([*runs, *ended])
                statuses = {run.status for run in ended}
                return ended, not (has_failed or statuses & {*UNSUCCESSFUL, "unknown"})
    raise TimeoutError(f"The runs have not ended after {timeout:g} seconds. They go on.")


def to_wait_for_in(store: Store) -> Filter:
    """A filter for `tfruns wait` with no arguments: the runs that are queued or running.

    It also selects detached runs that ended in the last day and that nobody has waited for. An
    evaluation selects the run that it evaluates.
    """
    unawaited, lately = _unawaited(store), time.time() - _REMEMBERED_SECONDS
    ids = {
        record.parent
        for paths, record in evaluations_in(store)
        if record.status in UNDER_WAY or (paths.id in unawaited and (record.end or 0) > lately)
    }
    for name in unawaited:
        if (state := look_at(store.root / name)) and (state.record.end or math.inf) > lately:
            ids.add(name)
        else:
            (unawaited_in(store) / name).unlink(missing_ok=True)
    return Column("status").isin(UNDER_WAY) | Column("id").isin(ids)


def _unawaited(store: Store) -> set[str]:
    return {note.name for note in unawaited_in(store).glob("*")}


def _mark_as_awaited(runs: Sequence[Run]) -> None:
    evaluations = (paths.root for _, paths, _ in _evaluations_of(runs, STATUSES))
    for run_dir in (*(run.run_dir for run in runs), *evaluations):
        with contextlib.suppress(OSError):
            (unawaited_in(store_of(run_dir)) / run_dir.name).unlink()


def _say_which_evaluations_failed(runs: Sequence[Run], unawaited: Collection[str]) -> bool:
    """Print a notice for each failed evaluation of these runs, and return whether there was any.

    A failure is skipped if the user has seen it, or if the run has been evaluated since.
    """
    failed = {
        run.id: f"{record.error_message} See: tfruns output {paths.id}"
        for run, paths, record in _evaluations_of(runs, UNSUCCESSFUL)
        if record.sweep or paths.id in unawaited
        if all(e.start < (record.start or 0) for e in read_evaluations(RunPaths(run.run_dir))[-1:])
    }
    for name, why in failed.items():
        notice(f"The evaluation of run {name} did not complete. {why}")
    return bool(failed)


def _evaluations_of(
    runs: Sequence[Run], statuses: Collection[str]
) -> Iterator[tuple[Run, RunPaths, Record]]:
    by_id = {run.id: run for run in runs}
    for store in {store_of(run.run_dir) for run in runs}:
        for paths, record in evaluations_in(store):
            if record.parent in by_id and record.status in statuses:
                yield by_id[record.parent], paths, record


def _as_ended(run_dirs: Sequence[Path], awaited: Collection[Path]) -> list[Run]:
    """Load the runs. If a resume of an `awaited` run was undone, load that attempt in its place."""
    for store in {store_of(run_dir) for run_dir in awaited}:
        gather_abandoned(store)
    attempts = {run_dir: last_attempt(RunPaths(run_dir), forget=True) for run_dir in awaited}
    for run_dir, attempt in attempts.items():
        say_where(RunPaths(run_dir), attempt)
    return load_runs([attempts[each].root if each in attempts else each for each in run_dirs])


def still_under_way(run_dirs: Sequence[Path], deadline: float, slowest: float = 5) -> list[Run]:
    """Wait for runs to end, and return those that have not by the deadline."""
    left = list(reversed(run_dirs))
    for _ in _polls(deadline, slowest):
        while left and _status(left[-1]) not in UNDER_WAY:
            left.pop()
        if not left:
            break
    return [read_run(run_dir) for run_dir in left if _status(run_dir) in UNDER_WAY]


def _status(run_dir: Path) -> str | None:
    fetch([run_dir], lambda _: False)
    with contextlib.suppress(OSError, ValueError):  # the run is gone, or is in R's format
        return current_record(RunPaths(run_dir)).status
    return None


def follow_output(run: Run) -> Iterator[bytes]:
    """Yield a run's output so far, and then its new output until the run ends."""
    shown = 0
    for _ in _polls(float("inf"), slowest=0.5):
        is_over = _status(run.run_dir) not in UNDER_WAY
        with contextlib.suppress(FileNotFoundError), run.output_file.open("rb") as output:
            output.seek(shown)
            yield from iter(lambda: output.read(2**20), b"")
            shown = output.tell()
        if is_over:
            return


def _polls(deadline: float, slowest: float = 5) -> Iterator[None]:
    """Yields at once, and then less and less often until the deadline."""
    began = time.monotonic()
    yield
    while (now := time.monotonic()) < deadline:
        time.sleep(min(0.05 + (now - began) / 20, slowest, deadline - now))
        yield


def _unfinished_sweeps(runs: Sequence[Run]) -> list[SweepNotes]:
    """The runs' sweeps that may still start more runs. A sweep is listed once for each run."""
    found = [SweepNotes(store_of(run.run_dir), run["sweep"]) for run in runs if run["sweep"]]
    unfinished = {sweep for sweep in set(found) if sweep.has_loop}
    return [sweep for sweep in found if sweep in unfinished]


def _whole_sweeps(selection: Selection, runs: Sequence[Run]) -> list[SweepNotes]:
    """The unfinished sweeps whose runs are all selected. Naming one run never selects its sweep."""
    query = selection.query
    is_filter = selection.follows_store and query.limit is None and query.latest_n is None
    members = {
        sweep: set(_runs_of(sweep).run_dirs())
        for sweep, count in Counter(_unfinished_sweeps(runs)).items()
        if count > 1 or is_filter
    }
    if not members:
        return []
    # Select again, since a sweep may have started another run while its runs were listed.
    selected = {*(run.run_dir for run in runs), *selection.run_dirs()}
    return [sweep for sweep, run_dirs in members.items() if run_dirs <= selected]


def _runs_of(sweep: SweepNotes) -> Selection:
    return Selection(sweep.store, make_query(Column("sweep") == sweep.id))


def _with_new_runs(runs: Sequence[Run], sweeps: Sequence[SweepNotes]) -> list[Run]:
    """`runs`, and the runs that `sweeps` have started since `runs` were selected."""
    now = [run for sweep in sweeps for run in _runs_of(sweep).runs()]
    return list({run.run_dir: run for run in (*runs, *now)}.values())
