"""Computed columns must be what plain Python makes of the points that were written."""

import math
import operator
import random
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import example, given, settings, strategies as st

from tests.query.test_sql_against_python import OPERATORS, evaluate
from tests.support import ids, make_run, write_events
from tfruns_py import col, ls_runs
from tfruns_py.query import select, spell

pytestmark = pytest.mark.filterwarnings("ignore::tfruns_py.TfrunsWarning")  # of mixed types

NUMBERS = [0, 1, 1.0, -1, -0.0, 0.1, 3, 2**64 + 17, 1e300, 1e-300, math.inf, -math.inf, math.nan]
FLAGS = [*NUMBERS, 0, 1, 2, None, "1", True, [1]]
POINTS = [0.0, 0.1, 0.1, 0.7, 0.7, -2.5, 4.0, math.nan, math.inf, -math.inf]  # so, with many ties
SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Each run's flags and curves, newest first. Some were resumed, and some count steps anew."""
    folder, chance, rows = tmp_path_factory.mktemp("store"), random.Random(0), {}
    for _ in range(40):
        row = {name: chance.choice(FLAGS) for name in "ab" if chance.random() < 0.9}
        run_dir = make_run(row, runs_dir=folder)
        names = chance.choice(["xy", "xy", "xy", "x", "y"])  # test_at.py has curves of other steps
        for _ in range(chance.choice([0, 1, 1, 2, 3])):
            purge = chance.choice([None, None, 4])
            logged = []
            steps = sorted(chance.sample(range(purge or 0, 10), chance.choice([0, 1, 4, 6])))
            steps += steps[: chance.choice([0, 0, 0, 2])]
            for name in names:
                new = [(step, chance.choice(POINTS)) for step in steps]
                dropped_from = min([*steps[:1], purge or math.inf])
                row[name] = [point for point in row.get(name, []) if point[0] < dropped_from] + new
                logged += [(name, *point) for point in new]
            write_events(run_dir / "logs", logged, purge)
        rows[run_dir.name] = row
    return folder, dict(reversed(rows.items()))


def value(node, row):
    """NaN where there is none."""
    match node:
        case ("number", number):
            return float(number)
        case ("flag", name):
            return float(row[name]) if type(row.get(name)) in (int, float) else math.nan
        case ("abs" | "neg" as function, inner):
            return getattr(operator, function)(value(inner, row))
        case (sign, left, right) if sign in SIGNS:
            left, right = value(left, row), value(right, row)
            return math.nan if sign == "/" and right == 0 else SIGNS[sign](left, right)
    function, name, *more = node
    if not (points := row.get(name)):
        return math.nan
    steps, values = zip(*points, strict=True)
    match function, *more:
        case ["last"]:
            return values[-1]
        case ["min" | "max"]:
            extreme = min if function == "min" else max
            return extreme((v for v in values if v == v), default=math.nan)
        case ["argmin" | "argmax"]:
            best = value((function[3:], name), row)
            return next((step for step, v in points if v == best), math.nan)
        case ["mean", last]:
            values = values[-(last or len(values)) :]
            is_finite = all(map(math.isfinite, values))
            return float(sum(map(Fraction, values)) / len(values)) if is_finite else sum(values)
        case ["at", (extreme, other)]:
            best, others = value((extreme, other), row), row.get(other, [])
            return next(
                (v for v, (_, o) in zip(values, others, strict=False) if o == best), math.nan
            )
        case ["at", step] if step > max(steps):
            return math.nan
    latest = dict(points)
    return latest.get(max((s for s in steps if s <= step), default=None), math.nan)


def as_object(node):
    match node:
        case ("number", number):
            return number
        case ("flag" | "last", name):
            return col(name)
        case ("abs" | "neg" as function, inner):
            return getattr(operator, function)(as_object(inner))
        case (sign, left, right) if sign in SIGNS:
            return SIGNS[sign](as_object(left), as_object(right))
        case ("at", name, tuple() as step):
            return col(name).at(as_object(step))
    function, name, *more = node
    return getattr(col(name), function)(*more)


def as_string(node):
    match node:
        case ("number" | "flag" | "last", word):
            return str(word)
        case ("abs" | "neg" as function, inner):
            return f"{'abs' if function == 'abs' else '-'}({as_string(inner)})"
        case (sign, left, right) if sign in SIGNS:
            return f"(({as_string(left)}) {sign} ({as_string(right)}))"
        case ("at", name, step):
            return f"at({name}, {as_string(step) if isinstance(step, tuple) else step})"
        case ("mean", name, last):
            return f"mean({name}, last={last})" if last else f"mean({name})"
    return "{}({})".format(*node)


