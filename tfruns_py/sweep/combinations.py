"""The flags of each run in a sweep, from a grid or ranges, a table, or a file of either."""

import itertools
import math
import os
import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from tfruns_py.common import flatten, mask, plain
from tfruns_py.display import counted, notice
from tfruns_py.errors import FlagError
from tfruns_py.query import from_frame
from tfruns_py.rundir import Cell, cell
from tfruns_py.sweep.ranges import Range
from tfruns_py.sweep.table_file import read_combinations
from tfruns_py.text import as_assignments
from tfruns_py.tracking.flags import read_document

MAX_RUNS = 10_000
_MOST_DRAWS = 200_000
#: A grid, a DataFrame or a list of mappings, or a file of either.
Sweep = Any
#: One dimension of a sweep: a flag's name and its values, or None and the rows of a table.
_Axis = tuple[str | None, Sequence[Any] | Range]
#: For each axis, the number that was picked from its range, or the index of a value in its list.
Point = tuple[Any, ...]


class Space:
    """Every combination of flags that a sweep may run: the product of its `parts`."""

    def __init__(self, parts: Iterable[Sweep]) -> None:
        self.axes = [axis for part in parts for axis in _axes(part)]
        self.ranges = {name: v for name, v in self.axes if isinstance(v, Range)}
        self.sizes = [v.size if isinstance(v, Range) else len(v) for _, v in self.axes]
        self.size = math.prod(self.sizes)
        names = [name for name, _ in self.axes]
        for name in (name for name in self.ranges if names.count(name) > 1):
            raise FlagError(f"{name} is given both a range and other values.")

    def flags_at(self, point: Point) -> dict[str, Any]:
        picks = map(_flags_of, self.axes, point)
        return dict(plain({n: v for pick in picks for n, v in pick.items()}, keep_untyped=True))

    def label(self, flags: Mapping[str, Any]) -> str:
        """The flags that vary within the sweep, as `name=value` text."""
        fixed = [
            _flags_of(axis, 0) for axis, n in zip(self.axes, self.sizes, strict=True) if n == 1
        ]
        flat = flatten(mask(plain(flags)))
        common = {name for pick in fixed for name in flatten(plain(pick))}
        return as_assignments({name: flat[name] for name in flat if name not in common})

    def point_of(self, flags: Mapping[str, Any]) -> Point | None:
        """The point that has exactly these flags, or None if the space has no such point."""
        given, point, numbers = comparable(flags), [], flatten(plain(flags)).values()
        for axis in self.axes:
            if isinstance(values := axis[1], Range):
                picks = [number for number in numbers if number in values]
            elif isinstance(values, range):  # it may be too long to iterate over
                picks = [values.index(n) for n in numbers if type(n) is int and n in values]
            else:
                picks = list(range(len(values)))
            sets = {pick: comparable(_flags_of(axis, pick)) for pick in picks}
            if not (fits := [pick for pick in sets if sets[pick] <= given]):
                return None
            point.append(max(fits, key=lambda pick: len(sets[pick])))  # rows may omit flags
        return tuple(point) if comparable(self.flags_at(tuple(point))) == given else None

    def draw(self, chance: random.Random, tried: Collection[Point]) -> Point:
        """A random point that is not in `tried`, unless almost all points have been tried."""
        for _ in range(_MOST_DRAWS):
            point = tuple(
                v.draw(chance) if isinstance(v, Range) else chance.randrange(len(v))
                for _, v in self.axes
            )
            if point not in tried:
                break
        return point

    def choose(self, sample: float | None, trials: int | None, seed: int | None) -> list[Point]:
        """The points to run, with no repeats: all, an ordered sample, or `trials` random ones.

        A larger `trials` begins with the same points, so that `resume` can extend a random search.
        """
        chance = random.Random(seed or 0)
        if trials is not None or self.ranges:
            drawn = dict[Point, None]()
            for _ in range(self._count_of_trials(sample, trials)):
                drawn[self.draw(chance, drawn)] = None
            return list(drawn)
        if seed is not None and sample is None:
            raise FlagError(
                "seed picks a sample, and none is asked for. Give a script's seed as a flag."
            )
        size = int(self.size)
        count = _allowed(size if sample is None else _sample_size(sample, size))
        chosen = set(range(size) if count == size else ())
        while len(chosen) < count:
            chosen.add(chance.randrange(size))
        return list(map(self._nth_point, sorted(chosen)))

    def _count_of_trials(self, sample: float | None, trials: int | None) -> int:
        if trials is None:
            raise FlagError("With a range, say how many runs to make: trials=40, or --trials 40.")
        if sample is not None:
            raise FlagError("sample and trials both say how many runs to make. Give only trials.")
        if not (type(count := plain(trials)) is int and count > 0):
            raise FlagError(f"trials must be a whole number above 0, not {trials!r:.60}.")
        if count > self.size:
            notice(f"The flags have only {counted(int(self.size), 'combination')}.")
        return _allowed(int(min(count, self.size)))

    def _nth_point(self, index: int) -> Point:
        """The point at this position in the grid. The last flag varies fastest."""
        places = []
        for size in reversed(self.sizes):
            index, place = divmod(index, int(size))
            places.append(place)
        return tuple(reversed(places))


