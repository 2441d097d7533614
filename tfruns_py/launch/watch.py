"""The launcher's background threads, which watch a script while it runs."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from tfruns_py.collect import (
    FileWatch,
    InnerRuns,
    PrintedCurves,
    SystemCurves,
    Transcript,
    git_is_dirty,
    gpu_names,
    size_limit,
)
from tfruns_py.common import MASK, Folder, Request, RunPaths, known_secrets, send_request
from tfruns_py.launch.job import Job
from tfruns_py.rundir import (
    HEARTBEAT_SECONDS,
    Ending,
    Launcher,
    Record,
    StopRequest,
    event_protocol,
    logged_sizes,
    process_identity,
    protect_new_files,
    read_journal,
    save_heartbeat,
    save_record,
    take_stop_request,
)
from tfruns_py.runners import Slot
from tfruns_py.store import LiveSync, store_of
from tfruns_py.workspace import request_after_rename

#: A shorter run does not import the index's libraries, which would add over 1% to its time.
_BRIEF_SECONDS = 20
_TICK_SECONDS = 0.5


class Watch:
    """Keeps a run's record, heartbeat, output and uploads up to date, until `stop` is called."""

    def __init__(
        self,
        job: Job,
        paths: RunPaths,
        project: Folder,
        request: Request,
        record: Record,
        slot: Slot,
    ) -> None:
        self._job, self._paths, self._project, self._request = job, paths, project, request
        self._capture, self.record = request.capture, record
        self._changing, self._stopped = threading.Lock(), threading.Event()
        self._pid: int | None = None
        self._peak_memory, self._stops_block = 0, False
        self._stop_request: StopRequest | None = None
        self.transcript = Transcript(paths, PrintedCurves(paths, request))
        self.upload = LiveSync(paths, request.project, record.began or 0, size_limit())
        self.inner = InnerRuns(paths)
        self.files = FileWatch(paths)
        self._system = SystemCurves(paths, record.start or 0)
        self._environment_thread = _in_thread(lambda: self._record_git_and_gpus(slot))
        _in_thread(self._keep_ticking)
        _in_thread(self.inner.follow)
        _in_thread(self.files.follow)

    def guard_by(self, watchdog: int) -> None:
        """Record the watchdog's process. No other command closes the run while that is alive."""
        with contextlib.suppress(psutil.Error, OSError):
            self._update(watchdog=list(Launcher.of(watchdog)))

    def follow(self, pid: int) -> None:
        """Watch the script's process. The run is live while the script or the launcher is."""
        self._pid = pid
        if pid == os.getpid():  # a block, which a signal can stop only in the main thread
            is_main = threading.current_thread() is threading.main_thread()
            self._stops_block = is_main and sys.platform != "win32"
        else:
            with contextlib.suppress(psutil.Error, OSError):
                self._update(processes=[*self.record.processes, process_identity(pid)])
            _in_thread(self._load_libraries)
            self.files.watch_process(pid)
        if "system" in self._capture:
            self._system.follow(pid)

    def script_ended(self, ending: Ending) -> Record:
        """Stop following the script. Returns the record with its ending, without saving it."""
        self._stops_block, end = False, None if ending.status == "queued" else time.time()
        if stop := self._stop_request:
            ending = Ending(stop.status, stop.message)
        self._follow_rename()
        self._system.stop()
        self.upload.stop()
        self._environment_thread.join()
        return replace(self.record, end=end, peak_memory=self._peak_memory, **asdict(ending))

    def stop(self, record: Record) -> Record:
        """Stop all writing. Returns `record` with its logs' sizes, and all known secrets masked."""
        with self._changing:
            self._stopped.set()
        self.record = replace(
            record, command=self._masked_command(), sizes=logged_sizes(self._paths)
        )
        return self.record

    def should_index(self) -> bool:
        """Whether to index the run now. A short run waits for a query, unless it is the first."""
        is_brief = time.time() - (self.record.start or 0) < _BRIEF_SECONDS
        if is_brief and "tfruns_py.index" not in sys.modules and self._is_indexed_here():
            with store_of(self._paths.root).change_log.open("rb") as changes:
                return changes.readline().startswith(os.fsencode(self._paths.id))
        return self._is_indexed_here()

    def _is_indexed_here(self) -> bool:
        """Whether this process may write the index. A cluster node never does."""
        is_on_a_node = "SLURM_JOB_ID" in os.environ
        return self._job.store.indexes_ended_runs and not (is_on_a_node or self._paths.is_hidden)

    def _load_libraries(self) -> None:
        """Import slow libraries while the script runs, so that closing the run is quick."""
        if not self._stopped.wait(_TICK_SECONDS):
            event_protocol()
        if self._is_indexed_here() and not self._stopped.wait(_BRIEF_SECONDS):
            import_module("tfruns_py.index")

    def _record_git_and_gpus(self, slot: Slot) -> None:
        """This has a thread of its own, since each of the two can take seconds."""
        if "environment" in self._capture:
            is_dirty = self.record.git_dirty
            if self.record.git_commit and not self.record.earlier_attempts:
                is_dirty = git_is_dirty(self._job.project)
            with contextlib.suppress(OSError):
                self._update(git_dirty=is_dirty, gpus=gpu_names({**os.environ, **slot}))

    def _keep_ticking(self) -> None:
        """Write heartbeats, mask new secrets, and sample memory in case the script is killed."""
        began = last_beat = time.monotonic()
        secrets, protected = 0, 0.0
        while not self._stopped.wait(_TICK_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self._paths.open_note)
                self._follow_rename()
            if self._stops_block and (request := take_stop_request(self._paths)):
                self._stop_request = request
                os.kill(os.getpid(), signal.SIGINT)  # never a kill: the notebook must survive
            if secrets != (secrets := len(known_secrets())):
                with contextlib.suppress(OSError):
                    if (command := self._masked_command()) != self.record.command:
                        self._update(command=command)
            with contextlib.suppress(psutil.Error):
                # On Windows the process may be a virtual environment's launcher, and not Python.
                if "environment" in self._capture and self._pid and sys.platform != "win32":
                    memory = psutil.Process(self._pid).memory_info().rss
                    self._peak_memory = max(self._peak_memory, memory)
            # Other machines judge by the heartbeat whether the run lives. A new run beats faster.
            if time.monotonic() - last_beat >= min(HEARTBEAT_SECONDS, 1 + (last_beat - began) / 20):
                last_beat = time.monotonic()
                with contextlib.suppress(OSError), self._changing:
                    if not self._stopped.is_set():
                        save_heartbeat(self._paths)
                since, protected = protected, time.time() - 1
                protect_new_files(self._paths, since)

    def _follow_rename(self) -> None:
        """If the project's folder was renamed, save its new path for gathering and resuming."""
        with self._changing:
            if (old := Path(self._job.project)) != (new := self._project.path):
                self._request = request_after_rename(self._request, old, new)
                self._job = replace(self._job, request=self._job.request._replace(project=str(new)))
                began = self._paths.request.stat().st_mtime_ns
                send_request(self._request, self._paths)
                os.utime(self._paths.request, ns=(began, began))

    def _masked_command(self) -> list[str]:
        flags = read_journal(self._paths, live=True).parsed_flags
        if MASK in flags.values() and not self._paths.privacy.exists():
            self._paths.privacy.touch()  # so readers trust our masking of positional arguments
        return self._job.command_as_parsed(flags)

    def _update(self, **changes: Any) -> None:
        with self._changing:
            if not self._stopped.is_set():
                self.record = replace(self.record, **changes)
                save_record(self._paths, self.record)


def _in_thread(task: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=task, daemon=True)
    thread.start()
    return thread
