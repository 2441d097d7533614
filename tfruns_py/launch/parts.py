"""Makes a run of each part of a script, such as an Optuna trial, and keeps it up to date.

The script writes its parts inside its own run, as `record/capture/parts.py` tells. They are copied
out as they grow, and removed from there when it ends.
"""

import contextlib
import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tfruns_py.errors import StoreError
from tfruns_py.layout import EVENTS, JOURNAL, RunPaths, write_failed
from tfruns_py.record import OWN_ENDING, Recorder
from tfruns_py.rundir import (
    HEARTBEAT_SECONDS,
    Journal,
    Record,
    catch_up,
    files_under,
    load_record,
    logged_sizes,
    read_journal,
    save_heartbeat,
    save_record,
)
from tfruns_py.store import new_id, store_of

_POLL_SECONDS = 0.5


class PartRuns:
    def __init__(self, whole: RunPaths) -> None:
        self._whole, self._store = whole, store_of(whole.root)
        #: By each part's folder name: its run, and the record that was last saved there.
        self._runs: dict[str, tuple[RunPaths, Record]] = {}
        #: For each claimed path, the parts that claim it, and whether they are sure.
        self._claims: dict[Path, dict[str, bool]] = defaultdict(dict)
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def follow(self) -> None:
        """Keep the runs up to date until `finish` is called. This takes a thread."""
        last_beat = time.monotonic()
        while not self._stopped.wait(_POLL_SECONDS):
            is_beat = time.monotonic() - last_beat >= HEARTBEAT_SECONDS
            last_beat = time.monotonic() if is_beat else last_beat
            with self._lock, contextlib.suppress(OSError, ValueError):
                live = [k for k in self._keys() if k not in self._runs or not self._runs[k][1].end]
                changed = self._update(live, load_record(self._whole)) if live else []
                beating = [run for run, record in self._runs.values() if is_beat and not record.end]
                for run in beating:
                    save_heartbeat(run)
                self._publish({*changed, *beating})

    def finish(self, ended: Record) -> list[RunPaths]:
        """Complete the runs, given the script's last record. Those still open end as it did."""
        self._stopped.set()
        with self._lock:
            try:
                if keys := self._keys():
                    self._update(keys, ended, is_last=True)
                shutil.rmtree(self._whole.parts, ignore_errors=True)
            except OSError as error:
                write_failed(self._whole, "the runs inside the script", error)
            self._publish(runs := [run for run, _ in self._runs.values()])
        return runs

    def _keys(self) -> list[str]:
        """The parts that are runs. A tentative one is, once it has turned out to be one of many."""
        keys = set(os.listdir(self._whole.parts)) if self._whole.parts.is_dir() else set()
        return [
            key
            for key in sorted(keys)
            if not key.endswith("-0")
            or f"{key[:-1]}1" in keys
            or (len(keys) > 1 and self._journal(key).part.get("is_certain"))
        ]

    def _journal(self, key: str) -> Journal:
        return read_journal(RunPaths(self._whole.parts / key), live=True)

    def _update(self, keys: list[str], script: Record, is_last: bool = False) -> list[RunPaths]:
        """Copy what these parts have gained. Returns the runs whose records have changed."""
        journals = {key: j for key in keys if "start" in (j := self._journal(key)).part}
        for key, journal in journals.items():
            for name, is_sure in journal.claims.items():
                self._claims[self._whole.root / name][key] = is_sure
        if new := [key for key in journals if key not in self._runs and key.endswith("-0")]:
            Recorder(self._whole).note("split", dict.fromkeys(new, True))
        flags, changed = read_journal(self._whole, live=True).flags, []
        for key, journal in journals.items():
            part, start = RunPaths(self._whole.parts / key), journal.part["start"]
            run = RunPaths(self._store.root / new_id(start, f"{self._whole.id} {key} {start}"))
            if journal.inherited != flags:
                Recorder(part).note("inherited", flags)
            for file in part.in_meta(JOURNAL):
                catch_up(run.meta / file.name, file)
            self._copy_logs(key, journal, run, is_last)
            record = _record(journal, script, self._whole.id)
            record = replace(record, sizes=logged_sizes(run)) if record.end else record
            if self._runs.get(key) != (run, record):
                save_record(run, record)
                self._runs[key] = run, record
                changed.append(run)
        return changed

    def _copy_logs(self, key: str, journal: Journal, run: RunPaths, is_last: bool) -> None:
        claimed = [self._whole.root / name for name in journal.claims]
        found = {file for path in claimed for file in (files_under(path) or [path])}
        for file in (file for file in found if file.is_file()):
            name = file.relative_to(self._whole.root).parts
            copy = run.root.joinpath(*name[name.index("logs") if "logs" in name else 0 :])
            if self._owner(file) != key:
                copy.unlink(missing_ok=True)  # another part has claimed it since
            elif is_last or EVENTS in file.name:
                catch_up(copy, file)
                if is_last:
                    file.unlink()

    def _owner(self, file: Path) -> str | None:
        """The one part with the best claim. A folder that several share stays with the script."""
        is_ours = file.name.endswith(OWN_ENDING) and not file.is_relative_to(self._whole.parts)
        for path in [file] if is_ours else [file, *file.parents]:
            claims = self._claims.get(path, {})
            if len(best := [key for key in claims if claims[key]] or list(claims)) == 1:
                return best[0]
        return None

    def _publish(self, runs: Iterable[RunPaths]) -> None:
        with contextlib.suppress(StoreError):  # then it and the rest are owed
            for run in runs:
                self._store.publish(run.root)


def _record(journal: Journal, script: Record, parent: str) -> Record:
    said = journal.part
    record = replace(
        script, start=said["start"], name=said.get("name"), sweep=parent, parent=parent
    )
    record = replace(record, sizes=None, unused_flags=[], files_left_out={}, peak_memory=None)
    if not said.get("end"):
        return record
    record = replace(record, status=said["status"], end=said["end"], exit_code=None)
    return replace(record, error_message=said.get("message"), traceback=said.get("traceback"))
