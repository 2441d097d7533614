"""Makes a run of each Optuna trial in a script, each turn of a shell loop and the like.

The script's processes write them inside the script's own run. They are copied out as they grow,
and removed from there when it ends.
"""

import codecs
import contextlib
import json
import math
import os
import shutil
import signal
import socket
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from tfruns_py.collect.command_secrets import secret_arguments, secret_options
from tfruns_py.collect.loops import Started, turns_of
from tfruns_py.collect.output import PrintedCurves, Transcript
from tfruns_py.collect.result_files import note_file_results
from tfruns_py.common import EVENTS, JOURNAL, RunPaths, mask_command, saved_request, write_failed
from tfruns_py.errors import StoreError
from tfruns_py.rundir import (
    HEARTBEAT_SECONDS,
    Ending,
    Journal,
    Record,
    catch_up,
    discard_printed,
    event_files,
    files_under,
    is_running,
    load_record,
    logged_sizes,
    printed_files,
    read_curves,
    read_journal,
    save_heartbeat,
    save_record,
)
from tfruns_py.store import new_id, store_of
from tfruns_py.tracking import (
    MOST_OUTPUT,
    OWN_ENDING,
    PROGRAM_KEY,
    Recorder,
    exits_of,
    lent_list,
    newest_input_of,
    output_folder,
    programs_folder,
)

_POLL_SECONDS = 0.5
_PIECE_BYTES = 2**20
#: Of a script that is started once, more output is not searched for results.
_MOST_OF_A_STAGE = 2**24
#: For each path, the parts and programs that claim it, and whether they are sure.
Claims = dict[Path, dict[str, bool]]


class Inner:
    """A trial or a program inside a run, as the launcher sees it while the run lasts."""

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


@dataclass
class _Run:
    paths: RunPaths
    #: A part or a program, and then the programs that are its further stages.
    members: list[Inner]
    command: list[str]
    record: Record | None = None
    inherited: dict[str, Any] = field(default_factory=dict)
    #: The members' files of which it has a copy, and for a journal how many bytes.
    copied: dict[Path, int] = field(default_factory=dict)


