"""Runs the script's process to its end, and stops the workers that it leaves if it fails."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from tfruns_py.collect import Transcript
from tfruns_py.common import RUN_DIR_VARIABLE
from tfruns_py.errors import TfrunsError
from tfruns_py.launch.process.output import open_channels
from tfruns_py.launch.process.watchdog import RELAYED_SIGNALS, WARNING_SIGNALS, Watchdog
from tfruns_py.rundir import is_running

_WAKING_SECONDS = 0.2
#: For each script that this process is running, what passes a signal on to it.
_relays: list[Callable[[int, Any], None]] = []


@dataclass(frozen=True)
class Command:
    words: list[str]
    environment: Mapping[str, str]
    folder: str


@dataclass(frozen=True)
class Exit:
    code: int
    #: The signals that reached the launcher, and through it the script.
    signals: list[int]


def run_process(
    command: Command,
    transcript: Transcript,
    echo: bool,
    has_stdin: bool,
    on_start: Callable[[int], None],
    signals_asked: Callable[[], list[int]] | None,
) -> Exit:
    """Run a command to its end. `signals_asked` is polled for signals that a sweep sends."""
    signals: list[int] = []
    paths = transcript.paths
    with contextlib.ExitStack() as stack:
        stack.callback(transcript.close)
        channels = stack.enter_context(open_channels(transcript, echo))
        watchdog = Watchdog(paths.root, [channel.reader for channel in channels])
        stack.callback(watchdog.close)
        unbuffered = {} if channels[0].is_terminal else {"PYTHONUNBUFFERED": "1"}
        try:
            process = subprocess.Popen(
                command.words,
                cwd=command.folder,
                env={**unbuffered, **command.environment},
                stdin=None if has_stdin else subprocess.DEVNULL,
                stdout=channels[0].writer,
                stderr=channels[-1].writer,
                close_fds=sys.platform == "win32",  # `<(cat x)` and `3>log` are the script's
            )
        except OSError as error:
            raise TfrunsError(f"Cannot run {command.words[0]!r}: {error.strerror}.") from None

        def relay(number: int, _: Any) -> None:
            signals.append(number)
            if not watchdog.also_got(number):
                process.send_signal(number)

        def reap() -> None:
            process.wait()
            ended.set()

        def wait() -> None:
            """It wakes now and then, since a signal that did not wake us is handled only then."""
            threading.Thread(target=reap, daemon=True).start()
            done = 0
            while not ended.wait(_WAKING_SECONDS):
                for number in signals_asked()[done:] if signals_asked else ():
                    done += 1
                    relay(number, None)

        _relays.append(relay)
        stack.callback(_relays.remove, relay)
        ended = threading.Event()

        def resize(*_: Any) -> None:
            for channel in channels:
                channel.match_size()

        handlers: dict[int, Callable[..., None]] = dict.fromkeys(RELAYED_SIGNALS, relay)
        if sys.platform != "win32":
            handlers[signal.SIGWINCH] = resize
        try:
            with handling(handlers):
                resize()  # for one that came before the handler
                watchdog.watch(process.pid)
                on_start(process.pid)
                wait()
        finally:
            if process.poll() is None:  # an exception in the launcher, such as a caller's timeout
                process.terminate()
            if process.returncode != 0 or set(signals) - set(WARNING_SIGNALS):
                has_exited = process.returncode in range(128)  # as against dying of a signal
                stop_strays(paths.root, spare_detached=has_exited)
    return Exit(process.returncode, signals)


def relay_to_all(number: int, frame: Any) -> None:
    """A signal handler that passes the signal on to the scripts of all this process's threads."""
    for relay in list(_relays):
        relay(number, frame)


@contextlib.contextmanager
def handling(handlers: Mapping[Any, Any], reaps: bool = True) -> Iterator[None]:
    """Set signal handlers for a while, if this is the main thread. An ignored one stays so."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number, handler in handlers.items():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                before[number] = signal.signal(number, handler)
        # Except this one: while it is ignored, every child seems to exit with 0.
        if reaps and sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
            before[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


@contextlib.contextmanager
def holding_back(is_due: Callable[[], bool]) -> Iterator[None]:
    """Put off until the block's end any signal but Ctrl-C that comes while `is_due`.

    A scheduler signals a job's processes one by one, so ours may come after the script has ended.
    """
    held: list[int] = []
    before = {n: signal.getsignal(n) for n in RELAYED_SIGNALS if n != signal.SIGINT}

    def hold(number: int, frame: Any) -> None:
        if is_due():
            held.append(number)
        else:
            with handling({number: before[signal.Signals(number)]}):
                signal.raise_signal(number)

    try:
        # The script is yet to start, and is to inherit SIGCHLD as we found it.
        with handling(dict.fromkeys(before, hold), reaps=False):
            yield
    finally:
        for number in held:
            signal.raise_signal(number)


def stop_processes(processes: list[psutil.Process], grace: float) -> None:
    """Ask them to stop, and kill those that have not after `grace` seconds."""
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
    """Stop the workers of a script that died. They are known by the environment that they got.

    One in a session of its own may be meant to outlive the script, as an uploader is. But so are
    torchrun's ranks, and nothing else stops those if it is killed.
    """
    strays = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            is_its = process.environ().get(RUN_DIR_VARIABLE) == str(run_dir)
            if (
                is_its
                and process.pid != os.getpid()
                and not (spare_detached and _is_detached(process))
            ):
                strays.append(process)
    stop_processes(strays, grace=5)


def _is_detached(process: psutil.Process) -> bool:
    return sys.platform != "win32" and os.getsid(process.pid) != os.getsid(0)
