"""Stops a script when its run is asked to stop: as Ctrl-C would, and then harder."""

import contextlib
import os
import signal
import sys
import threading

import psutil

from tfruns_py.common import RunPaths
from tfruns_py.launch.process.script import stop_processes
from tfruns_py.rundir import StopRequest, is_running, take_stop_request

_POLL_SECONDS = 0.25
_MOST_SECONDS_TO_TERMINATE = 10


class Stopper:
    """Watches for a request to stop until `close`, which returns the one that it carried out."""

    def __init__(self, paths: RunPaths) -> None:
        self._paths, self._closed = paths, threading.Event()
        self._request: StopRequest | None = None

    def follow(self, pid: int) -> None:
        if sys.platform == "win32":  # it has no signals, so a request from elsewhere goes unheard
            return
        with contextlib.suppress(psutil.Error):
            threading.Thread(target=self._watch, args=[psutil.Process(pid)], daemon=True).start()

    def close(self) -> StopRequest | None:
        self._closed.set()
        return self._request

    def _watch(self, script: psutil.Process) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            if (request := take_stop_request(self._paths)) and is_running(script):
                self._request = request
                if script.pid == os.getpid():  # a block, in a notebook that must live on
                    _interrupt([script])
                    continue
                _interrupt(_group_of(script))
                if not self._closed.wait(request.grace):
                    patience = min(request.grace, _MOST_SECONDS_TO_TERMINATE)
                    stop_processes(_group_of(script), patience)


def _group_of(script: psutil.Process) -> list[psutil.Process]:
    """The script, and those of its descendants that Ctrl-C would reach, as under a shell script."""
    group = [script]
    with contextlib.suppress(psutil.Error):
        for child in script.children(recursive=True):
            with contextlib.suppress(OSError):
                if os.getpgid(child.pid) == os.getpgid(script.pid):
                    group.append(child)
    return group


def _interrupt(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal.SIGINT)
