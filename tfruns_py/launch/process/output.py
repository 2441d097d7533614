"""The script's stdout and stderr: shown live, and saved.

Stdin and the controlling terminal stay the user's own, so `input()`, debuggers, Ctrl-C and Ctrl-Z
need no help from us.
"""

import codecs
import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import TextIO

from tfruns_py.launch.process.transcript import Transcript


class Channel:
    """A pseudo-terminal if `target` is a terminal, or else a pipe, and a thread that empties it."""

    def __init__(self, target: TextIO | None, transcript: Transcript) -> None:
        self._target = target
        self._transcript = transcript
        self._showing = threading.Lock()
        self._thread = threading.Thread(target=self._pump, daemon=True)
        self.is_terminal = sys.platform != "win32" and os.isatty(_descriptor(target))
        self.reader, self.writer = os.openpty() if self.is_terminal else os.pipe()
        if self.is_terminal:
            import tty

            tty.setraw(self.writer)  # the real terminal will turn \n into \r\n
            self.match_size()

    def match_size(self) -> None:
        if self.is_terminal and sys.platform != "win32":
            import termios

            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(self.reader, termios.tcgetwinsize(_descriptor(self._target)))

    def start(self) -> None:
        self._thread.start()

    def drain(self) -> None:
        """Wait for the last output, but not for a daemon that the script left behind."""
        os.close(self.writer)
        for _ in range(20):
            self._thread.join(0.05)
            with self._showing:  # time spent on a slow terminal does not count
                pass

    def _pump(self) -> None:
        for data, text in read_until_closed(self.reader):
            with self._showing:
                self._transcript.write(text)
                self._show(data, text)
        os.close(self.reader)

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
    """For stdout and stderr. Where both go to one place there is one, which keeps their order."""
    targets: list[TextIO | None] = [sys.stdout, sys.stderr] if echo else [None]
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
        if hasattr(sys.stdout, "buffer") and os.path.sameopenfile(
            *map(_descriptor, (sys.stdout, sys.stderr))
        ):
            del targets[1:]
    channels = [Channel(target, transcript) for target in targets]
    for channel in channels:
        channel.start()
    try:
        yield channels
    finally:
        for channel in channels:
            channel.drain()


def read_until_closed(descriptor: int) -> Iterator[tuple[bytes, str]]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with contextlib.suppress(OSError):  # how a pseudo-terminal reports its end
        while data := os.read(descriptor, 65536):
            yield data, decoder.decode(data)


def _descriptor(stream: TextIO | None) -> int:
    """-1 for a stream that is not a plain file, such as a notebook's."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if stream and hasattr(stream, "buffer"):
            return stream.fileno()
    return -1
