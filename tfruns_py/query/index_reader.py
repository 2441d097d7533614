"""Runs a query on a store's index, and decodes the rows that come back."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, select
from sqlalchemy.exc import DataError

from tfruns_py.display import warn, with_progress
from tfruns_py.errors import QueryError
from tfruns_py.index import MOST_CACHED, NAMES, NotCached, cells, names_of, read_index, runs
from tfruns_py.query import expressions as ex
from tfruns_py.query.arguments import Query, make_query
from tfruns_py.query.conditions import Checker
from tfruns_py.query.curves import fetched_curves, with_events
from tfruns_py.query.expressions import Column, Formula
from tfruns_py.query.names import Known, canonical_text, resolve_all
from tfruns_py.query.run import Run, value_of
from tfruns_py.query.sql import OPERATIONS_AT_ONCE, Compiler, is_one_of
from tfruns_py.query.table import Answer, Table, as_shown, in_table_order
from tfruns_py.rundir import FIXED_COLUMNS, columns_from, summary_from
from tfruns_py.store import Store

_OUT_OF_RANGE = "22003"
_STORED = runs.c.id, NAMES, runs.c.row, runs.c.details
_LACKS_ANY = select(
    select(func.count()).where(runs.c.folder == bindparam("folder")).scalar_subquery()
    > select(func.count()).where(cells.c.field == bindparam("key")).scalar_subquery()
)
T = TypeVar("T")


class _OutOfRange(Exception):
    """PostgreSQL refuses arithmetic that overflows to infinity, or underflows to 0."""


class IndexReader(Compiler):
    """Answers queries about the runs in one folder, within one transaction."""

    def __init__(self, connection: Connection, key: int, folder: Path, operations: int) -> None:
        super().__init__(connection, key, operations)
        self._path = folder
        self.checker = Checker(self)

    def answer(
        self, query: Query, columns: Sequence[Column], skip: int, most: int | None
    ) -> Answer:
        wanted = self._wanted(columns)
        computed = [column for column in wanted if not _name_in_table(column)]
        more = (runs.c.pk, runs.c.id, NAMES, runs.c.details) if computed else ()
        statement = self._statement(query, runs.c.shape, runs.c.row, *more, shown=columns)
        if skip or most is not None:
            left = None if query.limit is None or query.per else max(0, query.limit - skip)
            limit = min((n for n in (left, most) if n is not None), default=None)
            statement = statement.offset(skip).limit(limit)
        rows: Sequence[Any] = self.connection.execute(statement).all()
        table = self._table(rows)
        matches = {
            key: Run(self._path / run_id, summary_from(names, row, details))
            for _, row, key, run_id, names, details in (rows if computed else ())
        }
        if slow := [each for column in computed for each in ex.of_curves_in(column)]:
            self._check_cache(
                slow, slow, lambda: select(runs.c.pk).where(is_one_of(runs.c.pk, matches))
            )
        values = {"id": table["id"]}
        for column in wanted:
            if name := _name_in_table(column):
                values[column.name] = as_shown(name, table.get(name, [None] * len(rows)))
            else:
                values[column.name] = self._computed(column, matches)
        return Answer(table, values, self.columns, self.checker.warnings)

    def runs(self, query: Query, shown: Sequence[Column] = ()) -> list[Run]:
        statement = self._statement(query, *_STORED, shown=shown)
        return self._decoded(self.connection.execute(statement).all())

    def run_dirs(self, query: Query) -> list[Path]:
        ids = self.connection.scalars(self._statement(query, runs.c.id)).all()
        return list(map(self._path.joinpath, ids))

    def count(self, query: Query, shown: Sequence[Column] = ()) -> int:
        matches = self._statement(query, runs.c.pk, shown=shown).order_by(None).subquery()
        return self.connection.execute(select(func.count()).select_from(matches)).scalar_one()

    def _table(self, rows: Sequence[Sequence[Any]]) -> Table:
        """Decode rows that begin with `shape` and `row`. With no rows, give all the columns."""
        found = columns_from(rows, names_of(self.connection, {row[0] for row in rows}))
        prefix = f"{self._path}{os.sep}"
        found["run_dir"] = [prefix + run_id for run_id in found.get("id", ())]
        names = in_table_order({*FIXED_COLUMNS, *(found if rows else self.columns)})
        return {name: found.get(name) or [None] * len(rows) for name in names}

    def _decoded(self, rows: Sequence[Sequence[str]]) -> list[Run]:
        """Make a `Run` of each row. A row must begin with the `_STORED` columns."""
        return [Run(self._path / row[0], summary_from(*row[1 : len(_STORED)])) for row in rows]

    def _wanted(self, columns: Sequence[Column]) -> list[Column]:
        return [self.checker.column(column) for column in resolve_all(columns, self.columns)]

    def _statement(
        self, query: Query, *wanted: ColumnElement[Any], shown: Sequence[Column] = ()
    ) -> Select[Any]:
        """Compile a query. Raise `NotCached` if values that it needs must be computed first."""
        query = self.checker.query(query, shown)
        if needed := [each for column in query.columns for each in self.cached_parts(column)]:

            def unless_slow(leaf: ex.Filter, negated: bool) -> ex.Filter:
                """Let every run pass a condition that needs cached values."""
                is_slow = any(any(True for _ in self.cached_parts(c)) for c in ex.columns_in(leaf))
                return (ex.any_of if negated else ex.all_of)([]) if is_slow else leaf

            cheap = replace(
                make_query(latest_n=query.latest_n), where=ex.rebuilt(query.where, unless_slow)
            )
            later = [each for column in self._wanted(shown) for each in ex.of_curves_in(column)]
            self._check_cache(
                needed, later, lambda: self.statement(cheap, runs.c.pk).order_by(None)
            )
        return self.statement(query, *wanted)

    def _check_cache(
        self, needed: Sequence[Formula], later: Sequence[Formula], among: Callable[[], Select[Any]]
    ) -> None:
        """Raise `NotCached` if a run lacks a `needed` value. `later` is then computed too."""
        formulas = {canonical_text(formula): formula for formula in (*needed, *later)}
        if len(formulas) > MOST_CACHED:
            raise QueryError(
                f"The query has more than {MOST_CACHED} functions of curves or long"
                " expressions. Use `history` instead."
            )
        keys = {self.keys(formula)[0] for formula in needed}
        counts = ({"folder": self.folder, "key": key} for key in keys)
        if not any(self.connection.scalar(_LACKS_ANY, each) for each in counts):
            return
        is_own = cells.c.run == runs.c.pk, cells.c.field.in_(keys)
        has = select(func.count()).where(*is_own).scalar_subquery()
        lacking = among().with_only_columns(*_STORED, runs.c.fingerprint).where(has < len(keys))
        if rows := self.connection.execute(lacking).all():
            found = self._decoded(rows)

            def compute(run: Run, folder: Path) -> dict[str, Any]:
                curves = cache(partial(fetched_curves, folder))
                return {key: value_of(formula, run, curves) for key, formula in formulas.items()}

            versions = [(row.id, row.fingerprint) for row in rows]
            folders = with_events([run.run_dir for run in found])
            values = map(compute, with_progress(found, "Reading curves"), folders)
            raise NotCached(zip(versions, values, strict=True))

    def _computed(self, column: Any, matches: Mapping[int, Run]) -> list[Any]:
        """Compute a column's values for these runs. Functions of curves come from the cache."""
        if not isinstance(column, Formula):
            return [value_of(column, run, dict) for run in matches.values()]
        if column.function in ex.ARITHMETIC:
            operands = (self._computed(operand, matches) for operand in column.operands)
            return list(map(partial(ex.calculate, column.function), *operands))
        table, has_value = self.values(column, "cached")
        found = select(table.c.run, table.c.number).where(
            has_value, is_one_of(table.c.run, matches)
        )
        kind = int if column.function.startswith("arg") else float
        numbers = {run: kind(number) for run, number in self.connection.execute(found)}
        return list(map(numbers.get, matches))


def with_reader(store: Store, archived: bool, read: Callable[[IndexReader], T]) -> T | None:
    """Call `read` on the store's index, and show its warnings. Return None if there are no runs.

    `read` must decode its rows before it returns, so that a damaged index is noticed and rebuilt.
    """

    def work(operations: int, connection: Connection, key: int) -> tuple[T | None, list[str]]:
        reader = IndexReader(connection, key, store.folder(archived), operations)
        try:
            return (read(reader) if reader.fields else None), reader.checker.warnings
        except DataError as error:
            if operations and getattr(error.orig, "sqlstate", None) == _OUT_OF_RANGE:
                raise _OutOfRange from None
            raise

    try:
        answer = read_index(store, archived, partial(work, OPERATIONS_AT_ONCE))
    except _OutOfRange:  # try again, with all arithmetic done in Python
        answer = read_index(store, archived, partial(work, 0))
    found, warnings = answer or (None, [])
    for warning in warnings:
        warn(warning)
    return found


def _name_in_table(column: Column) -> str | None:
    """Return the column of the runs table that has these values. None if they must be computed."""
    if isinstance(column, Known) and column.statistic == "value" and len(column.spellings) == 1:
        return column.spellings[0]
    return None
