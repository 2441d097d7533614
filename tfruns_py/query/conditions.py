"""Checks a filter's conditions against the store, and interprets the values in them.

A date means the whole day, and a short id or commit means the full one. A value that no run could
have is an error, since under `not` it would match every run. A value of the wrong type gets a
warning.
"""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any

from tfruns_py.display import counted
from tfruns_py.errors import ColumnError, QueryError, listed, suggestion
from tfruns_py.query import expressions as ex
from tfruns_py.query.arguments import Query
from tfruns_py.query.names import SHORTEST_ENDING, Known, id_ending_in, resolve
from tfruns_py.query.parser import spell
from tfruns_py.query.sql import COMPARISONS, Compiler
from tfruns_py.rundir import (
    BOOLEAN,
    LIST,
    MISSING,
    NUMBER,
    STATUSES,
    TEXT,
    TIME,
    TIME_COLUMNS,
    cell,
)

_KINDS = {NUMBER: "a number", TIME: "a time", BOOLEAN: "a boolean", TEXT: "text", LIST: "a list"}
_SHORT_ID = re.compile(rf"(?!\d{{4}}-\d\d-\d\dT)[a-zA-Z\d-]{{{SHORTEST_ENDING},39}}")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d{1,9}(?:\.\d+)?) ?(s|m|h|d)(?:ec|econd|in|inute|r|our|ay)?s? ?"


class Checker:
    """Resolves queries against one folder of a store, and gathers the warnings about them."""

    def __init__(self, index: Compiler) -> None:
        self._index = index
        self._defined: Sequence[ex.Column] = ()
        #: The warnings about the queries so far, without duplicates.
        self.warnings: list[str] = []

    def query(self, query: Query, defined: Sequence[ex.Column]) -> Query:
        """Resolve a query's columns and values. It may use the names given in `defined`."""
        self._defined = defined
        return replace(
            query,
            where=ex.rebuilt(query.where, partial(self._leaf, _kinds_asked_for(query.where))),
            order=[replace(order, column=self.column(order.column)) for order in query.order],
            per=list(map(self.column, query.per)),
        )

    def column(self, column: ex.Column) -> ex.Column:
        found = resolve(column, self._index.columns, self._defined)
        self._warn(_operand_warnings(self._index, found))
        return found

    def _warn(self, warnings: Iterable[str]) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def _leaf(self, asked_for: dict[str, set[int]], leaf: ex.Filter, negated: bool) -> ex.Filter:
        if isinstance(leaf, ex.Column):
            column = self.column(leaf)
            if (kinds := self._index.kinds(column)) and BOOLEAN not in kinds:
                raise QueryError(
                    f"{leaf} is not true or false, so it is not a filter. Compare it with a value,"
                    f" or write '{leaf} is not None'."
                )
            return column
        assert isinstance(leaf, ex.Compare | ex.IsIn | ex.Contains | ex.IsNa)
        column = self.column(leaf.column)
        match leaf:
            case ex.IsNa():
                return ex.IsNa(column)
            case ex.Compare(_, sign, ex.Column() as other):
                return ex.Compare(column, sign, self._other_column(column, other))
            case ex.Compare(_, sign, value):
                meant = self._interpreted(column, [value], sign)
                found = _compared(column, sign, meant[0])
            case ex.IsIn(_, values):
                meant = self._interpreted(column, values, "==")
                days = [_compared(column, "==", day) for day in meant if type(day) is date]
                others = ex.IsIn(column, tuple(v for v in meant if type(v) is not date))
                found = ex.any_of([others, *days])
            case ex.Contains(_, item):
                meant = [str(item) if type(item) is date else item]
                if _name(column) == "prop_read_from":
                    meant = [self._full_id(column, item, of_items=True)]
                found = ex.Contains(column, meant[0])
        kinds = asked_for[leaf.column.text]
        self._warn(_value_warnings(self._index, leaf, column, meant, negated, kinds))
        return found

    def _other_column(self, column: ex.Column, other: ex.Column) -> ex.Column:
        quote_it = f"If {other.name} is meant as text, put it in quotes."
        try:
            found = self.column(other)
        except ColumnError as error:
            raise ColumnError(f"{error} {quote_it}") from None
        if (_name(column), _name(found)) == ("status", "completed"):
            raise QueryError(f"Cannot compare the columns status and completed. {quote_it}")
        left, right = self._index.kinds(column), self._index.kinds(found)
        if left and right and not left & right:
            clash = f"{column.name} is {_in_words(left)}, but {found.name} is {_in_words(right)}."
            self._warn([clash])
        return found

    def _interpreted(self, column: ex.Column, values: Sequence[Any], sign: str) -> list[Any]:
        name = _name(column)
        for value in values:
            if name == "status" and value not in STATUSES:
                raise QueryError(f"No status {value!r}. {suggestion(str(value), STATUSES)}")
            if name == "tags" and isinstance(value, str):
                raise QueryError(
                    f"tags is a list. Write {value!r} in tags, or tags.contains({value!r})."
                )
        if name in TIME_COLUMNS:
            return list(map(_time, values))
        if name == "id" and sign == "==":
            return self._ids(values)
        if name in ("sweep", "prop_parent", "git_commit") and sign == "==":
            values = [self._full_id(column, value) for value in values]
        return [str(value) if type(value) is date else value for value in values]

    def _full_id(self, column: ex.Column, short: Any, of_items: bool = False) -> Any:
        """Expand the end of an id, or the start of a commit. Return `short` if nothing matches."""
        if not (isinstance(short, str) and _SHORT_ID.fullmatch(short)):
            return short
        if _name(column) != "git_commit":
            ids = self._index.texts_like(column, f"%{short}", of_items)
            return id_ending_in(short, ids) or short
        if len(fits := self._index.texts_like(column, f"{short}%", of_items)) > 1:
            raise QueryError(f"Several commits begin with {short!r}: {listed(fits)}.")
        return fits[0] if fits else short

    def _ids(self, values: Sequence[Any]) -> list[Any]:
        """Expand each short id to the full id. An id that begins with its date is full already."""
        short = {v for v in values if isinstance(v, str) and not re.match(r"\d{4}-\d\d-\d\dT", v)}
        by_ending = defaultdict(list)
        for run_id in self._index.ids(short) if short else ():
            by_ending[run_id[-SHORTEST_ENDING:]].append(run_id)
        whole = {text: id_ending_in(text, by_ending[text[-SHORTEST_ENDING:]]) for text in short}
        return [whole.get(v) or v if isinstance(v, str) else v for v in values]


