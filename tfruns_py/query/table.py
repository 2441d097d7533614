"""The runs table as plain Python values, which the command line can use without pandas."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from tfruns_py.rundir import FIXED_COLUMNS

if TYPE_CHECKING:
    import pandas as pd

#: Each column's name and values. None is a missing value.
Table = dict[str, list[Any]]

_GROUPS = ("id", "eval_", "metric_", "flag_", *FIXED_COLUMNS[1:-1], "prop_", "run_dir")
_PLACES = {group: place for place, group in enumerate(_GROUPS)}
_TIME = "datetime64[us, UTC]"
_DTYPES_WHEN_EMPTY = {
    **dict.fromkeys(FIXED_COLUMNS, str),
    **dict.fromkeys(("start", "end", "time"), _TIME),
    "completed": bool,
    "duration": float,
    "step": int,
    "disk_bytes": "Int64",
    "tags": object,
}


@dataclass(frozen=True)
class Answer:
    #: The runs that match. With no rows, it has all the store's columns.
    table: Table
    #: `id`, and the columns that were asked for.
    wanted: Table
    #: Empty where the store has no runs.
    all_columns: Collection[str] = ()
    #: Those that the query gave, for where a `TfrunsWarning` is not seen.
    warnings: Sequence[str] = ()


def table_of(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Every column that one of `rows` has, with the fixed ones."""
    names = in_table_order(set(FIXED_COLUMNS).union(*rows))
    return {name: [row.get(name) for row in rows] for name in names}


def in_table_order(names: Iterable[str]) -> list[str]:
    def place(name: str) -> tuple[int, str]:
        return _PLACES[name if name in _PLACES else name[: name.index("_") + 1]], name

    return sorted(names, key=place)


def is_numeric(values: Iterable[Any]) -> bool:
    return bool(kinds := set(map(type, values)) - {type(None)}) and kinds <= {int, float}


def to_frame(table: Table) -> "pd.DataFrame":
    import pandas as pd

    text = pd.Index([""]).dtype  # pandas 3 has one, while pandas 2 would turn None into "None"
    arrays = {name: _array(values, _dtype(name, values), text) for name, values in table.items()}
    return pd.DataFrame(arrays, copy=False)


def from_frame(frame: "pd.DataFrame") -> Table:
    """A DataFrame as a table. A named index counts as a column."""
    import pandas as pd

    def native(value: Any) -> Any:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return None
        return value.to_pydatetime(warn=False) if isinstance(value, pd.Timestamp) else value

    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if named:
        frame = frame.reset_index(named)
    return {
        " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name): [
            native(value) for value in column.tolist()
        ]
        for name, column in frame.items()
    }


def _array(values: list[Any], dtype: Any, text_dtype: Any) -> Any:
    import numpy as np
    import pandas as pd

    dtype = text_dtype if dtype is str else dtype
    if pd.api.types.is_object_dtype(dtype):
        return pd.Series(np.fromiter(values, object, len(values)), dtype=object, copy=False)
    return np.array(values, dtype) if isinstance(dtype, type) else pd.array(values, dtype)


def _dtype(name: str, values: list[Any]) -> Any:
    """The narrowest dtype that changes no value."""
    kinds = set(map(type, values))
    is_complete = type(None) not in kinds
    kinds -= {type(None)}
    if not kinds:
        return _DTYPES_WHEN_EMPTY.get(name, float)
    whole = [value for value in values if type(value) is int] if int in kinds else []
    largest = max(max(whole), -min(whole)) if whole else 0
    if kinds == {bool}:
        return bool if is_complete else "boolean"
    if kinds == {int} and largest < 2**63:
        return int if is_complete else "Int64"
    if kinds <= {int, float} and largest <= 2**53:
        return float
    return str if kinds == {str} else _TIME if kinds == {datetime} else object


def columns_of(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Any rows as a table, with its columns in the order in which they first appear."""
    return {name: [row.get(name) for row in rows] for name in {n: 0 for row in rows for n in row}}
