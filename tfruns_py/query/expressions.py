"""The expression tree of filters and columns. Column objects and query strings both build it."""

import math
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any, NoReturn

from tfruns_py.common import plain
from tfruns_py.errors import QueryError
from tfruns_py.rundir import NUMBER, cell

MAX_FILTER_NESTING = 20
MAX_CONDITIONS = 500
MAX_VALUES = 10_000
MAX_OPERATIONS = 50

KEYWORDS = ("and", "or", "not", "in", "is")
CONSTANTS = {"true": True, "false": False, "none": None, "null": None, "nan": math.nan}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
}
#: The functions that must read a curve's points. `min` and `max` are in the index already.
OF_CURVES = ("at", "argmin", "argmax", "mean")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "negative": 3}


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


def _operator(sign: str) -> tuple[Callable[["Column", "Column | float"], "Column"], ...]:
    """Return the methods for `column + other` and `other + column`."""
    return lambda a, b: formula(sign, a, b), lambda a, b: formula(sign, b, a)


@dataclass(frozen=True, eq=False, repr=False)
class Column(Filter):
    """A column of the runs table, or one computed from those. A boolean one is a filter as it is.

    Example:
        ls_runs(val_loss - loss > 0.1, order=test_acc.at(val_loss.min()))
    """

    name: str
    #: `value`, or the `min` or `max` of a curve.
    statistic: str = "value"

    __array_ufunc__ = None  # makes NumPy leave `np.float32(1) < column` to this class

    def __repr__(self) -> str:
        return self.name if self.statistic == "value" else f"{self.statistic}({self.name})"

    @property
    def text(self) -> str:
        """The column as it is written in a query string."""
        is_reserved = self.name.lower() in (*KEYWORDS, *CONSTANTS, "inf")
        is_word = re.fullmatch(r"[^\W\d][\w.]*", marks_as_letters(self.name)) and not is_reserved
        word = self.name if is_word else f"`{self.name.replace('`', '``')}`"
        return word if self.statistic == "value" else f"{self.statistic}({word})"

    __add__, __radd__ = _operator("+")
    __sub__, __rsub__ = _operator("-")
    __mul__, __rmul__ = _operator("*")
    __truediv__, __rtruediv__ = _operator("/")

    def __neg__(self) -> "Column":
        return formula("negative", self)

    def __abs__(self) -> "Column":
        return formula("abs", self)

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
        return bool(self)  # raises, with advice on what to write instead of `in`

    def between(self, low: object, high: object) -> Filter:
        """Test for `low <= value <= high`."""
        return (self >= low) & (self <= high)

    def isin(self, values: Iterable[object]) -> Filter:
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise QueryError(f"'in' needs a list, not {values!r}. Write [{values!r}].")
        literals = [_literal(value) for value in values]
        among = IsIn(self, tuple(value for value in literals if value is not None))
        return among | self.isna() if len(among.values) < len(literals) else among

    def contains(self, item: object) -> Filter:
        """Test whether a list such as `tags` has this item, or a text has this substring."""
        return Contains(self, _literal(item))

    def isna(self) -> Filter:
        """Test whether the value is missing, None or NaN."""
        return IsNa(self)

    def notna(self) -> Filter:
        return ~self.isna()

    def min(self) -> "Column":
        """The least value of the curve so far."""
        return replace(_curve("min", self), statistic="min")

    def max(self) -> "Column":
        """The greatest value of the curve so far."""
        return replace(_curve("max", self), statistic="max")

    def argmin(self) -> "Column":
        """The step of the curve's least value. In a tie, the first such step."""
        return _of_curve("argmin", self)

    def argmax(self) -> "Column":
        """The step of the curve's greatest value. In a tie, the first such step."""
        return _of_curve("argmax", self)

    def at(self, step: "Column | float") -> "Column":
        """The curve's last value at or before a step, or at the step of another's `min` or `max`.

        If `step` is a number and the curve has not reached it, the value is missing.
        """
        if isinstance(step, Formula) and step.function in ("argmin", "argmax"):
            step = replace(step.operands[0], statistic=step.function.removeprefix("arg"))
        step = step if isinstance(step, Column) else plain(step)
        if not (step.statistic != "value" if isinstance(step, Column) else _is_number(step)):
            raise QueryError(
                f"{step!r:.60} is not a step. Write at({self.text}, 1000), or"
                f" at({self.text}, min(val_loss)) for the step where that curve was least."
            )
        return _of_curve("at", self, step)

    def mean(self, last: int | None = None) -> "Column":
        """The mean of the curve's `last` points, or of all its points."""
        if (last := plain(last)) is None:
            return _of_curve("mean", self)
        if type(last) is not int or last < 1:
            raise QueryError(f"last must be a whole number, 1 or more, not {last!r:.60}.")
        return _of_curve("mean", self, last, keyword="last=")

    def named(self, name: str) -> "Column":
        """Give the column a new name, which the query's filter and order may use too."""
        if not isinstance(name, str) or name in ("", "id", "run_dir"):
            raise QueryError(f"A computed column cannot be called {name!r}.")
        return Named(name, inner=self.inner if isinstance(self, Named) else self)

    def asc(self) -> "Order":
        return Order(self, decreasing=False)

    def desc(self) -> "Order":
        return Order(self, decreasing=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Formula(Column):
    """A function of columns and numbers. Its `name` is the formula as text."""

    function: str  # one of ARITHMETIC or OF_CURVES
    operands: tuple[Any, ...]

    @property
    def text(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Named(Column):
    inner: Column

    @property
    def text(self) -> str:
        return self.inner.text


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
    decreasing: bool | None = None  # None uses the query's `decreasing`


def col(name: str) -> Column:
    """Return the column with this `name`. Use it for names that are not Python identifiers.

    Example:
        ls_runs(col("Loss/train") < 0.1)
    """
    if not isinstance(name, str):
        raise QueryError(f"A column's name is text, not {name!r}.")
    return Column(name)


def formula(function: str, *given: Any) -> Column:
    """Build arithmetic on columns and numbers. Its text has only the parentheses it needs."""
    operands = tuple(map(_operand, given))
    rank = _PRECEDENCE.get(function, 0)
    # The right operand is enclosed at equal rank too, since floats are not associative.
    *left, right = operands
    words = [*(_operand_text(each, rank) for each in left), _operand_text(right, rank + 1)]
    text = {"abs": "abs({})", "negative": "-{}"}.get(function, f"{{}} {function} {{}}")
    made = Formula(text.format(*words), function=function, operands=operands)
    if operations(made) > MAX_OPERATIONS:
        raise QueryError(
            f"An expression has more than {MAX_OPERATIONS} operations. Use the DataFrame instead."
        )
    return made


def calculate(function: str, *operands: Any) -> float | None:
    """Do arithmetic in floats. Return None if an operand or the result is not a number."""
    cells = [cell(operand) for operand in operands]
    if any(each.kind != NUMBER for each in cells) or (function == "/" and not cells[1].number):
        return None
    result: float = ARITHMETIC[function](*(each.number for each in cells))
    return None if math.isnan(result) else result


def operations(column: Any) -> int:
    return 1 + sum(map(operations, column.operands)) if isinstance(column, Formula) else 0


def of_curves_in(column: Any) -> Iterator[Formula]:
    """Yield the parts of a column that must read a curve's points."""
    if isinstance(column, Formula) and column.function in OF_CURVES:
        yield column
    elif isinstance(column, Formula):
        for operand in column.operands:
            yield from of_curves_in(operand)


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
    """Yield the single conditions of a filter, which are the leaves of its tree."""
    if depth > MAX_FILTER_NESTING:
        raise QueryError(f"The filter is nested more than {MAX_FILTER_NESTING} deep.")
    if isinstance(node, AllOf | AnyOf):
        for part in node.parts:
            yield from conditions(part, depth + 1)
    elif isinstance(node, Not):
        yield from conditions(node.inner, depth)
    else:
        yield node


def rebuilt(
    node: Filter, change: Callable[[Filter, bool], Filter], negated: bool = False
) -> Filter:
    """Return the tree with each leaf replaced by `change(leaf, is_negated)`."""
    if isinstance(node, AllOf | AnyOf):
        return type(node)(tuple(rebuilt(part, change, negated) for part in node.parts))
    if isinstance(node, Not):
        return ~rebuilt(node.inner, change, not negated)
    return change(node, negated)


def columns_in(node: Filter) -> Iterator[Column]:
    for leaf in conditions(node):
        parts = [leaf] if isinstance(leaf, Column) else vars(leaf).values()
        yield from (part for part in parts if isinstance(part, Column))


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


def _literal(value: Any) -> Any:
    if isinstance(value, Filter):
        raise QueryError("Put each comparison in parentheses: (a > 1) & (b < 2).")
    if type(value).__name__ == "datetime64":  # `item()` gives an integer for nanoseconds
        value = (value.astype("datetime64[us]") if type(value.item()) is int else value).item()
    if hasattr(value, "to_pydatetime"):  # pandas would take a naive time for UTC
        value = value.to_pydatetime(warn=False) if value == value else math.nan
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value if isinstance(value, date) else plain(value)


def _is_number(value: object) -> bool:
    return type(value) in (int, float) and value == value


def _operand(given: Any) -> Any:
    if isinstance(given, Column):
        return given.inner if isinstance(given, Named) else given
    if type(value := _literal(given)) not in (int, float):
        raise QueryError(f"Arithmetic works on numbers and columns, and not on {given!r:.60}.")
    return value


def _operand_text(operand: Any, rank: int) -> str:
    if not isinstance(operand, Column):
        return repr(operand)
    is_looser = isinstance(operand, Formula) and _PRECEDENCE.get(operand.function, rank) < rank
    return f"({operand.text})" if is_looser else operand.text


def _curve(function: str, column: Column) -> Column:
    if isinstance(column, Formula | Named) or column.statistic != "value":
        raise QueryError(f"{function} takes the name of a curve, and not {column.text}.")
    return column


def _of_curve(function: str, curve: Column, *more: Any, keyword: str = "") -> Column:
    words = [_curve(function, curve).text, *(keyword + _operand_text(each, 0) for each in more)]
    return Formula(f"{function}({', '.join(words)})", function=function, operands=(curve, *more))


def _needs_parentheses(value: object) -> QueryError:
    return QueryError(
        f"{value!r} is not a filter. Put each comparison in parentheses: (a > 1) & (b < 2)."
    )


def marks_as_letters(text: str) -> str:
    """Replace each combining mark and joiner with a letter, keeping the text's length.

    For `re`, these characters end a word. But Thai, Hindi and Persian use them inside words.
    """
    if text.isascii():
        return text
    return "".join("ª" if _is_mark(character) else character for character in text)


def words_in(text: str, pattern: str) -> list[str]:
    """Like `re.findall`, but a combining mark counts as a letter."""
    return [text[slice(*found.span())] for found in re.finditer(pattern, marks_as_letters(text))]


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M" or character in "\u200c\u200d"