def _name(column: ex.Column) -> str:
    return column.spellings[0] if isinstance(column, Known) else ""


def _time(value: Any) -> date:
    """Parse a date or a datetime. A datetime with no time zone is local."""
    try:
        parse = (date if len(str(value)) <= len("2026-01-31") else datetime).fromisoformat
        found: date = value if isinstance(value, date) else parse(value)
        for moment in [found] if isinstance(found, datetime) else _bounds(found):
            moment.timestamp()  # raises near year 1 and year 9999
    except (ValueError, TypeError, OverflowError, OSError):
        raise QueryError(
            f"{value!r} is not a date. Write it year first and in quotes, as in"
            " '2026-01-31' or '2026-01-31 14:30'."
        ) from None
    return found


def _bounds(day: date) -> list[datetime]:
    return [datetime.combine(each, time()) for each in (day, day + timedelta(days=1))]


def _compared(column: ex.Column, sign: str, value: Any) -> ex.Filter:
    """Build a comparison. A date is compared as the whole day."""
    if type(value) is not date:
        return ex.Compare(column, sign, value)
    start, end = _bounds(value)
    within = {"<": column < start, "<=": column < end, ">": column >= end, ">=": column >= start}
    return within[sign] if sign in within else within[">="] & within["<="]


def _operand_warnings(index: Compiler, column: Any) -> Iterator[str]:
    """Yield a warning for each operand of arithmetic that is not a number."""
    for operand in column.operands if isinstance(column, ex.Formula) else ():
        yield from _operand_warnings(index, operand)
        if not isinstance(operand, Known) or column.function in ex.OF_CURVES:
            continue
        if (kinds := index.kinds(operand)) and NUMBER not in kinds:
            yield f"{operand.name} is {_in_words(kinds)}, so {column.name} has no value."
        elif TEXT in kinds and (texts := _convertible(index.texts(operand), {NUMBER})):
            count = sum(texts.values())
            yield f"{operand.name} is text in {counted(count, 'run')}, which {column.name} skips."


def _kinds_asked_for(where: ex.Filter) -> dict[str, set[int]]:
    """Return the kinds of value that a filter compares each column with, by the column's text."""
    kinds: dict[str, set[int]] = defaultdict(set)
    for leaf in ex.conditions(where):
        match leaf:
            case ex.IsIn(column, values):
                kinds[column.text].update(map(_kind, values))
            case ex.Compare(column, _, value) | ex.Contains(column, value):
                kinds[column.text].update(() if isinstance(value, ex.Column) else [_kind(value)])
    return kinds


