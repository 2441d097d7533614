"""`ls_runs`, `latest_run` and `run_info`."""

from typing import TYPE_CHECKING, Any

from tfruns_py.common import StrPath
from tfruns_py.query.query import OrderBy, Where, as_columns, make_query
from tfruns_py.query.run import Run
from tfruns_py.query.selection import Runs, Selection, select
from tfruns_py.query.table import to_frame
from tfruns_py.store import find_store, say_left_alone, store_to_read

if TYPE_CHECKING:
    import pandas as pd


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
    """The runs that pass every filter, a row each, newest first unless `order` is given.

    `latest_n` narrows the store to its newest runs before the filter, and `limit` cuts the result
    after the order, for each value of `per` if that is given. `columns` keeps `id` and the columns
    named, computed, or matched as by `flag_*`.

    Example:
        ls_runs(eval_acc > 0.98, flag_lr < 0.1, order=eval_acc, limit=5)
        ls_runs("min(val_loss) < 0.2 and 'baseline' in tags")
        ls_runs(order="at(test_acc, min(val_loss))", limit=1, per="model")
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
    answer = Selection(store_to_read(runs_dir), query).answer(as_columns(columns))
    return to_frame(answer.table if columns is None else answer.wanted)


def latest_run(*, runs_dir: StrPath | None = None) -> Run:
    """The run that started last.

    Example:
        latest_run().evaluation
    """
    return select(runs_dir=runs_dir).or_latest().one()


def run_info(run: Runs, *, runs_dir: StrPath | None = None) -> Run:
    """A fresh snapshot of the one run that `run` names.

    Example:
        run_info(ls_runs(order=eval_acc, limit=1)).flags
    """
    return select(run, runs_dir=runs_dir).one()


def run_or_latest(run: Runs, runs_dir: StrPath | None) -> Run:
    return latest_run(runs_dir=runs_dir) if run is None else run_info(run, runs_dir=runs_dir)


def select_to_change(*given: Runs, runs_dir: StrPath | None, **options: Any) -> Selection:
    """As `select`, but an id or a filter never reaches a store above the working folder."""
    found = None
    try:
        found = select(*given, runs_dir=find_store(runs_dir).root, **options)
        return found
    finally:
        if not (found and found.named):
            say_left_alone(runs_dir)
