"""Keeps what one view of the board shows up to date, as runs come, grow and go."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from tfruns_py.board.links import Link
from tfruns_py.board.server.entries import (
    METHOD,
    Entry,
    Names,
    folder_labels,
    legend_flags,
    mean_entry,
    run_entry,
)
from tfruns_py.board.server.logdir import Contents, LogDir, gather_profiles, list_contents
from tfruns_py.board.settings import Averaging, Look, namesakes_of
from tfruns_py.display import counted
from tfruns_py.errors import BoardError, ColumnError, listed
from tfruns_py.query import Run, Selection, as_columns, load_runs
from tfruns_py.rundir import LIVE, is_for_dashboards, is_run
from tfruns_py.store import fetch, is_costly_to_poll, location_of
from tfruns_py.tables import brief, group_runs, short_ids

TICK_SECONDS = 2
#: So that no viewer can stall the loader for the others.
MOST_LINKED_RUNS = 1000
_SLOWEST_IF_WATCHED, _SLOWEST = 8, 120
_WATCH_LASTS = 10
_LONGEST_NAME = 40


@dataclass(frozen=True)
class Shown:
    """What a view shows at one moment. It is replaced whole, so requests need no lock."""

    selection: Selection
    #: The selection in words, less the runs that a board was started with.
    link: Link
    log_folders: Sequence[Path] = ()
    is_linked: bool = False
    #: The flags in each entry's name, and what each event folder of an entry is called.
    legend: Mapping[str, str] = field(default_factory=dict)
    folder_names: Names = field(default_factory=Names)
    runs: Sequence[Run] = ()
    #: These two are by a key that is also the name of the entry's link in the log folder.
    entries: Mapping[str, Entry] = field(default_factory=dict)
    contents: Mapping[str, Contents] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def is_live(self) -> bool:
        return self.selection.follows_store and not self.link.runs


class Updater:
    shown: Shown

    def __init__(
        self, logdir: LogDir, averaging: Averaging | None, tell: Callable[[str], None]
    ) -> None:
        self.logdir, self.averaging = logdir, averaging
        self.profiles = Path(tempfile.mkdtemp())
        #: Why the shown is not up to date.
        self.fault: str | None = None
        self.polling = Polling()
        self._tell = tell
        self._means: dict[tuple[str, tuple[Run, ...]], Entry] = {}

    @classmethod
    def of_link(cls, link: Link, own: "Updater") -> Self:
        """A view beside the board's `own`. It is empty until refreshed, and tells only its page."""
        selection = Selection(own.shown.selection.store, link.query())
        updater = cls(own.logdir, link.averaging(), lambda _: None)
        updater.shown = Shown(selection, link, is_linked=True)
        return updater

    def show(self, selection: Selection, look: Look | None = None) -> None:
        """Begin with the selection that the board was started on."""
        logs = [folder for folder in selection.named or () if not is_run(folder)]
        link = Link.of(selection.query, self.averaging)
        self.shown = self._next(Shown(selection, link, logs), look)
        self._tell(" ".join([_headline(self.shown, bool(self.averaging)), *self.shown.notes]))

    def refresh(self) -> None:
        try:
            self.shown, self.fault = self._next(self.shown), None
        except Exception as error:  # noqa: BLE001 - a board that stopped following would lie
            if self.fault is None:
                self._tell(f"The board cannot be brought up to date for now. {error}")
            self.fault = str(error)

    def follow(self, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Look for changes every few seconds while the view is wanted, then let its runs go."""
        while is_wanted():
            gather_profiles(self.shown.contents, self.profiles)
            time.sleep(TICK_SECONDS)
            folders = self.shown.selection.store.root, *self.shown.log_folders
            if not any(map(is_costly_to_poll, folders)) or self.polling.is_due():
                before = self._mark()
                self.refresh()
                self.polling.note_look(found_news=self._mark() != before)
        self.logdir.hold(self, {})
        shutil.rmtree(self.profiles, ignore_errors=True)

    def _mark(self) -> object:
        """A value that differs whenever the board has something new to show."""
        files = (file for found in self.shown.contents.values() for file in found.events)
        sizes = [os.path.exists(file) and os.path.getsize(file) for file in files]
        return sizes, [(run.id, run.status) for run in self.shown.runs]

    def _next(self, last: Shown, look: Look | None = None) -> Shown:
        try:
            runs = look.runs if look else _runs(last)
            if self.averaging:
                shown = self._averages(last, runs)
            else:
                shown = self._entries(last, runs, look)
        except ColumnError as error:
            notes = [f"{error} The board waits for it."]
            shown = replace(last, runs=[], entries={}, contents={}, notes=notes)
        self.logdir.hold(self, shown.contents)
        return shown

    def _survey(self, last: Shown, runs: Sequence[Run]) -> dict[Path, Contents]:
        """List each folder's files. That of a run which has ended and not changed is known."""
        ended = {run: run.to_dict() for run in last.runs if run.status not in LIVE}
        known = {found.folder: found for found in last.contents.values()}
        same = {run.run_dir for run in runs if repr(ended.get(run)) == repr(run.to_dict())}
        folders = [*(run.run_dir for run in runs), *last.log_folders]
        fresh = {folder for folder in folders if folder not in same or folder not in known}
        fetch(fresh, is_for_dashboards)
        return {f: list_contents(f) if f in fresh else known[f] for f in folders}

    def _entries(self, last: Shown, runs: Sequence[Run], look: Look | None) -> Shown:
        contents, keys = self._survey(last, runs), self.logdir.keys
        if new := [run for run in runs if run.run_dir not in keys]:
            ids = [run.id for run in new]
            others = look.namesakes if look else namesakes_of(new, last.selection)
            endings = short_ids(ids, among={*ids, *others})
            for run, ending in zip(new, endings, strict=True):
                keys.name(run.run_dir, ending)
        legend = legend_flags({keys.name(run.run_dir): run.flags for run in runs}, last.legend)
        entries = {}
        for run, (key, flags) in zip(runs, legend.items(), strict=True):
            has_events = bool(contents[run.run_dir].events)
            is_under_way = has_events or (run.flags and contents[run.run_dir].system)
            if is_under_way or run.status not in LIVE:  # until then, its flags may be yet to come
                label = " ".join(filter(None, [key, brief(run.name)[:_LONGEST_NAME], flags]))
                entries[key] = run_entry(run, label, has_events)
        folders = last.log_folders
        for folder, label in zip(folders, folder_labels(folders), strict=True):
            key = keys.name(folder, label or "logs")
            entries[key] = Entry(key if runs or len(folders) > 1 else "", folder)

        drawn = {e.folder for e in entries.values() if e.curves}
        empty = [f.name for f, found in contents.items() if not found.events and f not in drawn]
        notes = [f"There are no event files yet in {listed(empty, 3)}."] if empty else []
        held = {key: contents[e.folder] for key, e in entries.items() if e.folder}
        legend = {key: flags for key, flags in legend.items() if key in entries}
        return replace(last, runs=runs, entries=entries, contents=held, legend=legend, notes=notes)

    def _averages(self, last: Shown, runs: Sequence[Run]) -> Shown:
        assert self.averaging
        groups, notes = group_runs(runs, self.averaging.over, self.averaging.by)
        rows = {repr(group.configuration): group.configuration for group in groups}
        legend, labels, means = legend_flags(rows, last.legend), Names(), {}
        for group, (configuration, flags) in zip(groups, legend.items(), strict=True):
            label = labels.name(configuration, f"mean {flags}".strip())
            key = label, tuple(group.runs)
            means[key] = self._means.get(key) or mean_entry(group, label)
        self._means = means
        entries = {entry.label: entry for entry in means.values()}
        return replace(last, runs=runs, entries=entries, legend=legend, notes=[*notes, METHOD])


def check_size(selection: Selection, link: Link) -> None:
    if (count := selection.count(as_columns(link.columns))) > MOST_LINKED_RUNS:
        raise BoardError(
            f"That is {count:,} runs, and a link charts at most {MOST_LINKED_RUNS:,}. Narrow the"
            " filter, or set a limit."
        )


def _runs(last: Shown) -> list[Run]:
    if last.is_linked:
        check_size(last.selection, last.link)
    if last.selection.follows_store:
        return last.selection.runs(as_columns(last.link.columns))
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
    """Decides how often to look for changes, where each look has a cost."""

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
