"""The results of some runs, and which of the runs count towards a statistic."""

from collections import Counter
from collections.abc import Sequence

from tfruns_py.display import counted
from tfruns_py.query import Column, Run, Table, evaluate, in_table_order, resolve_name
from tfruns_py.rundir import RESULT_PREFIXES


def results_of(runs: Sequence[Run]) -> Table:
    """Every `eval_` and `metric_` column. `acc` and `accuracy` are one, unless a run has both."""
    rows = [run.to_dict() for run in runs]
    names = {name for row in rows for name in row if name.startswith(RESULT_PREFIXES)}

    def is_merged(name: str) -> bool:
        first = min(resolve_name(name, names), key=lambda spelling: (len(spelling), spelling))
        return name != first and not any(name in row and first in row for row in rows)

    return evaluate(runs, [Column(name) for name in in_table_order(names) if not is_merged(name)])


def completed_runs(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """The runs that completed, and a sentence for each other status that was left out."""
    others = Counter(run.status for run in runs if run.status != "completed")
    notes = [f"Left out {counted(n, f'{status} run')}." for status, n in sorted(others.items())]
    return [run for run in runs if run.status == "completed"], notes
