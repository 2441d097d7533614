"""Shows the script's stdout and stderr live, and saves them as a terminal would have left them.

Stdin and the controlling terminal stay the user's own, so `input()`, debuggers, Ctrl-C and Ctrl-Z
need no help from us.
"""

import codecs
import contextlib
import json
import os
import re
import selectors
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from tfruns_py.common import RunPaths, known_secrets, mask_message, write_failed
from tfruns_py.launch.observed.printed import PrintedCurves

_CONTROL = re.compile(
    r"""( \x1b\[[0-?]*[ -/]*[@-~]                 # colours, cursor moves, erasing
        | \x1b\][^\x07\x1b]*(?:\x07|\x1b\\)       # titles and links
        | \x1b[(-+]?[0-~]
        | \x08+
        | [\x00-\x07\x0b-\x1f\x7f] )""",
    re.VERBOSE,
)
_UNFINISHED_CONTROL = re.compile(r"\x1b(\[[0-?]{0,30}|\][^\x07\x1b\n]{0,300})?\Z")
_REDRAW = re.compile(r"\r|\x1b\[\d*[ABFG]")
_MOST_ROWS_HELD = 60
_LONGEST_ROW_HELD, _LONGEST_SECRET = 100_000, 10_000


class Transcript:
    """Saves each line once it can no longer be redrawn, so a progress bar leaves one line.

    Secrets are masked as a line is saved, in however many pieces it was written.
    `printed` gets each state of such a line as it was written, without what shows through it.
    """

    def __init__(self, paths: RunPaths, printed: PrintedCurves | None = None) -> None:
        self.paths, self._printed = paths, printed
        self._file: TextIO | None = None
        self._is_open = True
        self._lock = threading.RLock()
        self._unfinished = self._open_line = ""
        self._rows = [""]
        self._row = self._column = 0
        self._reach = 0  # the farthest that the cursor has gone up

    def write(self, text: str) -> None:
        with self._lock:
            text, self._unfinished = self._unfinished + text, ""
            if cut := _UNFINISHED_CONTROL.search(text, max(0, len(text) - 400)):
                text, self._unfinished = text[: cut.start()], cut[0]
            pieces = _CONTROL.split(text)
            if self._printed:
                plain = pieces.copy()
                # A hand-made bar backs up to print its counter, which belongs to the same line.
                plain[1::2] = [
                    "\r" if _REDRAW.fullmatch(c) else " " * (c[0] == "\b") for c in pieces[1::2]
                ]
                lines = self._open_line + "".join(plain)
                end = max(lines.rfind("\n"), lines.rfind("\r"), len(lines) - _LONGEST_ROW_HELD) + 1
                self._open_line = lines[end:]
                if end:
                    self._printed.write(mask_message(lines[:end]))
            for index, piece in enumerate(pieces):
                if index % 2:
                    self._obey(piece)
                elif piece:
                    self._draw(piece)
            done = min(self._row, len(self._rows) - 1 - self._reach)
            if done > 0:
                self._save("\n".join(self._rows[:done]) + "\n")
                del self._rows[:done]
                self._row -= done
            if len(self._rows) == 1 and len(self._rows[0]) > _LONGEST_ROW_HELD:
                row = mask_message(self._rows[0])  # whose end may be the start of a secret
                self._save(row[:-_LONGEST_SECRET])
                self._rows = [row[-_LONGEST_SECRET:]]
                self._column = len(self._rows[0])

    def close(self) -> None:
        with self._lock:
            self._save("\n".join(self._rows))
            self._is_open = False
            if self._file:
                self._file.close()
            if self._printed:
                self._printed.write(mask_message(self._open_line))
                self._printed.close()

    def _draw(self, text: str) -> None:
        for index, line in enumerate(text.split("\n")):
            if index:
                self._move(rows=1)
                self._column = 0
            old, end = self._rows[self._row], self._column + len(line)
            if line:
                self._rows[self._row] = old[: self._column].ljust(self._column) + line + old[end:]
            self._column = end

    def _obey(self, control: str) -> None:
        digits, command = control[2:-1], control[:2] + control[-1]
        count = min(int(digits), _MOST_ROWS_HELD) if digits.isdecimal() and len(digits) < 9 else 1
        if control == "\r" or command == "\x1b[G":
            self._column = 0
        elif control[0] == "\b":
            self._column = max(0, self._column - len(control))
        elif command == "\x1b[K":
            self._rows[self._row] = "" if digits == "2" else self._rows[self._row][: self._column]
        elif command in ("\x1b[A", "\x1b[B"):
            self._move(rows=-count if command[-1] == "A" else count)

    def _move(self, rows: int) -> None:
        self._row += rows
        if self._row < 0:  # those rows are saved already, so the new ones go below them
            self._rows[:0] = [""] * -self._row
            self._row = 0
        self._rows += [""] * (self._row + 1 - len(self._rows))
        self._reach = min(max(self._reach, len(self._rows) - 1 - self._row), _MOST_ROWS_HELD)

    def _save(self, text: str) -> None:
        if not (text and self._is_open):
            return
        try:
            self._file = self._file or self.paths.output.open(
                "a", encoding="utf-8", errors="replace"
            )
            self._file.write(mask_message(text))
            self._file.flush()
        except OSError as error:
            self._is_open, self._file = False, None
            write_failed(self.paths, "the output", error)


