"""Ending the processes of a run that nobody else will end."""

import contextlib
import os
import time
from pathlib import Path

import psutil

from tfruns_py.record.request import RUN_DIR_VARIABLE


def stop(processes: list[psutil.Process], grace: float) -> None:
    """Ask them to stop, and kill those that have not after `grace` seconds."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + grace
    while (processes := list(filter(_is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def stop_strays(run_dir: Path) -> None:
    """Stop the workers of a script that died. They are known by the environment that they got."""
    strays = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if (
                process.environ().get(RUN_DIR_VARIABLE) == str(run_dir)
                and process.pid != os.getpid()
            ):
                strays.append(process)
    stop(strays, grace=5)


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
