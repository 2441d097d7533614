"""The `Run` object that users get, and the evaluation of a column for one run."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from tfruns_py.common import RunPaths
from tfruns_py.errors import ColumnError, QueryError, listed, suggestion
from tfruns_py.query.curves import curves_of, of_curves
from tfruns_py.query.expressions import ARITHMETIC, Column, Formula, calculate
from tfruns_py.query.media import Tables
from tfruns_py.query.names import Known, is_exact, resolve
from tfruns_py.query.parser import written
from tfruns_py.rundir import (
    FIXED_COLUMNS,
    TIME_COLUMNS,
    Curve,
    Input,
    Provenance,
    Summary,
    all_files,
    entries_of,
    is_output,
    is_r_run,
    load_lineage,
    look_at,
    result_columns,
    summarize,
    without_secret_argument,
)
from tfruns_py.store import fetch, provenance_of


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """A read-only snapshot of a run. `run_info(run)` takes a new one.

    `run[...]` gives the value of any column or expression.

    Attributes:
        run_dir: The run's directory.

    Example:
        run = latest_run()
        run.flags["lr"], run["eval_acc"], run["min(val_loss)"]
    """

    run_dir: Path
    _summary: Summary

    @property
    def id(self) -> str:
        """The name of the run's directory."""
        return self.run_dir.name

    @property
    def name(self) -> str | None:
        """The name that you gave it, if any."""
        return self._summary.row.get("name")

    @property
    def tags(self) -> list[str]:
        """Its tags."""
        return list(self._summary.row["tags"])

    @property
    def status(self) -> str:
        """Such as `running`, `completed` or `failed`."""
        return str(self._summary.row["status"])

    @property
    def flags(self) -> dict[str, Any]:
        """The value of each flag."""
        return self._group("flag_")

    @property
    def metrics(self) -> dict[str, float]:
        """The last value of each curve."""
        return self._group("metric_")

    @property
    def evaluation(self) -> dict[str, float]:
        """The final results, without `eval_` in their names."""
        return self._group("eval_")

    @property
    def properties(self) -> dict[str, Any]:
        """The properties, without `prop_` in their names."""
        return self._group("prop_")

    @property
    def command(self) -> list[str]:
        """The command line, with secrets masked."""
        return without_secret_argument(
            RunPaths(self.run_dir), list(self._summary.command), as_recorded(self).flags
        )

    @property
    def exit_code(self) -> int | None:
        """The script's exit code. -9 means that signal 9 killed it."""
        return self._summary.exit_code

    @property
    def traceback(self) -> str | None:
        """The traceback of the exception that ended the script, if any."""
        return self._summary.traceback

    @property
    def problems(self) -> list[str]:
        """A message for each of the run's files that is damaged."""
        return list(self._summary.problems)

    @property
    def output(self) -> str:
        """What the script has printed so far."""
        file = self.output_file
        return file.read_text("utf-8", "replace") if file.exists() else ""

    @property
    def output_file(self) -> Path:
        """The file that holds the output."""
        paths = RunPaths(self.run_dir)
        fetch([self.run_dir], lambda name: name.endswith((paths.output.name, "properties/output")))
        return paths.r_properties / "output" if is_r_run(paths) else paths.output

    @property
    def provenance(self) -> Provenance:
        """The saved source and the environment."""
        return provenance_of(self.run_dir)

    @property
    def files(self) -> "Files":
        """The files that the script wrote. A file's path, or its end, gives a path to load."""
        return Files(self.run_dir)

    @property
    def inputs(self) -> list[Input]:
        """The data files and checkpoints that the run read, once it has ended."""
        fetch([self.run_dir])
        return load_lineage(RunPaths(self.run_dir)).inputs

    @property
    def tables(self) -> Tables:
        """The logged tables as DataFrames: `tables[name]` is the last, or `tables[name, step]`."""
        return Tables(self.run_dir)

    def to_dict(self) -> dict[str, Any]:
        """Return this run's row of the runs table."""
        row = self._summary.row
        times = {n: datetime.fromtimestamp(row[n], UTC) for n in TIME_COLUMNS if n in row}
        return {**dict.fromkeys(FIXED_COLUMNS), **row, **times, "run_dir": str(self.run_dir)}

    def __getitem__(self, column: str | Column) -> Any:
        """Any column or expression. A function of a curve reads the curve as it is now."""
        names = self.to_dict()
        if isinstance(column, str):
            column = Column(column) if is_exact(column, names) else written(column)
        return value_of(resolve(column, names), self, cache(lambda: curves_of(self.run_dir)))

    def __contains__(self, column: str | Column) -> bool:
        try:
            self[column]
        except ColumnError:
            return False
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.run_dir == self.run_dir

    def __hash__(self) -> int:
        return hash(self.run_dir)

    def __repr__(self) -> str:
        results = "".join(f" eval_{name}={value:.4g}" for name, value in self.evaluation.items())
        return f"<Run {self.id} {self.status}{results}>"

    def _group(self, prefix: str) -> dict[str, Any]:
        row = self._summary.row
        return {name.removeprefix(prefix): row[name] for name in row if name.startswith(prefix)}


