"""The runs table as a DataFrame, and the short view of it that a notebook shows."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from tfruns_py.common import StrPath
from tfruns_py.display import counted
from tfruns_py.query import (
    OrderBy,
    Run,
    Selection,
    Where,
    as_columns,
    from_frame,
    make_query,
    table_of,
    to_frame,
    without_repeats,
)
from tfruns_py.rundir import FIXED_COLUMNS, RESULT_PREFIXES
from tfruns_py.store import store_to_read
from tfruns_py.tables.results import say_if_worst_first
from tfruns_py.text import column_texts, differing_columns

if TYPE_CHECKING:
    import pandas as pd

_GROUPS = (*RESULT_PREFIXES, "flag_", "prop_")
_MOST_COLUMNS, _WIDEST_CELL = 30, 40


def ls_runs(
    *where: Where,
    order: OrderBy = None,
    decreasing: bool = True,
    latest_n: int | None = None,
    limit: int | None = None,
    columns: OrderBy = None,
    archived: bool = False,
    runs_dir: StrPath | None = None,
    per: OrderBy = None,
) -> "pd.DataFrame":
    """Return a DataFrame with a row for each run that passes the filters, newest first.

    Args:
        where: Filters, as strings or column objects.
        order: The columns or expressions to sort by.
        decreasing: If true, the greatest value comes first.
        latest_n: Look at only this many of the newest runs, before filtering.
        limit: Keep only this many runs, after sorting.
        per: Apply the limit to each value of these columns.
        columns: Keep only `id` and these columns, expressions or patterns such as `flag_*`.
        archived: List the archived runs.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        ls_runs(eval_acc > 0.98, flag_lr < 0.1, order=eval_acc, limit=5)
        ls_runs("min(val_loss) < 0.2 and 'baseline' in tags")
    """
    query = make_query(
        *where,
        order=order,
        decreasing=decreasing,
        latest_n=latest_n,
        limit=limit,
        archived=archived,
        per=per,
    )
    answer = (selection := Selection(store_to_read(runs_dir), query)).answer(as_columns(columns))
    say_if_worst_first(selection, order, "pass decreasing=False")
    if columns is not None:
        return to_frame(answer.wanted)
    return at_a_glance(to_frame(answer.stored, has_seconds=True))


def runs_frame(runs: Sequence[Run]) -> "pd.DataFrame":
    return at_a_glance(to_frame(table_of([run.to_dict() for run in runs])))


def at_a_glance(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Give this one DataFrame the short view. A subclass would spread to copies and pickles."""
    object.__setattr__(frame, "_repr_html_", partial(_as_html, frame))
    return frame


def _as_html(frame: "pd.DataFrame") -> str | None:
    """Show the id, the status, any columns the user added, the flags that differ, and results."""
    import pandas as pd

    if frame.empty or not pd.get_option("display.notebook_repr_html"):
        return frame[:]._repr_html_()  # type: ignore[operator, no-any-return]
    table = without_repeats(from_frame(frame))
    present = [name for name, values in table.items() if any(v is not None for v in values)]
    flags = {name: table[name] for name in present if name.startswith("flag_") or name == "script"}
    names = [
        *(name for name in ("id", "name", "status") if name in present),
        *(name for name in table if not (name in FIXED_COLUMNS or name.startswith(_GROUPS))),
        *(flags if len(frame) == 1 else differing_columns(flags)),
        *(name for name in present if name.startswith(RESULT_PREFIXES)),
    ]
    shown = list(dict.fromkeys(names))
    results = [name for name in shown if name.startswith("eval_")][: _MOST_COLUMNS // 3]
    shown = list(dict.fromkeys([*shown[: _MOST_COLUMNS - len(results)], *results]))
    texts = {name: column_texts(name, table[name], 4, _WIDEST_CELL) for name in shown}
    rows = pd.get_option("display.max_rows")
    cells = pd.DataFrame(texts, index=frame.index).to_html(max_rows=rows, notebook=True)
    note = f"{counted(len(frame), 'run')}, and {len(shown)} of the table's {frame.shape[1]} columns"
    note += ". For the others, slice it: <code>[:]</code>"
    return f'<div style="white-space: nowrap">{cells}</div><p>{note}</p>'
