"""Checks a filter's conditions against the store, and says what the values in them mean.

A day means the whole day, and the end of an id means the id. A value that no run could have is
refused, since under `not` it would match all. One of the wrong type gets a warning.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from tfruns_py.errors import ColumnError, QueryError, suggestion
from tfruns_py.query import mismatches
from tfruns_py.query.language import expressions as ex
from tfruns_py.query.language.names import SHORTEST_ENDING, id_ending_in
from tfruns_py.query.language.resolving import Known, resolve
from tfruns_py.rundir import BOOLEAN, STATUSES, TIME_COLUMNS

if TYPE_CHECKING:
    from tfruns_py.query.index_reader import IndexReader


class Conditions:
    """Resolves one query's filter and columns, and adds its warnings to the reader's."""

    def __init__(self, index: "IndexReader", defined: Sequence[ex.Column]) -> None:
        self._index, self._defined = index, defined

    def column(self, column: ex.Column) -> ex.Column:
        found = resolve(column, self._index.columns, self._defined)
        self._index.note(mismatches.in_operands(self._index, found))
        return found

    def resolved(self, where: ex.Filter) -> ex.Filter:
        return ex.rebuilt(where, partial(self._leaf, mismatches.kinds_asked_for(where)))

    def _leaf(self, asked_for: dict[str, set[int]], leaf: ex.Filter, negated: bool) -> ex.Filter:
        if isinstance(leaf, ex.Column):
            column = self.column(leaf)
            if (kinds := self._index.kinds(column)) and BOOLEAN not in kinds:
                raise QueryError(
                    f"{leaf} is not true or false, so it is no filter. Compare it with something,"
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
                meant = self._meant(column, [value], sign)
                found = _compared(column, sign, meant[0])
            case ex.IsIn(_, values):
                meant = self._meant(column, values, "==")
                days = [_compared(column, "==", day) for day in meant if type(day) is date]
                others = ex.IsIn(column, tuple(v for v in meant if type(v) is not date))
                found = ex.any_of([others, *days])
            case ex.Contains(_, item):
                meant = [str(item) if type(item) is date else item]
                found = ex.Contains(column, meant[0])
        kinds = asked_for[leaf.column.text]
        self._index.note(mismatches.with_values(self._index, leaf, column, meant, negated, kinds))
        return found

    def _other_column(self, column: ex.Column, other: ex.Column) -> ex.Column:
        quote_it = f"If {other.name} is meant as text, put it in quotes."
        try:
            found = self.column(other)
        except ColumnError as error:
            raise ColumnError(f"{error} {quote_it}") from None
        if (_name(column), _name(found)) == ("status", "completed"):
            raise QueryError(f"Cannot compare the columns status and completed. {quote_it}")
        self._index.note(mismatches.between(self._index, column, found))
        return found

    def _meant(self, column: ex.Column, values: Sequence[Any], sign: str) -> list[Any]:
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
        return [str(value) if type(value) is date else value for value in values]

    def _ids(self, values: Sequence[Any]) -> list[Any]:
        """An id that begins with its date is whole already."""
        short = {v for v in values if isinstance(v, str) and not re.match(r"\d{4}-\d\d-\d\dT", v)}
        by_ending = defaultdict(list)
        for run_id in self._index.ids(short) if short else ():
            by_ending[run_id[-SHORTEST_ENDING:]].append(run_id)
        whole = {text: id_ending_in(text, by_ending[text[-SHORTEST_ENDING:]]) for text in short}
        return [whole.get(v) or v if isinstance(v, str) else v for v in values]


def _name(column: ex.Column) -> str:
    return column.spellings[0] if isinstance(column, Known) else ""


def _time(value: Any) -> date:
    """A day, or a moment. One with no zone is local."""
    try:
        parse = (date if len(str(value)) <= len("2026-01-31") else datetime).fromisoformat
        found: date = value if isinstance(value, date) else parse(value)
        for moment in [found] if isinstance(found, datetime) else _bounds(found):
            moment.timestamp()  # which fails at the ends of the calendar
    except (ValueError, TypeError, OverflowError, OSError):
        raise QueryError(
            f"{value!r} is not a date. Write it year first and in quotes, as in"
            " '2026-01-31' or '2026-01-31 14:30'."
        ) from None
    return found


def _bounds(day: date) -> list[datetime]:
    return [datetime.combine(each, time()) for each in (day, day + timedelta(days=1))]


def _compared(column: ex.Column, sign: str, value: Any) -> ex.Filter:
    if type(value) is not date:
        return ex.Compare(column, sign, value)
    start, end = _bounds(value)
    within = {"<": column < start, "<=": column < end, ">": column >= end, ">=": column >= start}
    return within[sign] if sign in within else within[">="] & within["<="]
