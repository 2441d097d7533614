"""Writes the run directory of each inner run.

The script's processes write inside the whole run. Their files are copied out as they grow, and
removed from the whole run when it ends.
"""

import contextlib
import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from tfruns_py.collect.inner_runs.members import Member, certain_parts, group_members, printed_names
from tfruns_py.collect.output import PrintedCurves
from tfruns_py.common import EVENTS, JOURNAL, RunPaths, saved_request, write_failed
from tfruns_py.errors import StoreError
from tfruns_py.rundir import (
    HEARTBEAT_SECONDS,
    Record,
    catch_up,
    discard_printed,
    files_under,
    load_record,
    logged_sizes,
    read_journal,
    save_heartbeat,
    save_record,
)
from tfruns_py.store import new_id, store_of
from tfruns_py.tracking import OWN_ENDING, Recorder, lent_list, output_folder, programs_folder

_POLL_SECONDS = 0.5
#: For each path of logs: the keys of the members that claim it, and whether each claim is certain.
Claims = dict[Path, dict[str, bool]]


@dataclass
class _Run:
    paths: RunPaths
    #: A part or a program, and then the programs that are its further stages.
    members: list[Member]
    command: list[str]
    record: Record | None = None
    inherited: dict[str, Any] = field(default_factory=dict)
    #: The members' files that have been copied. For a journal, how many bytes of it.
    copied: dict[Path, int] = field(default_factory=dict)