class Channel:
    """A pseudo-terminal if `target` is a terminal, or else a pipe, and a thread that empties it."""

    def __init__(self, target: TextIO | None, transcript: Transcript) -> None:
        self._target = target
        self._transcript = transcript
        self._showing, self._let_go = threading.Lock(), threading.Event()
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

            with contextlib.suppress(termios.error, ValueError):  # the terminal is gone
                termios.tcsetwinsize(self.reader, termios.tcgetwinsize(_descriptor(self._target)))

    def start(self) -> None:
        self._thread.start()

    def drain(self) -> None:
        """Wait for the last output, but not for a process that the script left behind."""
        os.close(self.writer)
        for _ in range(20):
            self._thread.join(0.05)
            with self._showing:  # time spent on a slow terminal does not count
                pass
        if sys.platform != "win32":
            self._let_go.set()
            self._thread.join()

    def _pump(self) -> None:
        for data, text in read_until_closed(self.reader, until=self._let_go.is_set):
            with self._showing:
                self._transcript.write(text)
                self._show(data, text)
        if self._let_go.is_set():
            self._hand_over()
        os.close(self.reader)

    def _hand_over(self) -> None:
        """Leave the rest to a process that outlives us, since to print with no reader is fatal."""
        target = _descriptor(self._target)
        with contextlib.suppress(OSError):
            words = [str(self._transcript.paths.root), str(self.reader)]
            heir = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.handover", *words],
                cwd=Path(__file__).parents[3],
                stdin=subprocess.PIPE,
                stdout=target if target >= 0 else subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                pass_fds=[self.reader],
            )
            threading.Thread(target=heir.wait, daemon=True).start()
            assert heir.stdin
            with heir.stdin:
                heir.stdin.write(json.dumps(known_secrets()).encode())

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


def read_until_closed(
    descriptor: int, until: Callable[[], bool] = lambda: False
) -> Iterator[tuple[bytes, str]]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    # An OSError is how a pseudo-terminal reports its end.
    with contextlib.suppress(OSError), selectors.DefaultSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        while not until():
            if sys.platform == "win32" or selector.select(0.1):  # Windows cannot select on a pipe
                if not (data := os.read(descriptor, 65536)):
                    return
                yield data, decoder.decode(data)


def _descriptor(stream: TextIO | None) -> int:
    """A stream's file descriptor, or -1 if it is no plain file, as in a notebook."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if stream and hasattr(stream, "buffer"):
            return stream.fileno()
    return -1
