"""Checks the arguments that users pass (`where`, `order`, `limit`, ...) and builds a `Query`."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tfruns_py.errors import QueryError
from tfruns_py.query.expressions import (
    Column,
    Filter,
    Order,
    all_of,
    check_size,
    columns_in,
    conditions,
)
from tfruns_py.query.parser import parse_filter, parse_order

MAX_ORDERS = 20

Where = Filter | str
OrderBy = Column | Order | str | Iterable[Column | Order | str] | None


@dataclass(frozen=True, eq=False)
class Query:
    """A parsed query: its filter, order and limits."""

    where: Filter
    order: list[Order]
    #: Whether runs come newest first, where no order is given.
    decreasing: bool
    latest_n: int | None
    limit: int | None
    archived: bool
    #: The limit applies to each combination of these columns' values.
    per: Sequence[Column] = ()

    @property
    def narrows(self) -> bool:
        """Whether the query has a condition, an order or a limit."""
        is_limited = self.latest_n is not None or self.limit is not None
        return is_limited or bool(self.order) or any(True for _ in conditions(self.where))

    @property
    def columns(self) -> list[Column]:
        """The columns that the query names."""
        return [*self.per, *(order.column for order in self.order), *columns_in(self.where)]


def make_query(
    *where: Where,
    order: OrderBy = None,
    decreasing: bool = True,
    latest_n: int | None = None,
    limit: int | None = None,
    archived: bool = False,
    per: OrderBy = None,
) -> Query:
    condition = all_of(map(_filter, where))
    check_size(condition)
    orders = [
        Order(each.column, decreasing if each.decreasing is None else each.decreasing)
        for each in as_orders(order)
    ]
    groups = as_columns(per)
    if max(len(orders), len(groups)) > MAX_ORDERS:
        raise QueryError(f"Cannot order or group by more than {MAX_ORDERS} columns.")
    if groups and limit is None:
        raise QueryError("per needs a limit on the runs in each group: limit=1, or --limit 1.")
    counts = _count("latest_n", latest_n), _count("limit", limit)
    return Query(condition, orders, decreasing, *counts, archived, groups)


def as_orders(order: OrderBy) -> list[Order]:
    match order:
        case None:
            return []
        case Order():
            return [order]
        case Column():
            return [Order(order)]
        case str():
            return parse_order(order)
        case Iterable():
            return [each for item in order for each in as_orders(item)]
    raise QueryError(f"Expected a column, its name or a list of these, but got {order!r}.")


def as_columns(columns: OrderBy) -> list[Column]:
    """Parse a list of columns, which is written as an order is."""
    return [each.column for each in as_orders(columns)]


def _filter(where: Any) -> Filter:
    if isinstance(where, str):
        return parse_filter(where)
    if isinstance(where, Filter):
        return where
    raise QueryError(
        f"{where!r:.60} is not a filter. Write a string such as 'eval_acc > 0.98', or import the"
        " column from tfruns_py.columns."
    )


def _count(option: str, value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise QueryError(f"{option} must be a whole number, 0 or more, not {value!r}.")
    return min(operator.index(value), 2**31 - 1)
