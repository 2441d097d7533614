"""The shortest ids, and the fewest flags, that tell some runs apart."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tfruns_py.query import SHORTEST_ENDING, Table, columns_of
from tfruns_py.rundir import cell
from tfruns_py.tables.distinct import told_apart
from tfruns_py.tables.text import brief

_LONGEST_VALUE = 24
_MOST_FLAGS = 6


def short_ids(ids: Iterable[str], among: Collection[str]) -> list[str]:
    """Each id's shortest ending that begins at a hyphen and selects no other of `among`."""
    counts: dict[int, Counter[str]] = {}

    def is_unique(ending: str) -> bool:
        length = len(ending)
        if length not in counts:
            counts[length] = Counter(other[-length:] for other in among)
        return length >= SHORTEST_ENDING and counts[length][ending] == 1

    def shorten(run_id: str) -> str:
        end = len(run_id)
        while (end := run_id.rfind("-", 0, end)) >= 0:
            if is_unique(run_id[end + 1 :]):
                return run_id[end + 1 :]
        return run_id

    return [shorten(run_id) for run_id in ids]


def differing_columns(table: Table) -> list[str]:
    """The columns in which the runs are not all alike."""

    def differ(values: list[Any]) -> bool:
        first = cell(values[0])
        return any(cell(value) != first for value in values if value is not values[0])

    return [name for name, values in table.items() if values and differ(values)]


def differences(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each row, the values in which the rows are not all alike: `lr=0.1 depth=4`.

    An empty row, as of a run that died before it read its flags, makes nothing differ.
    """
    return _labels(differing_columns(columns_of([row for row in rows if row])), rows)


def as_assignments(values: Mapping[str, Any]) -> str:
    """The first few values, as `lr=0.1 depth=4`."""
    return _labels(values, [values])[0]


def _labels(names: Iterable[str], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    words = {name: _assignments(name, rows) for name in names}
    shown, labels = _telling(words), []
    for place in range(len(rows)):
        own = [name for name in words if words[name][place]]
        kept = own if len(own) <= _MOST_FLAGS else [name for name in own if name in shown]
        labels.append(" ".join([*(words[name][place] for name in kept), *"…" * (kept != own)]))
    return labels


def _assignments(name: str, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """`name=value` for each row, or an empty text for a row that has no such value."""
    heading, values = brief(name.removeprefix("flag_")), [row.get(name) for row in rows]
    texts = told_apart(values, _LONGEST_VALUE)
    tight = [text.replace(", ", ",") for text in texts]
    texts = tight if len(set(tight)) == len(set(texts)) else texts
    return [
        f"{heading}={'None' if row[name] is None else text or '[]'}" if name in row else ""
        for row, text in zip(rows, texts, strict=True)
    ]


def _telling(words: Mapping[str, list[str]]) -> list[str]:
    """Each column that tells more rows apart than those before it, and others that fit."""
    needed: list[str] = []
    kinds = 1
    for name in words if len(words) > _MOST_FLAGS else ():
        if (now := len(set(zip(*(words[n] for n in (*needed, name)), strict=True)))) > kinds:
            needed, kinds = [*needed, name], now
    return list(dict.fromkeys([*needed, *words]))[: max(len(needed), _MOST_FLAGS)]
