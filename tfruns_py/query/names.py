"""Resolves the names that users write to the columns that runs have, and short ids to runs."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from tfruns_py.errors import ColumnError, QueryError, listed
from tfruns_py.query.expressions import (
    OF_CURVES,
    Column,
    Formula,
    Named,
    marks_as_letters,
    words_in,
)
from tfruns_py.query.parser import JOINED, Joined, Written, parse_column
from tfruns_py.query.table import in_table_order
from tfruns_py.rundir import RESULT_PREFIXES

#: A short id must have at least this many of the id's last characters.
SHORTEST_ENDING = 4
_ACCURACY = re.compile(r"(?<![a-z])(acc)uracy(?![a-z])", re.IGNORECASE)
_PREFIX = re.compile(r"^(eval|flag|metric|prop)_")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Known(Column):
    """A column that exists in the runs. Each run uses the first of `spellings` that it has."""

    spellings: tuple[str, ...]


def resolve(column: Column, names: Collection[str], defined: Sequence[Column] = ()) -> Column:
    """Resolve `column` to a `Known` column, or a `Formula` of those. Its `name` is its heading.

    A name that matches none of `names` may be one that was given to a column in `defined`.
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
            if _is_column_name(whole, names):
                raise QueryError(f"{whole:.200} could be a column, or arithmetic. {advice}")
            try:
                return resolve(Column(name), names, defined)
            except ColumnError as error:
                raise ColumnError(f"{error} {advice}") from None
    try:
        spellings = tuple(resolve_name(column.name, names))
    except ColumnError:
        if column.statistic != "value" or (given := _definition(column.name, defined)) is None:
            raise
        return resolve(given, names)
    heading = repr(Column(spellings[0], column.statistic))
    known = Known(heading, column.statistic, spellings=spellings)
    if column.statistic != "value":
        _check_metric(known, column.statistic)
    return known


def resolve_all(columns: Sequence[Column], names: Collection[str]) -> list[Column]:
    """Resolve a table's columns, without duplicates. Patterns like `flag_*` are expanded."""
    wanted: dict[str, Column] = {}
    for column in columns:
        is_pattern = "*" in column.name and not isinstance(column, Formula | Named)
        matches = [name for name in names if fnmatchcase(name, column.name)] if is_pattern else []
        expanded = [Column(name, column.statistic) for name in in_table_order(matches)]
        for each in expanded or [column]:
            found = resolve(each, names, columns)
            if canonical_text(wanted.setdefault(found.name, found)) != canonical_text(found):
                raise QueryError(f"Two of the columns are called {found.name!r}.")
    return list(wanted.values())


def canonical_text(resolved: Any) -> str:
    """Return a text that is equal for resolved columns with the same values. It is a cache key."""
    if isinstance(resolved, Formula):
        return f"{resolved.function}({', '.join(map(canonical_text, resolved.operands))})"
    if isinstance(resolved, Known):
        return ascii((resolved.statistic, resolved.spellings))
    return ascii(resolved)


def is_exact(name: str, names: Collection[str]) -> bool:
    return any(prefix + name in names for prefix in ("", "flag_", "metric_", "prop_"))


def _name_or_expression(
    column: Written, names: Collection[str], defined: Sequence[Column]
) -> Column:
    """Resolve a text as a column's name if possible, or else as an expression.

    Loose matching ignores punctuation, so it must not come first: `-loss` is not `loss`.
    """
    name = Column(column.name, column.statistic)
    is_joined = JOINED.fullmatch(marks_as_letters(column.name))
    if is_exact(name.name, names) or (is_joined and _is_column_name(name.name, names)):
        return resolve(name, names)
    try:
        expression = parse_column(column.source)
        found = resolve(expression, names, defined)
    except QueryError as error:
        if not re.search(r"[(=+*]| [-/] ", column.source) or _is_column_name(name.name, names):
            return resolve(name, names, defined)
        if re.fullmatch(r"\*[\w./*-]*|[\w./*-]*[_./]\*[\w./*-]*|[\w./*-]*\*", column.source):
            raise ColumnError(
                f"No column fits {column.source!r:.60}. {_nearest(column.source, names)}"
            ) from None
        raise ColumnError(
            f"{column.source!r:.60} is neither a column nor an expression. {error}"
        ) from None
    return replace(found, name=column.source) if isinstance(expression, Formula) else found


