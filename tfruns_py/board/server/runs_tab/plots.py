"""The Runs tab's graphics: the points of its scatter plot, and the sparklines in its rows."""

import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tfruns_py.board.server.runs_tab.table import texts_of
from tfruns_py.query import Column, Selection, as_columns, curves_of, make_query, resolve
from tfruns_py.report.charts import sparkline
from tfruns_py.rundir import MISSING, NUMBER, Curve, cell
from tfruns_py.store import Store
from tfruns_py.text import shortened

_LONGEST_LABEL = 24
NO_CURVE = sparkline(Curve())
_reading = threading.Lock()


def points(selection: Selection, columns: Sequence[Column], axes: Sequence[str]) -> dict[str, Any]:
    """Return each matching run's value on each axis. An axis is a column or an expression."""
    asked = [column for axis in axes for column in as_columns(axis)[:1]]
    answer = selection.answer([*columns, *asked])
    names = [resolve(c, answer.all_columns, columns).name for c in asked if answer.all_columns]
    return {"ids": answer.table["id"], "axes": [_axis(n, answer.wanted[n]) for n in names]}


def _axis(name: str, values: Sequence[Any]) -> dict[str, Any]:
    """Numbers are kept as they are. Other values are replaced by their ranks, with labels."""
    cells = list(map(cell, values))
    present = {c: value for c, value in zip(cells, values, strict=True) if c.kind != MISSING}
    if all(c.kind == NUMBER for c in present):
        numbers = [c.number if c in present and math.isfinite(c.number) else None for c in cells]
        return {"name": name, "values": numbers}
    places = {c: place for place, c in enumerate(sorted(present))}
    labels = shortened(texts_of(name, [present[c] for c in places]), _LONGEST_LABEL)
    return {"name": name, "values": list(map(places.get, cells)), "labels": labels}


def small_curves(store: Store, ids: tuple[str, ...], version: str) -> dict[str, str]:
    """Return a run's sparklines as SVG, by column name. They are cached for each `version`."""
    with _reading:  # a row asks for several at once
        return _small_curves(store, ids, version)


@lru_cache(maxsize=1000)
def _small_curves(store: Store, ids: tuple[str, ...], _version: str) -> dict[str, str]:
    run_dirs = Selection(store, make_query(Column("id").isin(ids))).folders()
    return {f"metric_{n}": sparkline(c) for found in run_dirs for n, c in curves_of(found).items()}
