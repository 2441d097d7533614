"""Putting a query to a store."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection, func, select

from tfruns_py.errors import QueryError
from tfruns_py.index.refresh import has_index, read_index
from tfruns_py.index.rows import columns_from, summary_from
from tfruns_py.index.schema import runs
from tfruns_py.query.expressions import MAX_VALUES, Column
from tfruns_py.query.query import Query, make_query
from tfruns_py.query.run import Run, value_of
from tfruns_py.query.sql import Compiler
from tfruns_py.query.table import Table, in_table_order
from tfruns_py.rundir.remote.download import fetch
from tfruns_py.rundir.state import look_at
from tfruns_py.rundir.store import Store, store_of
from tfruns_py.rundir.summary import FIXED_COLUMNS, TIME_COLUMNS, summarize

#: The fewest characters of an id's end that can stand for it.
SHORTEST_ENDING = 4
_FEW = 500


@dataclass(frozen=True)
class Answer:
    """The runs that match."""

    folder: Path
    ids: Sequence[str] = ()
    #: As the index has them. A table has no use for the details.
    names: Sequence[str] = ()
    rows: Sequence[str] = ()
    details: Sequence[str] = ()
    #: The columns that were asked for: a heading, and the part and spellings to fill it from.
    wanted: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    all_columns: frozenset[str] = frozenset()

    def run_dirs(self) -> list[Path]:
        return [self.folder / run_id for run_id in self.ids]

    def runs(self) -> list[Run]:
        summaries = map(summary_from, self.names, self.rows, self.details)
        return list(map(Run, self.run_dirs(), summaries))

    @cached_property
    def table(self) -> Table:
        """With no rows, it has all the store's columns."""
        found = columns_from(self.names, self.rows)
        for name in found.keys() & TIME_COLUMNS:
            found[name] = [t if t is None else datetime.fromtimestamp(t, UTC) for t in found[name]]
        prefix = f"{self.folder}{os.sep}"
        found["run_dir"] = [prefix + run_id for run_id in self.ids]
        names = in_table_order({*FIXED_COLUMNS, *(found if self.ids else self.all_columns)})
        return {name: found.get(name) or [None] * len(self.ids) for name in names}

    def wanted_table(self) -> Table:
        table: Table = {"id": list(self.ids)}
        for heading, (part, spellings) in self.wanted.items():
            if part == "value" and len(spellings) == 1:
                table[heading] = self.table.get(spellings[0], [None] * len(self.ids))
            else:
                table[heading] = [value_of(run, part, spellings) for run in self.runs()]
        return table


def ask(store: Store, query: Query, columns: Sequence[Column] = (), skip: int = 0) -> Answer:
    """`columns` are for `Answer.wanted_table`, and may be patterns such as `flag_*`."""
    nothing = Answer(store.folder(query.archived))

    def read(connection: Connection, folder: int) -> Answer:
        compiler = Compiler(connection, folder)
        if not compiler.fields:
            return nothing
        statement = compiler.statement(query, runs.c.id, runs.c.names, runs.c.row, runs.c.details)
        if skip:
            statement = statement.offset(skip).limit(query.limit and max(0, query.limit - skip))
        found = list(zip(*connection.execute(statement).all(), strict=True)) or [(), (), (), ()]
        wanted, all_columns = _wanted(compiler, columns), frozenset(compiler.columns)
        return Answer(nothing.folder, found[0], found[1], found[2], found[3], wanted, all_columns)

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
