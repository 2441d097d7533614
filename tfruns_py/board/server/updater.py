"""Keeps what the board shows up to date, as runs come, grow and go."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfruns_py.board.server.entries import (
    METHOD,
    Entry,
    Names,
    folder_labels,
    mean_entry,
    run_entry,
)
from tfruns_py.board.server.logdir import Contents, LogDir, list_contents
from tfruns_py.board.settings import Averaging
from tfruns_py.display import counted
from tfruns_py.errors import ColumnError, listed
from tfruns_py.query import Run, Selection, load_runs
from tfruns_py.rundir import LIVE, is_for_dashboards, is_run
from tfruns_py.store import fetch, is_remote, location_of
from tfruns_py.tables import differences, group_runs, short_ids

TICK_SECONDS = 2
_SLOWEST_IF_WATCHED, _SLOWEST = 8, 120
_WATCH_LASTS = 10


@dataclass(frozen=True)
class Shown:
    """What the board shows at one moment. It is replaced whole, so requests need no lock."""

    selection: Selection
    log_folders: Sequence[Path]
    #: What each entry is called, and each event folder of an entry.
    legend: Names = field(default_factory=Names)
    folder_names: Names = field(default_factory=Names)
    runs: Sequence[Run] = ()
    #: By a key that is also the name of the entry's link in the log folder.
    entries: Mapping[str, Entry] = field(default_factory=dict)
    notes: Sequence[str] = ()


class Updater:
    shown: Shown

    def __init__(
        self, logdir: LogDir, averaging: Averaging | None, tell: Callable[[str], None]
    ) -> None:
        self.logdir, self.averaging = logdir, averaging
        #: Why the shown is not up to date.
        self.fault: str | None = None
        self.polling = Polling()
        self._tell = tell
        self._keys = Names()  # for the board's life: TensorBoard stays stale on a name used again
        self._means: dict[tuple[str, tuple[Run, ...]], Entry] = {}
        self._changing = threading.Lock()

    def show(self, selection: Selection) -> None:
        """Change to another selection. If that raises, the board stays as it is."""
        logs = [folder for folder in selection.named or () if not is_run(folder)]
        with self._changing:
            self.shown, self.fault = self._next(Shown(selection, logs)), None
        self._tell(" ".join([_headline(self.shown, bool(self.averaging)), *self.shown.notes]))

    def follow(self) -> None:
        """Look for changes every few seconds, for as long as the server lives."""
        while True:
            self.logdir.gather_profiles()
            time.sleep(TICK_SECONDS)
            is_far = self.shown.selection.store.is_remote or any(
                map(is_remote, self.shown.log_folders)
            )
            if is_far and not self.polling.is_due():
                continue
            before = self._mark()
            try:
                with self._changing:
                    self.shown, self.fault = self._next(self.shown), None
            except Exception as error:  # noqa: BLE001 - a board that stopped following would lie
                if self.fault is None:
                    self._tell(f"The board cannot be brought up to date for now. {error}")
                self.fault = str(error)
            self.polling.note_look(found_news=self._mark() != before)

    def _mark(self) -> object:
        """A value that differs whenever the board has something new to show."""
        files = (file for found in self.logdir.contents.values() for file in found.events)
        sizes = [os.path.exists(file) and os.path.getsize(file) for file in files]
        return sizes, [(run.id, run.status) for run in self.shown.runs]

    def _next(self, last: Shown) -> Shown:
        try:
            runs = _runs(last)
            if self.averaging:
                entries, notes = self._averages(last, runs, self.averaging)
            else:
                contents = self._survey(last, runs)
                entries, notes = self._entries(last, runs, contents)
        except ColumnError as error:
            runs, entries, notes = [], {}, [f"{error} The board waits for it."]
        self.logdir.update({key: contents[e.folder] for key, e in entries.items() if e.folder})
        return replace(last, runs=runs, entries=entries, notes=notes)

    def _survey(self, last: Shown, runs: Sequence[Run]) -> dict[Path, Contents]:
        """List each folder's files. That of a run which has ended and not changed is known."""
        ended = {run: run.to_dict() for run in last.runs if run.status not in LIVE}
        known = {found.folder: found for found in self.logdir.contents.values()}
        same = {run.run_dir for run in runs if repr(ended.get(run)) == repr(run.to_dict())}
        folders = [*(run.run_dir for run in runs), *last.log_folders]
        fresh = {folder for folder in folders if folder not in same or folder not in known}
        fetch(fresh, is_for_dashboards)
        return {f: list_contents(f) if f in fresh else known[f] for f in folders}

    def _entries(
        self, last: Shown, runs: Sequence[Run], contents: Mapping[Path, Contents]
    ) -> tuple[dict[str, Entry], list[str]]:
        if new := [run for run in runs if run.run_dir not in self._keys]:
            ids = [run.id for run in new]
            keys = short_ids(ids, among={*ids, *Selection(last.selection.store).all_ids(ids)})
            for run, key in zip(new, keys, strict=True):
                self._keys.name(run.run_dir, key)
        entries = {}
        for run, flags in zip(runs, differences([run.flags for run in runs]), strict=True):
            key, has_events = self._keys.name(run.run_dir), bool(contents[run.run_dir].events)
            is_under_way = has_events or (run.flags and contents[run.run_dir].system)
            if is_under_way or run.status not in LIVE:  # until then, its flags may be yet to come
                label = last.legend.name(key, f"{key} {flags}".strip())
                entries[key] = run_entry(run, label, has_events)
        folders = last.log_folders
        for folder, label in zip(folders, folder_labels(folders), strict=True):
            key = self._keys.name(folder, label or "logs")
            entries[key] = Entry(key if runs or len(folders) > 1 else "", folder)
        drawn = {e.folder for e in entries.values() if e.curves}
        empty = [f.name for f, found in contents.items() if not found.events and f not in drawn]
        return entries, [f"There are no event files yet in {listed(empty, 3)}."] if empty else []

    def _averages(
        self, last: Shown, runs: Sequence[Run], averaging: Averaging
    ) -> tuple[dict[str, Entry], list[str]]:
        groups, notes = group_runs(runs, averaging.over, averaging.by)
        means, configurations = {}, differences([group.configuration for group in groups])
        for group, flags in zip(groups, configurations, strict=True):
            label = last.legend.name(repr(group.configuration), f"mean {flags}".strip())
            key = label, tuple(group.runs)
            means[key] = self._means.get(key) or mean_entry(group, label)
        self._means = means
        return {entry.label: entry for entry in means.values()}, [*notes, METHOD]


