"""Putting a query to a store."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, func, select

from tfruns_py.errors import QueryError
from tfruns_py.index.refresh import has_index, read_index
from tfruns_py.index.rows import summary_from
from tfruns_py.index.schema import runs
from tfruns_py.query.expressions import MAX_VALUES, Column
from tfruns_py.query.query import Query, make_query
from tfruns_py.query.run import Run, table_row, value_of
from tfruns_py.query.sql import Compiler
from tfruns_py.query.table import Table, in_table_order, table_of
from tfruns_py.rundir.remote.download import fetch
from tfruns_py.rundir.state import look_at
from tfruns_py.rundir.store import Store, store_of
from tfruns_py.rundir.summary import summarize

#: The fewest characters of an id's end that can stand for it.
SHORTEST_ENDING = 4


@dataclass(frozen=True)
class Answer:
    """The runs that match."""

    folder: Path
    rows: Sequence[dict[str, Any]] = ()
    #: The rest of each run's summary, as JSON, which a table has no use for.
    details: Sequence[str] = ()
    #: The columns that were asked for: a heading, and the part and spellings to fill it from.
    wanted: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    all_columns: frozenset[str] = frozenset()

    def run_dirs(self) -> list[Path]:
        return [self.folder / row["id"] for row in self.rows]

    def runs(self) -> list[Run]:
        summaries = map(summary_from, self.rows, self.details)
        return list(map(Run, self.run_dirs(), summaries))

    def table(self) -> Table:
        """With no rows, it has all the store's columns."""
        rows = [table_row(f"{self.folder}{os.sep}{row['id']}", row) for row in self.rows]
        return table_of(rows, also=() if rows else self.all_columns)

    def wanted_table(self) -> Table:
        found = self.runs()
        return {
            heading: [value_of(run, part, spellings) for run in found]
            for heading, (part, spellings) in {"id": ("value", ["id"]), **self.wanted}.items()
        }


def ask(store: Store, query: Query, columns: Sequence[Column] = (), skip: int = 0) -> Answer:
    """`columns` are for `Answer.wanted_table`, and may be patterns such as `flag_*`."""
    nothing = Answer(store.folder(query.archived))

    def read(connection: Connection, folder: int) -> Answer:
        compiler = Compiler(connection, folder)
        if not compiler.fields:
            return nothing
        statement = compiler.statement(query, runs.c.row, runs.c.details)
        if skip:
            statement = statement.offset(skip).limit(query.limit and max(0, query.limit - skip))
        found = connection.execute(statement).all()
        rows = json.loads(f"[{','.join(run.row for run in found)}]")  # quicker in one piece
        details = [run.details for run in found]
        wanted = _wanted(compiler, columns)
        return Answer(nothing.folder, rows, details, wanted, frozenset(compiler.columns))

    return read_index(store, query.archived, read) or nothing


def count(store: Store, query: Query) -> int:
    def read(connection: Connection, folder: int) -> int:
        compiler = Compiler(connection, folder)
        if not compiler.fields:
            return 0
        matches = compiler.statement(query, runs.c.pk).order_by(None).subquery()
        return connection.execute(select(func.count()).select_from(matches)).scalar_one()

    return read_index(store, query.archived, read) or 0


def latest(store: Store) -> Run:
    found = ask(store, make_query(limit=1)).runs()
    if not found:
        raise QueryError(
            f"There are no runs in {store.url or store.root}. Start one with `tfruns train`."
        )
    return found[0]


def all_ids(
    store: Store, ending_like: Collection[str] | None = None, archived: bool = False
) -> list[str]:
    """With `ending_like`, it is enough to list those that end as one of these does."""

    def read(connection: Connection, folder: int) -> list[str]:
        found = select(runs.c.id).where(runs.c.folder == folder)
        if ending_like is not None and len(ending_like) <= MAX_VALUES:
            ending = func.substr(runs.c.id, func.length(runs.c.id) - (SHORTEST_ENDING - 1))
            endings = {run_id[-SHORTEST_ENDING:] for run_id in ending_like}
            found = found.where(ending.in_(endings))
        return list(connection.scalars(found).all())

    return read_index(store, archived, read) or []


def load_runs(run_dirs: Sequence[Path]) -> list[Run]:
    """From the index where there is one. A run that lies by itself is read directly."""
    by_folder = defaultdict(list)
    for run_dir in run_dirs:
        by_folder[store_of(run_dir)].append(run_dir.name)
    loaded: dict[Path, Run] = {}
    for (store, archived), ids in by_folder.items():
        for start in range(0, len(ids) if has_index(store) else 0, MAX_VALUES):
            query = make_query(
                Column("id").isin(ids[start : start + MAX_VALUES]), archived=archived
            )
            loaded |= {run.run_dir: run for run in ask(store, query).runs()}
    return [loaded.get(run_dir) or read_run(run_dir) for run_dir in run_dirs]


def read_run(run_dir: Path) -> Run:
    fetch(run_dir)
    state = look_at(run_dir)
    if state is None:
        raise QueryError(f"{run_dir} is not a run directory.")
    return Run(run_dir, summarize(state))


def _wanted(compiler: Compiler, columns: Sequence[Column]) -> dict[str, tuple[str, list[str]]]:
    wanted = {}
    for column in columns:
        matches = [name for name in compiler.columns if fnmatchcase(name, column.name)]
        for name in in_table_order(matches) if "*" in column.name and matches else [column.name]:
            spellings = compiler.spellings(Column(name, column.part))
            wanted[repr(Column(spellings[0], column.part))] = column.part, spellings
    return wanted
