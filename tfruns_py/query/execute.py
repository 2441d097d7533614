"""Putting a query to a store."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, func, select

from tfruns_py.errors import QueryError
from tfruns_py.index.refresh import has_index, read_index
from tfruns_py.index.rows import columns_from, summary_from
from tfruns_py.index.schema import runs
from tfruns_py.query.language.expressions import MAX_VALUES, Column
from tfruns_py.query.language.query import Query, make_query
from tfruns_py.query.run import Run, value_of
from tfruns_py.query.sql import Compiler
from tfruns_py.query.table import Table, in_table_order, table_of
from tfruns_py.rundir.summary import FIXED_COLUMNS, TIME_COLUMNS, look_at, summarize
from tfruns_py.store.folder import Store, store_of
from tfruns_py.store.s3.download import fetch

#: The fewest characters of an id's end that can stand for it.
SHORTEST_ENDING = 4
_FEW = 500

T = TypeVar("T")


@dataclass(frozen=True)
class Answer:
    #: The runs that match. With no rows, it has all the store's columns.
    table: Table
    #: `id`, and the columns that were asked for.
    wanted: Table
    #: Empty where the store has no runs.
    all_columns: Collection[str] = ()


def ask(store: Store, query: Query, columns: Sequence[Column] = (), skip: int = 0) -> Answer:
    """`columns` are for `Answer.wanted`, and may be patterns such as `flag_*`."""
    folder = store.folder(query.archived)

    def read(compiler: Compiler) -> Answer:
        wanted = _wanted(compiler, columns)
        needs_runs = any(part != "value" or len(names) > 1 for part, names in wanted.values())
        stored = [runs.c.id, runs.c.names, runs.c.row, *([runs.c.details] if needs_runs else [])]
        statement = compiler.statement(query, *stored)
        if skip:
            statement = statement.offset(skip).limit(query.limit and max(0, query.limit - skip))
        rows = compiler.connection.execute(statement).all()
        table = _table(folder, rows, compiler.columns)
        matches = _runs(folder, rows) if needs_runs else []
        values = {
            heading: [value_of(run, part, names) for run in matches]
            if needs_runs
            else table.get(names[0], [None] * len(rows))
            for heading, (part, names) in wanted.items()
        }
        return Answer(table, {"id": table["id"], **values}, compiler.columns)

    return _compiling(store, query.archived, read) or Answer(table_of([]), {"id": []})


def find_runs(store: Store, query: Query) -> list[Run]:
    def read(compiler: Compiler) -> list[Run]:
        statement = compiler.statement(query, runs.c.id, runs.c.names, runs.c.row, runs.c.details)
        return _runs(store.folder(query.archived), compiler.connection.execute(statement).all())

    return _compiling(store, query.archived, read) or []


def find_run_dirs(store: Store, query: Query) -> list[Path]:
    def read(compiler: Compiler) -> Sequence[str]:
        return compiler.connection.scalars(compiler.statement(query, runs.c.id)).all()

    ids = _compiling(store, query.archived, read) or []
    return list(map(store.folder(query.archived).joinpath, ids))


def count(store: Store, query: Query) -> int:
    def read(compiler: Compiler) -> int:
        matches = compiler.statement(query, runs.c.pk).order_by(None).subquery()
        return compiler.connection.execute(select(func.count()).select_from(matches)).scalar_one()

    return _compiling(store, query.archived, read) or 0


def latest(store: Store) -> Run:
    found = find_runs(store, make_query(limit=1))
    if not found:
        raise QueryError(
            f"There are no runs in {store.url or store.root}. Start one with `tfruns train`."
        )
    return found[0]


def all_columns(store: Store, archived: bool = False) -> set[str]:
    return _compiling(store, archived, lambda compiler: compiler.columns) or set()


def all_ids(
    store: Store, ending_like: Collection[str] | None = None, archived: bool = False
) -> list[str]:
    """With `ending_like`, it is enough to list those that end as one of these does."""

    def read(connection: Connection, folder: int) -> list[str]:
        found = select(runs.c.id).where(runs.c.folder == folder)
        if ending_like is not None and len(ending_like) <= _FEW:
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
            loaded |= {run.run_dir: run for run in find_runs(store, query)}
    return [loaded.get(run_dir) or read_run(run_dir) for run_dir in run_dirs]


def read_run(run_dir: Path) -> Run:
    fetch(run_dir)
    state = look_at(run_dir)
    if state is None:
        raise QueryError(f"{run_dir} is not a run directory.")
    return Run(run_dir, summarize(state))


def _compiling(store: Store, archived: bool, read: Callable[[Compiler], T]) -> T | None:
    """None where there are no runs. `read` must decode its rows, so that damage is seen in time."""

    def work(connection: Connection, folder: int) -> T | None:
        compiler = Compiler(connection, folder)
        return read(compiler) if compiler.fields else None

    return read_index(store, archived, work)


def _runs(folder: Path, rows: Sequence[Sequence[str]]) -> list[Run]:
    return [Run(folder / run_id, summary_from(*stored)) for run_id, *stored in rows]


def _table(folder: Path, rows: Sequence[Sequence[str]], when_empty: Collection[str]) -> Table:
    found = columns_from([row[1] for row in rows], [row[2] for row in rows])
    for name in found.keys() & TIME_COLUMNS:
        found[name] = [t if t is None else datetime.fromtimestamp(t, UTC) for t in found[name]]
    prefix = f"{folder}{os.sep}"
    found["run_dir"] = [prefix + row[0] for row in rows]
    names = in_table_order({*FIXED_COLUMNS, *(found if rows else when_empty)})
    return {name: found.get(name) or [None] * len(rows) for name in names}


def _wanted(compiler: Compiler, columns: Sequence[Column]) -> dict[str, tuple[str, list[str]]]:
    """Each heading, and the part and spellings to fill it from."""
    wanted = {}
    for column in columns:
        matches = [name for name in compiler.columns if fnmatchcase(name, column.name)]
        for name in in_table_order(matches) if "*" in column.name and matches else [column.name]:
            spellings = compiler.spellings(Column(name, column.part))
            wanted[repr(Column(spellings[0], column.part))] = column.part, spellings
    return wanted
