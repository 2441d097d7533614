"""Step 3: executes a queued run, in the stages workspace, start, watch, gather and close.

`attempt` does everything around the script. `execute` runs the script's process inside it, and
`start_run` runs a `with` block inside it. A resumed or requeued run goes through it again.
"""

import contextlib
import json
import os
import platform
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

from tfruns_py.collect import (
    Siblings,
    call_off,
    changed_files,
    clear_notes,
    clear_unsearched,
    continued,
    earlier_files_of,
    edited_source,
    end_attempt,
    files_named,
    gather,
    git_commit,
    give_job_back,
    join_evaluation,
    note_open,
    runs_named,
    sagemaker_job,
    take_job,
)
from tfruns_py.common import (
    RUN_DIR_PLACEHOLDER,
    Folder,
    LiveRunPaths,
    Privacy,
    Request,
    RunPaths,
    learn_environment,
    listen,
    saved_request,
    send_request,
    write_failed,
)
from tfruns_py.display import notice, warn
from tfruns_py.errors import StoreError, listed
from tfruns_py.launch.ending import closing_line, ending_of_exception, ending_of_process
from tfruns_py.launch.job import Job, build_environment, load_job
from tfruns_py.launch.prepare import previous_record, writing_to_store
from tfruns_py.launch.process.script import Exit, deferring_signals, run_process
from tfruns_py.launch.resuming import flags_to_replay
from tfruns_py.launch.sweep_notes import SweepNotes
from tfruns_py.launch.watch import Watch
from tfruns_py.lineage import scripts_of
from tfruns_py.query import Run
from tfruns_py.rundir import (
    STOPPED,
    Ending,
    Record,
    State,
    current_job,
    event_files,
    is_asked_to_stop,
    load_record,
    look_at,
    note_in_journals,
    pid_scope,
    process_identity,
    read_journal,
    save_heartbeat,
    save_record,
    summarize,
)
from tfruns_py.runners import QueuedRun, Slot
from tfruns_py.store import store_of
from tfruns_py.tracking import Recorder, begun_at
from tfruns_py.tracking.capture import is_own, save_source, unrecorded
from tfruns_py.workspace import (
    ProjectPaths,
    Workspace,
    command_in,
    open_workspace,
    read_snapshot,
    request_in,
    was_isolated,
)

_INDEX_PATIENCE_SECONDS = 2
_RESERVE_BYTES = 2**16
_CLOCK_TICK_SECONDS = 0.02
_COMPLETED = Ending("completed")


class Outcome(NamedTuple):
    run: Run
    #: How the script's process exited. None if the run is detached, on Slurm or never started.
    exit: Exit | None = None


@dataclass
class OpenAttempt:
    """A run that this process has started and must close."""

    job: Job
    paths: RunPaths
    #: The request as the script sees it, and the variables that make a process part of the run.
    request: Request
    variables: Mapping[str, str]
    space: Workspace | None
    #: Hides other runs' checkpoints. None if the script sees every file, as under `python`.
    siblings: Siblings | None
    watch: Watch
    #: Disk space that is freed at the end, so that a run which has filled the disk can be saved.
    reserve: IO[bytes]
    #: How the script ended. The default is for a block that raises no exception.
    ending: Ending = _COMPLETED
    #: The finished run, set once it is closed.
    run: Run | None = None

    def as_it_is(self) -> Run:
        return Run(self.paths.root, summarize(_state(self.paths, self.watch.record)))


