"""The Runs tab: the runs table, to query, sort, export and put on the board."""

import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from werkzeug import Request
from werkzeug.datastructures import MultiDict

from tfruns_py.board.links import Link
from tfruns_py.board.server.updater import Updater, check_size
from tfruns_py.errors import QueryError
from tfruns_py.query import Column, Selection, Table, in_table_order, is_numeric, spell, spell_order
from tfruns_py.rundir import LIVE
from tfruns_py.tables import WRITERS, brief, differing_columns, write_table

PAGE_ROWS = 100
_STATIC = Path(__file__).with_name("static")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}
_RELOAD_SECONDS = 5
_LONGEST_CELL = 200


class Reply(NamedTuple):
    content: Any
    kind: str = "application/json"
    headers: Sequence[tuple[str, str]] = ()


class RunsTab:
    def __init__(self, updater: Updater) -> None:
        self._updater = updater

    def routes(self) -> dict[str, Callable[[Request], Reply]]:
        routes = {"/state": self._state, "/table": self._table, "/export": self._export}
        return routes | {
            "/show": self._show,
            "/link": self._link,
            **{f"/{f.name}": _file for f in _STATIC.iterdir()},
        }

    def _state(self, request: Request) -> Reply:
        """`version` changes whenever the dashboards have something new to fetch."""
        self._updater.polling.note_viewer()
        shown = self._updater.shown
        query = shown.selection.query
        is_growing = any(entry.status in (None, *LIVE) for entry in shown.entries.values())
        labels = [(e.label, e.status, e.results.get("count")) for e in shown.entries.values()]
        is_whole_store = not spell(query.where) and not query.order
        state = {
            "version": str(hash((*labels, is_growing and time.time() // _RELOAD_SECONDS))),
            "where": spell(query.where),
            "order": spell_order(query.order),
            "limit": query.limit or (query.latest_n if is_whole_store else None),
            "isLive": shown.is_live,
            "runs": len(shown.runs),
            "notes": [self._updater.fault] if self._updater.fault else list(shown.notes),
            "formats": list(WRITERS),
        }
        return Reply(state)

    def _table(self, request: Request) -> Reply:
        shown, selection = self._updater.shown, self._selection(request.args)
        total, first = selection.count(), max(0, request.args.get("first", 0, int))
        answer = selection.limited(min(total, first + PAGE_ROWS)).answer(
            selection.query.columns, first
        )
        table = _arranged(answer.wanted, answer.table)
        rows, on_board = zip(*table.values(), strict=True), {run.id for run in shown.runs}
        page = {
            "total": total,
            "pageRows": PAGE_ROWS,
            "names": [spell(Column(name)) for name in in_table_order(answer.all_columns)],
            "columns": [
                {"name": name, "isNumeric": is_numeric(values)} for name, values in table.items()
            ],
            "rows": [[brief(value)[:_LONGEST_CELL] for value in row] for row in rows],
            "onBoard": [run_id in on_board for run_id in table["id"]],
        }
        return Reply(page)

    def _export(self, request: Request) -> Reply:
        ending = request.args.get("format", "")
        if ending not in WRITERS:
            raise QueryError(f"No format {ending!r}. The choices are {' '.join(WRITERS)}")
        table = self._selection(request.args).answer().table
        with tempfile.TemporaryDirectory() as folder:
            content = write_table(table, Path(folder, f"runs{ending}")).read_bytes()
        headers = [("Content-Disposition", f"attachment; filename=runs{ending}")]
        return Reply(content, "application/octet-stream", headers)

    def _show(self, request: Request) -> Reply:
        # Another site's page can post a form, but cannot post JSON.
        if request.method != "POST" or not request.is_json:
            raise QueryError("A selection must be posted as JSON.")
        selection = self._selection(request.args)
        selection.count()  # here a column that no run has is a slip, and is not waited for
        self._updater.show(selection)
        return self._state(request)

    def _link(self, request: Request) -> Reply:
        link = Link.from_parameters(request.args)
        check_size(self._selection(request.args), link)
        return Reply({"path": link.path()})

    def _selection(self, given: "MultiDict[str, str]") -> Selection:
        return Selection(self._updater.shown.selection.store, Link.from_parameters(given).query())


def _file(request: Request) -> Reply:
    file = _STATIC / Path(request.path).name
    return Reply(file.read_bytes(), _TYPES[file.suffix])


def _arranged(named: Table, table: Table) -> Table:
    """What the query names, then results and the flags that differ, then the rest that is there."""
    differing = set(differing_columns(table))

    def place(name: str) -> int:
        is_telling = name.startswith("flag_") and name in differing
        kinds = [name == "name", name == "status", name.startswith("eval_"), is_telling]
        return [*kinds, name.startswith("metric_"), True].index(True)

    filled = [name for name, values in table.items() if any(v not in (None, []) for v in values)]
    return named | {name: table[name] for name in sorted(filled, key=place) if name != "run_dir"}
