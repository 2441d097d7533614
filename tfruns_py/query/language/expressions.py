"""The one expression tree that column objects and query strings both build."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any, NoReturn

from tfruns_py.errors import QueryError
from tfruns_py.layout import plain

MAX_FILTER_NESTING = 20
MAX_CONDITIONS = 500
MAX_VALUES = 10_000


class Filter:
    """A condition on a run. Combine them with `&`, `|` and `~`."""

    def __and__(self, other: "Filter") -> "Filter":
        return all_of([self, other])

    def __or__(self, other: "Filter") -> "Filter":
        return any_of([self, other])

    def __invert__(self) -> "Filter":
        return self.inner if isinstance(self, Not) else Not(self)

    def __rand__(self, other: object) -> NoReturn:
        raise _needs_parentheses(other)

    __ror__ = __rand__

    def __bool__(self) -> NoReturn:
        raise QueryError(
            "Python's 'and', 'or', 'not', 'in' and chained comparisons do not work on columns."
            " Write (a > 1) & (b < 2), (a > 1) | (b < 2), ~(a > 1), a.isin([1, 2]),"
            " a.contains('x') or a.between(1, 2)."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Column(Filter):
    """A column of the runs table. A boolean one is a filter as it is."""

    name: str
    part: str = "value"

    __array_ufunc__ = None  # so that NumPy leaves `np.float32(1) < column` to us

    def __repr__(self) -> str:
        return self.name if self.part == "value" else f"{self.part}({self.name})"

    def __eq__(self, other: object) -> Filter:  # type: ignore[override]
        return compare(self, "==", other)

    def __ne__(self, other: object) -> Filter:  # type: ignore[override]
        return compare(self, "!=", other)

    def __lt__(self, other: object) -> Filter:
        return compare(self, "<", other)

    def __le__(self, other: object) -> Filter:
        return compare(self, "<=", other)

    def __gt__(self, other: object) -> Filter:
        return compare(self, ">", other)

    def __ge__(self, other: object) -> Filter:
        return compare(self, ">=", other)

    def __contains__(self, item: object) -> bool:
        return bool(self)

    def between(self, low: object, high: object) -> Filter:
        """Both ends are included."""
        return (self >= low) & (self <= high)

    def isin(self, values: Iterable[object]) -> Filter:
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise QueryError(f"'in' needs a list, not {values!r}. Write [{values!r}].")
        literals = [_literal(value) for value in values]
        among = IsIn(self, tuple(value for value in literals if value is not None))
        return among | self.isna() if len(among.values) < len(literals) else among

    def contains(self, item: object) -> Filter:
        """A member of a list such as `tags`, or a part of a text."""
        return Contains(self, _literal(item))

    def isna(self) -> Filter:
        """Missing, None or NaN."""
        return IsNa(self)

    def notna(self) -> Filter:
        return ~self.isna()

    def min(self) -> "Column":
        """The least value of the curve so far."""
        return replace(self, part="min")

    def max(self) -> "Column":
        """The greatest value of the curve so far."""
        return replace(self, part="max")

    def asc(self) -> "Order":
        return Order(self, decreasing=False)

    def desc(self) -> "Order":
        return Order(self, decreasing=True)


@dataclass(frozen=True, eq=False)
class Compare(Filter):
    column: Column
    operator: str  # ==, <, <=, > or >=
    other: Any  # a column or a value


@dataclass(frozen=True, eq=False)
class IsIn(Filter):
    column: Column
    values: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Contains(Filter):
    column: Column
    item: Any


@dataclass(frozen=True, eq=False)
class IsNa(Filter):
    column: Column


@dataclass(frozen=True, eq=False)
class Not(Filter):
    inner: Filter


@dataclass(frozen=True, eq=False)
class AllOf(Filter):
    parts: tuple[Filter, ...]


@dataclass(frozen=True, eq=False)
class AnyOf(Filter):
    parts: tuple[Filter, ...]


@dataclass(frozen=True, eq=False)
class Order:
    column: Column
    decreasing: bool | None = None  # None follows the query


def col(name: str) -> Column:
    """The column of this name, for names that are not Python identifiers.

    Example:
        ls_runs(col("Loss/train") < 0.1)
    """
    if not isinstance(name, str):
        raise QueryError(f"A column's name is text, not {name!r}.")
    return Column(name)


def compare(column: Column, operator: str, other: object) -> Filter:
    if operator == "!=":
        return ~compare(column, "==", other)
    if other is None and operator == "==":
        return column.isna()
    return Compare(column, operator, other if isinstance(other, Column) else _literal(other))


def all_of(parts: Iterable[Filter]) -> Filter:
    return _joined(AllOf, parts)


def any_of(parts: Iterable[Filter]) -> Filter:
    return _joined(AnyOf, parts)


def conditions(node: Filter, depth: int = 0) -> Iterator[Filter]:
    """The leaves of the tree."""
    if depth > MAX_FILTER_NESTING:
        raise QueryError(f"The filter is nested more than {MAX_FILTER_NESTING} deep.")
    if isinstance(node, AllOf | AnyOf):
        for part in node.parts:
            yield from conditions(part, depth + 1)
    elif isinstance(node, Not):
        yield from conditions(node.inner, depth)
    else:
        yield node


def columns_in(node: Filter) -> Iterator[Column]:
    for leaf in conditions(node):
        yield from (part for part in (leaf, *vars(leaf).values()) if isinstance(part, Column))


def check_size(node: Filter) -> None:
    values = 0
    for count, leaf in enumerate(conditions(node), start=1):
        values += len(leaf.values) if isinstance(leaf, IsIn) else 0
        if count > MAX_CONDITIONS or values > MAX_VALUES:
            raise QueryError(
                f"The filter has more than {MAX_CONDITIONS} conditions or {MAX_VALUES:,} listed"
                " values. Filter the DataFrame instead."
            )


def _joined(kind: type[AllOf] | type[AnyOf], parts: Iterable[Filter]) -> Filter:
    flat: list[Filter] = []
    for part in parts:
        if not isinstance(part, Filter):
            raise _needs_parentheses(part)
        flat += part.parts if isinstance(part, kind) else [part]
    return flat[0] if len(flat) == 1 else kind(tuple(flat))


def _literal(value: object) -> Any:
    if isinstance(value, Filter):
        raise QueryError("Put each comparison in parentheses: (a > 1) & (b < 2).")
    if isinstance(value, date):
        return (
            value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        )
    return plain(value)


def _needs_parentheses(value: object) -> QueryError:
    return QueryError(
        f"{value!r} is not a filter. Put each comparison in parentheses: (a > 1) & (b < 2)."
    )
