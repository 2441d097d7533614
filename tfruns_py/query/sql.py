"""Compiles a query to SQL, with each of its values as a bound parameter.

Each condition becomes the set of runs that have a cell which meets it. A negation is pushed down to
the cell, so a run with no such cell matches neither a condition nor its opposite.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cache, reduce
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Select,
    and_,
    bindparam,
    exists,
    false,
    func,
    or_,
    select,
    true,
    tuple_,
)

from tfruns_py.errors import ColumnError, QueryError, suggestion
from tfruns_py.index import cells, field_keys, runs
from tfruns_py.query.language import expressions as ex
from tfruns_py.query.language.names import resolve_name
from tfruns_py.query.language.query import Query
from tfruns_py.rundir import (
    BOOLEAN,
    FIXED_COLUMNS,
    LIST,
    MISSING,
    NUMBER,
    RESULT_PREFIXES,
    STATUSES,
    TEXT,
    TIME_COLUMNS,
    Cell,
    cell,
)

Condition = ColumnElement[bool]
_OPERATORS = {
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# A larger filter is answered piece by piece. In one statement it would be too deep for SQLite's
# parser, and take PostgreSQL's planner minutes.
_CONDITIONS_AT_ONCE, _ODD_VALUES_AT_ONCE = 8, 100


class Compiler:
    """Compiles against the columns that one folder of a store has now."""

    def __init__(self, connection: Connection, folder: int) -> None:
        self.connection = connection
        self.folder = folder
        self.fields = field_keys(connection, folder)
        self.columns = {*FIXED_COLUMNS, *(name for name, _ in self.fields)}

    def statement(self, query: Query, *wanted: ColumnElement[Any]) -> Select[Any]:
        newest_first = (runs.c.start.desc(), runs.c.id.desc())
        in_folder = runs.c.folder == self.folder
        chosen = [self.condition(query.where)]
        if query.latest_n is not None:
            latest = select(runs.c.pk).where(in_folder).order_by(*newest_first)
            chosen.append(runs.c.pk.in_(latest.limit(query.latest_n).correlate(None)))
        if query.order or query.latest_n is not None:
            in_folder = runs.c.folder + 0 == self.folder  # or SQLite would start from every run
        if query.order and query.limit:
            chosen.append(self.contenders(query.order[0], query.limit, chosen))
        statement = select(*wanted).select_from(runs).where(in_folder, *chosen)
        for place, order in enumerate(query.order):
            key = _cells_as(f"order_{place}")
            on = and_(
                key.c.run == runs.c.pk, self.cell_of(order.column, key), key.c.kind != MISSING
            )
            values = [
                part.desc() if order.decreasing else part for part in (key.c.number, key.c.text)
            ]
            statement = statement.outerjoin(key, on).order_by(key.c.kind.nulls_last(), *values)
        ties = newest_first if query.order or query.decreasing else (runs.c.start, runs.c.id)
        return statement.order_by(*ties).limit(query.limit)

    def contenders(self, order: ex.Order, limit: int, chosen: list[Condition]) -> Condition:
        """The runs that are no worse than the one in place `limit`, so that few need sorting."""
        key = _cells_as("ranked")
        is_chosen = exists().where(runs.c.pk == key.c.run, *chosen).correlate(key)
        ranking = (
            select(key.c.number)
            .where(self.cell_of(order.column, key), key.c.kind == NUMBER, is_chosen)
            .order_by(key.c.number.desc() if order.decreasing else key.c.number)
        )
        last = self.connection.scalar(ranking.offset(limit - 1).limit(1))
        if last is None:
            return true()
        is_no_worse = cells.c.number >= last if order.decreasing else cells.c.number <= last
        return self.having(order.column, (cells.c.kind == NUMBER) & is_no_worse)

    def condition(self, node: ex.Filter, negated: bool = False) -> Condition:
        match node:
            case ex.Not(inner):
                return self.condition(inner, not negated)
            case ex.AllOf(parts) | ex.AnyOf(parts):
                compiled = [self.condition(part, negated) for part in parts]
                is_all = isinstance(node, ex.AllOf) != negated
                if len(list(ex.conditions(node))) > _CONDITIONS_AT_ONCE:
                    return self.one_by_one(compiled, is_all)
                return and_(true(), *compiled) if is_all else or_(false(), *compiled)
            case ex.IsNa(column):
                has_value = self.having(column, true())
                return has_value if negated else ~has_value
            case ex.Column():
                self.check_boolean(node)
                return self.condition(node == (not negated))
            case ex.Compare(column, sign, ex.Column() as other):
                return self.between_columns(column, sign, other, negated)
            case ex.Compare(column, sign, value):
                literal = self.literal(column, value)
                if literal.kind == MISSING:
                    return self.having(column, false())
                return self.having(column, _compared(cells, sign, literal), negated)
            case ex.IsIn(column, values):
                tests = _among([self.literal(column, value) for value in values])
                each = [self.having(column, test, negated) for test in tests]
                return each[0] if len(each) == 1 else self.one_by_one(each, is_all=negated)
            case ex.Contains(column, item):
                return self.having(column, self.containing(column, cell(item)), negated)
        raise QueryError(f"{node!r} is not a filter.")

    def one_by_one(self, parts: Sequence[Condition], is_all: bool) -> Condition:
        """Find the runs that meet each part, and name those that meet all of them, or any."""
        in_folder = select(runs.c.pk).where(runs.c.folder == self.folder)
        found = (set(self.connection.scalars(in_folder.where(part))) for part in parts)
        keys = reduce(operator.iand if is_all else operator.ior, found)
        # These are integers of our own, and may be more than a statement can have parameters.
        return runs.c.pk.in_(bindparam(None, sorted(keys), literal_execute=True))

    def having(self, column: ex.Column, test: Condition, negated: bool = False) -> Condition:
        """The runs that have a value in `column`, and whose value passes `test`."""
        tests = (self.cell_of(column, cells), cells.c.kind != MISSING, ~test if negated else test)
        return runs.c.pk.in_(select(cells.c.run).where(*tests))

    def cell_of(self, column: ex.Column, table: FromClause) -> Condition:
        """Picks each run's cell for `column`: that of the first spelling which the run has."""
        spellings = self.spellings(column)
        if spellings == ["run_dir"]:
            raise QueryError("Runs are not indexed by run_dir, since a store may move. Use id.")
        keys = [self.fields.get((name, column.part), -1) for name in spellings]
        choices = [table.c.field == keys[0]]
        for index, key in enumerate(keys[1:], start=1):
            closer = _cells_as("closer")
            has_closer = exists().where(
                closer.c.run == table.c.run, closer.c.field.in_(keys[:index])
            )
            choices.append((table.c.field == key) & ~has_closer.correlate(table))
        return or_(*choices)

    def spellings(self, column: ex.Column) -> list[str]:
        names = resolve_name(column.name, self.columns)
        if column.part != "value" and not names[0].startswith(RESULT_PREFIXES):
            raise QueryError(f"Only a metric has a {column.part}, and {names[0]!r} is not one.")
        return names

    def between_columns(
        self, column: ex.Column, sign: str, other: ex.Column, negated: bool
    ) -> Condition:
        quote_it = f"If {other.name} is meant as text, put it in quotes."
        try:
            pair = self.spellings(column) + self.spellings(other)
        except ColumnError as error:
            self.spellings(column)
            raise ColumnError(f"{error} {quote_it}") from None
        if pair == ["status", "completed"]:
            raise QueryError(f"Cannot compare the columns status and completed. {quote_it}")
        right = _cells_as("other")
        test = _compared(cells, sign, (right.c.kind, right.c.number, right.c.text))
        match = exists().where(
            right.c.run == cells.c.run,
            self.cell_of(other, right),
            right.c.kind != MISSING,
            ~test if negated else test,
        )
        return self.having(column, match.correlate(cells))

    def containing(self, column: ex.Column, item: Cell) -> Condition:
        members = _cells_as("members")
        field = self.fields.get((self.spellings(column)[0], "item"), -1)
        holders = select(members.c.run).where(
            members.c.field == field, _compared(members, "==", item)
        )
        in_list = cells.c.run.in_(holders) if item.kind != MISSING else false()
        if item.kind != TEXT:
            return in_list
        # Unlike LIKE, this has no wildcards, and minds case in every database.
        in_text = func.replace(cells.c.text, item.text, "") != cells.c.text if item.text else true()
        return in_list | ((cells.c.kind == TEXT) & in_text)

    def literal(self, column: ex.Column, value: Any) -> Cell:
        """A value as a cell. One that no run could have is refused: under `not` it matches all."""
        name = self.spellings(column)[0]
        if name == "status" and value not in STATUSES:
            raise QueryError(f"No status {value!r}. {suggestion(str(value), STATUSES)}")
        if name == "tags" and isinstance(value, str):
            raise QueryError(
                f"tags is a list. Write {value!r} in tags, or tags.contains({value!r})."
            )
        if name in TIME_COLUMNS and not isinstance(value, datetime):
            try:
                return cell(datetime.fromisoformat(value))
            except (ValueError, TypeError):
                raise QueryError(
                    f"{value!r} is not a date. Write it year first and in quotes, as in"
                    " '2026-01-31' or '2026-01-31 14:30'."
                ) from None
        return cell(value)

    def check_boolean(self, column: ex.Column) -> None:
        """Refuse a column that stands alone as a filter, and is never true or false."""
        values = select(cells.c.kind).where(self.cell_of(column, cells), cells.c.kind != MISSING)
        has_boolean = self.connection.execute(
            values.where(cells.c.kind == BOOLEAN).limit(1)
        ).first()
        if not has_boolean and self.connection.execute(values.limit(1)).first():
            raise QueryError(
                f"{column} is not true or false, so it is no filter. Compare it with something,"
                f" or write '{column} is not None'."
            )


