"""Compiles a query to SQL, with each of its values as a bound parameter.

Each condition becomes the set of runs that have a cell which meets it. A negation is applied to the
cell, so a run without that cell matches neither a condition nor its opposite. Arithmetic becomes a
subquery with the columns of `cells`. Values that SQL cannot compute are computed in Python, and
cached in the index as cells of their own.
"""

import math
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, reduce
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    FromClause,
    Integer,
    Select,
    Text,
    and_,
    bindparam,
    exists,
    false,
    func,
    literal,
    literal_column,
    or_,
    select,
    true,
    tuple_,
)

from tfruns_py.errors import QueryError
from tfruns_py.index import cache_field, cells, field_keys, runs
from tfruns_py.query import expressions as ex
from tfruns_py.query.arguments import Query
from tfruns_py.query.names import SHORTEST_ENDING, Known, canonical_text
from tfruns_py.rundir import FIXED_COLUMNS, LIST, MISSING, NUMBER, TEXT, Cell, cell

Condition = ColumnElement[bool]
#: A condition on a table of cells.
Test = Callable[[FromClause], Condition]
COMPARISONS = {
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# A larger filter is run in several statements, and longer arithmetic is done in Python. One
# statement would be too deep for SQLite's parser, and take PostgreSQL's planner minutes.
_CONDITIONS_AT_ONCE, _TESTS_AT_ONCE, OPERATIONS_AT_ONCE = 8, 100, 8
_MOST_TIES = 50
_FEW = 500
_KINDS = select(
    *(
        exists().where(cells.c.field.in_(bindparam("keys", expanding=True)), cells.c.kind == kind)
        for kind in range(MISSING)
    )
)


class Compiler:
    """Compiles resolved queries against the columns that one folder of a store has now."""

    def __init__(self, connection: Connection, folder: int, most_operations: int) -> None:
        self.connection = connection
        self.folder = folder
        self.most_operations = most_operations
        self.fields = field_keys(connection, folder)
        self.columns = {*FIXED_COLUMNS, *(name for name, part in self.fields if part == "value")}

    def kinds(self, column: ex.Column, of_items: bool = False) -> set[int]:
        """Return the kinds of value that runs have in a column, or among the items of its lists."""
        if not isinstance(column, Known):
            return set() if of_items else {NUMBER}
        found = self.connection.execute(_KINDS, {"keys": self.keys(column, of_items)}).one()
        return {kind for kind, is_there in enumerate(found) if is_there}

    def texts(self, column: ex.Column, of_items: bool = False) -> dict[str, int]:
        """Return some of the texts in a column, each with its count."""
        is_text = cells.c.field.in_(self.keys(column, of_items)), cells.c.kind == TEXT
        found = select(cells.c.text, func.count()).where(*is_text).group_by(cells.c.text)
        return dict(self.connection.execute(found.order_by(cells.c.text).limit(_FEW)).all())

    def texts_like(self, column: ex.Column, pattern: str, of_items: bool) -> list[str]:
        """Return the texts in a column that match an SQL LIKE pattern, ignoring case."""
        is_text = cells.c.field.in_(self.keys(column, of_items)), cells.c.kind == TEXT
        found = select(cells.c.text).distinct().where(*is_text, cells.c.text.ilike(pattern))
        return list(self.connection.scalars(found).all())

    def ids(self, ending_like: Collection[str] | None) -> list[str]:
        found = select(runs.c.id).where(runs.c.folder == self.folder)
        # Some databases count a text's bytes, and not its characters.
        if ending_like is not None and len(ending_like) <= _FEW and "".join(ending_like).isascii():
            ending = func.substr(runs.c.id, func.length(runs.c.id) - (SHORTEST_ENDING - 1))
            found = found.where(ending.in_({run_id[-SHORTEST_ENDING:] for run_id in ending_like}))
        return list(self.connection.scalars(found).all())

    def statement(self, query: Query, *wanted: ColumnElement[Any]) -> Select[Any]:
        newest_first = (runs.c.start.desc(), runs.c.id.desc())
        in_folder = runs.c.folder == self.folder
        chosen = [self.condition(query.where)]
        if query.latest_n is not None:
            latest = select(runs.c.pk).where(in_folder).order_by(*newest_first)
            chosen.append(runs.c.pk.in_(latest.limit(query.latest_n).correlate(None)))
        if query.order or query.latest_n is not None:
            in_folder = runs.c.folder + 0 == self.folder  # keeps SQLite from scanning all runs
        if query.order and query.limit and not query.per:
            chosen = self.shortlist(query.order[0], query.limit, chosen)
        joined: FromClause = runs
        ordering: list[ColumnElement[Any]] = []
        for place, order in enumerate(query.order):
            joined, key = self.joining(joined, order.column, f"order_{place}")
            values = [
                part.desc() if order.decreasing else part for part in (key.c.number, key.c.text)
            ]
            ordering += [key.c.kind.nulls_last(), *values]
        ordering += newest_first if query.order or query.decreasing else (runs.c.start, runs.c.id)
        statement = select(*wanted).select_from(joined).order_by(*ordering)
        if not query.per:
            return statement.where(in_folder, *chosen).limit(query.limit)
        group: list[ColumnElement[Any]] = []
        for place, column in enumerate(query.per):
            joined, key = self.joining(joined, column, f"per_{place}")
            group += [key.c.kind, key.c.number, key.c.text]
        rank = func.row_number().over(partition_by=group, order_by=ordering).label("rank")
        ranked = select(runs.c.pk, rank).select_from(joined).where(in_folder, *chosen).subquery()
        return statement.where(
            runs.c.pk.in_(select(ranked.c.pk).where(ranked.c.rank <= query.limit))
        )

    def joining(
        self, joined: FromClause, column: ex.Column, alias: str
    ) -> tuple[FromClause, FromClause]:
        """Outer-join each run's cell for `column`. Return the join and the table of those cells."""
        key, has_value = self.values(column, alias)
        return joined.outerjoin(key, (key.c.run == runs.c.pk) & has_value), key

    def shortlist(self, order: ex.Order, limit: int, chosen: list[Condition]) -> list[Condition]:
        """Narrow `chosen` to the best `limit` runs and their ties, so that few need sorting.

        If they are few, their keys are listed. Otherwise PostgreSQL would read every run.
        """
        if self.is_arithmetic(order.column):  # arithmetic has no sorted cells to use
            return chosen
        key, has_value = self.values(order.column, "ranked")
        is_chosen = exists().where(runs.c.pk == key.c.run, *chosen).correlate(key)
        ranking = (
            select(key.c.run, key.c.number)
            .where(has_value, key.c.kind == NUMBER, is_chosen)
            .order_by(key.c.number.desc() if order.decreasing else key.c.number)
        )
        most = limit + min(_MOST_TIES, sys.maxsize - limit)
        best = self.connection.execute(ranking.limit(most)).all()
        if len(best) < limit:
            return chosen
        last, holds = best[limit - 1].number, operator.ge if order.decreasing else operator.le
        if len(named := [run for run, number in best if holds(number, last)]) < most:
            return [is_one_of(runs.c.pk, named)]
        good = self.having(order.column, lambda t: (t.c.kind == NUMBER) & holds(t.c.number, last))
        return [*chosen, good]

    def condition(self, node: ex.Filter, negated: bool = False) -> Condition:
        match node:
            case ex.Not(inner):
                return self.condition(inner, not negated)
            case ex.AllOf(parts) | ex.AnyOf(parts):
                compiled = [self.condition(part, negated) for part in parts]
                is_all = isinstance(node, ex.AllOf) != negated
                size = sum(1 for _ in ex.conditions(node))
                if size + sum(map(ex.operations, ex.columns_in(node))) > _CONDITIONS_AT_ONCE:
                    return self.one_by_one(compiled, is_all)
                return and_(true(), *compiled) if is_all else or_(false(), *compiled)
            case ex.IsNa(column):
                has_value = self.having(column, lambda _: true())
                return has_value if negated else ~has_value
            case ex.Column():
                return self.condition(node == (not negated))
            case ex.Compare(column, sign, ex.Column() as other):
                return self.between_columns(column, sign, other, negated)
            case ex.Compare(column, sign, value):
                if (other_cell := cell(value)).kind == MISSING:
                    return false()
                return self.having(column, lambda t: _compared(t, sign, other_cell), negated)
            case ex.IsIn(column, values):
                table, has_value = self.values(column, "among")
                tests = (~test if negated else test for test in _among(table, values))
                each = [runs.c.pk.in_(select(table.c.run).where(has_value, test)) for test in tests]
                return each[0] if len(each) == 1 else self.one_by_one(each, is_all=negated)
            case ex.Contains(column, item):
                return self.having(
                    column, lambda t: self.containing(t, column, cell(item)), negated
                )
        raise QueryError(f"{node!r} is not a filter.")

    def one_by_one(self, parts: Sequence[Condition], is_all: bool) -> Condition:
        """Run each part as its own statement, and list the runs that meet all parts, or any."""
        in_folder = select(runs.c.pk).where(runs.c.folder == self.folder)
        found = (set(self.connection.scalars(in_folder.where(part))) for part in parts)
        keys = reduce(operator.iand if is_all else operator.ior, found)
        return is_one_of(runs.c.pk, keys)

    def having(self, column: ex.Column, test: Test, negated: bool = False) -> Condition:
        """Return the condition that a run has a value in `column`, and that it passes `test`."""
        table, has_value = self.values(column, "tested")
        passes = ~test(table) if negated else test(table)
        return runs.c.pk.in_(select(table.c.run).where(has_value, passes))

    def values(self, column: ex.Column, alias: str) -> tuple[FromClause, Condition]:
        """Return a table of cells, and the condition that picks each run's value for `column`."""
        if self.is_arithmetic(column):
            own = runs.alias()
            # Turn NaN into NULL. SQLite does so by itself, but PostgreSQL does not.
            number = func.nullif(self.number(column, own), literal(math.nan, Double), type_=Double)
            kind, text = literal_column(str(NUMBER), Integer), literal_column("''", Text).cast(Text)
            parts = {"run": own.c.pk, "kind": kind, "number": number, "text": text}
            found = select(*(part.label(name) for name, part in parts.items()))
            computed = found.where(own.c.folder == self.folder).subquery()
            return computed, computed.c.number.is_not(None)
        table = _cells_as(alias)
        keys = self.keys(column)  # each run uses the first spelling that it has
        choices = [table.c.field == keys[0]]
        for index, key in enumerate(keys[1:], start=1):
            closer = _cells_as("closer")
            has_closer = exists().where(
                closer.c.run == table.c.run, closer.c.field.in_(keys[:index])
            )
            choices.append((table.c.field == key) & ~has_closer.correlate(table))
        return table, or_(*choices) & (table.c.kind != MISSING)

    def keys(self, column: ex.Column, of_items: bool = False) -> list[int]:
        """Return the keys of the fields that hold a column's cells, the closest spelling first."""
        if not isinstance(column, Known):
            return [self.fields.get(cache_field(canonical_text(column)), -1)]
        if column.spellings == ("run_dir",):
            raise QueryError("Runs are not indexed by run_dir, since a store may move. Use id.")
        field = "item" if of_items else column.statistic
        return [self.fields.get((name, field), -1) for name in column.spellings]

    def is_arithmetic(self, column: Any) -> bool:
        """Whether the column is arithmetic that is short enough to compute in SQL."""
        is_sum = isinstance(column, ex.Formula) and column.function in ex.ARITHMETIC
        return is_sum and ex.operations(column) <= self.most_operations

    def cached_parts(self, column: Any) -> Iterator[ex.Formula]:
        """Yield the parts of a column that are computed in Python and cached in the index."""
        if self.is_arithmetic(column):
            for operand in column.operands:
                yield from self.cached_parts(operand)
        elif isinstance(column, ex.Formula):
            yield column

    def number(self, operand: Any, run: FromClause) -> ColumnElement[Any]:
        """Return the SQL for an operand's value in one run: a float or NULL."""
        if not isinstance(operand, ex.Column):
            return literal(ex.calculate("*", 1, operand), Double).cast(Double)
        if not self.is_arithmetic(operand):
            table, has_value = self.values(operand, "operand")
            is_own = table.c.run == run.c.pk, has_value, table.c.kind == NUMBER
            return select(table.c.number).where(*is_own).correlate(run).scalar_subquery()
        assert isinstance(operand, ex.Formula)
        first, *rest = (self.number(each, run) for each in operand.operands)
        if not rest:
            return func.abs(first) if operand.function == "abs" else -first
        second = func.nullif(rest[0], 0) if operand.function == "/" else rest[0]
        return first.op(operand.function)(second)  # SQLAlchemy's own + would regroup a + (b + c)

    def between_columns(
        self, column: ex.Column, sign: str, other: ex.Column, negated: bool
    ) -> Condition:
        right, has_value = self.values(other, "other")

        def has_match(left: FromClause) -> Condition:
            test = _compared(left, sign, (right.c.kind, right.c.number, right.c.text))
            is_match = right.c.run == left.c.run, has_value, ~test if negated else test
            return exists().where(*is_match).correlate(left)

        return self.having(column, has_match)

    def containing(self, table: FromClause, column: ex.Column, item: Cell) -> Condition:
        members = _cells_as("members")
        field = self.keys(column, of_items=True)[0] if isinstance(column, Known) else -1
        holders = select(members.c.run).where(
            members.c.field == field, _compared(members, "==", item)
        )
        in_list = table.c.run.in_(holders) if item.kind != MISSING else false()
        if item.kind != TEXT:
            return in_list
        # Unlike LIKE, this has no wildcards, and is case-sensitive in every database.
        in_text = func.replace(table.c.text, item.text, "") != table.c.text if item.text else true()
        return in_list | ((table.c.kind == TEXT) & in_text)


def is_one_of(column: ColumnElement[int], keys: Iterable[int]) -> Condition:
    """Build `column IN (keys)`. The integers are inlined: they may exceed the parameter limit."""
    return column.in_(bindparam(None, sorted(keys), literal_execute=True))


@cache
def _cells_as(name: str) -> FromClause:
    """Return an alias of `cells`. It is cached, since making one is slower than most queries."""
    return cells.alias(name)


def _compared(table: FromClause, sign: str, other: Sequence[Any]) -> Condition:
    kind, *value = other
    holds = COMPARISONS[sign](tuple_(table.c.number, table.c.text), tuple_(*value))
    is_ordered = true() if sign == "==" else table.c.kind != LIST
    return and_(table.c.kind == kind, is_ordered, holds)


def _among(table: FromClause, values: Sequence[Any]) -> list[Condition]:
    """Return tests that together match any of `values`. Only many huge integers need several.

    The tests avoid a list of tuples, which PostgreSQL accepts only if it is short.
    """
    numbers, texts = defaultdict(list), defaultdict(list)
    for kind, number, text in map(cell, values):
        if text:
            texts[kind, number].append(text)
        else:
            numbers[kind].append(number)
    part = table.c
    tests = [
        *((part.kind == k) & (part.text == "") & part.number.in_(v) for k, v in numbers.items()),
        *((part.kind == k) & (part.number == n) & part.text.in_(v) for (k, n), v in texts.items()),
    ]
    starts = range(0, len(tests) or 1, _TESTS_AT_ONCE)
    return [or_(false(), *tests[start : start + _TESTS_AT_ONCE]) for start in starts]
