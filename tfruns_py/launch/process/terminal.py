"""Shows the script's stdout and stderr live, and passes them to its transcript.

Stdin and the controlling terminal stay the user's own, so `input()`, debuggers, Ctrl-C and Ctrl-Z
need no help from us.
"""

import codecs
import contextlib
import json
import os
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from tfruns_py.collect import Transcript, WholeLines
from tfruns_py.common import RunPaths, known_secrets, learn
from tfruns_py.runners import start_detached

_PIPE_BYTES, _SMALL_READ = 2**20, 2**15
#: After this many reads in a row, pause to let output collect. Waking us slows each `print`.
_FLOOD, _PAUSE_SECONDS = 100, 0.001


class Channel:
    """A pseudo-terminal if `target` is a terminal, or else a pipe, and a thread that empties it."""

    def __init__(self, target: TextIO | None, transcript: Transcript | WholeLines) -> None:
        self._target, self._transcript = target, transcript
        self._showing, self._giving_up = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._pump, daemon=True)
        self.is_terminal = sys.platform != "win32" and os.isatty(_descriptor(target))
        self.reader, self.writer = os.openpty() if self.is_terminal else os.pipe()
        if self.is_terminal:
            import tty

            tty.setraw(self.writer)  # the real terminal will turn \n into \r\n
            self.match_size()
        elif sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):  # the user has too many large pipes
                fcntl.fcntl(self.reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def match_size(self) -> None:
        if self.is_terminal and sys.platform != "win32":
            import termios

            with contextlib.suppress(termios.error, ValueError):  # the terminal is gone
                termios.tcsetwinsize(self.reader, termios.tcgetwinsize(_descriptor(self._target)))

    def start(self) -> None:
        self._thread.start()

    def drain(self) -> None:
        """Wait for the last output, but not for a process that the script left running."""
        os.close(self.writer)
        for _ in range(20):
            self._thread.join(0.05)
            with self._showing:  # time spent on a slow terminal does not count
                pass
        if sys.platform != "win32":
            self._giving_up.set()
            self._thread.join()

    def _pump(self) -> None:
        for data, text in read_until_closed(self.reader, until=self._giving_up.is_set):
            with self._showing:
                self._transcript.write(text)
                self._show(data, text)
        self._transcript.write("")
        if self._giving_up.is_set():
            self._hand_over()
        os.close(self.reader)

    def _hand_over(self) -> None:
        """Start a process to read the remaining output. With no reader, the writer would die."""
        target = _descriptor(self._target)
        with contextlib.suppress(OSError):
            relay = start_detached(
                f"from {__name__} import relay_leftover_output; relay_leftover_output()",
                str(self._transcript.paths.root),
                str(self.reader),
                stdout=target if target >= 0 else subprocess.DEVNULL,
                pass_fds=[self.reader],
            )
            assert relay.stdin
            with relay.stdin:
                relay.stdin.write(json.dumps(known_secrets()).encode())

    def _show(self, data: bytes, text: str) -> None:
        if self._target is None:
            return
        try:
            if hasattr(self._target, "buffer"):
                self._target.buffer.write(data)
            else:
                self._target.write(text)
            self._target.flush()
        except (OSError, ValueError):  # nobody is watching any more, which is no reason to stop
            self._target = None


@contextlib.contextmanager
def open_channels(transcript: Transcript, echo: bool) -> Iterator[list[Channel]]:
    """Open a channel each for stdout and stderr, or one if both go to the same place."""
    targets: list[TextIO | None] = [sys.stdout, sys.stderr] if echo else [None]
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
        if os.path.sameopenfile(_descriptor(sys.stdout), _descriptor(sys.stderr)):
            del targets[1:]
    channels = [Channel(targets[0], WholeLines(transcript) if targets[1:] else transcript)]
    channels += [Channel(target, transcript) for target in targets[1:]]
    for channel in channels:
        channel.start()
    try:
        yield channels
    finally:
        for channel in channels:
            channel.drain()


def relay_leftover_output() -> None:
    """In a separate process, show and save the output of processes that a script left running.

    The arguments are the run's directory and the file descriptor to read. Secrets come on stdin.
    """
    for secret, name in json.load(sys.stdin).items():
        learn(name, secret)
    transcript = Transcript(RunPaths(Path(sys.argv[1])))
    for data, text in read_until_closed(int(sys.argv[2])):
        transcript.write(text)
        with contextlib.suppress(OSError):  # nobody is watching any more
            os.write(sys.stdout.fileno(), data)
    transcript.close()


def read_until_closed(
    descriptor: int, until: Callable[[], bool] = lambda: False
) -> Iterator[tuple[bytes, str]]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    in_a_row, is_pipe = 0, sys.platform != "win32" and not os.isatty(descriptor)
    # An OSError is how a pseudo-terminal reports its end.
    with contextlib.suppress(OSError), selectors.DefaultSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        while not until():
            asked = time.monotonic()
            if sys.platform == "win32" or selector.select(0.1):  # Windows cannot select on a pipe
                in_a_row = in_a_row + 1 if time.monotonic() - asked < _PAUSE_SECONDS else 0
                if not (data := os.read(descriptor, _PIPE_BYTES)):
                    return
                yield data, decoder.decode(data)
                if is_pipe and in_a_row > _FLOOD and len(data) < _SMALL_READ:
                    time.sleep(_PAUSE_SECONDS)


def _descriptor(stream: TextIO | None) -> int:
    """A stream's file descriptor, or -1 if it is no plain file, as in a notebook."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if stream and hasattr(stream, "buffer"):
            return stream.fileno()
    return -1
