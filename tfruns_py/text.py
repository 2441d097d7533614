"""Formats values as text, and makes the short labels that tell runs apart.

Rounding and shortening never make two different flag values of one column look the same.
"""

import json
import operator
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from itertools import chain
from typing import Any

from tfruns_py.common import plain
from tfruns_py.query import SHORTEST_ENDING, Table, columns_of
from tfruns_py.rundir import cell

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
#: The texts that callers show for a missing value or None.
_GAPS = ("", "-", "None")
_SIMPLE = {str, int, float, type(None)}
_LONGEST_CONTEXT = 8
_LONGEST_VALUE = 24
_MOST_FLAGS = 6


def exact(value: Any) -> str:
    """Format a value with all its digits, so that it can be read back."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    value = plain(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def brief(value: Any, digits: int = 6) -> str:
    """Format a value on one line, for people. A small number is never rounded to 0."""
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    if isinstance(value, list):
        return ", ".join(f"[{brief(v)}]" if isinstance(v, list) else brief(v) for v in value)
    return re.sub(r"[\t\n]", " ", visible(exact(value)))


def visible(text: str) -> str:
    """Escape control characters, so that a terminal or a parser does not act on them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def span(seconds: float) -> str:
    """Format a duration: `4.2s`, `3m 05s` or `26h 40m`."""
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def size(count: float) -> str:
    """Format a number of bytes: `512 B`, `1.2 MB` or `340 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def column_texts(
    name: str, values: Sequence[Any], digits: int = 6, width: int | None = None
) -> list[str]:
    """Format a column. Results and times are rounded, and other values go through `told_apart`."""
    kinds = set(map(type, values)) - {type(None)}
    if (kinds <= {int, float} and not name.startswith("flag_")) or datetime in kinds:
        return [brief(value, digits) for value in values]
    return told_apart(values, width)


def told_apart(values: Sequence[Any], width: int | None = None) -> list[str]:
    """Like `brief`, but adds quotes, brackets or digits until different values look different.

    None becomes an empty text. With `width`, the texts are also `shortened`.
    """
    keys = _keys(values)
    distinct = dict(zip(keys, values, strict=True))
    for spell in _spellings(distinct.values()):
        texts = ["" if value is None else spell(value) for value in distinct.values()]
        if len(set(texts)) == len(texts):
            break
    found = dict(zip(distinct, shortened(texts, width) if width else texts, strict=True))
    return list(map(found.__getitem__, keys))


def shortened(texts: Sequence[str], width: int) -> list[str]:
    """Cut each text to `width` characters, and keep different texts different.

    Texts that would look the same show the part where they differ. If that fails, they are
    numbered.
    """
    short = {text: _cut(text, width) for text in texts}
    for alike in _alike(short):
        short |= zip(alike, _differing_parts(alike, width), strict=True)
    for number, text in enumerate(chain(*_alike(short)), 1):
        short[text] = f"{_cut(short[text], width - len(f' #{number}'))} #{number}"
    is_distinct = len(set(short.values())) == len(short)
    return [short[text] for text in texts] if is_distinct else list(texts)


def ranks_of(values: Sequence[Any]) -> list[int]:
    """Return each value's rank in a query's sort order. Equal values get the same rank."""
    keys = _keys(values)
    cells = {key: cell(value) for key, value in dict(zip(keys, values, strict=True)).items()}
    ranks = {each: rank for rank, each in enumerate(sorted(set(cells.values())))}
    return list(map({key: ranks[each] for key, each in cells.items()}.__getitem__, keys))


def _keys(values: Sequence[Any]) -> Sequence[Any]:
    """Return a hashable key for each value, without the slow `cell` for simple values."""
    if set(map(type, values)) <= _SIMPLE and all(map(operator.eq, values, values)):
        return values
    return [v if type(v) in _SIMPLE and v == v else cell(plain(v)) for v in values]


def _spellings(values: Collection[Any]) -> Iterator[Callable[[Any], str]]:
    """Yield ways to format these values, from the shortest to the most exact."""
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
    """Cut a text to `width`. A path keeps its end, and any other text keeps its start."""
    if len(text) <= width:
        return text
    is_path = "/" in text and " " not in text
    return f"…{text[1 - width :]}" if is_path else f"{text[: width - 1]}…"


def _alike(short: dict[str, str]) -> list[list[str]]:
    """Return the groups of texts whose short forms are the same."""
    groups = defaultdict(list)
    for text, shown in short.items():
        groups[shown].append(text)
    return [group for group in groups.values() if len(group) > 1]


def _differing_parts(texts: list[str], width: int) -> Iterator[str]:
    """Yield each text from the word in which the texts first differ."""
    common = os.path.commonprefix(texts)  # noqa: RUF071 (they need not be paths)
    start = len(re.sub(rf"\w{{1,{_LONGEST_CONTEXT}}}$", "", common))
    for text in texts:
        rest = "…" * bool(start) + text[min(start, max(0, len(text) - width + 1)) :]
        yield rest if len(rest) <= width else f"{rest[: width - 1]}…"


def short_ids(ids: Iterable[str], among: Collection[str]) -> list[str]:
    """Shorten each id to its last parts, keeping enough that no other id in `among` ends so."""
    counts = cache(lambda length: Counter([other[-length:] for other in among]))

    def shorten(run_id: str) -> str:
        end = len(run_id) - SHORTEST_ENDING
        while (end := run_id.rfind("-", 0, max(end, 0))) >= 0:
            if counts(len(ending := run_id[end + 1 :]))[ending] == 1:
                return ending
        return run_id

    return list(map(shorten, ids))


def differing_columns(table: Table) -> list[str]:
    def differ(values: list[Any]) -> bool:
        first = cell(values[0])
        return any(cell(value) != first for value in values if value is not values[0])

    return [name for name, values in table.items() if values and differ(values)]


def differences(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Label each row with the values in which the rows differ: `lr=0.1 depth=4`.

    Empty rows are not compared, since a run may have died before it read its flags.
    """
    table = columns_of([row for row in rows if row])
    names = differing_columns(table)
    return _labels([name for name in names if not _repeats_others(name, names, table)], rows)


