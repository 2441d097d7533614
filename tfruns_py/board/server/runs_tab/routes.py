"""The HTTP routes of the Runs tab. They select runs by the parameters of a `Link`."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from werkzeug import Request
from werkzeug.datastructures import MultiDict

from tfruns_py.board.links import Link
from tfruns_py.board.server.runs_tab import panel, plots, table
from tfruns_py.board.server.updater import Updater, check_size
from tfruns_py.errors import BoardError, QueryError
from tfruns_py.query import Selection, as_columns, columns_of
from tfruns_py.rundir import LIVE
from tfruns_py.tables import WRITERS, group_runs, means_table, write_table

_STATIC = Path(__file__).parents[1] / "static"
_TYPES = {".js": "text/javascript", ".css": "text/css"}
_RELOAD_SECONDS = 5
_LARGEST_REQUEST = 2_000_000
_DAY = 86400


class Reply(NamedTuple):
    content: Any
    kind: str = "application/json"
    headers: Sequence[tuple[str, str]] = ()
    #: For how many seconds a browser may cache the reply.
    lifetime: int = 0


class _Question(NamedTuple):
    """A request's parameters, and the runs that they select."""

    given: "MultiDict[str, str]"
    link: Link
    selection: Selection
    #: Whether it was posted as JSON, which another site's page cannot do.
    is_posted: bool

    @property
    def columns(self) -> list[Any]:
        return as_columns(self.link.columns)

    @property
    def first(self) -> int:
        return min(max(0, self.given.get("first", 0, int)), 2**31 - 1)


class RunsTab:
    def __init__(self, updater: Updater, has_actions: bool) -> None:
        self._updater, self._has_actions = updater, has_actions

    def routes(self) -> dict[str, Callable[[Request], Reply]]:
        answers: dict[str, Callable[[_Question], Any]] = {
            "state": lambda _: self._state(),
            "table": self._table,
            "overview": lambda asked: table.overview(asked.selection, asked.columns),
            "ids": lambda asked: asked.selection.answer(asked.columns).table["id"],
            "stale": lambda asked: table.stale_marks(asked.selection),
            "groups": self._groups,
            "points": lambda a: plots.points(a.selection, a.columns, a.given.getlist("axes")),
            "curve.svg": _small_curve,
            "about": lambda asked: panel.about(asked.selection.runs()),
            "page": lambda asked: panel.report(asked.selection, asked.link.runs),
            "output": lambda asked: panel.output(asked.selection.one(), asked.first),
            "export": _export,
            "link": self._link,
            "act": self._act,
        }
        files = [file for file in _STATIC.rglob("*") if file.suffix in _TYPES]
        return {
            **{f"/{name}": partial(self._reply, answer) for name, answer in answers.items()},
            **{f"/{file.relative_to(_STATIC).as_posix()}": partial(_file, file) for file in files},
        }

    def _reply(self, answer: Callable[[_Question], Any], request: Request) -> Reply:
        """With `scope=board`, a request covers only the runs that this TensorBoard shows."""
        given, shown = _parameters(request), self._updater.shown
        link = Link.from_parameters(given)
        named = [run.run_dir for run in shown.runs] if given.get("scope") == "board" else None
        selection = Selection(shown.selection.store, link.query(), named)
        is_posted = request.method == "POST" and request.is_json
        found = answer(_Question(given, link, selection, is_posted))
        return found if isinstance(found, Reply) else Reply(found)

    def _state(self) -> dict[str, Any]:
        """`version` changes whenever the dashboards have something new to fetch."""
        self._updater.polling.note_viewer()
        shown, fault = self._updater.shown, self._updater.fault
        entries = shown.entries.values()
        is_growing = any(entry.status in (None, *LIVE) for entry in entries)
        labels = [(e.label, e.status, e.results.get("count")) for e in entries]
        # HParams has a checkbox for each value of a non-numeric flag, so new values need a reload.
        flags = (pair for entry in entries for pair in entry.flags.items())
        columns = {name if type(v) in (int, float) else f"{name}={v!r}" for name, v in flags}
        columns |= {name for entry in entries for name in entry.results}
        return {
            "version": str(hash((*labels, is_growing and time.time() // _RELOAD_SECONDS))),
            "hparams": str(hash(frozenset(columns))),
            "link": {name: text for name, text in asdict(shown.link).items() if name != "runs"},
            "isLive": shown.is_live,
            "isEmpty": not entries,
            "runs": len(shown.runs),
            "fault": fault,
            "notes": [fault] if fault else list(shown.notes),
            "formats": list(WRITERS),
            "hasActions": self._has_actions,
        }

    def _table(self, asked: _Question) -> dict[str, Any]:
        on_board = {run.id for run in self._updater.shown.runs}
        return table.runs_page(asked.selection, asked.columns, asked.first, on_board)

    def _groups(self, asked: _Question) -> dict[str, Any]:
        grouping = asked.link.averaging() or asked.given.get("group", "").strip(" ,") or "sweep"
        return table.groups_page(asked.selection, asked.columns, asked.first, grouping)

    def _link(self, asked: _Question) -> dict[str, str]:
        link, named = asked.link, asked.selection.named
        if named is not None and not link.runs:
            link = replace(link, runs=tuple(run_dir.name for run_dir in named))
        check_size(asked.selection, link)
        return {"path": link.path()}

    def _act(self, asked: _Question) -> dict[str, Any]:
        if not self._has_actions:
            raise BoardError("This board only reads the store. To change that, pass --actions.")
        if not asked.is_posted:
            raise BoardError("An action must be posted as JSON.")
        return panel.act(asked.selection.store, asked.link.runs, asked.given)


def _parameters(request: Request) -> "MultiDict[str, str]":
    """Merge the URL's parameters with those of a JSON body, which has room for more ids."""
    request.max_content_length = _LARGEST_REQUEST
    given, body = MultiDict(request.args), request.get_json(silent=True)
    for name, value in body.items() if isinstance(body, dict) else ():
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str | int) for each in values):
            raise BoardError(f"{name!r:.40} must be a text, or a list of texts.")
        given.setlist(name, map(str, values))
    return given


def _small_curve(asked: _Question) -> Reply:
    column, version = asked.given.get("column", ""), asked.given.get("version", "")
    drawing = plots.small_curves(asked.selection.store, asked.link.runs[:1], version)
    return Reply(drawing.get(column, plots.NO_CURVE), "image/svg+xml", lifetime=_DAY)


def _export(asked: _Question) -> Reply:
    ending = asked.given.get("format", "")
    if ending not in WRITERS:
        raise QueryError(f"No format {ending!r}. The choices are {' '.join(WRITERS)}")
    if averaging := asked.link.averaging():
        runs = asked.selection.runs(asked.columns)
        found = means_table(runs, averaging.over, averaging.by, asked.columns)
        groups, _ = group_runs(runs, averaging.over, averaging.by)
        if asked.link.runs or len(groups) == 1:  # show all their flags, to identify the rows
            found = columns_of([group.configuration for group in groups]) | found
    else:
        answer = asked.selection.answer(asked.columns)
        found = answer.wanted if asked.columns else answer.table
    with tempfile.TemporaryDirectory() as folder:
        content = write_table(found, Path(folder, f"runs{ending}")).read_bytes()
    headers = [("Content-Disposition", f"attachment; filename=runs{ending}")]
    return Reply(content, "application/octet-stream", headers)


def _file(file: Path, _: Request) -> Reply:
    return Reply(file.read_bytes(), _TYPES[file.suffix])
