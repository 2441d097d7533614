"""A run's life as its launcher sees it: created, kept alive, ended and indexed."""

import contextlib
import os
import platform
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import psutil

from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.launch.ending import Ending
from tfruns_py.notices import notice
from tfruns_py.query.run import Run
from tfruns_py.record.flag_files import read_flags_file
from tfruns_py.record.request import Request, send
from tfruns_py.record.secrets import mask_command
from tfruns_py.record.values import plain
from tfruns_py.rundir.liveness import HEARTBEAT_SECONDS, beat, identify, pid_scope
from tfruns_py.rundir.record import Record, save_record
from tfruns_py.rundir.state import State, file_sizes, look_at
from tfruns_py.rundir.store import Store, StrPath, create_run_dir
from tfruns_py.rundir.summary import summarize

FlagsGiven = Mapping[str, Any] | StrPath | None
Tags = Iterable[str] | str

_INDEX_PATIENCE_SECONDS = 2


class OpenRun:
    """A run that this process has started and must end."""

    def __init__(
        self,
        store: Store,
        request: Request,
        *,
        name: str | None,
        tags: Tags,
        script: str | None,
        command: list[str],
    ) -> None:
        self._record = Record(
            "running",
            start=time.time(),
            name=None if name is None else str(name),
            tags=list(dict.fromkeys([tags] if isinstance(tags, str) else map(str, tags or ()))),
            script=script,
            command=mask_command(command),
            git_commit=_git_commit(),
            host=platform.node(),
            pid_scope=pid_scope(),
            processes=[identify(os.getpid())],
        )
        try:
            self._create(store, request)
        except OSError as error:
            spare = Store(Path(tempfile.mkdtemp(prefix="tfruns-")).resolve())
            notice(
                f"Cannot write to {store.root} ({error.strerror}). This run goes to {spare.root}."
            )
            self._create(spare, request)
        self._ended = threading.Event()
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def add_process(self, pid: int) -> None:
        """The run lives while any of its processes does."""
        with contextlib.suppress(psutil.Error, OSError):
            self._record = replace(self._record, processes=[*self._record.processes, identify(pid)])
            save_record(self.paths, self._record)

    def snapshot(self) -> Run:
        return Run(self.paths.root, summarize(self._state()))

    def end(self, ending: Ending) -> Run:
        self._ended.set()
        self._record = replace(self._record, end=time.time(), **asdict(ending))
        try:
            save_record(self.paths, replace(self._record, sizes=file_sizes(self.paths)))
        except OSError as error:
            notice(f"Could not record the end of run {self.paths.id}: {error}")
            return self.snapshot()
        state = self._state()
        summary = summarize(state)
        for problem in summary.problems:
            notice(f"Run {self.paths.id}: {problem}")
        if "SLURM_JOB_ID" not in os.environ:  # a cluster node writes only its run directory
            from tfruns_py.index.refresh import index_run

            try:
                index_run(state, summary, _INDEX_PATIENCE_SECONDS)
            except (StoreError, OSError) as error:
                notice(f"The run is saved, but not yet indexed. {error}")
        return Run(self.paths.root, summary)

    def _create(self, store: Store, request: Request) -> None:
        self.paths = create_run_dir(store, self._record.start or 0)
        self.paths.meta.mkdir()
        self.paths.logs().mkdir()
        #: The environment variables that make a process part of this run.
        self.variables = send(request, self.paths)
        save_record(self.paths, self._record)

    def _state(self) -> State:
        """With the record as we know it, even if the script has deleted the directory."""
        state = look_at(self.paths.root) or State(self.paths, self._record, [], [], False, "")
        return replace(state, record=self._record)

    def _keep_beating(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                beat(self.paths)


def given_flags(flags: FlagsGiven) -> dict[str, Any]:
    if isinstance(flags, str | os.PathLike):
        return read_flags_file(Path(flags).expanduser())
    if flags is not None and not isinstance(flags, Mapping):
        raise TfrunsError(f"flags must be a mapping, or a YAML or JSON file, not {flags!r:.60}.")
    return dict(plain(flags or {}))


def _git_commit() -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["git", "rev-parse", "--verify", "HEAD"]
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=5
        ).strip()
    return None
