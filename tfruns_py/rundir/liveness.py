"""Works out whether a run that has not recorded its end is queued, running or killed.

A launcher that dies cannot record its own death, so the status is worked out at every read.
"""

import contextlib
import json
import os
import platform
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from tfruns_py.common import META, OPEN, WORK, RunPaths, StrPath, replacing
from tfruns_py.rundir.files import folder_version
from tfruns_py.rundir.record import LIVE, UNDER_WAY, Record, load_record
from tfruns_py.rundir.slurm import job_state, last_words

HEARTBEAT_SECONDS = 30
SILENCE_SECONDS = 300
_RECORD = RunPaths(Path()).record.as_posix()
_PROCESS_GONE = "Its process is gone, and left no word of why."
_WAITER_GONE = "The process that waited for its turn is gone."
_RESTART = "Its machine has restarted."


class Launcher(NamedTuple):
    """Identifies a process uniquely, even across machines and when its process id is reused."""

    host: str
    scope: str
    pid: int
    birth: float

    @classmethod
    def of(cls, pid: int) -> "Launcher":
        return cls(platform.node(), pid_scope(), pid, _process_start(psutil.Process(pid)))

    @property
    def is_in_sight(self) -> bool:
        """Whether the process is on this machine and in this container, so it can be checked."""
        return _shares_pids(self.host, self.scope)

    @property
    def lives(self) -> bool:
        """Whether the process is alive. False if it cannot be checked from here."""
        return self.is_in_sight and _lives(self.pid, self.birth)


def current_record(paths: RunPaths) -> Record:
    """Load a run's record, with its true status now in place of the status that it last saved."""
    record = load_record(paths)
    if record.status not in UNDER_WAY:
        return record
    status, message = status_now(paths, record)
    if status in LIVE:
        return replace(record, status=status)
    if load_record(paths) != record:  # the run ended normally in the meantime
        return current_record(paths)
    return replace(record, status=status, end=last_heard(paths, record), error_message=message)


def meta_version(run_dir: StrPath) -> str:
    """Return a text that changes when the record or any other metadata file is replaced."""
    return f"{folder_version(f'{run_dir}/{META}')}+{folder_version(f'{run_dir}/{_RECORD}')}"


def waiting_note(version: str, record: Record) -> str | None:
    """Return what `still_waiting` needs of a queued run: its `meta_version` and who starts it."""
    is_waiting = record.status == "queued" and not record.began
    starter = [record.waiter, record.job, record.job_owner]
    return f"{version} {json.dumps(starter)}" if is_waiting else None


def still_waiting(folder: Path, notes: Mapping[str, str]) -> Iterator[str]:
    """Yield the ids of the queued runs that are surely unchanged, given each `waiting_note`.

    Thousands may be queued, so no file is opened, and each waiting process or job is checked once.
    """

    @cache
    def will_start(starter: str) -> bool:
        waiter, job, owner = json.loads(starter)
        if waiter:
            launcher = Launcher(*waiter)
            return launcher.lives or not (launcher.is_in_sight or launcher.host == platform.node())
        state = job_state(job, owner, since=0)
        return state is None or not state.is_over

    for run_id, note in notes.items():
        version, _, starter = note.partition(" ")
        if version == meta_version(f"{folder}/{run_id}") and will_start(starter):
            yield run_id


def abandoned_runs(store_root: Path) -> list[RunPaths]:
    """Return this user's runs that have ended, but that no launcher has closed."""
    found = []
    for note in (store_root / WORK).glob(f"*{OPEN}"):
        paths = RunPaths(store_root / note.name.removesuffix(OPEN))
        with contextlib.suppress(OSError, ValueError):
            if not paths.root.exists():
                note.unlink()
            elif _is_owned_by_user(note) and current_record(paths).status not in LIVE:
                found.append(paths)
    return found


def _is_owned_by_user(file: Path) -> bool:
    return sys.platform == "win32" or file.stat().st_uid == os.geteuid()


def status_now(paths: RunPaths, record: Record) -> tuple[str, str]:
    """Return the run's status, and the error message to use if it has ended."""
    heard = last_heard(paths, record)
    if record.status == "queued" and record.waiter:
        waiter = Launcher(*record.waiter)
        if _has_restarted(waiter.host, heard) and not waiter.lives:
            return "killed", _with_resume_hint(_RESTART, paths, record)
        if waiter.is_in_sight and not waiter.lives:
            return "killed", _with_resume_hint(_WAITER_GONE, paths, record)
        return "queued", ""

    is_in_sight = _shares_pids(record.host, record.pid_scope)
    if record.status == "running" and is_in_sight:
        if any(_lives(int(pid), birth) for pid, birth in record.processes):
            return "running", ""
        if not record.job:
            return "killed", _with_resume_hint(_PROCESS_GONE, paths, record)

    state = job_state(record.job, record.job_owner, since=record.began or heard)
    if state is not None and state.is_over:
        why = last_words(paths) or state or (not record.host and "it never started.")
        was_stopped = record.status == "queued" and record.host  # it had expected a requeue
        message = f"Slurm job {record.job} is gone{f': {why}' if why else '.'}"
        return "interrupted" if was_stopped else "killed", message
    if record.status == "queued" or (state and state.is_waiting):
        return "queued", ""
    if _has_restarted(record.host, heard):
        return "killed", _with_resume_hint(_RESTART, paths, record)
    if is_in_sight:
        return "killed", _PROCESS_GONE
    return "running" if time.time() - heard < SILENCE_SECONDS else "unknown", _PROCESS_GONE


def _shares_pids(host: str | None, scope: str) -> bool:
    """Whether process ids from that host and `pid_scope` are valid in this process."""
    return scope == pid_scope() and bool(scope or host == platform.node())


def _has_restarted(host: str | None, since: float) -> bool:
    return host == platform.node() and since < psutil.boot_time()


def _with_resume_hint(message: str, paths: RunPaths, record: Record) -> str:
    """Add the command that resumes the run, if it has a script that can be started again."""
    can_go_on = record.kind == "script" and record.command
    return f"{message} To go on: tfruns resume {paths.id}" if can_go_on else message


def save_heartbeat(paths: RunPaths) -> None:
    """Save the time as the file's content, since copying a run changes the file's own time."""
    with replacing(paths.heartbeat) as draft:
        draft.write_text(repr(time.time()))


def last_heard(paths: RunPaths, record: Record) -> float:
    """Return the time of the run's last heartbeat, or else its start."""
    try:
        return float(paths.heartbeat.read_text())
    except (OSError, ValueError):
        return record.start or 0.0


def pid_scope() -> str:
    """Return the boot and container in which this process's id is valid. Empty except on Linux."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def process_identity(pid: int) -> list[float]:
    """Return a process's id and start time, which tells it from a later one with the same id."""
    return [pid, _process_start(psutil.Process(pid))]


def is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _process_start(process: psutil.Process) -> float:
    """Return a start time for the process that does not change when the clock is set."""
    if sys.platform == "darwin":  # the kernel's value: `create_time` follows clock changes
        return float(process._ident[1])  # type: ignore[attr-defined,unused-ignore]
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def _lives(pid: int, birth: float) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and abs(_process_start(process) - birth) < 2
    except psutil.Error:
        return psutil.pid_exists(pid)  # some hosts hide other users' processes
