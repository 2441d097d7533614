"""Keeps what a board shows up to date, and routes each request to the right selection.

The board's own selection has an `Updater` and a TensorBoard application. So does each link, while
someone views it. They all share one loader, so a run is loaded only once.
"""

import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Response
from werkzeug.utils import redirect

from tfruns_py.board.links import LINK_FOLDER, Link
from tfruns_py.board.server.legend import (
    METHOD,
    LegendEntry,
    Names,
    folder_labels,
    legend_flags,
    mean_entry,
    run_entry,
)
from tfruns_py.board.server.logdir import Contents, LogDir, gather_profiles, list_contents
from tfruns_py.board.settings import Averaging, Matches, ids_like
from tfruns_py.display import counted
from tfruns_py.errors import BoardError, ColumnError, TfrunsError, listed
from tfruns_py.query import Run, Selection, as_columns, load_runs
from tfruns_py.rundir import LIVE, is_for_dashboards, is_run
from tfruns_py.store import fetch, is_costly_to_poll, location_of
from tfruns_py.tables import group_runs
from tfruns_py.text import brief, short_ids

TICK_SECONDS = 2
#: This limit keeps one viewer from stalling the loader for the others.
MOST_LINKED_RUNS = 1000
_SLOWEST_IF_WATCHED, _SLOWEST = 8, 120
_WATCH_LASTS = 10
_LONGEST_NAME = 40
#: How long a link stays open after its last request. A visible page polls every few seconds.
LINGER_SECONDS = 60
_MOST_OPEN_LINKS = 200
_CODE = "tfruns.link"


@dataclass(frozen=True)
class Shown:
    """What one TensorBoard shows at one moment. It is replaced whole, so requests need no lock."""

    selection: Selection
    #: The selection as query text. It does not list the runs that the board was started with.
    link: Link
    log_folders: Sequence[Path] = ()
    is_linked: bool = False
    #: The flags in each entry's label, and the names of the entries' event folders.
    legend: Mapping[str, str] = field(default_factory=dict)
    folder_names: Names = field(default_factory=Names)
    runs: Sequence[Run] = ()
    #: These two are keyed by the name of the entry's symlink in the `LogDir`.
    entries: Mapping[str, LegendEntry] = field(default_factory=dict)
    contents: Mapping[str, Contents] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def is_live(self) -> bool:
        return self.selection.follows_store and not self.link.runs