class InnerRuns:
    def __init__(self, whole: RunPaths) -> None:
        self._whole, self._store = whole, store_of(whole.root)
        self._inner: dict[str, Inner] = {}
        #: By the key of each member.
        self._runs: dict[str, _Run] = {}
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def follow(self) -> None:
        """Keep the runs up to date until `finish` is called. This takes a thread."""
        last_beat = time.monotonic()
        while not self._stopped.wait(_POLL_SECONDS):
            is_beat = time.monotonic() - last_beat >= HEARTBEAT_SECONDS
            last_beat = time.monotonic() if is_beat else last_beat
            with self._lock, contextlib.suppress(OSError, ValueError):
                changed = [] if self._stopped.is_set() else self._update(None)
                live = [run.paths for run in self._all() if run.record and not run.record.end]
                for paths in live if is_beat else ():
                    save_heartbeat(paths)
                self._publish({*changed, *(live if is_beat else ())})

    def finish(self, ended: Record) -> list[RunPaths]:
        """Complete the runs, given the script's last record. Those still open end as it did."""
        self._stopped.set()
        with self._lock:
            try:
                self._update(ended)
                for folder in (self._whole.parts, programs_folder(self._whole)):
                    shutil.rmtree(folder, ignore_errors=True)
                if self._runs:
                    self._keep_own_numbers()
            except OSError as error:
                write_failed(self._whole, "the runs inside the script", error)
            finally:
                shutil.rmtree(output_folder(self._whole), ignore_errors=True)
        return self.runs

    def publish(self) -> None:
        """Store the runs, once they are finished and have their lineage."""
        for run in self._all():
            if run.record and run.record.end:
                save_record(run.paths, replace(run.record, sizes=logged_sizes(run.paths)))
        self._publish(self.runs)

    @property
    def keys(self) -> dict[RunPaths, list[str]]:
        """Those of the parts and programs that each run is made of."""
        return {run.paths: [m.key for m in run.members] for run in self._all() if run.record}

    @property
    def runs(self) -> list[RunPaths]:
        return [run.paths for run in self._all() if run.record]

    def is_own(self, file: Path) -> bool:
        """Whether none of the runs inside the script can have written this file."""
        if not (members := [member for run in self._all() for member in run.members]):
            return True
        return (
            all(m.is_program and file not in map(Path, m.journal.written) for m in members)
            and file in map(Path, read_journal(self._whole).written)
            and not load_record(self._whole).earlier_attempts
        )

    def _keep_own_numbers(self) -> None:
        """Of the printed numbers, leave the script only those in lines that it printed itself."""
        discard_printed(self._whole)
        runs = self._all()
        if not all(run.members[0].journal.part.get("is_guest") for run in runs):
            return
        theirs = {hash(line) for run in runs for line in _lines(run.paths)}
        printed = PrintedCurves(self._whole, saved_request(self._whole))
        for line in (line for line in _lines(self._whole) if hash(line) not in theirs):
            printed.write(line)
        printed.close()
        own = _printed_names(self._whole)
        if own and any(own & _printed_names(run.paths) for run in runs):  # as if it echoes theirs
            discard_printed(self._whole)

    def _all(self) -> list[_Run]:
        return [run for key, run in self._runs.items() if key == run.members[0].key]

    def _update(self, ended: Record | None) -> list[RunPaths]:
        """Copy what the runs have gained. Returns those whose records have changed."""
        is_stopped = bool(ended and ended.status not in ("completed", "failed"))
        changed = {inner.key for inner in self._look() if inner.refresh(is_stopped)}
        if not (changed or (ended and self._inner)):
            return []
        script = ended or load_record(self._whole)
        # One who ends a run in its launcher's place does not know the secrets to mask.
        is_launcher = any(process[0] == os.getpid() for process in script.processes[:1])
        begun = {key: inner for key, inner in self._inner.items() if "start" in inner.journal.part}
        parts = _certain([inner for inner in begun.values() if not inner.is_program])
        holders = {part.journal.part.get("in") for part in parts}
        programs = [i for i in begun.values() if i.is_program and i.key not in holders]
        for members in _groups(parts, programs, self._whole, bool(ended), is_launcher):
            changed |= self._split(members)
        runs = [r for r in self._all() if ended or any(m.key in changed for m in r.members)]
        claims: Claims = defaultdict(dict)
        for inner in (*parts, *programs) if runs else ():
            for name, is_sure in inner.journal.claims.items():
                claims[self._whole.root / name][inner.key] = is_sure
        keys = [key for key, inner in self._inner.items() if inner.is_program]
        flags = read_journal(self._whole, True, without=keys).flags if runs else {}
        saved = []
        for run in runs:
            around = begun.get(run.members[0].journal.part.get("in") or "")
            for member in run.members:
                self._copy_logs(member, run, claims, is_last=bool(ended))
            # After the logs, so that each point that has been copied has its flags.
            self._copy_notes(run, flags | (around.journal.flags if around else {}))
            for member in run.members:
                if is_launcher:
                    member.pass_output(run.paths)
                if ended:
                    member.close()
            record = _record(run, around, script, self._whole.id)
            record = replace(record, sizes=logged_sizes(run.paths)) if record.end else record
            if record != run.record:
                save_record(run.paths, record)
                run.record = record
                saved.append(run.paths)
        for inner in self._inner.values() if ended else ():
            inner.close()
        return saved

    def _look(self) -> list[Inner]:
        """The parts and programs. A program that is alone and holds none needs no watching."""
        found = [path for path in self._whole.parts.glob("*") if path.is_dir()]
        programs = list(programs_folder(self._whole).glob("program_*"))
        for folder in [*found, *programs] if found or len(programs) > 1 else ():
            if folder.name not in self._inner and RunPaths(folder).meta.is_dir():
                self._inner[folder.name] = Inner(self._whole, folder)
        return list(self._inner.values())

    def _split(self, members: list[Inner]) -> set[str]:
        """Take these out of the whole run, for good, and return the keys of those that were in."""
        first, new = members[0], [member for member in members if member.key not in self._runs]
        if first in new:
            start = first.journal.part["start"]
            name = new_id(start, f"{self._whole.id} {first.key} {start}")
            run = _Run(self._whole.at(self._whole.store_root / name), [], first.command())
            for file in run.paths.in_meta(JOURNAL):  # from a launcher that died
                file.unlink()
        else:
            run = self._runs[first.key]
        for member in new:
            if member.is_program or member.key.endswith("-0"):
                around = self._inner.get(member.journal.part.get("in") or "")
                for paths in (self._whole, *([around.paths] if around else [])):
                    Recorder(paths).note("split", {member.key: True})
                if around:
                    around.refresh()
            if member.is_program:  # which tells readers that the printed numbers are mixed
                self._whole.parts.mkdir(exist_ok=True)
                lent_list(self._whole).touch()
            run.members.append(member)
            self._runs[member.key] = run
        return {member.key for member in new}

    def _copy_notes(self, run: _Run, inherited: dict[str, Any]) -> None:
        run.paths.meta.mkdir(parents=True, exist_ok=True)
        if inherited != run.inherited:
            Recorder(run.paths).note("inherited", inherited)
            run.inherited = inherited
        for file in (file for member in run.members for file in member.paths.in_meta(JOURNAL)):
            done = run.copied.get(file, 0)
            if more := file.read_bytes()[done:]:
                with (run.paths.meta / file.name).open("ab") as copy:
                    run.copied[file] = done + copy.write(more)

    def _copy_logs(self, member: Inner, run: _Run, claims: Claims, is_last: bool) -> None:
        claimed = [self._whole.root / name for name in member.journal.claims]
        found = {file for path in claimed for file in (files_under(path) or [path])}
        folder = run.paths.logs() / ("" if member is run.members[0] else member.key)
        for file in (file for file in found if file.is_file()):
            name = [part for part in file.relative_to(self._whole.root).parts if part != member.key]
            below = name[name.index("logs") + 1 :] if "logs" in name else name
            copy = folder.joinpath(*below)
            if self._owner(file, claims) != member.key:
                if file in run.copied:  # another part has claimed it since
                    copy.unlink(missing_ok=True)
            elif is_last or EVENTS in file.name:
                catch_up(copy, file)
                if file not in run.copied and not file.is_relative_to(self._whole.parts):
                    with lent_list(self._whole).open("ab") as lent:
                        lent.write(os.fsencode(file.relative_to(self._whole.root)) + b"\0")
                    Recorder(self._whole).note("split", {})  # so that the run is read again
                run.copied[file] = 0
                if is_last:
                    file.unlink()

    def _owner(self, file: Path, claims: Claims) -> str | None:
        """The one with the best claim. A folder that several share stays with the script."""
        is_ours = file.name.endswith(OWN_ENDING) and not file.is_relative_to(self._whole.parts)
        for path in [file] if is_ours else [file, *file.parents]:
            found = claims.get(path, {})
            if len(best := [key for key in found if found[key]] or list(found)) == 1:
                return best[0]
        return None

    def _publish(self, runs: Iterable[RunPaths]) -> None:
        with contextlib.suppress(StoreError):  # then it and the rest are uploaded later
            for run in runs:
                self._store.publish(run.root)