class Files(Mapping[str, Path]):
    """The files that a run's scripts wrote, except event files. Each is fetched when accessed."""

    def __init__(self, run_dir: Path) -> None:
        fetch([run_dir])
        names = {*all_files(run_dir), *(name for name, _ in entries_of(run_dir))}
        self._run_dir, self._names = run_dir, dict.fromkeys(sorted(filter(is_output, names)))

    def __getitem__(self, name: str) -> Path:
        if not (fits := self._named(name)):
            raise KeyError(f"No file {name!r}. {suggestion(str(name), self._names)}")
        if len(fits) > 1:
            raise KeyError(f"{name!r} fits several files: {listed(fits)}. Name one.")
        fetch([self._run_dir], fits.__contains__)
        return self._run_dir / fits[0]

    def __contains__(self, name: object) -> bool:
        return len(self._named(name)) == 1

    def _named(self, name: object) -> list[str]:
        """The file with this path, or else those whose paths end in it."""
        if name in self._names:
            return [str(name)]
        return [path for path in self._names if path.endswith(f"/{name}")]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<Files {listed(self._names)}>"


def corrections_of(run: Run) -> dict[str, list[Any]]:
    """Return each corrected column, with its recorded value in a list (empty if it had none)."""
    return run._summary.recorded


def as_recorded(run: Run) -> Run:
    """Return the run without its corrections."""
    if not (recorded := corrections_of(run)):
        return run
    row = {name: value for name, value in run._summary.row.items() if name not in recorded}
    row |= {name: was[0] for name, was in recorded.items() if was}
    return Run(run.run_dir, replace(run._summary, row=row, recorded={}))


def value_of(column: Any, run: Run, curves: Callable[[], Mapping[str, Curve]]) -> Any:
    """Return a resolved column's value for a run. `curves` is called only if points are needed."""
    if isinstance(column, Known):
        if column.statistic == "value":
            values = run.to_dict() if column.spellings[0] in FIXED_COLUMNS else run._summary.row
        else:
            values = {name: ends[column.statistic] for name, ends in run._summary.extremes.items()}
        return next((values[name] for name in column.spellings if name in values), None)
    if not isinstance(column, Formula):
        return column
    if column.function in ARITHMETIC:
        return calculate(column.function, *(value_of(o, run, curves) for o in column.operands))

    def points(known: Known) -> Curve | None:
        name = next((name for name in known.spellings if name in run._summary.row), None)
        if name is None:
            return None
        return next(
            (c for n, c in reversed([*curves().items()]) if name in result_columns(n)), None
        )

    return of_curves(column, points)


def read_run(run_dir: Path) -> Run:
    fetch([run_dir])
    state = look_at(run_dir)
    if state is None:
        raise QueryError(f"{run_dir} is not a run directory.")
    return Run(run_dir, summarize(state))
