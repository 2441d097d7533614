"""The shortest ids, and the fewest flags, that tell some runs apart."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tfruns_py.query import SHORTEST_ENDING, Table, columns_of
from tfruns_py.rundir import cell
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
    differing = differing_columns(columns_of([row for row in rows if row]))
    return [as_assignments({name: row[name] for name in differing if name in row}) for row in rows]


def as_assignments(values: Mapping[str, Any]) -> str:
    words = []
    for name, value in values.items():
        text = "None" if value is None else brief(value).replace(", ", ",")
        short = text if len(text) <= _LONGEST_VALUE else f"…{text[1 - _LONGEST_VALUE :]}"
        words.append(f"{brief(name.removeprefix('flag_'))}={short}")
    return " ".join(words if len(words) <= _MOST_FLAGS else [*words[:_MOST_FLAGS], "…"])
