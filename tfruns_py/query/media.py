"""A run's images and tables, and the tables as DataFrames."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfruns_py.common import EVENTS, RunPaths
from tfruns_py.errors import suggestion
from tfruns_py.query.table import to_frame
from tfruns_py.rundir import Logged, Media, run_media
from tfruns_py.store import fetch

if TYPE_CHECKING:
    import pandas as pd


def media_of(run_dir: Path, step: int | None = None) -> Media:
    fetch([run_dir], lambda name: EVENTS in name)
    return run_media(RunPaths(run_dir), step)


class Tables(dict[str, "pd.DataFrame"]):
    """The last table of each name. `tables[name, step]` is the one of that step."""

    def __init__(self, run_dir: Path) -> None:
        super().__init__({name: _frame(each) for name, each in media_of(run_dir).tables.items()})
        self._run_dir = run_dir

    def __missing__(self, key: Any) -> "pd.DataFrame":
        name, step = key if isinstance(key, tuple) else (key, None)
        if name not in self:
            raise KeyError(f"No table {name!r}. {suggestion(str(name), self)}")
        if not (found := media_of(self._run_dir, step).tables.get(name)):
            raise KeyError(f"No table {name!r} at step {step!r}.")
        return _frame(found)


def _frame(logged: Logged) -> "pd.DataFrame":
    import pandas as pd

    columns, rows, index = logged.table()
    frame = to_frame({str(n): [row[n] for row in rows] for n in range(len(columns))})
    names = [tuple(name) if isinstance(name, list) else name for name in columns]
    if index:
        frame = frame.set_index(list(frame.columns[:index]))
        frame.index.names = names[:index]
    return frame.set_axis(pd.Index(names[index:]), axis="columns")
