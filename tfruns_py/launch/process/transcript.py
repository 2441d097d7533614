"""A run's output, saved as a terminal would have left it."""

import re
import threading
from typing import TextIO

from tfruns_py.layout.paths import RunPaths
from tfruns_py.layout.writing import write_failed

_CONTROL = re.compile(
    r"""( \x1b\[[0-?]*[ -/]*[@-~]                 # colours, cursor moves, erasing
        | \x1b\][^\x07\x1b]*(?:\x07|\x1b\\)       # titles and links
        | \x1b[(-+]?[0-~]
        | \x08+
        | [\x00-\x07\x0b-\x1f\x7f] )""",
    re.VERBOSE,
)
_UNFINISHED_CONTROL = re.compile(r"\x1b(\[[0-?]{0,30}|\][^\x07\x1b\n]{0,300})?\Z")
_MOST_ROWS_HELD = 60
_LONGEST_ROW_HELD = 100_000


class Transcript:
    """A line is saved once it can no longer be redrawn, so a progress bar leaves its last state."""

    def __init__(self, paths: RunPaths) -> None:
        self._paths = paths
        self._file: TextIO | None = None
        self._is_open = True
        self._lock = threading.RLock()
        self._unfinished = ""
        self._rows = [""]
        self._row = self._column = 0
        self._reach = 0  # the farthest that the cursor has gone up

    def write(self, text: str) -> None:
        with self._lock:
            text, self._unfinished = self._unfinished + text, ""
            if cut := _UNFINISHED_CONTROL.search(text, max(0, len(text) - 400)):
                text, self._unfinished = text[: cut.start()], cut[0]
            for index, piece in enumerate(_CONTROL.split(text)):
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
                self._save(self._rows[0])
                self._rows, self._column = [""], 0

    def close(self) -> None:
        with self._lock:
            self._save("\n".join(self._rows))
            self._is_open = False
            if self._file:
                self._file.close()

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
            self._file = self._file or self._paths.output.open(
                "a", encoding="utf-8", errors="replace"
            )
            self._file.write(text)
            self._file.flush()
        except OSError as error:
            self._is_open, self._file = False, None
            write_failed(self._paths, "the output", error)
