"""Finds the stale runs: those whose code or inputs have changed since they ran."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfruns_py.common import StrPath
from tfruns_py.display import counted, warn
from tfruns_py.errors import listed
from tfruns_py.lineage import Changes, Checker
from tfruns_py.query import Run, Runs, Table, select, table_of, to_frame
from tfruns_py.rundir import LIVE
from tfruns_py.tables.frame import at_a_glance

if TYPE_CHECKING:
    import pandas as pd


def stale_runs(runs: Runs = None, *, runs_dir: StrPath | None = None) -> "pd.DataFrame":
    """Return the table of those `runs` whose code or inputs have changed. The default is all.

    The column `changed` has the paths, and `through` has the stale runs that each builds on.

    Args:
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        stale_runs("'paper' in tags")[["id", "changed"]]
    """
    chosen = select(*([] if runs is None else [runs]), runs_dir=runs_dir).runs()
    return at_a_glance(to_frame(stale_table(find_stale(chosen, Checker()))))


def find_stale(runs: Sequence[Run], checker: Checker) -> dict[Run, Changes]:
    found = {run: checker.changes(run.run_dir) for run in runs if run.status not in LIVE}
    unchecked = [
        changes.unknown for changes in found.values() if changes.unknown and not changes.paths
    ]
    if unchecked:
        names = Counter(name for unknown in unchecked for name in sorted(unknown))
        warn(
            f"It is not known whether {counted(len(unchecked), 'run')} may be stale, since"
            f" {listed(dict(names.most_common()), 3)} cannot be checked."
        )
    return {run: changes for run, changes in found.items() if changes.paths}


def stale_table(stale: dict[Run, Changes]) -> Table:
    table = table_of([run.to_dict() for run in stale])
    changed = [changes.paths for changes in stale.values()]
    through = [sorted(changes.through) for changes in stale.values()]
    return {"id": table["id"], "changed": changed, "through": through} | table
