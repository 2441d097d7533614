"""Putting a query to a store."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from tfruns_py.errors import QueryError
from tfruns_py.index.refresh import has_index, read_index
from tfruns_py.index.rows import summary_from
from tfruns_py.index.schema import runs
from tfruns_py.query.expressions import Column
from tfruns_py.query.query import Query, make_query
from tfruns_py.query.run import Run, table_row, value_of
from tfruns_py.query.sql import Compiler
from tfruns_py.query.table import Table, in_table_order, table_of
from tfruns_py.rundir.state import look_at
from tfruns_py.rundir.store import Store, store_of
from tfruns_py.rundir.summary import summarize


@dataclass(frozen=True)
class Answer:
    """The runs that match. Their JSON is decoded only when it is asked for."""

    folder: Path
    #: Each run's id, row and details.
    found: Sequence[Any] = ()
    #: The columns that were asked for: a heading, and the part and spellings to fill it from.
    wanted: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    all_columns: frozenset[str] = frozenset()

    def run_dirs(self) -> list[Path]:
        return [self.folder / run_id for run_id, _, _ in self.found]

    def runs(self) -> list[Run]:
        return [Run(self.folder / id_, summary_from(row, more)) for id_, row, more in self.found]

    def table(self) -> Table:
        """With no rows, it has all the store's columns."""
        stored = json.loads(f"[{','.join(row for _, row, _ in self.found)}]")
        rows = [table_row(f"{self.folder}{os.sep}{row['id']}", row) for row in stored]
        return table_of(rows, also=() if rows else self.all_columns)

    def wanted_table(self) -> Table:
        found = self.runs()
        return {
            heading: [value_of(run, part, spellings) for run in found]
            for heading, (part, spellings) in {"id": ("value", ["id"]), **self.wanted}.items()
        }


def ask(store: Store, query: Query, columns: Sequence[Column] = ()) -> Answer:
    """`columns` are for `Answer.wanted_table`, and may be patterns such as `flag_*`."""
    nothing = Answer(store.folder(query.archived))

    def read(connection: Connection, folder: int) -> Answer:
        compiler = Compiler(connection, folder)
        if not compiler.fields:
            return nothing
        statement = compiler.statement(query, runs.c.id, runs.c.row, runs.c.details)
        found = connection.execute(statement).all()
        wanted = _wanted(compiler, columns)
        return Answer(nothing.folder, found, wanted, frozenset(compiler.columns))

    return read_index(store, query.archived, read) or nothing


def latest(store: Store) -> Run:
    found = ask(store, make_query(limit=1)).runs()
    if not found:
        raise QueryError(f"There are no runs in {store.root}. Start one with `tfruns train`.")
    return found[0]


def all_ids(store: Store, archived: bool = False) -> list[str]:
    def read(connection: Connection, folder: int) -> list[str]:
        return list(connection.scalars(select(runs.c.id).where(runs.c.folder == folder)))

    return read_index(store, archived, read) or []


def load_runs(run_dirs: Sequence[Path]) -> list[Run]:
    """From the index where there is one. A run that lies by itself is read directly."""
    by_folder = defaultdict(list)
    for run_dir in run_dirs:
        by_folder[store_of(run_dir)].append(run_dir.name)
    loaded: dict[Path, Run] = {}
    for (store, archived), ids in by_folder.items():
        if has_index(store):
            found = read_index(store, archived, partial(_by_id, ids=ids)) or []
            loaded |= {run.run_dir: run for run in Answer(store.folder(archived), found).runs()}
    return [loaded.get(run_dir) or read_run(run_dir) for run_dir in run_dirs]


def read_run(run_dir: Path) -> Run:
    state = look_at(run_dir)
    if state is None:
        raise QueryError(f"{run_dir} is not a run directory.")
    return Run(run_dir, summarize(state))


def _by_id(connection: Connection, folder: int, ids: list[str], batch: int = 5000) -> list[Any]:
    rows = select(runs.c.id, runs.c.row, runs.c.details).where(runs.c.folder == folder)
    batches = (ids[start : start + batch] for start in range(0, len(ids), batch))
    return [row for some in batches for row in connection.execute(rows.where(runs.c.id.in_(some)))]


def _wanted(compiler: Compiler, columns: Sequence[Column]) -> dict[str, tuple[str, list[str]]]:
    wanted = {}
    for column in columns:
        names = [name for name in compiler.columns if fnmatchcase(name, column.name)]
        for spellings in [[name] for name in in_table_order(names) if "*" in column.name] or [
            ["run_dir"] if column.name == "run_dir" else compiler.spellings(column)
        ]:
            wanted[repr(Column(spellings[0], column.part))] = column.part, spellings
    return wanted