def one_of(*choices):
    return st.sampled_from(choices)


curves, flags = one_of("x", "y"), st.tuples(st.just("flag"), one_of("a", "b"))
numbers, signs = st.tuples(st.just("number"), one_of(*NUMBERS)), one_of(*SIGNS)
extremes = st.tuples(one_of("min", "max"), curves)
of_curves = (
    extremes
    | st.tuples(one_of("last", "argmin", "argmax"), curves)
    | st.tuples(st.just("at"), curves, extremes | one_of(-1, 0, 4, 4.5, 9))
    | st.tuples(st.just("mean"), curves, one_of(None, 1, 3, 100))
)
columns = st.recursive(
    of_curves | st.tuples(signs, flags, flags | of_curves),
    lambda inner: (
        st.tuples(one_of("abs", "neg"), inner)
        | st.tuples(signs, inner, inner | flags | numbers)
        | st.tuples(signs, flags | numbers, inner)
    ),
    max_leaves=4,
)
limits = st.tuples(st.just("number"), one_of(0, 0.1, 0.7, 1, 4, math.inf))
comparisons = st.tuples(st.just("column"), columns, one_of(*OPERATORS), limits | columns)
filters = st.recursive(
    comparisons
    | st.tuples(st.just("in"), columns, one_of((0,), (0.1, 4, None)))
    | st.tuples(st.just("isna"), columns)
    | st.tuples(st.just("value"), one_of("a", "b"), one_of(*OPERATORS), one_of(0, 1)),
    lambda inner: st.tuples(st.just("not"), inner) | st.tuples(one_of("and", "or"), inner, inner),
    max_leaves=3,
)


class Row(dict):
    """A run as `evaluate` takes it, in which an expression is a column like any other."""

    def get(self, key):
        return value(key, dict(self)) if isinstance(key, tuple) else super().get(key)

    __missing__ = get


def as_filter(node):
    match node:
        case ("not", inner):
            return ~as_filter(inner)
        case ("and" | "or" as word, left, right):
            return getattr(operator, f"{word}_")(as_filter(left), as_filter(right))
        case ("isna", column):
            return as_object(column).isna()
        case ("in", column, values):
            return as_object(column).isin(values)
        case ("value", name, sign, other):
            return getattr(operator, OPERATORS[sign])(col(name), other)
    _, left, sign, right = node
    return getattr(operator, OPERATORS[sign])(as_object(left), as_object(right))


def gaps(values):
    return [None if each is None or each != each else each for each in values]


@settings(max_examples=70)
@given(columns, st.booleans(), st.sampled_from([1, 2, 30]), st.sampled_from([None, "b", "a, b"]))
@example(("*", ("flag", "a"), ("number", 1e300)), True, 30, None)  # PostgreSQL refuses to overflow
@example(("/", ("flag", "a"), ("flag", "b")), False, 30, None)
@example(("at", "x", ("min", "y")), True, 1, "b")
def test_values_orders_and_the_best_of_each(store, node, decreasing, limit, per):
    folder, rows = store
    values = dict(zip(rows, gaps(value(node, row) for row in rows.values()), strict=True))
    ranked = sorted((i for i in rows if values[i] is not None), key=values.get, reverse=decreasing)
    expected, taken = [], Counter()
    for run_id in [*ranked, *(i for i in rows if values[i] is None)]:
        own = gaps(map(rows[run_id].get, per.split(", ") if per else ()))
        group = tuple(v if type(v) in (int, float) else repr(v) for v in own)
        taken[group] += 1
        expected += [run_id] * (taken[group] <= limit)
    options = {"decreasing": decreasing, "limit": limit, "per": per, "runs_dir": folder}
    for column in (as_object(node).named("it"), f"it = {as_string(node)}"):
        table = ls_runs(order="it", columns=column, **options)
        assert (ids(table), gaps(table.it)) == (expected, [values[i] for i in expected])
    whole = [i for i, row in rows.items() if all(map(row.get, "abxy"))][:4]  # or it is an error
    runs = select(whole, runs_dir=folder).runs()
    assert gaps(run[as_string(node)] for run in runs) == [values[i] for i in whole] != []


@settings(max_examples=100)
@given(filters)
def test_filters(store, node):
    folder, rows = store
    expected = [run_id for run_id, row in rows.items() if evaluate(node, Row(row))]
    for where in (as_filter(node), spell(as_filter(node))):
        assert ids(ls_runs(where, columns="id", runs_dir=folder)) == expected