def execute(
    queued: QueuedRun,
    slot: Slot,
    echo: bool = False,
    on_start: Callable[[Path], None] | None = None,
) -> Outcome | None:
    """Execute a queued run to its end. Returns None if the run has been called off.

    A script that fails raises no exception here: the caller checks the status.
    """
    if not (job := take(queued)):
        return None
    announces = echo and not job.sweep  # a sweep prints its own line for each run
    with deferring_signals() as has_started, attempt(job, queued.paths, slot) as this:
        if announces:
            notice(_opening_line(this))
        words, environment = _command(this, slot)
        if on_start:
            on_start(this.paths.root)

        def follow(script: int) -> None:
            has_started.set()
            watch.follow(script)

        watch, folder, has_stdin = this.watch, this.request.project, echo or not job.sweep
        exit = run_process(
            words, environment, folder, watch.transcript, echo, has_stdin, watch.guard_by, follow
        )
        this.ending = ending_of_process(exit, this.paths)
    assert this.run
    if announces:
        notice(closing_line(job, this.run, this.watch.inner.runs))
    if job.sweep:
        SweepNotes(job.store, job.sweep).check(this.run)
        return Outcome(this.run, exit)
    if this.run.status == "completed" and (names := this.run.provenance.unused_flags):
        warn(f"{job.script} never read the flags {listed(names)}, so they had no effect.")
    if not echo:  # the script's process has said this, but only in the hidden output
        for message in read_journal(RunPaths(this.run.run_dir)).overwritten:
            notice(message)
    return Outcome(this.run, exit)


def take(queued: QueuedRun) -> Job | None:
    """Claim the run's job, so that only this process starts it. None if the run must not start."""
    paths = queued.paths
    if not queued.is_waiting:
        return None
    with contextlib.suppress(FileNotFoundError):  # the run was called off just now
        job = load_job(paths.job, queued.secrets)
        why = job.sweep and SweepNotes(job.store, job.sweep).why_stopped
        if why or is_asked_to_stop(paths):
            call_off(paths, why or STOPPED)
        elif take_job(paths):
            return job
    return None


@contextlib.contextmanager
def attempt(job: Job, paths: RunPaths, slot: Slot) -> Iterator[OpenAttempt]:
    """Open a run whose job this process has taken, and close it when the block ends."""
    learn_environment()
    launcher, project, paths = os.getpid(), Folder(job.project), LiveRunPaths.of(paths.root)
    with contextlib.closing(project), contextlib.closing(paths.folder):
        with _queued_again_on_error(paths), writing_to_store(job):
            reserve, record = _reserve_room(job), _running_record(job, paths)

            # Workspace: the saved source, and a private copy of the project if one is needed.
            family = list(runs_named(job.store, job.built_on))
            for earlier in family:
                Privacy(earlier).pass_on(paths)
            family += [paths] if record.earlier_attempts else []
            siblings = _siblings(job, paths, record, family)
            if record.earlier_attempts:
                job = _as_later_attempt(job, paths, record, siblings)
            space = _open_workspace(job, paths, family, siblings)
            request = request_in(space, job.request) if space else job.request

            # Start: the request is left for the script, and the run is `running`.
            paths.logs().mkdir(exist_ok=True)
            paths.touches.unlink(missing_ok=True)
            variables = send_request(request, paths) | listen(paths)
            variables |= Folder.variable(paths.folder, project)
            note_open(paths)
            if paths.heartbeat.exists():  # from before this attempt
                save_heartbeat(paths)
            if name := sagemaker_job():
                Recorder(paths).note("properties", {"sagemaker_job": name})
            save_record(paths, record)

        # Watch: heartbeats, output, load, uploads and inner runs, for as long as the block runs.
        watch = Watch(job, paths, project, request, record, slot)
        this = OpenAttempt(job, paths, request, variables, space, siblings, watch, reserve)
        try:
            yield this
        except BaseException as error:
            this.ending = ending_of_exception(error)
            raise
        finally:
            try:
                if os.getpid() == launcher:  # a fork that leaves a `start_run` block ends nothing
                    with unrecorded():  # or our copying would count as a block's reads
                        this.run = _gather_and_close(this)
            except OSError as error:
                write_failed(paths, f"the end of run {paths.id}", error)
                this.run = this.as_it_is()