def _value_warnings(
    index: Compiler,
    leaf: ex.Compare | ex.IsIn | ex.Contains,
    column: ex.Column,
    values: Sequence[Any],
    negated: bool,
    asked_for: set[int],
) -> Iterator[str]:
    """Yield warnings if a condition's values have the wrong type, with a condition that works.

    `leaf` is the condition as written, and `column` is its resolved column. `asked_for` has the
    kinds of value that any condition of the filter compares this column with.
    """
    own, kinds, of_items = set(map(_kind, values)), index.kinds(column), False
    name = leaf.column.text
    if own == {MISSING} and not isinstance(leaf, ex.Contains):
        works = leaf.column.notna() if negated else leaf.column.isna()
        yield f"NaN and None match no comparison. Write {spell(works)}"
    if isinstance(leaf, ex.Contains):
        if TEXT in kinds & own:
            return
        if kinds and not kinds & {TEXT, LIST}:
            yield f"{name} is {_in_words(kinds)}, so nothing is in it. Compare it with == or <."
        of_items = LIST in kinds
        kinds = index.kinds(column, of_items) if of_items else kinds & {TEXT}
    own -= {MISSING}
    if not own or not kinds or (own & kinds and kinds <= own | asked_for):
        return
    sign = leaf.operator if isinstance(leaf, ex.Compare) else "=="
    texts = _convertible(index.texts(column, of_items), own) if TEXT in kinds - own else {}
    is_never = not own & kinds
    converted = [new for old in values for kind in kinds - {TEXT} for new in _converted(kind, old)]
    fixes = _conditions(leaf, sign, converted)
    # Matching texts are listed one by one: "1e-3" is 0.001 too, and texts do not sort as numbers.
    read = ((text, new) for text in texts for kind in own for new in _converted(kind, text))
    passing = [
        text
        for text, new in read
        if any(_kind(value) == _kind(new) and COMPARISONS[sign](new, value) for value in values)
    ]
    if is_never and TEXT in kinds and sign == "==":
        passing = passing or list(map(str, values))
    fixes += _conditions(leaf, "==", passing)
    if kinds == {LIST} and is_never and sign == "==" and not of_items:
        fixes = [leaf.column.contains(value) for value in values[:1]]
    if not (is_never or fixes or texts):
        return
    others = _in_words(kinds - own or kinds)
    subject = f"A member of {name}" if of_items else name
    runs = counted(sum(texts.values()), "run") if texts else "some runs"
    said = f"{subject} is {others}{'' if is_never else f' in {runs}'}, and not {_in_words(own)}."
    works = ex.any_of(fixes if is_never else [leaf, *fixes])
    yield f"{said} Write {spell(~works if negated else works)}" if fixes else said


def _conditions(
    leaf: ex.Compare | ex.IsIn | ex.Contains, sign: str, values: list[Any]
) -> list[ex.Filter]:
    """Return conditions of the same form as `leaf`, but with these values."""
    if isinstance(leaf, ex.Contains):
        return list(map(leaf.column.contains, values))
    if len(values) > 1 and sign == "==":
        return [leaf.column.isin(values)]
    return [ex.compare(leaf.column, sign, value) for value in values]


def _convertible(texts: dict[str, int], kinds: set[int]) -> dict[str, int]:
    return {text: n for text, n in texts.items() if any(_converted(kind, text) for kind in kinds)}


def _converted(kind: int, value: Any) -> list[Any]:
    """Convert a value of another kind to a number or a boolean. Return [result], or []."""
    text = str(value).strip().lower()
    if kind == _kind(value) or kind not in (NUMBER, BOOLEAN):
        return []
    if kind == BOOLEAN:
        return [text in ("true", "1")] if text in ("true", "false", "1", "0") else []
    if isinstance(value, bool):
        return [int(value)]
    if re.fullmatch(f"({_SPAN}){{1,4}}", str(value)):
        text = str(sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_SPAN, text)))
    with contextlib.suppress(ValueError):
        if not math.isnan(number := float(text)):
            return [int(number) if number.is_integer() and abs(number) < 2**53 else number]
    return []


def _kind(value: Any) -> int:
    return TIME if isinstance(value, date) else cell(value).kind


def _in_words(kinds: set[int]) -> str:
    return " or ".join(_KINDS[kind] for kind in sorted(kinds))
