"""A run's life as its launcher sees it: created, kept alive, ended and indexed."""

import contextlib
import os
import platform
import tempfile
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import psutil

from tfruns_py.errors import StoreError
from tfruns_py.isolation.launcher_side import open_workspace
from tfruns_py.launch.ending import Ending
from tfruns_py.launch.job import Job
from tfruns_py.launch.machine import git_commit, git_is_dirty, gpu_names, sagemaker_job
from tfruns_py.launch.requeue import earlier_attempt, forget_attempt, remember_attempt
from tfruns_py.launch.written_files import gather_files, size_limit
from tfruns_py.layout.paths import RunPaths
from tfruns_py.layout.request import send
from tfruns_py.layout.values import untaken
from tfruns_py.layout.writing import write_failed
from tfruns_py.notices import notice
from tfruns_py.query.run import Run
from tfruns_py.record.recorder import Recorder
from tfruns_py.rundir.journal import read_journal
from tfruns_py.rundir.liveness import HEARTBEAT_SECONDS, beat, identify, pid_scope
from tfruns_py.rundir.record import load_record, save_record
from tfruns_py.rundir.slurm_jobs import current_job
from tfruns_py.rundir.summary import State, logged_sizes, look_at, summarize
from tfruns_py.store.folder import Store, create_run_dir, create_store
from tfruns_py.store.s3.live import Uploader

_INDEX_PATIENCE_SECONDS = 2
_WATCH_SECONDS = 0.5
_MOST_NOTICES = 5
_RESERVE_BYTES = 2**16


