"""Says what a column or an expression means, given the names that a store or a run has."""

import contextlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from tfruns_py.errors import ColumnError, QueryError
from tfruns_py.query.language.expressions import OF_CURVES, Column, Formula, Named
from tfruns_py.query.language.names import marks_as_letters, resolve_name
from tfruns_py.query.language.parser import JOINED, Joined, Written, parse_column
from tfruns_py.query.table import in_table_order
from tfruns_py.rundir import RESULT_PREFIXES


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Known(Column):
    """A column that runs have. A run's value is that of the first spelling which it has."""

    spellings: tuple[str, ...]


def resolve(column: Column, names: Collection[str], defined: Sequence[Column] = ()) -> Column:
    """`column` as a `Known` one or a `Formula` of those, with its heading as its name.

    A name that fits none of `names` may be one that a column in `defined` has been given.
    """
    match column:
        case Known():
            return column
        case Named(name, inner=inner):
            return replace(resolve(inner, names), name=name)
        case Written():
            return _name_or_expression(column, names, defined)
        case Formula(function=function, operands=operands):
            found = [resolve(o, names, defined) if isinstance(o, Column) else o for o in operands]
            for curve in (o for o in found if function in OF_CURVES and isinstance(o, Column)):
                _check_metric(curve, function)
            return replace(column, operands=tuple(found))
        case Joined(name, whole=whole):
            advice = f"Put a name like {whole:.200} in backticks, and spaces around a - or a /."
            if _fits(whole, names):
                raise QueryError(f"{whole:.200} could be a column, or arithmetic. {advice}")
            try:
                return resolve(Column(name), names, defined)
            except ColumnError as error:
                raise ColumnError(f"{error} {advice}") from None
    try:
        spellings = tuple(resolve_name(column.name, names))
    except ColumnError:
        if column.part != "value" or (given := _definition(column.name, defined)) is None:
            raise
        return resolve(given, names)
    known = Known(repr(Column(spellings[0], column.part)), column.part, spellings=spellings)
    if column.part != "value":
        _check_metric(known, column.part)
    return known


def resolve_all(columns: Sequence[Column], names: Collection[str]) -> list[Column]:
    """A table's columns resolved, each once, with patterns like `flag_*` spelled out."""
    wanted: dict[str, Column] = {}
    for column in columns:
        is_pattern = "*" in column.name and not isinstance(column, Formula | Named)
        matches = [name for name in names if fnmatchcase(name, column.name)] if is_pattern else []
        for each in [Column(name, column.part) for name in in_table_order(matches)] or [column]:
            found = resolve(each, names, columns)
            if meaning(wanted.setdefault(found.name, found)) != meaning(found):
                raise QueryError(f"Two of the columns are called {found.name!r}.")
    return list(wanted.values())


def meaning(resolved: Any) -> str:
    """A text that is the same for resolved columns that have the same values."""
    if isinstance(resolved, Formula):
        return f"{resolved.function}({', '.join(map(meaning, resolved.operands))})"
    return ascii((resolved.part, resolved.spellings) if isinstance(resolved, Known) else resolved)


def is_exact(name: str, names: Collection[str]) -> bool:
    return any(prefix + name in names for prefix in ("", "flag_", "metric_", "prop_"))


def _name_or_expression(
    column: Written, names: Collection[str], defined: Sequence[Column]
) -> Column:
    """A name comes first. But names may differ in punctuation, and `-loss` is not `loss`."""
    name = Column(column.name, column.part)
    is_joined = JOINED.fullmatch(marks_as_letters(column.name))
    if is_exact(name.name, names) or (is_joined and _fits(name.name, names)):
        return resolve(name, names)
    try:
        expression = parse_column(column.source)
        found = resolve(expression, names, defined)
    except QueryError as error:
        if not re.search(r"[(=+*]| [-/] ", column.source) or _fits(name.name, names):
            return resolve(name, names, defined)
        raise ColumnError(
            f"{column.source!r:.60} is no column, nor an expression. {error}"
        ) from None
    return replace(found, name=column.source) if isinstance(expression, Formula) else found


def _definition(name: str, defined: Sequence[Column]) -> Column | None:
    for column in defined:
        with contextlib.suppress(QueryError):
            found = parse_column(column.source) if isinstance(column, Written) else column
            if isinstance(found, Named) and found.name == name:
                return found
    return None


def _fits(name: str, names: Collection[str]) -> bool:
    with contextlib.suppress(ColumnError):
        return bool(resolve_name(name, names))
    return False


def _check_metric(column: Column, function: str) -> None:
    name = column.spellings[0] if isinstance(column, Known) else column.name
    if not (isinstance(column, Known) and name.startswith(RESULT_PREFIXES)):
        raise QueryError(f"Only a metric has a curve for {function}, and {name!r} is not one.")
