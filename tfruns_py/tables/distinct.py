"""A column's values as short texts, of which two are alike only where the values are."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any

from tfruns_py.common import plain
from tfruns_py.query import is_numeric
from tfruns_py.rundir import cell
from tfruns_py.tables.text import brief, visible

#: What callers write for a value that is missing or None.
_GAPS = ("", "-", "None")
_LONGEST_CONTEXT = 8


def column_texts(
    name: str, values: Sequence[Any], digits: int = 6, width: int | None = None
) -> list[str]:
    """A measured number is rounded to `digits`, and a time to seconds. Other values stay apart."""
    is_measured = is_numeric(values) and not name.startswith("flag_")
    if is_measured or datetime in map(type, values):
        return [brief(value, digits) for value in values]
    return told_apart(values, width)


def told_apart(values: Sequence[Any], width: int | None = None) -> list[str]:
    """As `brief`, but with the quotes, brackets or digits that it takes. None is an empty text."""
    keys = list(map(_key, values))
    distinct = dict(zip(keys, values, strict=True))
    for spell in _spellings(distinct.values()):
        texts = ["" if value is None else spell(value) for value in distinct.values()]
        if len(set(texts)) == len(texts):
            break
    found = dict(zip(distinct, shortened(texts, width) if width else texts, strict=True))
    return [found[key] for key in keys]


def shortened(texts: Sequence[str], width: int) -> list[str]:
    """Each text in `width` characters. Those that would look alike show where they differ.

    Any that still look alike are numbered.
    """
    short = {text: _cut(text, width) for text in texts}
    for alike in _alike(short):
        short |= zip(alike, _differing_parts(alike, width), strict=True)
    for number, text in enumerate(chain(*_alike(short)), 1):
        short[text] = f"{_cut(short[text], width - len(f' #{number}'))} #{number}"
    is_distinct = len(set(short.values())) == len(short)
    return [short[text] for text in texts] if is_distinct else list(texts)


def ranks_of(values: Sequence[Any]) -> list[int]:
    """A number for each value, in a query's order. Values that it takes as equal have the same."""
    keys = list(map(_key, values))
    cells = {key: cell(value) for key, value in dict(zip(keys, values, strict=True)).items()}
    ranks = {each: rank for rank, each in enumerate(sorted(set(cells.values())))}
    return list(map({key: ranks[each] for key, each in cells.items()}.__getitem__, keys))


def _key(value: Any) -> Any:
    """The same for values that a query takes as equal. A `cell` is too slow to make for each."""
    if value is None or (type(value) in (str, int, float) and value == value):
        return value
    return cell(plain(value))


def _spellings(values: Collection[Any]) -> Iterator[Callable[[Any], str]]:
    kinds = set(map(type, values)) - {type(None)}
    is_mixed = list in kinds and len(kinds) > 1
    if not is_mixed and not any(value in _GAPS for value in values if type(value) is str):
        yield brief
    yield from (partial(_literal, digits=digits) for digits in range(6, 18))


def _literal(value: Any, digits: int) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_literal(item, digits) for item in value)}]"
    if isinstance(value, str):
        return visible(json.dumps(value, ensure_ascii=False))
    return "None" if value is None else brief(value, digits)


def _cut(text: str, width: int) -> str:
    """A path keeps its end, and any other text its start."""
    if len(text) <= width:
        return text
    is_path = "/" in text and " " not in text
    return f"…{text[1 - width :]}" if is_path else f"{text[: width - 1]}…"


def _alike(short: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for text, shown in short.items():
        groups[shown].append(text)
    return [group for group in groups.values() if len(group) > 1]


def _differing_parts(texts: list[str], width: int) -> Iterator[str]:
    """Each text from the word in which they first differ."""
    common = os.path.commonprefix(texts)  # noqa: RUF071 (they need not be paths)
    start = len(re.sub(rf"\w{{1,{_LONGEST_CONTEXT}}}$", "", common))
    for text in texts:
        rest = "…" * bool(start) + text[min(start, max(0, len(text) - width + 1)) :]
        yield rest if len(rest) <= width else f"{rest[: width - 1]}…"
