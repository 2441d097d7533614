"""Every point of some runs' curves."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from tfruns_py.common import EVENTS, RunPaths, StrPath
from tfruns_py.display import warn
from tfruns_py.errors import QueryError
from tfruns_py.query.language.names import resolve_name
from tfruns_py.query.language.query import OrderBy, as_columns
from tfruns_py.query.selection import Runs, select
from tfruns_py.query.table import Table, to_frame
from tfruns_py.rundir import (
    LIVE,
    Curve,
    current_evaluations,
    event_files,
    events_in,
    is_r_run,
    look_at,
    printed_files,
    read_curves,
    read_journal,
    read_r_run,
    result_columns,
    set_aside,
    system_folder,
)
from tfruns_py.store import fetch

if TYPE_CHECKING:
    import pandas as pd

_YEAR_9999 = 253402214400
_FETCHED_AT_ONCE = 64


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


def system_curves(folder: Path) -> dict[str, Curve]:
    """The use of CPU, memory and GPUs, of a run whose events `curves_of` has fetched."""
    return read_curves(folder, events_in(system_folder(RunPaths(folder))), live=True)[0]


def curves_of(folder: Path) -> dict[str, Curve]:
    return fetched_curves(next(with_events([folder])))


def with_events(folders: Sequence[Path]) -> Iterator[Path]:
    """Each folder, once its event files are here. Remote ones are fetched several at a time."""
    for start in range(0, len(folders), _FETCHED_AT_ONCE):
        fetch(some := folders[start : start + _FETCHED_AT_ONCE], lambda name: EVENTS in name)
        yield from some


def fetched_curves(folder: Path) -> dict[str, Curve]:
    if not folder.is_dir():
        raise QueryError(f"There is no run or folder {folder}.")
    state = look_at(folder)
    live = state is None or state.record.status in LIVE
    curves, problems = _own_curves(RunPaths(folder), live)
    if state and is_r_run(state.paths):
        curves |= read_r_run(state.paths)[1]
    last_point = max((curve.times[-1] for curve in curves.values()), default=0)
    for later in reversed(current_evaluations(state, last_point)) if state else ():
        own = RunPaths(RunPaths(folder).evaluations / later.id)
        curves = _own_curves(own, live=False)[0] | curves
    for problem in problems:
        warn(f"Run {folder.name}: {problem}")
    return curves


def _own_curves(paths: RunPaths, live: bool) -> tuple[dict[str, Curve], list[str]]:
    """The curves that its row has, and what is wrong with their files."""
    logged = event_files(paths.root)
    printed = printed_files(paths, logged)
    curves, problems = read_curves(paths.root, logged + printed, live)
    aside = set_aside(read_journal(paths, live), bool(printed))
    return {name: curve for name, curve in curves.items() if name not in aside}, problems
