"""A part or a program inside a run, as the launcher sees it while the run lasts."""

import codecs
import contextlib
import json
import os
import signal
import socket
import time
from collections.abc import Collection
from pathlib import Path

import psutil

from tfruns_py.common import RunPaths, mask_command, saved_request
from tfruns_py.launch.closing.ending import Ending
from tfruns_py.launch.closing.result_files import note_file_results
from tfruns_py.launch.observed.printed import PrintedCurves
from tfruns_py.launch.process.output import Transcript
from tfruns_py.launch.process.script import is_running
from tfruns_py.launch.secret_options import secret_arguments, secret_options
from tfruns_py.rundir import (
    Journal,
    discard_printed,
    event_files,
    printed_files,
    read_curves,
    read_journal,
)
from tfruns_py.tracking import MOST_OUTPUT, PROGRAM_KEY, exits_of, output_folder

_PIECE_BYTES = 2**20


class Inner:
    def __init__(self, whole: RunPaths, folder: Path) -> None:
        self._whole, self.paths, self.key = whole, RunPaths(folder), folder.name
        self.is_program = bool(PROGRAM_KEY.fullmatch(self.key))
        self.journal = Journal()
        #: Both are None until it is known to have ended.
        self.end: float | None = None
        self.ending: Ending | None = None
        self._sizes: list[tuple[str, int]] = []
        self._curves: set[str] = set()
        self._has_all_curves = False
        self._has_read_files = False
        self._outputs: dict[RunPaths, _Output] = {}

    def refresh(self, is_stopped: bool = False) -> bool:
        """Look at it again. Returns whether it is live or has changed.

        `is_stopped` says that the whole run is, which explains a program that is gone.
        """
        is_gone = self.is_program and not self.end and not is_stopped and self._is_gone()
        sizes = sorted((file.name, file.stat().st_size) for file in os.scandir(self.paths.meta))
        if self.end and sizes == self._sizes:
            return False
        self._sizes, self.journal = sizes, read_journal(self.paths, live=True)
        self._has_all_curves = False
        said = self.journal.part
        if self.is_program:
            self._read_exit(is_gone or bool(self.end and self._is_gone()))
        elif end := said.get("end"):
            self.end = end
            self.ending = Ending(said["status"], said.get("message"), said.get("traceback"))
        else:
            self.end = self.ending = None
        return True

    def _is_gone(self) -> bool:
        said = self.journal.part or read_journal(self.paths, live=True).part
        try:
            is_here = said.get("host") == socket.gethostname()
            return is_here and not is_running(psutil.Process(said["pid"]))
        except psutil.Error:
            return True

    def _read_exit(self, is_gone: bool) -> None:
        exits, error = exits_of(self.paths), [{}, *self.journal.errors][-1]
        codes = [each.code for each in exits]
        has_exited = bool(codes) and None not in codes
        if not (is_gone or has_exited):
            self.end = self.ending = None
            return
        self.end = max(exits).time if has_exited else self.end or time.time()
        if code := next(filter(None, codes), None):
            message = error.get("message") or f"Exited with code {code}."
            self.ending = Ending("failed", message, error.get("traceback"), code)
        elif codes[:1] == [0]:
            self.ending = Ending("completed", exit_code=0)
        elif error.get("is_interrupt"):
            self.ending = Ending("interrupted", "Stopped by Ctrl-C.", exit_code=-signal.SIGINT)
        else:
            self.ending = Ending("killed", "Its process is gone, and left no word.")

    def command(self) -> list[str]:
        with contextlib.suppress(OSError, ValueError):
            words = json.loads((self.paths.meta / "command").read_bytes())
            project, script = saved_request(self._whole).project, self.journal.part["script"]
            file = Path(project, f"{script.replace('.', os.sep)}.py" if "-m" in words else script)
            arguments = secret_arguments(words, str(file), script)
            return mask_command(words, [*secret_options(words, str(file)), *arguments])
        return []

    def read_result_files(self, programs: Collection["Inner"]) -> None:
        """Once it has ended, take those that no other program can have written meanwhile."""
        end, start = self.end, self.journal.part["start"]
        if end and not self._has_read_files:
            self._has_read_files = True
            beside = [
                p for p in programs if p.journal.part["start"] < end and (p.end or end) > start
            ]
            theirs = {Path(name) for p in beside if p is not self for name in p.journal.written}
            note_file_results(self.paths, lambda file: file not in theirs)
            self.refresh()

    def results(self, most_output: float) -> set[str]:
        """The names of the curves and results that a program has logged, or else printed.

        While it runs, its first curves stand for all. It reads no more output than `most_output`.
        """
        if not (self._has_all_curves if self.end else self._curves):
            claimed = [self._whole.root / name for name in self.journal.claims]
            files = {f for path in claimed for f in (event_files(path) or [path]) if f.is_file()}
            own = [f for f in files if {*filter(PROGRAM_KEY.fullmatch, f.parts)} <= {self.key}]
            names = {*read_curves(self._whole.root.parent, own, live=True)[0]}
            if not names:
                with contextlib.suppress(FileNotFoundError):
                    if (output_folder(self._whole) / self.key).stat().st_size < most_output:
                        self.pass_output(self.paths)
                printed = printed_files(self.paths, [])
                names = {*read_curves(self.paths.root, printed, live=True)[0]}
            self._curves, self._has_all_curves = names, bool(self.end)
        return self._curves | {f"eval_{name}" for name in self.journal.evaluation}

    def pass_output(self, run: RunPaths) -> None:
        """Give a run what has been printed since the last time."""
        if run not in self._outputs:
            self._outputs[run] = _Output(self._whole, self.key, run)
        self._outputs[run].pass_on()
        if self.end:
            self._outputs[run].close()

    def close(self) -> None:
        for output in self._outputs.values():
            output.close()


class _Output:
    def __init__(self, whole: RunPaths, key: str, run: RunPaths) -> None:
        self._whole, self._file, self._run = whole, output_folder(whole) / key, run
        self._offset, self._decoder = 0, codecs.getincrementaldecoder("utf-8")("replace")
        self._transcript: Transcript | None = None

    def pass_on(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._file.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            while file.seek(self._offset) < size:
                self._offset += len(data := file.read(_PIECE_BYTES))
                if not self._transcript:
                    printed = PrintedCurves(self._run, saved_request(self._whole))
                    self._transcript = Transcript(self._run, printed)
                self._transcript.write(self._decoder.decode(data))

    def close(self) -> None:
        transcript, self._transcript = self._transcript, None
        if transcript:
            transcript.close()
        if self._offset >= MOST_OUTPUT:  # its last numbers are missing
            discard_printed(self._run)
