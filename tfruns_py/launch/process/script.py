"""Runs the script's process to its end, passes signals on to it, and stops it on request."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from tfruns_py.collect import Transcript
from tfruns_py.common import RunPaths, known_secrets
from tfruns_py.errors import TfrunsError
from tfruns_py.launch.process.stopping import stop_processes, stop_strays
from tfruns_py.launch.process.terminal import open_channels
from tfruns_py.launch.process.watchdog import Watchdog
from tfruns_py.rundir import StopRequest, take_stop_request
from tfruns_py.runners import RELAYED_SIGNALS, WARNING_SIGNALS

_WAKING_SECONDS = 0.2
_MOST_SECONDS_TO_TERMINATE = 10
#: For each script that this process is running, the function that passes a signal on to it.
_relays: list[Callable[[int, Any], None]] = []


@dataclass(frozen=True)
class Exit:
    code: int
    #: The signals that reached the launcher, and through it the script.
    signals: list[int]
    #: The stop request that ended the script, if there was one.
    stop_request: StopRequest | None


def run_process(
    words: list[str],
    environment: Mapping[str, str],
    folder: str,
    transcript: Transcript,
    echo: bool,
    has_stdin: bool,
    on_watchdog: Callable[[int], None],
    on_start: Callable[[int], None],
) -> Exit:
    """Run a command to its end. `on_watchdog` and `on_start` each get the new process's id."""
    signals: list[int] = []
    paths = transcript.paths
    with contextlib.ExitStack() as stack:
        stack.callback(transcript.close)
        channels = stack.enter_context(open_channels(transcript, echo))
        watchdog = Watchdog(paths.root, [channel.reader for channel in channels], RELAYED_SIGNALS)
        stack.callback(watchdog.close)
        on_watchdog(watchdog.pid)
        watchdog.arm(known_secrets())
        unbuffered = {} if channels[0].is_terminal else {"PYTHONUNBUFFERED": "1"}
        try:
            process = subprocess.Popen(
                words,
                cwd=folder,
                env={**unbuffered, **environment},
                stdin=None if has_stdin else subprocess.DEVNULL,
                stdout=channels[0].writer,
                stderr=channels[-1].writer,
                close_fds=sys.platform == "win32",  # `<(cat x)` and `3>log` are the script's
            )
        except OSError as error:
            raise TfrunsError(f"Cannot run {words[0]!r}: {error.strerror}.") from None

        def relay(number: int, _: Any) -> None:
            signals.append(number)
            if not watchdog.also_got(number):
                process.send_signal(number)

        _relays.append(relay)
        stack.callback(_relays.remove, relay)

        def resize(*_: Any) -> None:
            for channel in channels:
                channel.match_size()

        handlers: dict[int, Callable[..., None]] = dict.fromkeys(RELAYED_SIGNALS, relay)
        if sys.platform != "win32":
            handlers[signal.SIGWINCH] = resize
        try:
            with signal_handlers(handlers):
                resize()  # in case the terminal was resized before the handler was set
                watchdog.watch(process.pid)
                on_start(process.pid)
                stop_request = _wait(process, paths, relay)
        finally:
            if process.poll() is None:  # an exception in the launcher, such as a caller's timeout
                process.terminate()
            if process.returncode != 0 or set(signals) - set(WARNING_SIGNALS):
                has_exited = process.returncode in range(128)  # and was not killed by a signal
                stop_strays(paths.root, spare_detached=has_exited)
    return Exit(process.returncode, signals, stop_request)


def _wait(
    process: "subprocess.Popen[bytes]", paths: RunPaths, relay: Callable[[int, Any], None]
) -> StopRequest | None:
    """Wait for the script. On a stop request, send SIGINT, and later SIGTERM and SIGKILL.

    The wait wakes regularly, since Python handles a signal only when the main thread runs.
    """
    reaper = threading.Thread(target=process.wait, daemon=True)
    reaper.start()
    stop, deadline = None, math.inf
    while reaper.is_alive():
        reaper.join(_WAKING_SECONDS)
        # Windows has no signals, so stop requests are ignored there.
        request = None if sys.platform == "win32" else take_stop_request(paths)
        if request and request.signal:
            relay(request.signal, None)
        elif request and reaper.is_alive():
            stop, deadline = request, time.monotonic() + request.grace
            for member in _group_of(process.pid):
                with contextlib.suppress(psutil.Error):
                    member.send_signal(signal.SIGINT)
        elif stop and time.monotonic() > deadline and reaper.is_alive():
            stop_processes(_group_of(process.pid), min(stop.grace, _MOST_SECONDS_TO_TERMINATE))
    return stop


def _group_of(pid: int) -> list[psutil.Process]:
    """The script and its descendants in the same process group, which Ctrl-C would reach."""
    group = []
    with contextlib.suppress(psutil.Error):
        group.append(script := psutil.Process(pid))
        for child in script.children(recursive=True):
            with contextlib.suppress(OSError):
                if os.getpgid(child.pid) == os.getpgid(pid):
                    group.append(child)
    return group


def relay_to_all(number: int, frame: Any) -> None:
    """A signal handler that passes the signal on to the scripts of all this process's threads."""
    for relay in list(_relays):
        relay(number, frame)


@contextlib.contextmanager
def signal_handlers(handlers: Mapping[Any, Any], reaps: bool = True) -> Iterator[None]:
    """Set signal handlers during the block, if this is the main thread. Ignored signals stay so."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number, handler in handlers.items():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                before[number] = signal.signal(number, handler)
        # SIGCHLD is the exception: while it is ignored, every child seems to exit with 0.
        if reaps and sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
            before[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


@contextlib.contextmanager
def deferring_signals() -> Iterator[threading.Event]:
    """Once the yielded event is set, delay each relayed signal but SIGINT until the block ends.

    A scheduler signals a job's processes one by one, so ours may come after the script has ended.
    """
    held: list[int] = []
    is_due = threading.Event()
    before: dict[int, Any] = {n: signal.getsignal(n) for n in RELAYED_SIGNALS if n != signal.SIGINT}

    def hold(number: int, frame: Any) -> None:
        if is_due.is_set():
            held.append(number)
        else:
            with signal_handlers({number: before[number]}):
                signal.raise_signal(number)

    try:
        # The script has not started yet, and must inherit the caller's setting for SIGCHLD.
        with signal_handlers(dict.fromkeys(before, hold), reaps=False):
            yield is_due
    finally:
        for number in held:
            signal.raise_signal(number)
