"""Saves a script's output as a terminal would show it, and the curves printed in it.

Whether the printed curves are used is decided later, when the run is read.
"""

import contextlib
import functools
import os
import pickle
import re
import struct
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TextIO

from tfruns_py.common import Request, RunPaths, earlier_attempts_time, mask_message, write_failed
from tfruns_py.display import notice
from tfruns_py.printed import NEXT_STEP, Guesser, PatternReader, Point, Reader, Taken
from tfruns_py.rundir import (
    printed_ending,
    printed_folder,
    read_journal,
    read_printed_notes,
    save_printed_notes,
)
from tfruns_py.tracking import EventWriter

_POLL_SECONDS = 0.25
#: A point's series, its three steps, its value and its time.
_POINT = struct.Struct("<I3qdd")
_IN_MEMORY = 2**22
_BLOCK = 1000 * _POINT.size


_CONTROL = re.compile(
    r"""( \x1b\[[0-?]*[ -/]*[@-~]                 # colours, cursor moves, erasing
        | \x1b\][^\x07\x1b]*(?:\x07|\x1b\\)       # titles and links
        | \x1b[(-+]?[0-~]
        | \x08+
        | [\x00-\x07\x0b-\x1f\x7f] )""",
    re.VERBOSE,
)
_NO_CONTROLS = bytes(byte for byte in range(256) if not _CONTROL.match(chr(byte)))
_UNFINISHED_CONTROL = re.compile(r"\x1b(\[[0-?]{0,30}|\][^\x07\x1b\n]{0,300})?\Z")
_REDRAW = re.compile(r"\r|\x1b\[\d*[ABFG]")
_MOST_ROWS_HELD = 60
_LONGEST_ROW_HELD, _LONGEST_SECRET = 100_000, 10_000


class Transcript:
    """Saves each line once it can no longer be redrawn, so a progress bar leaves one line.

    Secrets are masked when a line is saved, even if it was written in pieces. `printed` gets every
    redraw of a line as it was written, without the leftovers of earlier redraws.
    """

    def __init__(self, paths: RunPaths, printed: "PrintedCurves | None" = None) -> None:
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
            pieces, plain_lines, masked = _split_at_controls(text), "", ""
            if self._printed:
                plain = pieces.copy()
                # A hand-made progress bar prints backspaces before its counter, on the same line.
                plain[1::2] = [
                    "\r" if _REDRAW.fullmatch(c) else " " * (c[0] == "\b") for c in pieces[1::2]
                ]
                lines = self._open_line + "".join(plain)
                end = max(lines.rfind("\n"), lines.rfind("\r"), len(lines) - _LONGEST_ROW_HELD) + 1
                plain_lines, self._open_line = lines[:end], lines[end:]
                if end:
                    self._printed.write(masked := mask_message(plain_lines))
            for index, piece in enumerate(pieces):
                if index % 2:
                    self._obey(piece)
                elif piece:
                    self._draw(piece)
            done = min(self._row, len(self._rows) - 1 - self._reach)
            if done > 0:
                final = "\n".join([*self._rows[:done], ""])
                self._save(masked if final == plain_lines else mask_message(final))
                del self._rows[:done]
                self._row -= done
            if len(self._rows) == 1 and len(self._rows[0]) > _LONGEST_ROW_HELD:
                row = mask_message(self._rows[0])  # its end may be the start of a secret
                self._save(row[:-_LONGEST_SECRET])
                self._rows = [row[-_LONGEST_SECRET:]]
                self._column = len(self._rows[0])

    def close(self) -> None:
        with self._lock:
            self._save(mask_message("\n".join(self._rows)))
            self._is_open = False
            if self._file:
                self._file.close()
            if self._printed:
                self._printed.write(mask_message(self._open_line))
                self._printed.close()

    def _draw(self, text: str) -> None:
        lines = text.split("\n")
        for index, line in enumerate(lines):
            if index and self._row == len(self._rows) - 1:  # there is nothing more to draw over
                self._rows += lines[index:]
                self._row, self._column = len(self._rows) - 1, len(lines[-1])
                return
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

    def _save(self, masked: str) -> None:
        if not (masked and self._is_open):
            return
        try:
            self._file = self._file or self.paths.output.open(
                "a", encoding="utf-8", errors="replace"
            )
            self._file.write(masked)
            self._file.flush()
        except OSError as error:
            self._is_open, self._file = False, None
            write_failed(self.paths, "the output", error)


def _split_at_controls(text: str) -> list[str]:
    """Split into alternating text and control codes. A byte test is quicker for plain text."""
    has_any = text.encode(errors="replace").translate(None, _NO_CONTROLS)
    return _CONTROL.split(text) if has_any else [text]


class WholeLines:
    """Passes stdout to a transcript in whole lines, so that stderr cannot land inside a line.

    `print` writes the newline separately, so the start of a plain line is held until then.
    """

    def __init__(self, transcript: Transcript) -> None:
        self.paths, self._transcript, self._held = transcript.paths, transcript, ""

    def write(self, text: str) -> None:
        """Writing "" flushes the text that is held."""
        lines, end, start = (self._held + text).rpartition("\n")
        is_held = text and len(start) < _LONGEST_SECRET and not _CONTROL.search(start)
        self._held = start if is_held else ""
        self._transcript.write(lines + end + ("" if is_held else start))


