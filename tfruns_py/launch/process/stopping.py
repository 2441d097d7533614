"""Stops processes, with SIGTERM first and then SIGKILL."""

import contextlib
import os
import sys
import time
from pathlib import Path

import psutil

from tfruns_py.common import RUN_DIR_VARIABLE
from tfruns_py.rundir import is_running


def stop_processes(processes: list[psutil.Process], grace: float) -> None:
    """Terminate the processes, and kill those that still run after `grace` seconds."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + grace
    while (processes := list(filter(is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def stop_strays(run_dir: Path, spare_detached: bool = False) -> None:
    """Stop the workers that a dead script left. They have the run's environment variable.

    `spare_detached` spares processes in their own session, which may be meant to outlive the
    script, as an uploader is. torchrun's ranks have their own sessions too, and nothing else stops
    them if torchrun is killed.
    """
    strays = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(RUN_DIR_VARIABLE) != str(run_dir):
                continue
            if process.pid != os.getpid() and not (spare_detached and _is_detached(process)):
                strays.append(process)
    stop_processes(strays, grace=5)


def _is_detached(process: psutil.Process) -> bool:
    return sys.platform != "win32" and os.getsid(process.pid) != os.getsid(0)
