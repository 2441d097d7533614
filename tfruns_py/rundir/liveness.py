"""The status of a run that has not recorded its end: whether it waits, runs, or is gone.

A run whose launcher died cannot record that, so its status is worked out here at every read.
"""

import os
import platform
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil

from tfruns_py.layout import RunPaths, replacing
from tfruns_py.rundir.record import LIVE, Record, load_record
from tfruns_py.rundir.slurm import job_state, last_words

HEARTBEAT_SECONDS = 30
SILENCE_SECONDS = 300
_NO_WORD = "Its process is gone, and left no word of why."


def current_record(paths: RunPaths) -> Record:
    """A run's record, with the status that it has now and not the one that it last saved."""
    record = load_record(paths)
    if record.status not in ("queued", "running"):
        return record
    status, message = status_now(paths, record)
    if status in LIVE:
        return replace(record, status=status)
    if load_record(paths) != record:  # it ended properly while we looked
        return current_record(paths)
    return replace(record, status=status, end=last_heard(paths, record), error_message=message)


def status_now(paths: RunPaths, record: Record) -> tuple[str, str]:
    """The status, and the error message to give if the run is over."""
    same_host = record.host == platform.node()
    is_in_sight = record.pid_scope == pid_scope() and bool(same_host or record.pid_scope)
    if record.status == "running" and is_in_sight:
        alive = any(_lives(int(pid), birth) for pid, birth in record.processes)
        if alive or not record.job:
            return "running" if alive else "killed", _NO_WORD

    state = job_state(record.job, record.job_owner, since=record.start or 0)
    if state is not None and state.is_over:
        why = last_words(paths) or state or (not record.host and "it never started.")
        was_stopped = record.status == "queued" and record.host  # to be requeued, it seemed
        message = f"Slurm job {record.job} is gone{f': {why}' if why else '.'}"
        return "interrupted" if was_stopped else "killed", message
    if record.status == "queued" or (state and state.is_waiting):
        return "queued", ""
    heard = last_heard(paths, record)
    if time.time() - heard < SILENCE_SECONDS and not is_in_sight:
        return "running", ""
    is_dead = is_in_sight or (same_host and heard < psutil.boot_time())
    return "killed" if is_dead else "unknown", _NO_WORD


def save_heartbeat(paths: RunPaths) -> None:
    """Save the time as the file's content, since copying a run changes the file's own time."""
    with replacing(paths.heartbeat) as draft:
        draft.write_text(repr(time.time()))


def last_heard(paths: RunPaths, record: Record) -> float:
    try:
        return float(paths.heartbeat.read_text())
    except (OSError, ValueError):
        return record.start or 0.0


def pid_scope() -> str:
    """On Linux, the boot and the container within which a process id means something."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def process_identity(pid: int) -> list[float]:
    """A process's id and its time of birth, which tells it from a later one with that id."""
    return [pid, _birth(psutil.Process(pid))]


def _birth(process: psutil.Process) -> float:
    # Linux counts from the boot, whose date moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def _lives(pid: int, birth: float) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and abs(_birth(process) - birth) < 2
    except psutil.Error:
        return psutil.pid_exists(pid)  # some hosts hide other users' processes
