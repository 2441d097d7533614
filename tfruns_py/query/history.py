"""Every point of some runs' curves."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from tfruns_py.common import StrPath
from tfruns_py.query.curves import fetched_curves, system_curves, with_events
from tfruns_py.query.names import resolve_name
from tfruns_py.query.query import OrderBy, as_columns
from tfruns_py.query.selection import Runs, select
from tfruns_py.query.table import Table, to_frame
from tfruns_py.rundir import Curve, result_columns

if TYPE_CHECKING:
    import pandas as pd

_YEAR_9999 = 253402214400


def history(
    runs: Runs, names: OrderBy = None, *, runs_dir: StrPath | None = None
) -> "pd.DataFrame":
    """A long table of points: `id`, `name`, `step`, `time` and `value`.

    `runs` can also be plain TensorBoard log folders. `names` picks curves as a query would.
    System curves, such as `system/cpu`, are left out unless they are named.

    Example:
        history(ls_runs(latest_n=2), "val_loss").pivot(index="step", columns="id", values="value")
    """
    return to_frame(history_table(select(runs, runs_dir=runs_dir).folders(), names))


def chosen_curves(folders: Iterable[Path], names: OrderBy) -> dict[Path, dict[str, Curve]]:
    by_folder = {folder: fetched_curves(folder) for folder in with_events(list(folders))}
    if names is None:
        return by_folder
    if any("system" in column.name.lower() for column in as_columns(names)):
        by_folder = {folder: system_curves(folder) | own for folder, own in by_folder.items()}
    columns = {c for curves in by_folder.values() for name in curves for c in result_columns(name)}
    wanted = [resolve_name(column.name, columns) for column in as_columns(names) if columns]

    def chosen(curves: dict[str, Curve]) -> dict[str, Curve]:
        curve_in = {column: name for name in curves for column in result_columns(name)}
        found = (next((curve_in[c] for c in fits if c in curve_in), "") for fits in wanted)
        return {name: curves[name] for name in found if name}

    return {folder: chosen(curves) for folder, curves in by_folder.items()}


def history_table(folders: Iterable[Path], names: OrderBy = None) -> Table:
    table: Table = {"id": [], "name": [], "step": [], "time": [], "value": []}
    chosen = chosen_curves(folders, names)
    uses = Counter(folder.name for folder in chosen)
    for folder, curves in chosen.items():
        label = folder.name if uses[folder.name] == 1 else str(folder)
        for name, curve in curves.items():
            table["id"] += [label] * len(curve.steps)
            table["name"] += [name] * len(curve.steps)
            table["step"] += curve.steps
            table["time"] += [
                datetime.fromtimestamp(t, UTC) if 0 <= t < _YEAR_9999 else None for t in curve.times
            ]
            table["value"] += curve.readable()
    return table
