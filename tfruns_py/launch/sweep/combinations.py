"""The flags of each run in a sweep, from a grid, a table, or a file of either."""

import itertools
import math
import os
import random
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from tfruns_py.errors import FlagError
from tfruns_py.launch.sweep.table_file import read_combinations
from tfruns_py.layout import flatten, plain
from tfruns_py.query import from_frame
from tfruns_py.record.flags import read_document

MAX_RUNS = 10_000
#: A grid, a DataFrame or a list of mappings, or a file of either.
Sweep = Any
#: A flag's name and values, or None and whole combinations.
_Axis = tuple[str | None, Sequence[Any]]


def combinations(
    parts: Iterable[Sweep], sample: float | None = None, seed: int | None = None
) -> list[dict[str, Any]]:
    """The product of `parts`, or a sample of it. The last flag varies fastest."""
    if seed is not None and sample is None:
        raise FlagError(
            "seed picks a sample, and none is asked for. Give a script's seed as a flag."
        )
    axes = [axis for part in parts for axis in _axes(part)]
    size = math.prod(len(values) for _, values in axes)
    count = size if sample is None else _sample_size(sample, size)
    if count > MAX_RUNS:
        raise FlagError(
            f"That is {count:,} runs, and a sweep may have {MAX_RUNS:,}. Try fewer values, or take"
            " a sample."
        )
    chance, chosen = random.Random(seed or 0), set(range(size) if count == size else ())
    while len(chosen) < count:
        chosen.add(chance.randrange(size))
    return [_combination(axes, index) for index in sorted(chosen)]


def _combination(axes: list[_Axis], index: int) -> dict[str, Any]:
    picks = []
    for name, values in reversed(axes):
        index, place = divmod(index, len(values))
        picks.append(values[place] if name is None else {name: values[place]})
    merged = {name: value for pick in reversed(picks) for name, value in pick.items()}
    return dict(plain(merged, keep_untyped=True))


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
        return [(name, _values(name, values)) for name, values in flatten(sweep).items()]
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
    """A flag's values in a grid. A lone value holds for every run."""
    if isinstance(values, set | frozenset) or hasattr(values, "tolist"):
        values = plain(values)
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        return [values]
    found = values if isinstance(values, Sequence) else list(itertools.islice(values, 10**6 + 1))
    if not found or (found is not values and len(found) > 10**6):
        raise FlagError(f"{name} has {'over a million' if found else 'no'} values.")
    return found


def _sample_size(sample: float, size: int) -> int:
    if isinstance(sample, Integral) and not isinstance(sample, bool) and sample > 0:
        return min(int(sample), size)
    if isinstance(sample, Real) and not isinstance(sample, Integral) and 0 < sample <= 1:
        return math.ceil(Fraction(str(sample)) * size)
    raise FlagError(
        f"sample must be a fraction such as 0.2, or a count such as 20, not {sample!r}."
    )