class PrintedCurves:
    """Reads curves from a run's output, in a thread so that the script's `print` does not wait."""

    def __init__(self, paths: RunPaths, request: Request) -> None:
        self._paths, self._pid = paths, os.getpid()
        self._is_on = "output" in request.capture or bool(request.metrics)
        self._notes = read_printed_notes(paths)
        is_a_flag = functools.cache(functools.partial(_is_a_flag, paths))
        self._reader: Reader = (
            PatternReader(request.metrics)
            if request.metrics
            else Guesser(is_a_flag, self._notes.memory)
        )
        self._backlog = _Backlog()
        self._reading, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    @functools.cached_property
    def _file(self) -> "_PrintedFile":
        return _PrintedFile(self._paths)

    def write(self, text: str) -> None:
        """Take text in which a redrawn line ends in `\\r`. Calls must not overlap."""
        if self._is_on and os.getpid() == self._pid:  # a fork has no thread to read it
            with self._ending_on_error():
                self._backlog.add(text)
            if self._thread.ident is None:
                self._thread.start()

    def close(self) -> None:
        if self._thread.ident is not None and os.getpid() == self._pid:
            self._closed.set()
            self._catch_up(is_last=True)
            self._is_on = False
            self._file.close()

    def _follow(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            self._catch_up()

    def _catch_up(self, is_last: bool = False) -> None:
        with self._reading, self._ending_on_error():
            if self._is_on and (self._backlog or is_last):
                self._record(self._backlog.take(), is_last)

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._is_on = False
            write_failed(self._paths, "the printed numbers", error)
        except Exception as error:  # noqa: BLE001 - no printed text may end a run
            self._is_on = False
            notice(f"Printed numbers are no longer read in run {self._paths.id}: {error!r}.")

    def _record(self, texts: Iterable[tuple[float, str]], is_last: bool) -> None:
        for when, text in texts:
            self._file.add(self._reader.read(text), when)
        if is_last:
            self._file.add(self._reader.finish(), time.time())
        self._file.write(self._reader.taken())
        if isinstance(self._reader, Guesser):
            not_taken = self._reader.not_taken() if is_last else {}
            notes = replace(self._notes, memory=self._reader.memory(), not_taken=not_taken)
            if notes != self._notes:
                save_printed_notes(self._paths, notes)
                self._notes = notes


class _Backlog:
    """Unread output, with its times. A large backlog goes to disk, so that no `print` waits."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._lock = threading.RLock()  # a signal handler may print

    def __bool__(self) -> bool:
        return self._file is not None

    def add(self, text: str) -> None:
        with self._lock:
            self._file = self._file or SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
            self._file.write(pickle.dumps((time.time(), text)))

    def take(self) -> Iterator[tuple[float, str]]:
        with self._lock:
            file, self._file = self._file, None
        if file:
            with file, contextlib.suppress(EOFError):
                file.seek(0)
                while True:
                    yield pickle.load(file)


def _is_a_flag(paths: RunPaths, name: str) -> bool:
    """Whether a numeric flag has this name."""
    flags = read_journal(paths, live=True).flags
    numeric = [flag.lower() for flag, value in flags.items() if type(value) in (int, float)]
    return any(name in (flag.replace(".", "_"), flag.rpartition(".")[2]) for flag in numeric)


class _PrintedFile:
    """Writes the printed points to an event file, and rewrites it when their meaning changes.

    A later line can rename a curve, change its steps or show that it is not a curve. So every point
    also goes to a temporary file, from which the event file can be written again.
    """

    def __init__(self, paths: RunPaths) -> None:
        self._paths = paths
        self._points = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._events: EventWriter | None = None
        self._began, self._edition, self._done = time.time_ns(), 0, 0
        #: The curve that each series was written as, or None if it was left out.
        self._written: dict[int, Taken | None] = {}
        self._next_steps: dict[str, int] = {}

    @property
    def _folder(self) -> Path:
        return printed_folder(self._paths)

    def add(self, points: Iterable[Point], when: float) -> None:
        for series, steps, value in points:
            self._points.write(_POINT.pack(series, *steps, value, when))

    def write(self, taken: Mapping[int, Taken]) -> None:
        """Bring the event file up to date. `taken` has the series that now count as curves."""
        if all(taken.get(series) == before for series, before in self._written.items()):
            self._append(taken)
        else:
            self._write_anew(taken)

    def close(self) -> None:
        self._points.close()
        if self._events:
            self._events.close()

    def _write_anew(self, taken: Mapping[int, Taken]) -> None:
        outdated, drafts = self._events, self._paths.meta / ".printed"
        self._edition, self._done, self._written = self._edition + 1, 0, {}
        self._events = events = EventWriter(drafts, self._ending())
        self._append(taken)
        self._folder.mkdir(exist_ok=True)
        events.path = events.path.rename(self._folder / events.path.name)
        drafts.rmdir()
        if outdated:
            outdated.close()
            (self._folder / outdated.path.name).unlink(missing_ok=True)

    def _append(self, taken: Mapping[int, Taken]) -> None:
        self._points.seek(self._done)
        while block := self._points.read(_BLOCK):
            self._done += len(block)
            for series, *steps, value, when in _POINT.iter_unpack(block):
                self._written[series] = curve = taken.get(series)
                if curve:
                    self._write_point(curve.name, steps[curve.axis], value, when)

    def _write_point(self, name: str, step: int, value: float, when: float) -> None:
        self._events = self._events or EventWriter(self._folder, self._ending())
        if step == NEXT_STEP:
            step = self._next_steps.get(name) or self._events.count_on(
                name, earlier_attempts_time(self._paths)[1]
            )
        self._next_steps[name] = step + 1
        self._events.write(name, value, step, when)

    def _ending(self) -> str:
        return printed_ending(self._began, self._edition)