def _definition(name: str, defined: Sequence[Column]) -> Column | None:
    for column in defined:
        with contextlib.suppress(QueryError):
            found = parse_column(column.source) if isinstance(column, Written) else column
            if isinstance(found, Named) and found.name == name:
                return found
    return None


def _is_column_name(name: str, names: Collection[str]) -> bool:
    with contextlib.suppress(ColumnError):
        return bool(resolve_name(name, names))
    return False


def _check_metric(column: Column, function: str) -> None:
    name = column.spellings[0] if isinstance(column, Known) else column.name
    if not (isinstance(column, Known) and name.startswith(RESULT_PREFIXES)):
        raise QueryError(f"Only a metric has a curve for {function}, and {name!r} is not one.")


def resolve_name(name: str, columns: Collection[str]) -> list[str]:
    """Return each spelling of the column that `name` means, the closest first.

    There are two spellings if some runs use `acc` and others `accuracy`.
    """
    ways: list[tuple[tuple[str, ...], Callable[[str], str]]] = [
        (("",), _acc_shortened),
        (("flag_", "metric_"), _acc_shortened),
        (("",), _loose),
        (("flag_", "metric_"), _loose),
        (("prop_",), _acc_shortened),
        (("prop_",), _loose),
    ]
    known = tuple(columns)
    for prefixes, key in ways:
        by_key = _grouped(known, key)
        fits = [
            column
            for prefix in prefixes
            for column in by_key.get(key(prefix + name), ())
            if column.startswith(prefix)
        ]
        if len({_acc_shortened(column) for column in fits}) > 1:
            raise ColumnError(f"{name!r} fits several columns: {listed(sorted(fits))}. Name one.")
        if fits:
            return sorted(fits, key=lambda column: (not column.endswith(name), column))
    raise ColumnError(f"No column {name!r:.200}. {_nearest(name, columns)}")


def id_ending_in(text: str, ids: Iterable[str]) -> str | None:
    """Return the id that equals `text` or, if `text` is long enough, ends in it. Else None."""
    fits = sorted(run_id for run_id in ids if run_id.endswith(text))
    if text in fits or len(text) < SHORTEST_ENDING:
        return text if text in fits else None
    if len(fits) > 1:
        raise QueryError(f"Several ids end in {text!r}: {listed(fits)}. Give more of one.")
    return fits[0] if fits else None


@lru_cache(maxsize=8)  # a table resolves each of its names among the same columns
def _grouped(columns: tuple[str, ...], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for column in columns:
        groups.setdefault(key(column), []).append(column)
    return groups


@lru_cache(maxsize=4096)
def _acc_shortened(column: str) -> str:
    return _ACCURACY.sub(r"\1", column) if column.lower().startswith(RESULT_PREFIXES) else column


@lru_cache(maxsize=4096)
def _loose(column: str) -> str:
    """Normalize a name: no case or punctuation, and NFKC as for Python's identifiers."""
    words = words_in(unicodedata.normalize("NFKC", column), r"[^\W_]+")
    return _acc_shortened("_".join(words)).replace("_", "").casefold()


def _nearest(name: str, columns: Collection[str]) -> str:
    kinds = RESULT_PREFIXES if name.startswith(RESULT_PREFIXES) else ""  # a flag is not a result
    alike = [column for column in columns if column.startswith(kinds)]
    spellings = {_PREFIX.sub("", column): column for column in alike} | {c: c for c in alike}
    if nested := sorted(c for c in columns if c.endswith((f".{name}", f"/{name}"))):
        return f"Did you mean {listed(nested, 5)}?"
    if close := get_close_matches(name, spellings, n=1):
        return f"Did you mean {spellings[close[0]]!r}?"
    results_first = sorted(
        columns, key=lambda c: (not c.startswith(RESULT_PREFIXES), "_" not in c, c)
    )
    return f"The columns are {listed(results_first)}."
