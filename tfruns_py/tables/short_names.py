"""The least that tells runs apart."""

from collections import Counter
from collections.abc import Collection, Iterable

from tfruns_py.index.cells import cell
from tfruns_py.query.resolver import SHORTEST_ENDING
from tfruns_py.query.table import Table


def short_ids(ids: Iterable[str], among: Collection[str]) -> list[str]:
    """Each id's shortest ending that begins at a hyphen and selects no other of `among`."""
    counts: dict[int, Counter[str]] = {}

    def is_unique(ending: str) -> bool:
        length = len(ending)
        if length not in counts:
            counts[length] = Counter(other[-length:] for other in among)
        return length >= SHORTEST_ENDING and counts[length][ending] == 1

    def shorten(run_id: str) -> str:
        starts = [index + 1 for index, character in enumerate(run_id) if character == "-"]
        return next(filter(is_unique, (run_id[start:] for start in reversed(starts))), run_id)

    return [shorten(run_id) for run_id in ids]


def differing_columns(table: Table) -> list[str]:
    """The columns in which the runs are not all alike."""
    return [name for name, values in table.items() if len(set(map(cell, values))) > 1]
