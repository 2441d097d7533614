"""The values of any columns or expressions, for runs that the caller holds already."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from tfruns_py.query.curves import curves_of
from tfruns_py.query.expressions import Column, of_curves_in
from tfruns_py.query.names import resolve_all
from tfruns_py.query.query import OrderBy, as_columns
from tfruns_py.query.run import Run, value_of
from tfruns_py.query.selection import indexed
from tfruns_py.query.table import Table


def evaluate(runs: Sequence[Run], columns: OrderBy) -> Table:
    """Each column's values for `runs`, in their order, under its heading. A gap is None.

    Names and patterns are looked up among these runs' columns, and one that none of them has is a
    `ColumnError`. Functions of curves are remembered in the store's index, as a query's are.
    """
    names = {name for run in runs for name in run.to_dict()}
    wanted = resolve_all(as_columns(columns), names) if runs else []
    slow = [column for column in wanted if any(True for _ in of_curves_in(column))]
    remembered: dict[tuple[Path, str], Any] = {}
    for selection in indexed([run.run_dir for run in runs]) if slow else ():
        answer = selection.answer(slow)
        for name, values in answer.wanted.items():
            run_dirs = map(Path, answer.table["run_dir"])
            remembered |= {(run_dir, name): v for run_dir, v in zip(run_dirs, values, strict=True)}

    def row(run: Run, columns: Sequence[Column]) -> list[Any]:
        curves = cache(partial(curves_of, run.run_dir))
        keyed = (((run.run_dir, column.name), column) for column in columns)
        return [remembered[k] if k in remembered else value_of(c, run, curves) for k, c in keyed]

    rows = [row(run, wanted) for run in runs]
    return {column.name: [each[place] for each in rows] for place, column in enumerate(wanted)}
