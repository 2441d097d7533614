"""The table of the runs whose code or inputs have changed since they ran."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfruns_py.common import StrPath
from tfruns_py.display import counted, notice, warn
from tfruns_py.errors import listed
from tfruns_py.lineage import Changes, Checker, stages_of
from tfruns_py.query import Run, Runs, Selection, Table, select, table_of, to_frame
from tfruns_py.rundir import LIVE

if TYPE_CHECKING:
    import pandas as pd


def stale_runs(runs: Runs = None, *, runs_dir: StrPath | None = None) -> "pd.DataFrame":
    """The runs whose code or inputs differ now, of those that have ended. The default is all.

    It is the runs table with two more columns: the paths that have `changed`, and the stale runs
    that a run builds on, in `through`. A warning names the files that could not be checked.

    Example:
        for run_id in stale_runs("status == 'completed'").id:
            rerun(run_id, current=True)
    """
    chosen = select(*([] if runs is None else [runs]), runs_dir=runs_dir).runs()
    return to_frame(stale_table(find_stale(chosen)))


def find_stale(runs: Sequence[Run]) -> dict[Run, Changes]:
    checker = Checker()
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


def still_to_redo(selection: Selection) -> list[Run]:
    """The completed runs whose training is stale, and that no rerun has taken the place of."""
    everything = Selection(selection.store).runs()
    completed = {
        run: stages_of(run.run_dir)[0].record for run in everything if run.status == "completed"
    }
    by_id = {run.id: run for run in completed}
    redone = {
        record.parent
        for run, record in completed.items()
        if record.is_rerun and (first := by_id.get(str(record.parent))) and _same_flags(first, run)
    }
    chosen = [run for run in selection.runs() if run in completed and run.id not in redone]
    stale = find_stale([run for run in chosen if completed[run].kind != "trial"])
    if evaluated := [run.id for run, changes in stale.items() if not changes.trained]:
        notice(
            f"Only the evaluations of {listed(evaluated, 3)} are stale. Repeat them with --into."
        )
    left = [run for run, changes in stale.items() if changes.trained]
    notice(f"{counted(len(left), 'stale run')} to redo.")
    return left


def _same_flags(first: Run, again: Run) -> bool:
    """As far as both have them. A flag may hold its run's id."""
    was, now = first.flags, again.flags
    return all(
        repr(now[n]) == repr(was[n]).replace(first.id, again.id) for n in was.keys() & now.keys()
    )


def stale_table(stale: dict[Run, Changes]) -> Table:
    table = table_of([run.to_dict() for run in stale])
    changed = [changes.paths for changes in stale.values()]
    through = [sorted(changes.through) for changes in stale.values()]
    return {"id": table["id"], "changed": changed, "through": through} | table
