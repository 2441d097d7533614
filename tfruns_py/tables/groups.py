"""Runs that differ only by a seed, taken together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tfruns_py.errors import listed
from tfruns_py.index.cells import Cell, cell
from tfruns_py.notices import counted
from tfruns_py.query.names import resolve_name
from tfruns_py.query.query import OrderBy, as_columns
from tfruns_py.query.run import Run


@dataclass(frozen=True)
class Group:
    #: The columns that make the configuration, less those that these runs do not have.
    configuration: dict[str, Any]
    runs: list[Run]


def group_runs(runs: Sequence[Run], over: OrderBy, by: OrderBy) -> tuple[list[Group], list[str]]:
    """The completed runs by configuration, and what the user should know about that.

    A configuration is the columns in `by`, or else the script and every flag but those in `over`.
    """
    rows = {run: run.to_dict() for run in runs if run.status == "completed"}
    others = Counter(run.status for run in runs if run not in rows)
    notes = [f"Left out {counted(n, f'{status} run')}." for status, n in sorted(others.items())]
    if not rows:
        return [], notes

    columns = {name: None for row in rows.values() for name in row}
    varied = _resolved(over, columns) if by is None else []
    keys = _resolved(by, columns) or [
        name for name in columns if name.startswith("flag_") or name == "script"
    ]
    keys = [name for name in keys if name not in varied]
    members: dict[tuple[Cell, ...], list[Run]] = defaultdict(list)
    for run, row in rows.items():
        members[tuple(cell(row.get(name)) for name in keys)].append(run)
    groups = [
        Group({name: rows[found[0]][name] for name in keys if name in rows[found[0]]}, found)
        for _, found in sorted(members.items())
    ]

    draws = [{tuple(cell(rows[run].get(n)) for n in varied) for run in g.runs} for g in groups]
    if varied and (repeats := len(rows) - sum(map(len, draws))):
        notes.append(f"Counted {counted(repeats, 'run')} whose {listed(varied)} is a repeat.")
    per_run = [n for n in keys if len({cell(row.get(n)) for row in rows.values()}) == len(rows)]
    if per_run and len(rows) > 1 and by is None:
        notes.append(
            f"No two runs have the same {listed(per_run)}, so each stands alone. Name the flags"
            " that make a configuration with `by`."
        )
    return groups, notes


def _resolved(names: OrderBy, columns: Collection[str]) -> list[str]:
    return [resolve_name(column.name, columns)[0] for column in as_columns(names)]