def _gather_and_close(this: OpenAttempt) -> Run:
    paths, watch, joined = this.paths, this.watch, None
    record = watch.script_ended(this.ending)
    try:
        # Gather: the script's files, the results in those files, and its inner runs.
        record = gather(paths, record, watch.inner, watch.files)
        if this.siblings and not record.earlier_attempts:  # or else `end_attempt` judges it
            record = this.siblings.judge(paths, record)
        if this.job.kind == "evaluation" and record.status == "completed":
            joined = _join(this, watch.stop(record))  # before the record shows that it has ended
    finally:
        # Close: save the final record, even if Ctrl-C has interrupted the gathering.
        record = watch.stop(record)
        with this.reserve:
            this.reserve.truncate(0)  # a fork may still have it open
        ended = end_attempt(paths, record, watch.inner.runs)
        _clear_up(this, record, was_put_back=ended != paths)
    return joined or _publish(this, ended, record)


@contextlib.contextmanager
def _queued_again_on_error(paths: RunPaths) -> Iterator[None]:
    """On an error, release the job, so that the caller can call the run off or withdraw it."""
    try:
        yield
    except BaseException:
        give_job_back(paths)
        raise


def _reserve_room(job: Job) -> IO[bytes]:
    """Hold some disk space in a temporary file.

    The file is in the work folder. On NFS and macOS, a file in the store's own folder would make
    the next query list the whole store.
    """
    job.store.work.mkdir(exist_ok=True)
    reserve = tempfile.TemporaryFile(dir=job.store.work)  # noqa: SIM115
    reserve.write(os.urandom(_RESERVE_BYTES))
    reserve.flush()
    return reserve


def _running_record(job: Job, paths: RunPaths) -> Record:
    job.store.reopen(paths.root)
    record = job.record("running")
    record = replace(
        record,
        began=record.start,
        git_commit=git_commit(job.project) if "environment" in job.request.capture else None,
        host=platform.node(),
        pid_scope=pid_scope(),
        processes=[process_identity(os.getpid())],
        **current_job(),
    )
    return continued(previous_record(paths), record)


def _siblings(job: Job, paths: RunPaths, record: Record, family: list[RunPaths]) -> Siblings | None:
    if not (job.isolate or record.earlier_attempts):
        return None
    project, scripts, named = Path(job.project), [], list(job.share)
    if job.kind != "evaluation":
        scripts = scripts_of(record, project)
        in_command = files_named(job.request.flags, job.command, project)
        named += in_command if job.shown is None else job.shown
    return Siblings(job.store, project, paths.id, scripts, family, named, job.is_current)


def _as_later_attempt(job: Job, paths: RunPaths, record: Record, siblings: Siblings | None) -> Job:
    """Adapt the job for a resume or a requeue. It is isolated if the project has changed.

    A requeued run is isolated only if its own files in the project have changed, since later
    commands in the user's batch script look for its output there.
    """
    note_in_journals(paths, "attempt")
    clear_unsearched(paths)
    if not job.is_resumed:
        job = replace(job, request=job.request._replace(saved_flags=flags_to_replay(paths)))
    elif not paths.from_scratch.exists():
        # The script removes this file once it reads a file that was written between these times. A
        # file from before the run's first logged point, such as a cache, is not a checkpoint.
        first_point = min(map(begun_at, event_files(paths.root)), default=0)
        start = max(record.start or 0, first_point - _CLOCK_TICK_SECONDS)
        paths.from_scratch.write_text(json.dumps([start, record.began]))
    if job.isolate or was_isolated(saved_request(paths)):
        return replace(job, isolate=True)
    if job.kind == "block":
        return job

    changed, of_others = changed_files(paths, project := Path(job.project)), []
    if job.is_resumed and siblings:
        changed += edited_source(paths, project)
        of_others = sorted(siblings.hidden)
    if changed or of_others:
        reason = f"The project has changed since run {paths.id}, in {listed(changed, 3)}."
        if not changed:
            reason = f"The project has checkpoints of other runs: {listed(of_others, 2)}."
        notice(
            f"{reason} So the run goes on in a private copy, with its own source and files. What it"
            f" writes will be in {paths.root}."
        )
    return replace(job, isolate=bool(changed or of_others))


