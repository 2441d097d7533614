"""Fetches a run's images and tables, and turns the tables into DataFrames."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.common import EVENTS, RunPaths
from tfruns_py.errors import listed, suggestion
from tfruns_py.query.table import to_frame
from tfruns_py.rundir import Logged, Media, run_media
from tfruns_py.store import fetch

if TYPE_CHECKING:
    import pandas as pd


def media_of(run_dir: Path, step: int | None = None) -> Media:
    fetch([run_dir], lambda name: EVENTS in name)
    return run_media(RunPaths(run_dir), step)


class Tables(Mapping[Any, "pd.DataFrame"]):
    """The last table logged under each name. `tables[name, step]` gives the table of one step."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir, self._last = run_dir, media_of(run_dir).tables

    def __getitem__(self, key: str | tuple[str, int]) -> "pd.DataFrame":
        name, step = key if isinstance(key, tuple) else (key, None)
        if name not in self._last:
            raise KeyError(f"No table {name!r}. {suggestion(str(name), self._last)}")
        tables = self._last if step is None else media_of(self._run_dir, step).tables
        if name not in tables:
            raise KeyError(f"No table {name!r} at step {step!r}.")
        return _frame(tables[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._last)

    def __len__(self) -> int:
        return len(self._last)

    def __repr__(self) -> str:
        return f"<Tables {listed(self._last)}>"


def _frame(logged: Logged) -> "pd.DataFrame":
    import pandas as pd

    columns, rows, index = logged.table()
    frame = to_frame({str(n): [row[n] for row in rows] for n in range(len(columns))})
    names = [tuple(name) if isinstance(name, list) else name for name in columns]
    if index:
        frame = frame.set_index(list(frame.columns[:index]))
        frame.index.names = names[:index]
    return frame.set_axis(pd.Index(names[index:]), axis="columns")