class Updater:
    """Polls the store, and keeps `shown` up to date for one selection."""

    shown: Shown

    def __init__(
        self, logdir: LogDir, averaging: Averaging | None, tell: Callable[[str], None]
    ) -> None:
        self.logdir, self.averaging = logdir, averaging
        self.profiles = Path(tempfile.mkdtemp())
        #: The error that keeps `shown` from being up to date, if any.
        self.fault: str | None = None
        self.polling = Polling()
        self._tell = tell
        self._means: dict[tuple[str, tuple[Run, ...]], LegendEntry] = {}

    @classmethod
    def of_link(cls, link: Link, own: "Updater") -> Self:
        """Return a link's updater. It is empty until refreshed, and prints no notices."""
        selection = Selection(own.shown.selection.store, link.query())
        updater = cls(own.logdir, link.averaging(), lambda _: None)
        updater.shown = Shown(selection, link, is_linked=True)
        return updater

    def show(self, selection: Selection, matches: Matches | None = None) -> None:
        """Load the selection that the board was started with, and announce it."""
        logs = [folder for folder in selection.named or () if not is_run(folder)]
        link = Link.of(selection.query, self.averaging)
        self.shown = self._next(Shown(selection, link, logs), matches)
        self._tell(" ".join([_headline(self.shown, bool(self.averaging)), *self.shown.notes]))

    def refresh(self) -> None:
        try:
            self.shown, self.fault = self._next(self.shown), None
        except Exception as error:  # noqa: BLE001 - the board must say that it is out of date
            if self.fault is None:
                self._tell(f"The board cannot be brought up to date for now. {error}")
            self.fault = str(error)

    def follow(self, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Look for changes every few seconds while `is_wanted`, and then release the runs."""
        while is_wanted():
            gather_profiles(self.shown.contents, self.profiles)
            time.sleep(TICK_SECONDS)
            folders = self.shown.selection.store.root, *self.shown.log_folders
            if not any(map(is_costly_to_poll, folders)) or self.polling.is_due():
                before = self._version()
                self.refresh()
                self.polling.note_look(found_news=self._version() != before)
        self.logdir.hold(self, {})
        shutil.rmtree(self.profiles, ignore_errors=True)

    def _version(self) -> object:
        """Return a value that changes whenever the board has something new to show."""
        files = (file for found in self.shown.contents.values() for file in found.events)
        sizes = [os.path.exists(file) and os.path.getsize(file) for file in files]
        return sizes, [(run.id, run.status) for run in self.shown.runs]

    def _next(self, last: Shown, matches: Matches | None = None) -> Shown:
        try:
            runs = matches.runs if matches else _runs(last)
            if self.averaging:
                shown = self._with_means(last, runs)
            else:
                shown = self._with_runs(last, runs, matches)
        except ColumnError as error:
            notes = [f"{error} The board waits for it."]
            shown = replace(last, runs=[], entries={}, contents={}, notes=notes)
        self.logdir.hold(self, shown.contents)
        return shown

    def _list_files(self, last: Shown, runs: Sequence[Run]) -> dict[Path, Contents]:
        """List each folder's files. A run that has ended and not changed is not listed again."""
        ended = {run: run.to_dict() for run in last.runs if run.status not in LIVE}
        known = {found.folder: found for found in last.contents.values()}
        same = {run.run_dir for run in runs if repr(ended.get(run)) == repr(run.to_dict())}
        folders = [*(run.run_dir for run in runs), *last.log_folders]
        fresh = {folder for folder in folders if folder not in same or folder not in known}
        fetch(fresh, is_for_dashboards)
        return {f: list_contents(f) if f in fresh else known[f] for f in folders}

    def _with_runs(self, last: Shown, runs: Sequence[Run], matches: Matches | None) -> Shown:
        contents, keys = self._list_files(last, runs), self.logdir.keys
        if new := [run for run in runs if run.run_dir not in keys]:
            ids = [run.id for run in new]
            others = matches.similar_ids if matches else ids_like(new, last.selection)
            endings = short_ids(ids, among={*ids, *others})
            for run, ending in zip(new, endings, strict=True):
                keys.name(run.run_dir, ending)
        legend = legend_flags({keys.name(run.run_dir): run.flags for run in runs}, last.legend)
        entries = {}
        for run, (key, flags) in zip(runs, legend.items(), strict=True):
            has_events = bool(contents[run.run_dir].events)
            is_under_way = has_events or (run.flags and contents[run.run_dir].system)
            if is_under_way or run.status not in LIVE:  # or its label could still lack flags
                label = " ".join(filter(None, [key, brief(run.name)[:_LONGEST_NAME], flags]))
                entries[key] = run_entry(run, label, contents[run.run_dir].added)
        folders = last.log_folders
        for folder, label in zip(folders, folder_labels(folders), strict=True):
            key = keys.name(folder, label or "logs")
            entries[key] = LegendEntry(key if runs or len(folders) > 1 else "", folder)

        drawn = {e.folder for e in entries.values() if e.curves}
        empty = [f.name for f, found in contents.items() if not found.events and f not in drawn]
        notes = [f"There are no event files yet in {listed(empty, 3)}."] if empty else []
        held = {key: contents[e.folder] for key, e in entries.items() if e.folder}
        legend = {key: flags for key, flags in legend.items() if key in entries}
        return replace(last, runs=runs, entries=entries, contents=held, legend=legend, notes=notes)

    def _with_means(self, last: Shown, runs: Sequence[Run]) -> Shown:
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
    """Decides how often to look for changes in a store where each look is a request."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._looked = self._changed = clock()
        self._watched = -float("inf")

    def note_viewer(self) -> None:
        self._watched = self._clock()

    def note_look(self, found_news: bool) -> None:
        self._looked = self._clock()
        if found_news:
            self._changed = self._looked

    def is_due(self) -> bool:
        """Whether to look now. The wait is half the time since the last change, up to a limit."""
        now = self._clock()
        slowest = _SLOWEST_IF_WATCHED if now - self._watched < _WATCH_LASTS else _SLOWEST
        return now - self._looked >= min(slowest, (self._looked - self._changed) / 2)


def with_links(app: WSGIApplication, path_prefix: str) -> WSGIApplication:
    """Remove `view/CODE` from a request's path, so that `app` has the same routes for any link."""
    linked = re.compile(
        rf"{re.escape(path_prefix)}/{LINK_FOLDER}/([\w-]+)(/.*)?", re.ASCII | re.DOTALL
    )

    def answer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not (found := linked.fullmatch(environ["PATH_INFO"])):
            return app(environ, start_response)
        code, route = found.groups()
        if not route:
            return redirect(f"{code}/")(environ, start_response)
        if route == "/index.js":  # it is large, so all links share the browser's cached copy
            return redirect(f"../..{route}?{environ['QUERY_STRING']}")(environ, start_response)
        return app({**environ, "PATH_INFO": path_prefix + route, _CODE: code}, start_response)

    return answer


@dataclass
class _OpenLink:
    app: Future[WSGIApplication] = field(default_factory=Future)
    used: float = field(default_factory=time.monotonic)


class LinkRouter:
    """Hands each request to the TensorBoard of its link, or else to that of the board itself."""

    def __init__(self, own: Updater, dashboards: Callable[[Updater], WSGIApplication]) -> None:
        self._own, self._dashboards = own, dashboards
        self._own_app = dashboards(own)
        self._open_links: dict[Link, _OpenLink] = {}
        self._lock = threading.Lock()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        app = self._own_app
        try:
            if _CODE in environ:
                opened = self._open(Link.from_code(environ[_CODE]))
                if not environ["PATH_INFO"].endswith("/"):  # the front page loads while the runs do
                    app = opened.app.result()
        except TfrunsError as error:
            app = Response(str(error), 400)
        return app(environ, start_response)

    def _open(self, link: Link) -> _OpenLink:
        with self._lock:
            if link not in self._open_links:
                if len(self._open_links) >= _MOST_OPEN_LINKS:
                    raise BoardError(f"{_MOST_OPEN_LINKS} links are open. Try again in a minute.")
                updater = Updater.of_link(link, self._own)
                self._open_links[link] = _OpenLink()
                threading.Thread(target=self._serve_link, args=[link, updater], daemon=True).start()
            self._open_links[link].used = time.monotonic()
            return self._open_links[link]

    def _serve_link(self, link: Link, updater: Updater) -> None:
        """Serve a link and keep it up to date, until it has had no request for a while."""
        opened = self._open_links[link]

        def is_wanted() -> bool:
            with self._lock:
                if time.monotonic() - opened.used > LINGER_SECONDS:
                    del self._open_links[link]
                return link in self._open_links

        updater.refresh()
        try:
            opened.app.set_result(self._dashboards(updater))
        except Exception as error:  # noqa: BLE001 - the requests that wait for it raise it
            opened.app.set_exception(error)
        updater.follow(is_wanted)
