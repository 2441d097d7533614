"""What one tool's files show of one run, in terms that are the same for every tool."""

import csv
import pickle
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from tfruns_py.common import mask_message
from tfruns_py.display import warn
from tfruns_py.errors import TfrunsError
from tfruns_py.rundir import Curve

#: The time of a point that has none. TensorBoard would drop a point whose time is NaN.
NO_TIME = -1.0
_UNREADABLE = (OSError, ValueError, RecursionError, TfrunsError, csv.Error, sqlite3.Error)
_MISSHAPEN = (LookupError, TypeError, AttributeError, OverflowError)


@dataclass(eq=False)
class Trace:
    #: One that logs curves is also among the `REPORTING_LIBRARIES`.
    tool: str
    folder: Path
    #: The file that it was read from, unless it is a folder of events.
    source: Path | None = None
    #: The id that the tool gave the run, which holds wherever its files are moved.
    id: str | None = None
    #: With no id, what tells the run from another that wrote to the same folder.
    mark: str = ""
    #: A folder that was made for this run, so that what else is in it is the run's too.
    home: Path | None = None
    #: The fields of `Record` that the files show, such as `start` and `status`.
    record: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)
    curves: Mapping[str, Curve] = field(default_factory=lambda: defaultdict(Curve))
    results: dict[str, float] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)
    #: The kind of each flag or result that the run once had, and an earlier import may have seen.
    withdrawn: dict[str, str] = field(default_factory=dict)
    #: The files to copy for TensorBoard. They hold the curves, which are then not written again.
    files: list[Path] = field(default_factory=list)
    #: The event files that the tool was following, to which its folder has symlinks.
    followed: set[Path] = field(default_factory=set)

    def log(self, values: Mapping[str, Any], step: int, time: float = NO_TIME) -> None:
        for name, value in numbers_in(values).items():
            self.curves[name].add(step, time, value)

    def shelved(self, shelf: Path) -> Self:
        """Move the curves to a file in `shelf`, so that memory holds those of only a few runs."""
        if any(self.curves.values()):
            with tempfile.NamedTemporaryFile(dir=shelf, delete=False) as file:
                pickle.dump(dict(self.curves), file)
            self.curves = _Shelved(list(self.curves), file.name)
        return self


class _Shelved(Mapping[str, Curve]):
    def __init__(self, names: list[str], file: str) -> None:
        self._names, self._file = names, file

    def __getitem__(self, name: str) -> Curve:
        return _taken_down(self._file)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@lru_cache(maxsize=4)
def _taken_down(file: str) -> dict[str, Curve]:
    return dict(pickle.loads(Path(file).read_bytes()))


def numbers_in(values: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if isinstance(value, int | float)}


@contextmanager
def left_out_if_damaged(source: object) -> Iterator[None]:
    try:
        yield
    except (*_UNREADABLE, *_MISSHAPEN) as error:
        cause = f"it is not as its tool writes it ({error!r})"
        cause = str(error) if isinstance(error, _UNREADABLE) else cause
        warn(mask_message(f"Left out {source}: {' '.join(cause.split()).rstrip('.')}."))


def warn_cut_short(file: Path) -> None:
    warn(f"{file} is cut short or damaged. What comes before the fault was read.")
