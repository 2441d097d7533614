"""Puts a query to a store's index, and decodes the rows that come back."""

import os
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, func, select

from tfruns_py.index import columns_from, read_index, runs, summary_from
from tfruns_py.query.language.expressions import Column
from tfruns_py.query.language.names import SHORTEST_ENDING
from tfruns_py.query.language.query import Query
from tfruns_py.query.run import Run, value_of
from tfruns_py.query.sql import Compiler
from tfruns_py.query.table import Answer, Table, in_table_order
from tfruns_py.rundir import FIXED_COLUMNS, TIME_COLUMNS
from tfruns_py.store import Store

_FEW = 500
T = TypeVar("T")


class IndexReader(Compiler):
    """Answers queries about the runs in one folder, as of one moment."""

    def __init__(self, connection: Connection, key: int, folder: Path) -> None:
        super().__init__(connection, key)
        self._path = folder

    def answer(self, query: Query, columns: Sequence[Column], skip: int) -> Answer:
        wanted = self._wanted(columns)
        needs_runs = any(part != "value" or len(names) > 1 for part, names in wanted.values())
        stored = [runs.c.id, runs.c.names, runs.c.row, *([runs.c.details] if needs_runs else [])]
        statement = self.statement(query, *stored)
        if skip:
            statement = statement.offset(skip).limit(query.limit and max(0, query.limit - skip))
        rows = self.connection.execute(statement).all()
        table = _table(self._path, rows, self.columns)
        matches = self._decoded(rows) if needs_runs else []
        values = {
            heading: [value_of(run, part, names) for run in matches]
            if needs_runs
            else table.get(names[0], [None] * len(rows))
            for heading, (part, names) in wanted.items()
        }
        return Answer(table, {"id": table["id"], **values}, self.columns)

    def runs(self, query: Query) -> list[Run]:
        statement = self.statement(query, runs.c.id, runs.c.names, runs.c.row, runs.c.details)
        return self._decoded(self.connection.execute(statement).all())

    def run_dirs(self, query: Query) -> list[Path]:
        ids = self.connection.scalars(self.statement(query, runs.c.id)).all()
        return list(map(self._path.joinpath, ids))

    def count(self, query: Query) -> int:
        matches = self.statement(query, runs.c.pk).order_by(None).subquery()
        return self.connection.execute(select(func.count()).select_from(matches)).scalar_one()

    def ids(self, ending_like: Collection[str] | None) -> list[str]:
        found = select(runs.c.id).where(runs.c.folder == self.folder)
        # Some databases count a text's bytes, and not its characters.
        if ending_like is not None and len(ending_like) <= _FEW and "".join(ending_like).isascii():
            ending = func.substr(runs.c.id, func.length(runs.c.id) - (SHORTEST_ENDING - 1))
            found = found.where(ending.in_({run_id[-SHORTEST_ENDING:] for run_id in ending_like}))
        return list(self.connection.scalars(found).all())

    def _decoded(self, rows: Sequence[Sequence[str]]) -> list[Run]:
        return [Run(self._path / run_id, summary_from(*stored)) for run_id, *stored in rows]

    def _wanted(self, columns: Sequence[Column]) -> dict[str, tuple[str, list[str]]]:
        """Each heading, and the part and spellings to fill it from."""
        wanted = {}
        for column in columns:
            matches = [name for name in self.columns if fnmatchcase(name, column.name)]
            for name in (
                in_table_order(matches) if "*" in column.name and matches else [column.name]
            ):
                spellings = self.spellings(Column(name, column.part))
                wanted[repr(Column(spellings[0], column.part))] = column.part, spellings
        return wanted


def with_reader(store: Store, archived: bool, read: Callable[[IndexReader], T]) -> T | None:
    """None where there are no runs. `read` must decode its rows, so that damage is seen in time."""

    def work(connection: Connection, key: int) -> T | None:
        reader = IndexReader(connection, key, store.folder(archived))
        return read(reader) if reader.fields else None

    return read_index(store, archived, work)


def _table(folder: Path, rows: Sequence[Sequence[str]], when_empty: Collection[str]) -> Table:
    found = columns_from([row[1] for row in rows], [row[2] for row in rows])
    for name in found.keys() & TIME_COLUMNS:
        found[name] = [t if t is None else datetime.fromtimestamp(t, UTC) for t in found[name]]
    prefix = f"{folder}{os.sep}"
    found["run_dir"] = [prefix + row[0] for row in rows]
    names = in_table_order({*FIXED_COLUMNS, *(found if rows else when_empty)})
    return {name: found.get(name) or [None] * len(rows) for name in names}
