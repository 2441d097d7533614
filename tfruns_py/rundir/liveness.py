"""Whether a run that has not recorded its end is still going."""

import os
import platform
import sys
import time
from pathlib import Path

import psutil

from tfruns_py.record.atomic import replacing
from tfruns_py.record.paths import RunPaths
from tfruns_py.rundir.record import Record

HEARTBEAT_SECONDS = 30
SILENCE_SECONDS = 300


def status_now(paths: RunPaths, record: Record) -> str:
    """`running`, `killed` or `unknown`. A run is `killed` only where we can know it."""
    same_host = record.host == platform.node()
    if record.pid_scope == pid_scope() and (same_host or record.pid_scope):
        alive = any(_lives(int(pid), birth) for pid, birth in record.processes)
        return "running" if alive else "killed"
    heard = last_heard(paths, record)
    if time.time() - heard < SILENCE_SECONDS:
        return "running"
    return "killed" if same_host and heard < psutil.boot_time() else "unknown"


def beat(paths: RunPaths) -> None:
    """The time goes in the file, since copying a run changes the time on it."""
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


def identify(pid: int) -> list[float]:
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