def _runs(last: Shown) -> list[Run]:
    if last.selection.follows_store:
        return last.selection.runs()
    known = {run.run_dir: run for run in last.runs if run.status not in LIVE}
    present = list(filter(is_run, last.selection.named or ()))
    known |= {run.run_dir: run for run in load_runs([d for d in present if d not in known])}
    return [known[run_dir] for run_dir in present]


def _headline(shown: Shown, is_averaged: bool) -> str:
    parts = [counted(len(shown.runs), "run")]
    if is_averaged:
        used = sum(int(entry.results["count"]) for entry in shown.entries.values())
        parts = [f"{counted(len(shown.entries), 'mean')} of {counted(used, 'run')}"]
    elif shown.log_folders:
        parts = [*parts[: len(shown.runs)], listed(map(location_of, shown.log_folders), 3)]
    following = ", and following the store" if shown.selection.follows_store else ""
    return f"Showing {' and '.join(parts)}{following}."


class Polling:
    """Decides how often to ask a remote store, where each request has a cost."""

    def __init__(self) -> None:
        self._looked = self._changed = time.monotonic()
        self._watched = -float("inf")

    def note_viewer(self) -> None:
        self._watched = time.monotonic()

    def note_look(self, found_news: bool) -> None:
        self._looked = time.monotonic()
        if found_news:
            self._changed = self._looked

    def is_due(self) -> bool:
        """Whether to look now. The wait is half the time for which nothing has changed."""
        now = time.monotonic()
        slowest = _SLOWEST_IF_WATCHED if now - self._watched < _WATCH_LASTS else _SLOWEST
        return now - self._looked >= min(slowest, (self._looked - self._changed) / 2)
