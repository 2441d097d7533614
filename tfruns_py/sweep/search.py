"""A search's settings: its objective, the curve by which it prunes, and how it ranks runs."""

import contextlib
import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfruns_py.common import RunPaths, saved_request
from tfruns_py.display import counted, notice
from tfruns_py.errors import QueryError
from tfruns_py.query import Column, Formula, Order, Run, as_orders, parse_column, resolve
from tfruns_py.rundir import result_columns
from tfruns_py.store import Store, find_store, store_of
from tfruns_py.sweep.combinations import Point, Space
from tfruns_py.tables import better_in
from tfruns_py.text import brief

#: A column or an expression, as text or as objects.
Expression = str | Column | Order | None


@dataclass(frozen=True, eq=False)
class Measure:
    """A column, and which way is better: `sign` is 1 for higher, and -1 for lower."""

    column: Column
    sign: int

    def show(self, value: Any) -> str:
        return f"{brief(self.column.text)}={brief(value, 4)}"


@dataclass(frozen=True, eq=False)
class Search:
    space: Space
    objective: Measure | None
    curve: Measure | None
    #: How many runs are to be made.
    size: int
    #: The points of the first runs. Optuna chooses the rest.
    first: Sequence[Point]
    #: The earlier runs from which a resumed search continues.
    earlier: Mapping[Point, Run]
    seed: int

    def score(self, run: Run) -> float | None:
        """A run's objective, signed so that higher is better. None unless completed and finite."""
        with contextlib.suppress(QueryError):
            if self.objective and run.status == "completed":
                value = run[self.objective.column]
                if type(value) in (int, float) and math.isfinite(value):
                    return float(value * self.objective.sign)
        return None

    def mistake(self, runs: Sequence[Run]) -> str | None:
        """An error message if no run has the objective or the curve to prune by, or else None."""
        columns = {name for run in runs for name in run.to_dict()}
        curves = {c for run in runs for name in run.metrics for c in result_columns(name)}
        for measure, names, fault in [
            (self.objective, columns, "No run has the objective."),
            (self.curve, curves, "No run has the curve to prune by."),
        ]:
            try:
                if measure and any(run.status == "completed" for run in runs):
                    resolve(measure.column, names)
            except QueryError as error:
                return f"{fault} {error}" if names else f"{fault} They have no curves."
        return None

    def say_best(self, runs: Iterable[Run]) -> None:
        """Print the best of these runs and the earlier ones, and the command that opens it."""
        if not (goal := self.objective):
            return None
        scores = {run: self.score(run) for run in [*self.earlier.values(), *runs]}
        found = {run: score for run, score in scores.items() if score is not None}
        if not found:
            return notice(f"No run completed with a finite {goal.column.text}, so none is best.")
        best = max(found, key=found.__getitem__)
        flags = self.space.label(saved_request(RunPaths(best.run_dir)).flags)
        result = goal.show(found[best] * goal.sign)
        notice(f"The best of {counted(len(scores), 'run')} has {result}: {flags or best.id}")
        store = store_of(best.run_dir)
        where = [] if store.root == find_store().root else ["--runs-dir", store.name()]
        return notice(f"To open it: {shlex.join(['tfruns', 'view', *where, best.id])}")


def objective_of(maximize: Expression, minimize: Expression) -> Measure | None:
    if maximize is not None and minimize is not None:
        raise QueryError(
            "Give maximize or minimize, not both. To weigh two results, write one expression, such"
            " as maximize='eval_acc - 0.01 * duration'."
        )
    if maximize is None and minimize is None:
        return None
    option, given = ("minimize", minimize) if maximize is None else ("maximize", maximize)
    order = _only(option, given)
    if order.decreasing is not None:
        raise QueryError(f"{option} says which way is better, so leave out asc and desc.")
    _parsed(order.column)
    return Measure(order.column, -1 if maximize is None else 1)


def curve_of(prune: Expression, objective: Measure | None, store: Store) -> Measure | None:
    """The curve to prune by. Its direction comes from `prune`, its own name or the objective."""
    if prune is None:
        return None
    order = _only("prune", prune)
    column = order.column
    if isinstance(_parsed(column), Formula):
        raise QueryError(f"prune takes the name of one curve, and not {column.text}.")
    ways = [
        {True: 1, False: -1, None: 0}[order.decreasing],
        {"max": 1, "min": -1, "value": 0}[column.statistic],
        objective.sign if objective and objective.column.name == column.name else 0,
        better_in(store).sign(column.name),
        objective.sign if objective and not re.search(r"-|[\d )]/", objective.column.text) else 0,
    ]
    if not (sign := next(filter(None, ways), 0)):
        raise QueryError(
            f"Is a higher or a lower {column.name} better? Prune by 'max({column.name})' or by"
            f" 'min({column.name})'."
        )
    return Measure(Column(column.name), sign)


def _only(option: str, given: Expression) -> Order:
    orders = as_orders(given) if isinstance(given, str | Column | Order) else []
    if len(orders) != 1 or not orders[0].column.name:
        raise QueryError(f"{option} takes one name, such as 'val_loss', and not {given!r:.60}.")
    return orders[0]


def _parsed(column: Column) -> Column:
    """Parse a column that looks like an expression now, so that a syntax error costs no run."""
    is_expression = re.search(r"[()=+*<>]| [-/]( |$)", column.name)
    return parse_column(column.text) if is_expression else column
