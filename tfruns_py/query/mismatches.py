"""Warnings for a query that passes runs over because their values are of another type."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from tfruns_py.display import counted
from tfruns_py.query.language import expressions as ex
from tfruns_py.query.language.parser import spell
from tfruns_py.query.language.resolving import Known
from tfruns_py.query.sql import COMPARISONS
from tfruns_py.rundir import BOOLEAN, LIST, MISSING, NUMBER, TEXT, TIME, cell

if TYPE_CHECKING:
    from tfruns_py.query.index_reader import IndexReader

_KINDS = {NUMBER: "a number", TIME: "a time", BOOLEAN: "a boolean", TEXT: "text", LIST: "a list"}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d{1,9}(?:\.\d+)?) ?(s|m|h|d)(?:ec|econd|in|inute|r|our|ay)?s? ?"


def in_operands(index: "IndexReader", column: Any) -> Iterator[str]:
    """For arithmetic on what is no number."""
    for operand in column.operands if isinstance(column, ex.Formula) else ():
        yield from in_operands(index, operand)
        if not isinstance(operand, Known) or column.function in ex.OF_CURVES:
            continue
        if (kinds := index.kinds(operand)) and NUMBER not in kinds:
            yield f"{operand.name} is {_either(kinds)}, so {column.name} has no value."
        elif TEXT in kinds and (count := sum(_lookalikes(index.texts(operand), {NUMBER}).values())):
            yield f"{operand.name} is text in {counted(count, 'run')}, which {column.name} skips."


def between(index: "IndexReader", first: ex.Column, second: ex.Column) -> Iterator[str]:
    """For a comparison of two columns."""
    left, right = index.kinds(first), index.kinds(second)
    if left and right and not left & right:
        yield f"{first.name} is {_either(left)}, but {second.name} is {_either(right)}."


def kinds_asked_for(where: ex.Filter) -> dict[str, set[int]]:
    """The kinds of value that a filter compares each column with, by the column's text."""
    kinds: dict[str, set[int]] = defaultdict(set)
    for leaf in ex.conditions(where):
        match leaf:
            case ex.IsIn(column, values):
                kinds[column.text].update(map(_kind, values))
            case ex.Compare(column, _, value) | ex.Contains(column, value):
                kinds[column.text].update(() if isinstance(value, ex.Column) else [_kind(value)])
    return kinds


def with_values(
    index: "IndexReader",
    leaf: ex.Compare | ex.IsIn | ex.Contains,
    column: ex.Column,
    values: Sequence[Any],
    negated: bool,
    asked_for: set[int],
) -> Iterator[str]:
    """For a condition as it was written, on the `column` that it means. It shows one that works.

    `asked_for` has the kinds of value that any condition of the filter gives for this column.
    """
    own, kinds, part = set(map(_kind, values)), index.kinds(column), None
    name = leaf.column.text
    if own == {MISSING} and not isinstance(leaf, ex.Contains):
        works = leaf.column.notna() if negated else leaf.column.isna()
        yield f"NaN and None match no comparison. Write {spell(works)}"
    if isinstance(leaf, ex.Contains):
        if TEXT in kinds & own:
            return
        if kinds and not kinds & {TEXT, LIST}:
            yield f"{name} is {_either(kinds)}, so nothing is in it. Compare it with == or <."
        part = "item" if LIST in kinds else None
        kinds = index.kinds(column, part) if part else kinds & {TEXT}
    own -= {MISSING}
    if not own or not kinds or (own & kinds and kinds <= own | asked_for):
        return
    sign = leaf.operator if isinstance(leaf, ex.Compare) else "=="
    texts = _lookalikes(index.texts(column, part), own) if TEXT in kinds - own else {}
    is_never = not own & kinds
    twins = [twin for value in values for kind in kinds - {TEXT} for twin in _as(kind, value)]
    fixes = _conditions(leaf, sign, twins)
    # Texts are listed, since "1e-3" is 0.001 too, and they do not sort as numbers do.
    read = ((text, twin) for text in texts for kind in own for twin in _as(kind, text))
    passing = [
        text
        for text, twin in read
        if any(_kind(value) == _kind(twin) and COMPARISONS[sign](twin, value) for value in values)
    ]
    if is_never and TEXT in kinds and sign == "==":
        passing = passing or list(map(str, values))
    fixes += _conditions(leaf, "==", passing)
    if kinds == {LIST} and is_never and sign == "==" and not part:
        fixes = [leaf.column.contains(value) for value in values[:1]]
    if not (is_never or fixes or texts):
        return
    others = _either(kinds - own or kinds)
    subject = f"A member of {name}" if part else name
    runs = counted(sum(texts.values()), "run") if texts else "some runs"
    said = f"{subject} is {others}{'' if is_never else f' in {runs}'}, and not {_either(own)}."
    works = ex.any_of(fixes if is_never else [leaf, *fixes])
    yield f"{said} Write {spell(~works if negated else works)}" if fixes else said


def _conditions(
    leaf: ex.Compare | ex.IsIn | ex.Contains, sign: str, values: list[Any]
) -> list[ex.Filter]:
    """Conditions like `leaf`, for these values."""
    if isinstance(leaf, ex.Contains):
        return list(map(leaf.column.contains, values))
    if len(values) > 1 and sign == "==":
        return [leaf.column.isin(values)]
    return [ex.compare(leaf.column, sign, value) for value in values]


def _lookalikes(texts: dict[str, int], kinds: set[int]) -> dict[str, int]:
    return {text: n for text, n in texts.items() if any(_as(kind, text) for kind in kinds)}


def _as(kind: int, value: Any) -> list[Any]:
    """The number or boolean that a value of another kind reads as, if there is one."""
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


def _either(kinds: set[int]) -> str:
    return " or ".join(_KINDS[kind] for kind in sorted(kinds))
