"""The watchdog: a small process beside the script, with two tasks.

If the launcher dies, the watchdog stops the script, and saves its output and its files.

It also shows who received a signal. Ctrl-C signals the whole process group, while `kill` signals
only the launcher. The script must get each signal exactly once, so the launcher passes on only the
signals that the watchdog did not also get.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

GRACE_SECONDS = 30


class Watchdog:
    """The launcher's handle on the watchdog process."""

    def __init__(self, run_dir: Path, readers: list[int], signals: Sequence[int]) -> None:
        readers = [] if sys.platform == "win32" else readers
        with _blocked(signals):  # the watchdog inherits the mask, so its signals stay pending
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, run_dir, *map(str, readers)],
                cwd=Path(__file__).parents[3],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=readers,
                bufsize=0,
            )
        self.pid = self._process.pid

    def arm(self, secrets: dict[str, str]) -> None:
        """Let the watchdog act if the launcher dies. Call this once the run's record names it."""
        self._tell(f"secrets {json.dumps(secrets)}")

    def watch(self, pid: int) -> None:
        self._tell(f"watch {pid}")

    def also_got(self, number: int) -> bool:
        if sys.platform == "win32":
            return True  # a console sends Ctrl-C to all of its processes
        time.sleep(0.05)  # a scheduler signals a job's processes one by one
        self._tell(f"got {number}")
        with contextlib.suppress(ValueError):  # the run may have ended meanwhile
            return self._process.stdout is not None and self._process.stdout.read(1) == b"y"
        return True

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def _tell(self, message: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            if self._process.stdin:
                self._process.stdin.write(f"{message}\n".encode())


@contextlib.contextmanager
def _blocked(signals: Sequence[int]) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(run_dir: Path, readers: list[int]) -> None:
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    script, secrets = None, None
    for line in sys.stdin:  # this ends only when the launcher dies
        verb, number = line.split(maxsplit=1)
        if verb == "watch":
            script = int(number)
        elif verb == "secrets":
            secrets = json.loads(number)
        elif sys.platform != "win32":
            got = int(number) in signal.sigpending() and signal.sigwait([int(number)])
            os.write(sys.stdout.fileno(), b"y" if got else b"n")
    if secrets is not None:
        _stop_script(run_dir, script, readers, secrets)


def _stop_script(
    run_dir: Path, script: int | None, readers: list[int], secrets: dict[str, str]
) -> None:
    """Stop the script, and save its output and files. Late imports keep each run's start quick."""
    sys.path.insert(0, os.getcwd())
    import psutil

    from tfruns_py.collect import Transcript, gather_for_launcher
    from tfruns_py.common import RunPaths, learn, listen
    from tfruns_py.launch.process.stopping import stop_processes, stop_strays
    from tfruns_py.launch.process.terminal import read_until_closed
    from tfruns_py.rundir import load_record

    listen(paths := RunPaths(run_dir))
    for secret, name in secrets.items():
        learn(name, secret)
    transcript = Transcript(paths)

    def save(reader: int) -> None:
        for _, text in read_until_closed(reader):
            transcript.write(text)

    savers = [threading.Thread(target=save, args=[reader], daemon=True) for reader in readers]
    for saver in savers:
        saver.start()
    with contextlib.suppress(psutil.Error):
        stop_processes([psutil.Process(script)] if script else [], GRACE_SECONDS)
    stop_strays(paths.root)
    with contextlib.suppress(OSError, ValueError):
        os.utime(paths.open_note)  # record that the script ran until now
        gather_for_launcher(paths, load_record(paths))
    for saver in savers:
        saver.join(1)
    transcript.close()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), [int(reader) for reader in sys.argv[2:]])
