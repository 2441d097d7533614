"""The runs table as plain lists, which need no pandas, and as a DataFrame."""

from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tfruns_py.rundir import FIXED_COLUMNS, TIME_COLUMNS, result_columns

if TYPE_CHECKING:
    import pandas as pd

#: Each column's name and values. None is a missing value.
Table = dict[str, list[Any]]

_GROUPS = ("id", "eval_", "metric_", "flag_", *FIXED_COLUMNS[1:-1], "prop_", "run_dir")
_PLACES = {group: place for place, group in enumerate(_GROUPS)}
_TIME, _YEAR_1, _YEAR_9999 = "datetime64[us, UTC]", -62135596800, 253402214400
#: The time columns, each with its earliest valid time. A point from before 1970 is damaged.
_IN_SECONDS = {**dict.fromkeys(TIME_COLUMNS, _YEAR_1), "time": 0}
_MANY = 1000
_DTYPES_WHEN_EMPTY = {
    **dict.fromkeys(FIXED_COLUMNS, str),
    **dict.fromkeys(_IN_SECONDS, _TIME),
    "completed": bool,
    "duration": float,
    "step": int,
    "disk_bytes": "Int64",
    "tags": object,
}


@dataclass(frozen=True)
class Answer:
    #: The matching runs, with times in seconds. With no rows, it has all the store's columns.
    stored: Table
    #: `id`, and the columns that were asked for.
    wanted: Table
    #: The columns of all runs in the store. Empty if it has no runs.
    all_columns: Collection[str] = ()
    #: The query's warnings, for callers such as the board that cannot show a `TfrunsWarning`.
    warnings: Sequence[str] = ()

    @cached_property
    def table(self) -> Table:
        return {name: as_shown(name, values) for name, values in self.stored.items()}


def as_shown(name: str, values: Iterable[Any]) -> list[Any]:
    """Return a column's values as a list, with times converted from seconds to datetimes."""
    if name not in _IN_SECONDS:
        return values if isinstance(values, list) else list(values)
    earliest = _IN_SECONDS[name]
    return [
        datetime.fromtimestamp(t, UTC) if t is not None and earliest <= t < _YEAR_9999 else None
        for t in values
    ]


def table_of(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Make a runs table from rows. It has the fixed columns, and every column of any row."""
    names = in_table_order(set(FIXED_COLUMNS).union(*rows))
    return {name: [row.get(name) for row in rows] for name in names}


def in_table_order(names: Iterable[str]) -> list[str]:
    def place(name: str) -> tuple[int, str]:
        return _PLACES[name if name in _PLACES else name[: name.index("_") + 1]], name

    return sorted(names, key=place)


def without_repeats(table: Table) -> Table:
    """Drop `metric_eval_acc` where it only repeats `eval_acc`, and likewise for other results."""

    def is_repeat(name: str) -> bool:
        curve = name.removeprefix("metric_")
        finals = result_columns(curve)[1:] if curve != name else []
        return any(
            all(a is None or repr(a) == repr(b) for a, b in zip(table[name], table[f], strict=True))
            for f in finals
            if f in table
        )

    return {name: values for name, values in table.items() if not is_repeat(name)}


def is_numeric(values: Iterable[Any]) -> bool:
    return bool(kinds := set(map(type, values)) - {type(None)}) and kinds <= {int, float}


def to_frame(table: Mapping[str, Sequence[Any]], has_seconds: bool = False) -> "pd.DataFrame":
    """Convert a table to a DataFrame. `has_seconds` says that its times are still in seconds."""
    import pandas as pd

    text = pd.Index([""]).dtype  # `str` in pandas 3; `object` in pandas 2, to keep None
    arrays = {
        name: _times(name, values)
        if has_seconds and name in _IN_SECONDS
        else _array(name, values, text)
        for name, values in table.items()
    }
    return pd.DataFrame(arrays, copy=False)


def from_frame(frame: "pd.DataFrame") -> Table:
    """Convert a DataFrame to a table. A named index becomes a column."""
    import pandas as pd

    def native(value: Any) -> Any:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return None
        return value.to_pydatetime(warn=False) if isinstance(value, pd.Timestamp) else value

    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if named:
        frame = frame.reset_index(named)
    table = {}
    for name, column in frame.items():
        heading = " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
        table[heading] = [native(value) for value in column.tolist()]
    return table


def _times(name: str, seconds: Sequence[float | None]) -> Any:
    import numpy as np
    import pandas as pd

    given = np.array(seconds, float)
    is_time = (given >= _IN_SECONDS[name]) & (given < _YEAR_9999)
    fractions, wholes = np.modf(np.where(is_time, given, 0))
    times = (wholes.astype("i8") * 10**6 + np.rint(fractions * 1e6).astype("i8")).view("M8[us]")
    times[~is_time] = None
    return pd.array(times).tz_localize(UTC)


def _array(name: str, values: Sequence[Any], text_dtype: Any) -> Any:
    import numpy as np
    import pandas as pd

    if isinstance(values, array):
        return np.array(values)
    if (dtype := _dtype(name, values)) is str and text_dtype.type is str:
        if len(values) > _MANY and values.count(values[0]) == len(values):
            return pd.array(values[:1], text_dtype).repeat(len(values))
        return pd.array(values, text_dtype)
    if dtype in (str, object):
        return pd.Series(np.fromiter(values, object, len(values)), dtype=object, copy=False)
    if isinstance(dtype, type):
        return np.fromiter(values, dtype, len(values))
    return pd.array(values, dtype)


def _dtype(name: str, values: Sequence[Any]) -> Any:
    """Return the narrowest dtype that changes no value."""
    kinds = set(map(type, values))
    is_complete = type(None) not in kinds
    kinds -= {type(None)}
    if not kinds:
        return _DTYPES_WHEN_EMPTY.get(name, float)
    if kinds == {bool}:
        return bool if is_complete else "boolean"
    if not kinds <= {int, float}:
        return str if kinds == {str} else _TIME if kinds == {datetime} else object
    whole = set(values) if kinds == {int} else values if int in kinds else ()
    largest = max((abs(value) for value in whole if type(value) is int), default=0)
    if kinds == {int} and largest < 2**63:
        return int if is_complete else "Int64"
    return float if largest <= 2**53 else object


def columns_of(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Turn any rows into a table, with its columns in the order of their first appearance."""
    return {name: [row.get(name) for row in rows] for name in {n: 0 for row in rows for n in row}}