class InnerRuns:
    def __init__(self, whole: RunPaths) -> None:
        self._whole, self._store = whole, store_of(whole.root)
        self._members: dict[str, Member] = {}
        #: The inner run of each member, by the member's key.
        self._runs: dict[str, _Run] = {}
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def follow(self) -> None:
        """Keep the runs up to date until `finish` is called. Call this in a thread of its own."""
        last_beat = time.monotonic()
        while not self._stopped.wait(_POLL_SECONDS):
            is_beat = time.monotonic() - last_beat >= HEARTBEAT_SECONDS
            last_beat = time.monotonic() if is_beat else last_beat
            with self._lock, contextlib.suppress(OSError, ValueError):
                changed = [] if self._stopped.is_set() else self._update(None)
                live = [run.paths for run in self._each_run() if run.record and not run.record.end]
                for paths in live if is_beat else ():
                    save_heartbeat(paths)
                self._publish({*changed, *(live if is_beat else ())})

    def finish(self, ended: Record) -> list[RunPaths]:
        """Complete the runs, given the whole run's last record. Unfinished ones get its status."""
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
        for run in self._each_run():
            if run.record and run.record.end:
                save_record(run.paths, replace(run.record, sizes=logged_sizes(run.paths)))
        self._publish(self.runs)

    @property
    def keys(self) -> dict[RunPaths, list[str]]:
        """For each inner run, the keys of its members."""
        return {run.paths: [m.key for m in run.members] for run in self._each_run() if run.record}

    @property
    def runs(self) -> list[RunPaths]:
        return list(self.keys)

    def is_own(self, file: Path) -> bool:
        """Whether a file is the whole run's, because no inner run can have written it."""
        if not (members := [member for run in self._each_run() for member in run.members]):
            return True
        return (
            all(m.is_program and file not in map(Path, m.journal.written) for m in members)
            and file in map(Path, read_journal(self._whole).written)
            and not load_record(self._whole).earlier_attempts
        )

    def _keep_own_numbers(self) -> None:
        """Keep in the whole run only the printed numbers that its script printed itself."""
        discard_printed(self._whole)
        runs = self._each_run()
        if not all(run.members[0].facts.get("is_guest") for run in runs):
            return
        theirs = {hash(line) for run in runs for line in _lines(run.paths)}
        printed = PrintedCurves(self._whole, saved_request(self._whole))
        for line in (line for line in _lines(self._whole) if hash(line) not in theirs):
            printed.write(line)
        printed.close()
        own = printed_names(self._whole)
        if own and any(own & printed_names(run.paths) for run in runs):  # it may echo their output
            discard_printed(self._whole)

    def _each_run(self) -> list[_Run]:
        return [run for key, run in self._runs.items() if key == run.members[0].key]

    def _update(self, ended: Record | None) -> list[RunPaths]:
        """Copy what the runs have gained. Returns those whose records have changed."""
        is_stopped = bool(ended and ended.status not in ("completed", "failed"))
        changed = {member.key for member in self._find_members() if member.refresh(is_stopped)}
        if not (changed or (ended and self._members)):
            return []
        script = ended or load_record(self._whole)
        # Only the launcher knows the secrets to mask, so no other process copies output.
        is_launcher = any(process[0] == os.getpid() for process in script.processes[:1])
        begun = {key: m for key, m in self._members.items() if "start" in m.facts}
        parts = certain_parts([member for member in begun.values() if not member.is_program])
        holders = {part.facts.get("in") for part in parts}
        programs = [i for i in begun.values() if i.is_program and i.key not in holders]
        for members in group_members(parts, programs, self._whole, bool(ended), is_launcher):
            changed |= self._split(members)
        runs = [r for r in self._each_run() if ended or any(m.key in changed for m in r.members)]
        claims: Claims = defaultdict(dict)
        for member in (*parts, *programs) if runs else ():
            for name, is_sure in member.journal.claims.items():
                claims[self._whole.root / name][member.key] = is_sure
        keys = [key for key, member in self._members.items() if member.is_program]
        flags = read_journal(self._whole, True, without=keys).flags if runs else {}
        saved = []
        for run in runs:
            around = begun.get(run.members[0].facts.get("in") or "")
            for member in run.members:
                self._copy_logs(member, run, claims, is_last=bool(ended))
            # After the logs, so that each point that has been copied has its flags.
            self._copy_journals(run, flags | (around.journal.flags if around else {}))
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
        for member in self._members.values() if ended else ():
            member.close()
        return saved

    def _find_members(self) -> list[Member]:
        """All parts and programs. A single program with no parts is just the run itself."""
        found = [path for path in self._whole.parts.glob("*") if path.is_dir()]
        programs = list(programs_folder(self._whole).glob("program_*"))
        for folder in [*found, *programs] if found or len(programs) > 1 else ():
            if folder.name not in self._members and RunPaths(folder).meta.is_dir():
                self._members[folder.name] = Member(self._whole, folder)
        return list(self._members.values())

    def _split(self, members: list[Member]) -> set[str]:
        """Make these members one inner run, permanently. Returns the keys of those that are new."""
        first, new = members[0], [member for member in members if member.key not in self._runs]
        if first in new:
            start = first.facts["start"]
            name = new_id(start, f"{self._whole.id} {first.key} {start}")
            run = _Run(self._whole.at(self._whole.store_root / name), [], first.command())
            for file in run.paths.in_meta(JOURNAL):  # from a launcher that died
                file.unlink()
        else:
            run = self._runs[first.key]
        for member in new:
            if member.is_program or member.key.endswith("-0"):
                around = self._members.get(member.facts.get("in") or "")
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

    def _copy_journals(self, run: _Run, inherited: dict[str, Any]) -> None:
        run.paths.meta.mkdir(parents=True, exist_ok=True)
        if inherited != run.inherited:
            Recorder(run.paths).note("inherited", inherited)
            run.inherited = inherited
        for file in (file for member in run.members for file in member.paths.in_meta(JOURNAL)):
            done = run.copied.get(file, 0)
            if more := file.read_bytes()[done:]:
                with (run.paths.meta / file.name).open("ab") as copy:
                    run.copied[file] = done + copy.write(more)

    def _copy_logs(self, member: Member, run: _Run, claims: Claims, is_last: bool) -> None:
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
        """The key of the member with the best claim on a file. None if several share its folder."""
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


def _record(run: _Run, around: Member | None, script: Record, parent: str) -> Record:
    first = run.members[0]
    facts = first.facts
    record = replace(
        script,
        kind="trial",
        start=facts["start"],
        name=facts.get("name"),
        sweep=parent,
        parent=parent,
    )
    record = replace(record, sizes=None, unused_flags=[], files_left_out={}, peak_memory=None)
    if first.is_program:
        record = replace(record, script=facts["script"], command=run.command)
    # A trial has a status of its own, and one that is left open ends with its program.
    deciding = run.members if first.is_program else [first if first.end else around or first]
    if not (endings := [m.ending for m in deciding if m.ending]) or len(endings) < len(deciding):
        return record
    ending = next((each for each in endings if each.status != "completed"), endings[-1])
    return replace(record, end=max(member.end or 0 for member in deciding), **asdict(ending))
