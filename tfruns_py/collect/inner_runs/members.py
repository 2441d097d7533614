"""Follows the parts and programs inside a run, and groups them into inner runs."""

import codecs
import contextlib
import json
import math
import os
import signal
import socket
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import psutil

from tfruns_py.collect.command_secrets import secret_arguments, secret_options
from tfruns_py.collect.files.result_files import note_file_results
from tfruns_py.collect.inner_runs.loops import Started, turns_of
from tfruns_py.collect.output import PrintedCurves, Transcript
from tfruns_py.common import RunPaths, mask_command, saved_request
from tfruns_py.rundir import (
    Ending,
    Journal,
    discard_printed,
    event_files,
    is_running,
    printed_files,
    read_curves,
    read_journal,
)
from tfruns_py.tracking import MOST_OUTPUT, PROGRAM_KEY, exits_of, newest_input_of, output_folder

_PIECE_BYTES = 2**20
#: For a script that is started only once, longer output is not searched for results.
_MOST_OF_A_STAGE = 2**24


class Member:
    """A part or a program inside a running run, as the launcher sees it."""

    def __init__(self, whole: RunPaths, folder: Path) -> None:
        self._whole, self.paths, self.key = whole, whole.at(folder), folder.name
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

    @property
    def facts(self) -> dict[str, Any]:
        """What its process has noted about it, such as `start`, `pid` and `script`."""
        return self.journal.part

    def refresh(self, is_stopped: bool = False) -> bool:
        """Read its files again. Returns whether it is still running or has changed.

        `is_stopped` says that the whole run was stopped, so a program that is gone was not killed.
        """
        is_gone = self.is_program and not self.end and not is_stopped and self._is_gone()
        sizes = sorted((file.name, file.stat().st_size) for file in os.scandir(self.paths.meta))
        if self.end and sizes == self._sizes:
            return False
        self._sizes, self.journal = sizes, read_journal(self.paths, live=True)
        self._has_all_curves = False
        facts = self.facts
        if self.is_program:
            self._read_exit(is_gone or bool(self.end and self._is_gone()))
        elif end := facts.get("end"):
            self.end = end
            self.ending = Ending(facts["status"], facts.get("message"), facts.get("traceback"))
        else:
            self.end = self.ending = None
        return True

    def _is_gone(self) -> bool:
        facts = self.facts or read_journal(self.paths, live=True).part
        try:
            is_here = facts.get("host") == socket.gethostname()
            return is_here and not is_running(psutil.Process(facts["pid"]))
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
            self.ending = Ending("killed", "Its process is gone, and left no exit code.")

    def command(self) -> list[str]:
        with contextlib.suppress(OSError, ValueError):
            words = json.loads((self.paths.meta / "command").read_bytes())
            project, script = saved_request(self._whole).project, self.facts["script"]
            file = Path(project, f"{script.replace('.', os.sep)}.py" if "-m" in words else script)
            arguments = secret_arguments(words, str(file), script)
            return mask_command(words, [*secret_options(words, str(file)), *arguments])
        return []

    def read_result_files(self, programs: Collection["Member"]) -> None:
        """Once it has ended, read its result files, except those a parallel program wrote too."""
        end, start = self.end, self.facts["start"]
        if end and not self._has_read_files:
            self._has_read_files = True
            beside = [p for p in programs if p.facts["start"] < end and (p.end or end) > start]
            theirs = {Path(name) for p in beside if p is not self for name in p.journal.written}
            note_file_results(self.paths, lambda file: file not in theirs)
            self.refresh()

    def results(self, most_output: float) -> set[str]:
        """The names of the curves and results that a program has logged, or else printed.

        While it runs, only its first curves are used. Output over `most_output` bytes is not read.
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
                names = printed_names(self.paths)
            self._curves, self._has_all_curves = names, bool(self.end)
        return self._curves | {f"eval_{name}" for name in self.journal.evaluation}

    def pass_output(self, run: RunPaths) -> None:
        """Copy the member's new output to `run`."""
        if run not in self._outputs:
            self._outputs[run] = _Output(self._whole, self.key, run)
        self._outputs[run].pass_on()
        if self.end:
            self._outputs[run].close()

    def close(self) -> None:
        for output in self._outputs.values():
            output.close()


class _Output:
    """Copies a member's raw output to a run's transcript."""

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


def printed_names(run: RunPaths) -> set[str]:
    return {*read_curves(run.root, printed_files(run, []), live=True)[0]}


def certain_parts(parts: list[Member]) -> list[Member]:
    """The parts that become runs. A tentative first part does only if it is one of several."""
    keys = {part.key for part in parts}
    return [
        part
        for part in sorted(parts, key=lambda part: part.key)
        if not part.key.endswith("-0")
        or f"{part.key[:-1]}1" in keys
        or (len(keys) > 1 and part.facts.get("is_certain"))
    ]


def group_members(
    parts: list[Member], programs: list[Member], whole: RunPaths, is_over: bool, reads_output: bool
) -> list[list[Member]]:
    """The members of each inner run. A program that a trial started is a stage of that trial."""
    groups, free = {part.key: [part] for part in parts}, {}
    for program in programs:
        facts = program.facts
        around = [
            part
            for part in parts
            if part.facts.get("pid") == facts.get("ppid")
            and part.facts["start"] <= facts["start"] <= (part.end or facts["start"])
        ]
        if len(around) == 1:
            groups[around[0].key].append(program)
        elif not (facts.get("rank") or whole.is_hidden) and program.paths.journal().exists():
            free[program.key] = program  # it is rank 0, and not inside an evaluation
    starts = Counter(program.facts["script"] for program in free.values())
    if len(free) < 2:
        return list(groups.values())
    started = []
    for key, program in free.items():
        facts, ending = program.facts, program.ending
        has_failed = bool(ending and ending.status != "completed")
        program.read_result_files(free.values())
        most_output = math.inf if starts[facts["script"]] > 1 else _MOST_OF_A_STAGE
        results = frozenset(program.results(most_output if reads_output else 0))
        process = facts["pid"], facts["ppid"], facts["start"], program.end, has_failed
        given = bool(program.journal.flags), facts["is_guest"], newest_input_of(program.paths)
        started.append(Started(key, facts["script"], *process, *given, results))
    turns = [[free[stage.key] for stage in turn] for turn in turns_of(started, is_over)]
    return [*groups.values(), *turns]