@cache
def _cells_as(name: str) -> FromClause:
    """An alias of the cells table. It is cached, since making one is slower than most queries."""
    return cells.alias(name)


def _compared(table: FromClause, sign: str, other: Sequence[Any]) -> Condition:
    kind, *value = other
    holds = _OPERATORS[sign](tuple_(table.c.number, table.c.text), tuple_(*value))
    is_ordered = true() if sign == "==" else table.c.kind != LIST
    return and_(table.c.kind == kind, is_ordered, holds)


def _among(literals: Sequence[Cell]) -> list[Condition]:
    """Tests that together find any of these. There is one, but for very many huge integers.

    They have no list of tuples, of which PostgreSQL takes only a few.
    """
    numbers, texts = defaultdict(list), defaultdict(list)
    for kind, number, text in literals:
        if text:
            texts[kind, number].append(text)
        else:
            numbers[kind].append(number)
    part = cells.c
    tests = [
        *((part.kind == k) & (part.text == "") & part.number.in_(v) for k, v in numbers.items()),
        *((part.kind == k) & (part.number == n) & part.text.in_(v) for (k, n), v in texts.items()),
    ]
    starts = range(0, len(tests) or 1, _ODD_VALUES_AT_ONCE)
    return [or_(false(), *tests[start : start + _ODD_VALUES_AT_ONCE]) for start in starts]