def _repeats_others(name: str, names: list[str], table: Table) -> bool:
    """Whether a column's texts differ only by quoting other columns, as in `Adam(lr=0.1)`."""
    texts = table[name]
    if not all(isinstance(text, str) and "=" in text for text in texts):
        return False
    for other in (other for other in names if other != name):
        key = other.removeprefix("flag_").rpartition(".")[2]
        quotes = (re.escape(f"{key}={value!r}") for value in table[other])
        texts = [re.sub(rf"\b{q}(?=[,)])", "", text) for q, text in zip(quotes, texts, strict=True)]
    return len(set(texts)) == 1


def as_assignments(values: Mapping[str, Any]) -> str:
    """Format the first few values as `lr=0.1 depth=4`."""
    return _labels(values, [values])[0]


def _labels(names: Iterable[str], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    words = {name: _assignments(name, rows) for name in names}
    shown, labels = _label_columns(words), []
    for index in range(len(rows)):
        own = [name for name in words if words[name][index]]
        kept = own if len(own) <= _MOST_FLAGS else [name for name in own if name in shown]
        labels.append(" ".join([*(words[name][index] for name in kept), *"…" * (kept != own)]))
    return labels


def _assignments(name: str, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return `name=value` for each row, or an empty text for a row without that name."""
    heading, values = brief(name.removeprefix("flag_")), [row.get(name) for row in rows]
    texts = told_apart(values, _LONGEST_VALUE)
    tight = [text.replace(", ", ",") for text in texts]
    texts = tight if len(set(tight)) == len(set(texts)) else texts
    return [
        f"{heading}={'None' if row[name] is None else text or '[]'}" if name in row else ""
        for row, text in zip(rows, texts, strict=True)
    ]


def _label_columns(words: Mapping[str, list[str]]) -> list[str]:
    """Choose a label's columns: those needed to tell the rows apart, then others that fit."""
    needed: list[str] = []
    kinds = 1
    for name in words if len(words) > _MOST_FLAGS else ():
        if (now := len(set(zip(*(words[n] for n in (*needed, name)), strict=True)))) > kinds:
            needed, kinds = [*needed, name], now
    return list(dict.fromkeys([*needed, *words]))[: max(len(needed), _MOST_FLAGS)]
