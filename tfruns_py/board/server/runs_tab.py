"""The Runs tab: the runs table, to query, sort, export and put on the board."""

import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from wsgiref.types import WSGIApplication

from tensorboard.backend.http_util import Respond
from tensorboard.plugins import base_plugin
from werkzeug import Request

from tfruns_py.board.selection import Selection
from tfruns_py.board.server.stage import Stage
from tfruns_py.errors import QueryError, TfrunsError
from tfruns_py.query.execute import ask, count
from tfruns_py.query.language.expressions import Column
from tfruns_py.query.language.parser import spell, spell_order
from tfruns_py.query.language.query import Query, make_query
from tfruns_py.query.table import Table, in_table_order, is_numeric
from tfruns_py.rundir.record import LIVE
from tfruns_py.tables.export.writers import WRITERS, write_table
from tfruns_py.tables.short_names import differing_columns
from tfruns_py.tables.text import brief

PAGE_ROWS = 100
_STATIC = Path(__file__).with_name("static")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}
_RELOAD_SECONDS = 5
_LONGEST_CELL = 200


class RunsTab(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "runs"

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def is_active(self) -> bool:
        return self._stage.scene.selection.store.root.is_dir()

    def frontend_metadata(self) -> Any:
        return base_plugin.FrontendMetadata(es_module_path="/runs.js", tab_name="Runs")

    def get_plugin_apps(self) -> dict[str, WSGIApplication]:
        routes = {"/state": self._state, "/table": self._table, "/export": self._export}
        routes |= {"/show": self._show, **{f"/{f.name}": _file for f in _STATIC.iterdir()}}
        return {route: _application(answer) for route, answer in routes.items()}

    def _state(self, request: Request) -> Any:
        """`version` changes whenever the dashboards have something new to fetch."""
        self._stage.pace.note_viewer()
        scene = self._stage.scene
        query = scene.selection.query or make_query()
        is_growing = any(entry.status in (None, *LIVE) for entry in scene.entries.values())
        shown = [(e.label, e.status, e.results.get("count")) for e in scene.entries.values()]
        is_whole_store = not spell(query.where) and not query.order
        return {
            "version": str(hash((*shown, is_growing and time.time() // _RELOAD_SECONDS))),
            "where": spell(query.where),
            "order": spell_order(query.order),
            "limit": query.limit or (query.latest_n if is_whole_store else None),
            "isLive": scene.selection.query is not None,
            "runs": len(scene.runs),
            "notes": [self._stage.fault] if self._stage.fault else list(scene.notes),
            "formats": list(WRITERS),
        }

    def _table(self, request: Request) -> Any:
        scene, query = self._stage.scene, _query(request.args)
        store, first = scene.selection.store, max(0, request.args.get("first", 0, int))
        total = count(store, query)
        page = replace(query, limit=min(total, first + PAGE_ROWS))
        answer = ask(store, page, query.columns, skip=first)
        table = _arranged(answer.wanted, answer.table)
        rows, on_board = zip(*table.values(), strict=True), {run.id for run in scene.runs}
        return {
            "total": total,
            "pageRows": PAGE_ROWS,
            "names": [spell(Column(name)) for name in in_table_order(answer.all_columns)],
            "columns": [
                {"name": name, "isNumeric": is_numeric(values)} for name, values in table.items()
            ],
            "rows": [[brief(value)[:_LONGEST_CELL] for value in row] for row in rows],
            "onBoard": [run_id in on_board for run_id in table["id"]],
        }

    def _export(self, request: Request) -> Any:
        ending = request.args.get("format", "")
        if ending not in WRITERS:
            raise QueryError(f"No format {ending!r}. The choices are {' '.join(WRITERS)}")
        table = ask(self._stage.scene.selection.store, _query(request.args)).table
        with tempfile.TemporaryDirectory() as folder:
            content = write_table(table, Path(folder, f"runs{ending}")).read_bytes()
        headers = [("Content-Disposition", f"attachment; filename=runs{ending}")]
        return Respond(request, content, "application/octet-stream", headers=headers)

    def _show(self, request: Request) -> Any:
        # Another site's page can post a form, but cannot post JSON.
        if request.method != "POST" or not request.is_json:
            raise QueryError("A selection must be posted as JSON.")
        query, last = _query(request.args), self._stage.scene.selection
        count(last.store, query)  # here a column that no run has is a slip, and is not waited for
        self._stage.show(Selection(last.store, query, average_over=last.average_over, by=last.by))
        return self._state(request)


def _application(answer: Callable[[Request], Any]) -> WSGIApplication:
    @Request.application
    def application(request: Request) -> Any:
        try:
            found = answer(request)
        except TfrunsError as error:
            return Respond(request, {"error": str(error)}, "application/json", code=400)
        return Respond(request, found, "application/json") if isinstance(found, dict) else found

    return application


def _file(request: Request) -> Any:
    file = _STATIC / Path(request.path).name
    return Respond(request, file.read_bytes(), _TYPES[file.suffix])


def _query(given: Mapping[str, str]) -> Query:
    where, limit = given.get("where", "").strip(), given.get("limit", "").strip()
    if limit and not (limit.isdecimal() and len(limit) < 19):
        raise QueryError(f"The limit must be a whole number, not {limit!r:.40}.")
    filters = [where] if where else []
    return make_query(*filters, order=given.get("order"), limit=int(limit) if limit else None)


def _arranged(named: Table, table: Table) -> Table:
    """What the query names, then results and the flags that differ, then the rest that is there."""
    differing = set(differing_columns(table))

    def place(name: str) -> int:
        is_telling = name.startswith("flag_") and name in differing
        kinds = [name == "name", name == "status", name.startswith("eval_"), is_telling]
        return [*kinds, name.startswith("metric_"), True].index(True)

    filled = [name for name, values in table.items() if any(v not in (None, []) for v in values)]
    return named | {name: table[name] for name in sorted(filled, key=place) if name != "run_dir"}