def _lines(run: RunPaths) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), run.output.open("rb") as output:
        yield from (line.decode(errors="replace") for line in output)


def _printed_names(run: RunPaths) -> set[str]:
    return {*read_curves(run.root, printed_files(run, []), live=True)[0]}


def _certain(parts: list[Inner]) -> list[Inner]:
    """The parts that are runs. A tentative one is, once it has turned out to be one of many."""
    keys = {part.key for part in parts}
    return [
        part
        for part in sorted(parts, key=lambda part: part.key)
        if not part.key.endswith("-0")
        or f"{part.key[:-1]}1" in keys
        or (len(keys) > 1 and part.journal.part.get("is_certain"))
    ]


def _groups(
    parts: list[Inner], programs: list[Inner], whole: RunPaths, is_over: bool, reads_output: bool
) -> list[list[Inner]]:
    """The members of each run. A program that a trial has started is a stage of that trial."""
    groups, free = {part.key: [part] for part in parts}, {}
    for program in programs:
        said = program.journal.part
        around = [
            part
            for part in parts
            if part.journal.part.get("pid") == said.get("ppid")
            and part.journal.part["start"] <= said["start"] <= (part.end or said["start"])
        ]
        if len(around) == 1:
            groups[around[0].key].append(program)
        elif not (said.get("rank") or whole.is_hidden) and program.paths.journal().exists():
            free[program.key] = program  # it is no rank above 0, and in no evaluation
    starts = Counter(program.journal.part["script"] for program in free.values())
    if len(free) < 2:
        return list(groups.values())
    started = []
    for key, program in free.items():
        said, ending = program.journal.part, program.ending
        has_failed = bool(ending and ending.status != "completed")
        program.read_result_files(free.values())
        most_output = math.inf if starts[said["script"]] > 1 else _MOST_OF_A_STAGE
        results = frozenset(program.results(most_output if reads_output else 0))
        process = said["pid"], said["ppid"], said["start"], program.end, has_failed
        given = bool(program.journal.flags), said["is_guest"], newest_input_of(program.paths)
        started.append(Started(key, said["script"], *process, *given, results))
    turns = [[free[stage.key] for stage in turn] for turn in turns_of(started, is_over)]
    return [*groups.values(), *turns]


def _record(run: _Run, around: Inner | None, script: Record, parent: str) -> Record:
    first = run.members[0]
    said = first.journal.part
    record = replace(
        script,
        kind="trial",
        start=said["start"],
        name=said.get("name"),
        sweep=parent,
        parent=parent,
    )
    record = replace(record, sizes=None, unused_flags=[], files_left_out={}, peak_memory=None)
    if first.is_program:
        record = replace(record, script=said["script"], command=run.command)
    # A trial has a status of its own, and one that is left open ends with its program.
    deciding = run.members if first.is_program else [first if first.end else around or first]
    if not (endings := [m.ending for m in deciding if m.ending]) or len(endings) < len(deciding):
        return record
    ending = next((each for each in endings if each.status != "completed"), endings[-1])
    return replace(record, end=max(member.end or 0 for member in deciding), **asdict(ending))