def _open_workspace(
    job: Job, paths: RunPaths, family: list[RunPaths], siblings: Siblings | None
) -> Workspace | None:
    if not (job.isolate or paths.snapshot.exists()):
        return None
    project, share = Path(job.project), list(map(Path, job.share))
    earlier = earlier_files_of(family, paths, siblings)  # the workspace may still become isolated
    root = job.store.work / paths.id
    return open_workspace(
        root, project, job.script_file, paths, job.isolate, share, earlier, job.command
    )


def _opening_line(this: OpenAttempt) -> str:
    if this.job.kind == "evaluation":
        return f"Evaluating run {this.job.parent}"
    if earlier := this.watch.record.earlier_attempts:
        return f"Run {this.paths.id} goes on, in attempt {len(earlier) + 1}"
    return f"Run {this.paths.id} started in {this.job.store.short_name()}"


def _command(this: OpenAttempt, slot: Slot) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that start the script as a part of this run."""
    job, space, recorder = this.job, this.space, Recorder(this.paths)
    script = job.script_file or Path(job.project, job.script or "")
    words = [word.replace(RUN_DIR_PLACEHOLDER, str(this.paths.root)) for word in job.command]
    variables = {**this.variables, **slot}
    if space:
        script = space.twin(script) if job.script_file else script
        words = command_in(space, words, job.script if job.script_file else None)
        if space.isolates:
            source = read_snapshot(this.paths.snapshot)
            variables |= ProjectPaths(space).in_variables(os.environ, source)
        variables["PWD"] = this.request.project
    with recorder.guard("the script"):
        # A Python script saves its own source, unless it fails to compile. Other scripts never do.
        if recorder.captures("source") and is_own(recorder, script):
            save_source(recorder, script)
    return words, build_environment(variables)


def _clear_up(this: OpenAttempt, record: Record, was_put_back: bool) -> None:
    """Remove the run's temporary files. Its job and snapshot stay if it may start again."""
    paths = this.paths
    if record.status == "queued":  # Slurm will start it again
        give_job_back(paths)
        return
    clear_notes(paths)
    if record.status in ("completed", "failed"):
        this.job.requeue_note.forget()
    is_our_slurm_job = paths.job_log.exists()
    may_be_requeued = is_our_slurm_job and record.status != "completed"  # with `scontrol requeue`
    if not (may_be_requeued or (was_put_back and not load_record(paths).began)):
        for file in (paths.taken_job, paths.snapshot):
            file.unlink(missing_ok=True)


def _join(this: OpenAttempt, record: Record) -> Run:
    """Add a completed evaluation's results to the run that it evaluated."""
    summary = summarize(_state(this.paths, record))
    *_, evaluated = runs_named(store_of(this.paths.root), this.job.built_on)
    taken = this.job.peers, this.job.taken_results
    return Run(*join_evaluation(this.paths, record, summary, evaluated, *taken))


def _publish(this: OpenAttempt, ended: RunPaths, record: Record) -> Run:
    """Upload and index a run. `ended` is the attempt's directory: the run's own, or a new one."""
    paths, inner_runs = this.paths, this.watch.inner.runs
    state = _state(paths, record) if ended == paths else _state(ended, load_record(ended))
    summary = summarize(state)
    notices = [f"Run {ended.id}: {problem}" for problem in summary.problems]
    this.watch.upload.finish()
    if ended != paths:
        with contextlib.suppress(StoreError):  # then it is uploaded later
            this.job.store.publish(ended.root)
    elif this.watch.should_index():
        try:
            from tfruns_py.index import index_run

            index_run(state, summary, _INDEX_PATIENCE_SECONDS)
            for inner in filter(None, (look_at(run.root) for run in inner_runs)):
                index_run(inner, summarize(inner), _INDEX_PATIENCE_SECONDS)
        except (StoreError, OSError, ImportError) as error:  # this package may have been moved
            notices.append(f"The run is saved, but not yet indexed. {error}")
    for message in () if paths.write_failed.exists() else notices:  # the user was warned already
        notice(message)
    return Run(ended.root, summary)


def _state(paths: RunPaths, record: Record) -> State:
    """The run's state with our record in memory, even if the script has deleted the run's files."""
    return replace(look_at(paths.root) or State(paths, record, [], [], False, ""), record=record)
