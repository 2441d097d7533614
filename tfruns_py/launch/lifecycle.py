"""A run's life, from top to bottom: it is created, its script runs, it ends, and it is indexed.

`run_job` does all of that for a script. A `start_run` block has no process to start, so it uses
`OpenRun` by itself. A run that is resumed or requeued goes through the same steps again.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from tfruns_py.collect import (
    PartRuns,
    PrintedCurves,
    SystemCurves,
    Transcript,
    drop_deleted,
    gather_files,
    git_commit,
    git_is_dirty,
    gpu_names,
    note_file_results,
    runs_named,
    sagemaker_job,
    size_limit,
    view_of,
)
from tfruns_py.common import (
    MASK,
    RUN_DIR_PLACEHOLDER,
    RunPaths,
    StrPath,
    known_secrets,
    learn_environment,
    listen,
    mask,
    send_request,
    untaken,
    write_failed,
)
from tfruns_py.display import notice, warn
from tfruns_py.errors import StoreError, listed
from tfruns_py.launch.closing.ending import ending_of_exception, ending_of_process
from tfruns_py.launch.closing.line import closing_line
from tfruns_py.launch.job import Job, SavedSource, build_environment
from tfruns_py.launch.later.attempts import (
    as_later_attempt,
    continued,
    keep_what_was_left,
    running_here,
    was_cut_short,
)
from tfruns_py.launch.later.evaluation import join
from tfruns_py.launch.process.script import Command, Exit, holding_back, run_process
from tfruns_py.launch.process.stopping import Stopper
from tfruns_py.query import Run
from tfruns_py.rundir import (
    HEARTBEAT_SECONDS,
    Ending,
    RequeueNote,
    State,
    logged_sizes,
    look_at,
    note_attempt,
    process_identity,
    protect_new_files,
    protect_run,
    read_journal,
    save_heartbeat,
    save_record,
    summarize,
)
from tfruns_py.store import LiveSync, Store, store_of
from tfruns_py.tracking import Recorder
from tfruns_py.tracking.capture import is_own, save_source
from tfruns_py.workspace import (
    Workspace,
    command_in,
    files_with_secrets,
    open_workspace,
    read_snapshot,
    request_in,
    save_snapshot,
    snapshot_of_run,
    was_isolated,
)

_INDEX_PATIENCE_SECONDS = 2
#: A run that is briefer than this does not load the index's libraries, which takes half as long.
_BRIEF_SECONDS = 0.5
_WATCH_SECONDS = 0.5
_MOST_NOTICES = 5
_RESERVE_BYTES = 2**16


def run_job(
    job: Job,
    echo: bool,
    *,
    before_start: Callable[[Path], None] | None = None,
    signals_asked: Callable[[], list[int]] | None = None,
) -> tuple[Run, Exit]:
    """Run a job to its end in a child process. What to do about a failure is left to the caller."""
    opened = OpenRun(job)
    paths, speaks = opened.paths, echo and not job.sweep  # a sweep speaks for its own runs
    with holding_back(lambda: opened.has_script):
        try:
            if speaks:
                notice(opened.opening_line())
            command = opened.prepare_script()
            if before_start:
                before_start(paths.root)
            has_stdin = echo or not job.sweep
            exit = run_process(
                command, opened.transcript, echo, has_stdin, opened.add_process, signals_asked
            )
        except BaseException as error:
            opened.end(ending_of_exception(error))
            raise
        run = opened.end(ending_of_process(exit, paths))
    if speaks:
        subject = f"The evaluation of run {job.parent}" if job.is_evaluation else ""
        notice(closing_line(run, job.request, opened.inner_runs, subject))
    if run.status == "completed" and not job.sweep and (names := run.provenance.unused_flags):
        warn(f"{job.script} never read the flags {listed(names)}, so they had no effect.")
    return run, exit


class OpenRun:
    """A run that this process has started and must end."""

    # 1. It is created.

    def __init__(self, job: Job) -> None:
        self._job, self._size_limit, self._peak_memory = job, size_limit(), 0
        learn_environment()
        work = job.masked_command, mask(job.request.flags), *job.built_on
        self._requeue_note = RequeueNote(job.store.work, *work)
        self._changing, self._ended = threading.Lock(), threading.Event()
        commit = git_commit(job.project) if "environment" in job.request.capture else None
        record = running_here(job)
        self._record = replace(record, began=record.start, git_commit=commit)
        self._built_on = list(runs_named(job.store, job.built_on))
        for run in self._built_on:
            store_of(run.root).fetch(run.root, lambda _: True)
            files_with_secrets(run, Path(job.project))  # which raises now, before there is a run
        self._is_first = not job.store.change_log.exists()
        self._create_somewhere()
        start, began = self._record.start or 0, self._record.began or 0
        self._sync = LiveSync(self.paths, self._request.project, began, self._size_limit)
        self._surveyor = threading.Thread(target=self._survey, daemon=True)
        self._surveyor.start()
        threading.Thread(target=self._keep_watch, daemon=True).start()
        self.transcript = Transcript(self.paths, PrintedCurves(self.paths, job.request))
        self._system, self._stopper = SystemCurves(self.paths, start), Stopper(self.paths)
        #: The runs that the script held, once it has ended.
        self.inner_runs: list[RunPaths] = []
        self._parts = PartRuns(self.paths)
        threading.Thread(target=self._parts.follow, daemon=True).start()

    def _create_somewhere(self) -> None:
        """Create the run in the store, or else in the temporary folder, or else in memory."""
        store, given = self._job.store, self._job.run_dir
        try:
            return self._create(store, given or self._requeue_note.earlier_run(store.root))
        except OSError as error:
            fault = f"Cannot write to {store.root} ({error.strerror})"
        if self._job.is_resumed:
            raise StoreError(f"{fault}.")
        for folder in (None, "/dev/shm"):
            with contextlib.suppress(OSError):
                spare = Path(tempfile.mkdtemp(prefix="tfruns-", dir=folder)).resolve()
                self._create(Store(spare), None)
                return notice(f"{fault}. This run goes to {spare}.")
        raise StoreError(f"{fault}, nor to a temporary folder. Name another with runs_dir.")

    def _create(self, store: Store, known: StrPath | None) -> None:
        job, record = self._job, self._record
        store.create()
        store.change_log.open("ab").close()  # so that a refusal leaves no half-made run
        # Room that is given back at the end, so that a run which fills the disk can still end.
        # In the store's own folder, on NFS and macOS, it would make the next query list the store.
        store.work.mkdir(exist_ok=True)
        aside = store.work if os.access(store.work, os.W_OK) else store.root
        self._reserve = tempfile.TemporaryFile(dir=aside, buffering=0)  # noqa: SIM115
        self._reserve.write(os.urandom(_RESERVE_BYTES))
        run_dir = known or store.new_run_dir(record.start or 0, job.is_evaluation).root
        self.paths = paths = RunPaths(Path(run_dir))
        paths.meta.mkdir(exist_ok=True)
        paths.logs().mkdir(exist_ok=True)
        store.reopen(paths.root)  # a queued run is no longer stored whole
        if was_cut_short(paths):  # and then requeued
            keep_what_was_left(paths)
        if (record := continued(paths, record)).earlier_attempts:
            job = as_later_attempt(job, paths)
            note_attempt(paths)
        self._space = _open_workspace(job, paths, self._built_on, bool(record.earlier_attempts))
        self._request = request_in(self._space, job.request) if self._space else job.request
        #: The environment variables that make a process part of this run.
        self.variables = send_request(self._request, paths) | listen(paths)
        self._record = record
        save_record(paths, record)
        if record.earlier_attempts:
            save_heartbeat(paths)
        if name := sagemaker_job():
            Recorder(paths).note("properties", {"sagemaker_job": name})
        if not job.run_dir:
            self._requeue_note.remember(paths)

    def opening_line(self) -> str:
        if self._job.is_evaluation:
            return f"Evaluating run {self._job.parent}"
        if earlier := self._record.earlier_attempts:
            return f"Run {self.paths.id} goes on, in attempt {len(earlier) + 1}"
        return f"Run {self.paths.id} started in {store_of(self.paths.root).short_name()}"

    # 2. Its script runs.

    def prepare_script(self) -> Command:
        """Record what is known of the script, and return what starts it as a part of this run."""
        job, recorder = self._job, Recorder(self.paths)
        script = job.script_file or Path(job.project, job.script or "")
        words = [word.replace(RUN_DIR_PLACEHOLDER, str(self.paths.root)) for word in job.command]
        variables = {**self.variables, **job.variables}
        if self._space:
            script = self._space.twin(script) if job.script_file else script
            name = job.script if job.script_file else None
            has_run_files = bool(job.built_on or self._record.earlier_attempts)
            words = command_in(self._space, words, name, has_run_files)
            variables["PWD"] = self._request.project
        with recorder.guard("the script"):
            if job.properties:
                recorder.note("properties", job.properties)
            # A Python script saves itself, but not if it cannot be compiled. Nor does any other.
            if recorder.captures("source") and is_own(recorder, script):
                save_source(recorder, script)
        return Command(words, build_environment(variables), self._request.project)

    @property
    def has_script(self) -> bool:
        return len(self._record.processes) > 1

    def add_process(self, pid: int) -> None:
        """Record the script's process, since the run lives while any of its processes does."""
        with contextlib.suppress(psutil.Error, OSError):
            self._update(processes=[*self._record.processes, process_identity(pid)])
        self.follow(pid)
        if self._is_indexed_here():
            threading.Thread(target=self._load_index, daemon=True).start()

    def follow(self, pid: int, can_be_stopped: bool = True) -> None:
        """Sample the script's load, and stop it on request."""
        if can_be_stopped:
            self._stopper.follow(pid)
        if "system" in self._request.capture:
            self._system.follow(pid)

    def snapshot(self) -> Run:
        return Run(self.paths.root, summarize(self._state()))

    def _survey(self) -> None:
        """Record git's state and the GPUs. It has a thread, since each can take seconds."""
        if "environment" in self._request.capture:
            is_dirty = self._record.git_dirty
            if self._record.git_commit and not self._record.earlier_attempts:
                is_dirty = git_is_dirty(self._job.project)
            gpus = gpu_names({**os.environ, **self._job.variables})
            with contextlib.suppress(OSError):
                self._update(git_dirty=is_dirty, gpus=gpus)

    def _load_index(self) -> None:
        """While the script runs, so that its end does not wait for that."""
        if not self._ended.wait(_BRIEF_SECONDS):
            import_module("tfruns_py.index")

    def _keep_watch(self) -> None:
        """Save heartbeats, mask new secrets, and sample the memory, should the script die."""
        began = last_beat = time.monotonic()
        secrets, protected = 0, 0.0
        while not self._ended.wait(_WATCH_SECONDS):
            if secrets != (secrets := len(known_secrets())):
                with contextlib.suppress(OSError):
                    self._mask_command()
            with contextlib.suppress(psutil.Error):
                # On Windows the process may be a virtual environment's launcher, and not Python.
                if "environment" in self._request.capture and sys.platform != "win32":
                    script = psutil.Process(int(self._record.processes[-1][0]))
                    self._peak_memory = max(self._peak_memory, script.memory_info().rss)
            # The last beat is a killed run's end, so a young run beats more often.
            if time.monotonic() - last_beat >= min(HEARTBEAT_SECONDS, 1 + (last_beat - began) / 20):
                last_beat = time.monotonic()
                with contextlib.suppress(OSError):
                    save_heartbeat(self.paths)
                since, protected = protected, time.time() - 1
                protect_new_files(self.paths, since)

    # 3. It ends, and is stored and indexed.

    def end(self, ending: Ending) -> Run:
        if stop := self._stopper.close():
            ending = Ending(stop.status, stop.message, exit_code=ending.exit_code)
        found = {"end": None if ending.status == "queued" else time.time(), **asdict(ending)}
        try:
            try:
                self._system.stop()
                self._sync.stop()
                self.inner_runs = self._parts.finish(replace(self._record, **found))
                found |= self._collect()
                for part in self.inner_runs:
                    protect_run(part)
                if "metrics" in self._request.capture:
                    for problem in note_file_results(self.paths, self._parts.is_own):
                        self._notice(f"Run {self.paths.id}: {problem}")
            finally:  # even if Ctrl-C cuts the copying short
                self._ended.set()
                with self._reserve:
                    self._reserve.truncate(0)  # a fork may still have it open
                self._update(sizes=logged_sizes(self.paths), **found)
        except OSError as error:
            write_failed(self.paths, f"the end of run {self.paths.id}", error)
            return self.snapshot()
        if ending.status in ("completed", "failed"):
            self._requeue_note.forget()
        state = self._state()
        summary = summarize(state)
        for problem in summary.problems:
            self._notice(f"Run {self.paths.id}: {problem}")
        self._sync.finish()
        if self._job.is_evaluation and ending.status == "completed":
            kept = join(self.paths, summary, self._built_on[-1])
            if not self._job.run_dir:
                shutil.rmtree(self.paths.root, ignore_errors=True)
            return Run(kept, summary)
        if self._is_indexed_here() and not self._is_left_to_a_query():
            from tfruns_py.index import index_run

            try:
                index_run(state, summary, _INDEX_PATIENCE_SECONDS)
                for inner in filter(None, (look_at(run.root) for run in self.inner_runs)):
                    index_run(inner, summarize(inner), _INDEX_PATIENCE_SECONDS)
            except (StoreError, OSError) as error:
                self._notice(f"The run is saved, but not yet indexed. {error}")
        return Run(self.paths.root, summary)

    def _collect(self) -> dict[str, Any]:
        """Keep the run's files, and return the rest of its record."""
        self._surveyor.join()
        journal, request = read_journal(self.paths), self._request
        left_out = gather_files(self.paths, request, journal.written, self._size_limit)
        if self._record.earlier_attempts and not was_isolated(request):
            drop_deleted(self.paths, Path(request.project))
        for name, reason in list(left_out.items())[:_MOST_NOTICES]:
            self._notice(f"{name} is not kept in run {self.paths.id}: {reason}.")
        if len(left_out) > _MOST_NOTICES:
            self._notice(f"Nor are {len(left_out) - _MOST_NOTICES} more. See `tfruns show`.")
        self._mask_command()
        earlier = self._record.files_left_out.items()
        return {
            "files_left_out": {n: why for n, why in earlier if not (self.paths.root / n).exists()}
            | left_out,
            "unused_flags": untaken(request.flags, journal.taken),
            "peak_memory": max(self._peak_memory, journal.peak_memory) or None,
        }

    def _mask_command(self) -> None:
        flags = read_journal(self.paths, live=True).parsed_flags
        if MASK in flags.values() and not self.paths.privacy.exists():
            self.paths.privacy.touch()  # so that no reader need guess at its positional arguments
        if (command := self._job.command_as_parsed(flags)) != self._record.command:
            self._update(command=command)

    def _is_indexed_here(self) -> bool:
        """A cluster node writes only its run directory."""
        is_on_a_node = "SLURM_JOB_ID" in os.environ
        return self._job.store.indexes_ended_runs and not (is_on_a_node or self.paths.is_hidden)

    def _is_left_to_a_query(self) -> bool:
        """Whether it was too brief to load the index for. A store's first run creates that."""
        is_brief = time.time() - (self._record.start or 0) < _BRIEF_SECONDS
        return is_brief and not self._is_first and "tfruns_py.index" not in sys.modules

    def _update(self, **changes: Any) -> None:
        with self._changing:
            self._record = replace(self._record, **changes)
            save_record(self.paths, self._record)

    def _state(self) -> State:
        """The run's state with the record as we know it, even if the script has deleted it."""
        state = look_at(self.paths.root) or State(self.paths, self._record, [], [], False, "")
        return replace(state, record=self._record)

    def _notice(self, message: str) -> None:
        """Print a notice, unless a write has failed, which has had its one warning."""
        if not self.paths.write_failed.exists():
            notice(message)


def _open_workspace(
    job: Job, paths: RunPaths, built_on: list[RunPaths], has_begun: bool
) -> Workspace | None:
    """A script that is given another run's files is always isolated, so it cannot change them."""
    if not (job.source or built_on):
        return None
    source, project = job.source or SavedSource(str(paths.root), True, []), Path(job.project)
    source = source._replace(isolate=source.isolate or bool(built_on))
    runs = [*built_on, *([paths] if has_begun else [])] if source.isolate else []
    root, view = store_of(paths.root).work / paths.id, view_of(runs, paths, project)
    saved, share = RunPaths(Path(source.folder)), list(map(Path, source.share))
    save_snapshot(read_snapshot(saved.snapshot) or snapshot_of_run(saved, project), paths.snapshot)
    try:
        return open_workspace(root, project, job.script_file, paths, source.isolate, share, view)
    finally:
        paths.snapshot.unlink()
