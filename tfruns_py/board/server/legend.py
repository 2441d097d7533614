"""Names that are unique, and that stay as they were first given."""

import itertools
from collections.abc import Collection, Hashable, Iterable
from pathlib import PurePath

from tfruns_py.rundir.curve_names import SPLITS, stable_folder


class Names:
    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._taken: set[str] = set()

    def __contains__(self, thing: Hashable) -> bool:
        return thing in self._given

    def name(self, thing: Hashable, *choices: str) -> str:
        """The name that `thing` has, or else the first of `choices` that is free."""
        if thing not in self._given:
            numbered = (f"{choices[-1]} ({number})" for number in itertools.count(2))
            free = (n for n in itertools.chain(choices, numbered) if n not in self._taken)
            self._given[thing] = next(free)
            self._taken.add(self._given[thing])
        return self._given[thing]


def folder_choices(label: str, folder: PurePath, others: Collection[PurePath]) -> Iterable[str]:
    """For one of a run's event folders, shortest first: `k3f9`, or `k3f9/train` for a split."""
    is_outermost = all(other.is_relative_to(folder) for other in others)
    if is_outermost and folder.name.lower() not in SPLITS:
        yield label
    for parts in (stable_folder(folder.parts), folder.parts):
        is_distinct = parts == folder.parts or stable_folder([folder.name])
        for start in reversed(range(len(parts) if is_distinct else 0)):
            yield "/".join([label, *parts[start:]])
    yield label