def comparable(flags: Mapping[str, Any]) -> frozenset[tuple[str, Cell]]:
    """Flags as a set that ignores the spelling of their names and the values of secrets."""
    flat = flatten(mask(plain(flags)))
    return frozenset((name.lower().replace("-", "_"), cell(v)) for name, v in flat.items())


def _flags_of(axis: _Axis, pick: Any) -> Mapping[str, Any]:
    name, values = axis
    value = pick if isinstance(values, Range) else values[pick]
    return value if name is None else {name: value}


def _allowed(count: int) -> int:
    if count > MAX_RUNS:
        raise FlagError(
            f"That is {count:,} runs, and a sweep may have {MAX_RUNS:,}. Try fewer values, or take"
            " a sample."
        )
    return count


def _axes(sweep: Sweep) -> list[_Axis]:
    if isinstance(sweep, str | os.PathLike):
        path = Path(sweep).expanduser()
        is_table = path.suffix.lower() in (".csv", ".tsv")
        sweep = read_combinations(path) if is_table else read_document(path)
    elif hasattr(sweep, "itertuples"):
        table = from_frame(sweep)
        pairs = (zip(table, row, strict=True) for row in zip(*table.values(), strict=True))
        sweep = [{name: value for name, value in row if value is not None} for row in pairs]
    if isinstance(sweep, Mapping):
        return [
            (n, v if isinstance(v, Range) else _values(n, v)) for n, v in flatten(sweep).items()
        ]
    rows = _values("The sweep", sweep)
    if not all(isinstance(row, Mapping) for row in rows):
        raise FlagError(
            "A sweep is a list of values for each flag, or a list of 'name: value' mappings, not"
            f" {sweep!r:.60}."
        )
    return [(None, list(map(_flags_in, rows)))]


def _flags_in(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """A row's flags. In a row of the runs table, those are its `flag_` columns."""
    flags = {n.removeprefix("flag_"): v for n, v in row.items() if str(n).startswith("flag_")}
    return flags if flags and ("id" in row or len(flags) == len(row)) else row


def _values(name: str, values: Any) -> Sequence[Any]:
    """A flag's values in a grid. A single value is used for every run."""
    if isinstance(values, set | frozenset) or hasattr(values, "tolist"):
        values = plain(values)
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        return [values]
    found = values if isinstance(values, Sequence) else list(itertools.islice(values, 10**6 + 1))
    if not found or (found is not values and len(found) > 10**6):
        raise FlagError(f"{name} has {'over a million' if found else 'no'} values.")
    for value in found[:MAX_RUNS] if isinstance(found, list | tuple) else ():
        if any(isinstance(leaf, Range) for leaf in flatten({name: value}).values()):
            raise FlagError(f"{name} has a range in a list. Give the range alone, with no list.")
    return found


def _sample_size(sample: float, size: int) -> int:
    if isinstance(sample, Integral) and not isinstance(sample, bool) and sample > 0:
        return min(int(sample), size)
    if isinstance(sample, Real) and not isinstance(sample, Integral) and 0 < sample <= 1:
        return math.ceil(Fraction(str(sample)) * size)
    raise FlagError(
        f"sample must be a fraction such as 0.2, or a count such as 20, not {sample!r}."
    )
