"""The results of some runs, and which of the runs count towards a statistic."""

from collections import Counter
from collections.abc import Sequence

from tfruns_py.display import counted
from tfruns_py.query import Run, Table, in_table_order, resolve_name
from tfruns_py.rundir import RESULT_PREFIXES, result_columns


def results_of(runs: Sequence[Run]) -> Table:
    """Every `eval_` and `metric_` column. `acc` and `accuracy` are one, unless a run has both."""
    rows = [run.to_dict() for run in runs]
    names = {name for row in rows for name in row if name.startswith(RESULT_PREFIXES)}
    table = {}
    for name in in_table_order(names):
        spellings = resolve_name(name, names) if "acc" in name.lower() else [name]
        shortest = min(spellings, key=lambda spelling: (len(spelling), spelling))
        if name == shortest or any(name in row and shortest in row for row in rows):
            table[name] = [next((row[s] for s in spellings if s in row), None) for row in rows]
    return table


def without_repeats(table: Table) -> Table:
    """A curve called `eval_acc` fills two columns. Where they agree, only the final one stays."""

    def is_repeat(name: str) -> bool:
        curve = name.removeprefix("metric_")
        finals = result_columns(curve)[1:] if curve != name else []
        return any(
            all(a is None or repr(a) == repr(b) for a, b in zip(table[name], table[f], strict=True))
            for f in finals
            if f in table
        )

    return {name: values for name, values in table.items() if not is_repeat(name)}


def completed_runs(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """The runs that completed or may have, and a sentence on those of each other status."""
    others = Counter(run.status for run in runs if run.status != "completed")
    unsure = others.pop("imported", 0)
    notes = [f"Left out {counted(n, f'{status} run')}." for status, n in sorted(others.items())]
    if unsure:
        notes.append(f"Counted {counted(unsure, 'imported run')} that may not have completed.")
    return [run for run in runs if run.status in ("completed", "imported")], notes
