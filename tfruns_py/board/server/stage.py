"""x"""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfruns_py.board.selection import Selection
from tfruns_py.board.server.averages import METHOD, mean_entry
from tfruns_py.board.server.entries import Entry, Names, folder_labels, run_entry
from tfruns_py.board.server.view import Contents, View, survey
from tfruns_py.errors import ColumnError, listed
from tfruns_py.notices import counted
from tfruns_py.query.execute import all_ids, find_runs, load_runs
from tfruns_py.query.run import Run
from tfruns_py.rundir.files import is_for_dashboards
from tfruns_py.rundir.record import LIVE
from tfruns_py.store.folder import is_run
from tfruns_py.store.s3.download import fetch_all
from tfruns_py.store.s3.mirror import url_of
from tfruns_py.tables.means import group_runs
from tfruns_py.tables.short_names import differences, short_ids

TICK_SECONDS = 2
_SLOWEST_IF_WATCHED, _SLOWEST = 8, 120
_WATCH_LASTS = 10


@dataclass(frozen=True)
class Scene:
    """One moment of a selection. It is replaced whole, so that requests need no lock."""

    selection: Selection
    #: What each entry is called, and each event folder of an entry.
    legend: Names = field(default_factory=Names)
    folder_names: Names = field(default_factory=Names)
    runs: Sequence[Run] = ()
    #: By a key that is also the name of the entry's link in the view.
    entries: Mapping[str, Entry] = field(default_factory=dict)
    notes: Sequence[str] = ()


class Stage:
    scene: Scene

    def __init__(self, view: View, tell: Callable[[str], None]) -> None:
        self.view = view
        #: Why the scene is not up to date.
        self.fault: str | None = None
        self.pace = Pace()
        self._tell = tell
        self._keys = Names()  # for the board's life: TensorBoard stays stale on a name used again
        self._means: dict[tuple[str, tuple[Run, ...]], Entry] = {}
        self._changing = threading.Lock()

    def show(self, selection: Selection) -> None:
        """If that cannot be shown, this raises, and the board stays as it is."""
        with self._changing:
            self.scene, self.fault = self._next(Scene(selection)), None
        self._tell(" ".join([_headline(self.scene), *self.scene.notes]))

    def follow(self) -> None:
        while True:
            self.view.gather_profiles()
            time.sleep(TICK_SECONDS)
            if self.scene.selection.is_remote and not self.pace.is_due():
                continue
            before = self._mark()
            try:
                with self._changing:
                    self.scene, self.fault = self._next(self.scene), None
            except Exception as error:  # noqa: BLE001 - a board that stopped following would lie
                if self.fault is None:
                    self._tell(f"The board cannot be brought up to date for now. {error}")
                self.fault = str(error)
            self.pace.note_look(found_news=self._mark() != before)

    def _mark(self) -> object:
        """What changes when there is news."""
        files = (file for found in self.view.contents.values() for file in found.events)
        sizes = [os.path.exists(file) and os.path.getsize(file) for file in files]
        return sizes, [(run.id, run.status) for run in self.scene.runs]

    def _next(self, last: Scene) -> Scene:
        selection = last.selection
        try:
            runs = _runs(last)
            contents = {} if selection.is_averaged else self._survey(last, runs)
            entries, notes = (
                self._averages(last, runs)
                if selection.is_averaged
                else self._entries(last, runs, contents)
            )
        except ColumnError as error:
            runs, entries, notes = [], {}, [f"{error} The board waits for it."]
        self.view.update({key: contents[e.folder] for key, e in entries.items() if e.folder})
        return replace(last, runs=runs, entries=entries, notes=notes)

    def _survey(self, last: Scene, runs: Sequence[Run]) -> dict[Path, Contents]:
        """A run that had ended by the last look, and is the same since, is not walked again."""
        ended = {run: run.to_dict() for run in last.runs if run.status not in LIVE}
        known = {found.folder: found for found in self.view.contents.values()}
        same = {run.run_dir for run in runs if repr(ended.get(run)) == repr(run.to_dict())}
        folders = [*(run.run_dir for run in runs), *last.selection.log_folders]
        fresh = [folder for folder in folders if folder not in same or folder not in known]
        fetch_all(fresh, is_for_dashboards)
        return {folder: known[folder] for folder in same & known.keys()} | {
            f: survey(f) for f in fresh
        }

    def _entries(
        self, last: Scene, runs: Sequence[Run], contents: Mapping[Path, Contents]
    ) -> tuple[dict[str, Entry], list[str]]:
        if new := [run for run in runs if run.run_dir not in self._keys]:
            ids = [run.id for run in new]
            keys = short_ids(ids, among={*ids, *all_ids(last.selection.store, ids)})
            for run, key in zip(new, keys, strict=True):
                self._keys.name(run.run_dir, key)
        entries = {}
        for run, flags in zip(runs, differences([run.flags for run in runs]), strict=True):
            key, has_events = self._keys.name(run.run_dir), bool(contents[run.run_dir].events)
            if has_events or run.status not in LIVE:  # until then, its flags may be yet to come
                label = last.legend.name(key, f"{key} {flags}".strip())
                entries[key] = run_entry(run, label, has_events)
        folders = last.selection.log_folders
        for folder, label in zip(folders, folder_labels(folders), strict=True):
            key = self._keys.name(folder, label or "logs")
            entries[key] = Entry(key if runs or len(folders) > 1 else "", folder)
        drawn = {e.folder for e in entries.values() if e.curves}
        empty = [f.name for f, found in contents.items() if not found.events and f not in drawn]
        return entries, [f"There are no event files yet in {listed(empty, 3)}."] if empty else []

    def _averages(self, last: Scene, runs: Sequence[Run]) -> tuple[dict[str, Entry], list[str]]:
        groups, notes = group_runs(runs, last.selection.average_over, last.selection.by)
        means, configurations = {}, differences([group.configuration for group in groups])
        for group, flags in zip(groups, configurations, strict=True):
            label = last.legend.name(repr(group.configuration), f"mean {flags}".strip())
            key = label, tuple(group.runs)
            means[key] = self._means.get(key) or mean_entry(group, label)
        self._means = means
        return {entry.label: entry for entry in means.values()}, [*notes, METHOD]


def _runs(last: Scene) -> list[Run]:
    selection = last.selection
    if selection.query:
        return find_runs(selection.store, selection.query)
    known = {run.run_dir: run for run in last.runs if run.status not in LIVE}
    present = list(filter(is_run, selection.run_dirs))
    known |= {run.run_dir: run for run in load_runs([d for d in present if d not in known])}
    return [known[run_dir] for run_dir in present]


def _headline(scene: Scene) -> str:
    selection, shown = scene.selection, [counted(len(scene.runs), "run")]
    if selection.is_averaged:
        used = sum(int(entry.results["count"]) for entry in scene.entries.values())
        shown = [f"{counted(len(scene.entries), 'mean')} of {counted(used, 'run')}"]
    elif selection.log_folders:
        shown = [
            *shown[: len(scene.runs)],
            listed((url_of(f) or str(f) for f in selection.log_folders), 3),
        ]
    following = ", and following the store" if selection.query else ""
    return f"Showing {' and '.join(shown)}{following}."


class Pace:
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
        """It waits half as long as it has been idle."""
        now = time.monotonic()
        slowest = _SLOWEST_IF_WATCHED if now - self._watched < _WATCH_LASTS else _SLOWEST
        return now - self._looked >= min(slowest, (self._looked - self._changed) / 2)