class OpenRun:
    """A run that this process has started and must end."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._size_limit = size_limit()
        self._peak_memory = 0
        self._changing = threading.Lock()
        self._record = replace(
            job.record("running"),
            git_commit=git_commit(job.project) if "environment" in job.request.capture else None,
            host=platform.node(),
            pid_scope=pid_scope(),
            processes=[identify(os.getpid())],
            **current_job(),
        )
        self._create_somewhere()
        self._uploader = Uploader(
            self.paths, self._request.project, self._record.start or 0, self._size_limit
        )
        self._ended = threading.Event()
        self._surveyor = threading.Thread(target=self._survey, daemon=True)
        self._surveyor.start()
        threading.Thread(target=self._keep_watch, daemon=True).start()

    def add_process(self, pid: int) -> None:
        """The run lives while any of its processes does."""
        with contextlib.suppress(psutil.Error, OSError):
            self._update(processes=[*self._record.processes, identify(pid)])

    def snapshot(self) -> Run:
        return Run(self.paths.root, summarize(self._state()))

    def end(self, ending: Ending) -> Run:
        found = {"end": None if ending.status == "queued" else time.time(), **asdict(ending)}
        try:
            try:
                self._uploader.stop()
                found |= self._collect()
            finally:  # even if Ctrl-C cuts the copying short
                self._ended.set()
                with self._reserve:
                    self._reserve.truncate(0)  # a fork may still have it open
                self._update(sizes=logged_sizes(self.paths), **found)
        except OSError as error:
            write_failed(self.paths, f"the end of run {self.paths.id}", error)
            return self.snapshot()
        if ending.status in ("completed", "failed"):
            forget_attempt(self._job)
        state = self._state()
        summary = summarize(state)
        for problem in summary.problems:
            self._notice(f"Run {self.paths.id}: {problem}")
        self._uploader.finish()
        # A cluster node writes only its run directory, and a store in S3 is indexed as it is read.
        if "SLURM_JOB_ID" not in os.environ and not self._job.store.url:
            from tfruns_py.index.refresh import index_run

            try:
                index_run(state, summary, _INDEX_PATIENCE_SECONDS)
            except (StoreError, OSError) as error:
                self._notice(f"The run is saved, but not yet indexed. {error}")
        return Run(self.paths.root, summary)

    def _collect(self) -> dict[str, Any]:
        """Keep the run's files, and return the rest of its record."""
        self._surveyor.join()
        journal, request = read_journal(self.paths), self._request
        left_out = gather_files(self.paths, request, journal.written, self._size_limit)
        for name, reason in list(left_out.items())[:_MOST_NOTICES]:
            self._notice(f"{name} is not kept in run {self.paths.id}: {reason}.")
        if len(left_out) > _MOST_NOTICES:
            self._notice(f"Nor are {len(left_out) - _MOST_NOTICES} more. See `tfruns show`.")
        return {
            "files_left_out": left_out,
            "unused_flags": untaken(request.flags, journal.taken),
            "peak_memory": max(self._peak_memory, journal.peak_memory) or None,
        }

    def _update(self, **changes: Any) -> None:
        with self._changing:
            self._record = replace(self._record, **changes)
            save_record(self.paths, self._record)

    def _notice(self, message: str) -> None:
        """A failed write has had its one warning, and the run's record has the rest."""
        if not self.paths.write_failed.exists():
            notice(message)

    def _create_somewhere(self) -> None:
        """In the store, or else in the temporary folder, or else in memory."""
        try:
            return self._create(self._job.store)
        except OSError as error:
            fault = f"Cannot write to {self._job.store.root} ({error.strerror})"
        self._job = replace(self._job, run_dir=None)
        for folder in (None, "/dev/shm"):
            with contextlib.suppress(OSError):
                spare = Path(tempfile.mkdtemp(prefix="tfruns-", dir=folder)).resolve()
                self._create(Store(spare))
                return notice(f"{fault}. This run goes to {spare}.")
        raise StoreError(f"{fault}, nor to a temporary folder. Name another with runs_dir.")

    def _create(self, store: Store) -> None:
        job, known = self._job, self._job.run_dir or earlier_attempt(self._job)
        create_store(store)
        store.change_log.open("ab").close()  # so that a refusal leaves no half-made run
        # Room that is given back at the end, so that a run which fills the disk can still end.
        self._reserve = tempfile.TemporaryFile(dir=store.root, buffering=0)  # noqa: SIM115
        self._reserve.write(os.urandom(_RESERVE_BYTES))
        self.paths = RunPaths(known) if known else create_run_dir(store, self._record.start or 0)
        self.paths.meta.mkdir(exist_ok=True)
        self.paths.logs().mkdir(exist_ok=True)
        self.paths.manifest.unlink(missing_ok=True)  # S3 is owed the rest of a queued run
        if self.paths.record.exists() and (earlier := load_record(self.paths)).host:
            self._record = replace(self._record, start=earlier.start)
        #: Where the script finds its source, if not in the project.
        self.workspace = open_workspace(job, job.source, self.paths) if job.source else None
        self._request = job.request_in(self.workspace)
        #: The environment variables that make a process part of this run.
        self.variables = send(self._request, self.paths)
        save_record(self.paths, self._record)
        if name := sagemaker_job():
            Recorder(self.paths).note("properties", {"sagemaker_job": name})
        if not job.run_dir:
            remember_attempt(job, self.paths)

    def _state(self) -> State:
        """With the record as we know it, even if the script has deleted the directory."""
        state = look_at(self.paths.root) or State(self.paths, self._record, [], [], False, "")
        return replace(state, record=self._record)

    def _survey(self) -> None:
        """In the background, since git and nvidia-smi can each take seconds."""
        if "environment" in self._request.capture:
            is_dirty = self._record.git_commit and git_is_dirty(self._job.project)
            gpus = gpu_names({**os.environ, **self._job.variables})
            with contextlib.suppress(OSError):
                self._update(git_dirty=is_dirty, gpus=gpus)

    def _keep_watch(self) -> None:
        """A process notes its own peak memory at exit, but one that runs out of it cannot."""
        last_beat = time.monotonic()
        while not self._ended.wait(_WATCH_SECONDS):
            with contextlib.suppress(psutil.Error):
                if "environment" in self._request.capture:
                    script = psutil.Process(int(self._record.processes[-1][0]))
                    self._peak_memory = max(self._peak_memory, script.memory_info().rss)
            if time.monotonic() - last_beat >= HEARTBEAT_SECONDS:
                last_beat = time.monotonic()
                with contextlib.suppress(OSError):
                    beat(self.paths)
