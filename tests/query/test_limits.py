"""Every query that the limits allow gets an answer."""

import pytest

from tests.support import make_run
from tfruns_py import col, ls_runs
from tfruns_py.index import MOST_CACHED
from tfruns_py.query.arguments import MAX_ORDERS
from tfruns_py.query.expressions import (
    MAX_CONDITIONS,
    MAX_FILTER_NESTING,
    MAX_OPERATIONS,
    MAX_VALUES,
)
from tfruns_py.query.sql import OPERATIONS_AT_ONCE

HUGE = 2**80 + 1


@pytest.fixture(autouse=True)
def runs():
    for n in range(4):
        result = {"accuracy" if n % 2 else "acc": n}  # two spellings make the SQL deeper
        make_run({"n": n, "seed": HUGE * n, "text": f"t{n}", "layers": [n]}, evaluation=result)
    make_run()


def found(*where, **options):
    return sorted(ls_runs(*where, **options).get("flag_n", [-1]))


@pytest.mark.parametrize(
    ("condition", "joint", "expected"),
    [
        ("n != {}", "and", [0, 1]),
        ("eval_acc == {}", "or", [2, 3]),
        ("not ({} in layers)", "and", [0, 1]),
        ("eval_acc > n", "or", []),
        ("n is None", "and", [-1]),
    ],
)
def test_the_most_conditions(condition, joint, expected):
    where = f" {joint} ".join(condition.format(n + 2) for n in range(MAX_CONDITIONS))
    assert found(where, order=["eval_acc"] * MAX_ORDERS, limit=2, latest_n=5) == expected


def test_the_opposite_of_a_large_filter_leaves_out_runs_with_no_value():
    assert found(f"not ({' or '.join(f'n == {n}' for n in range(1, 50))})") == [0]


@pytest.mark.parametrize(
    ("depth", "width"), [(7, 1), (MAX_FILTER_NESTING, 1), (MAX_FILTER_NESTING, 24)]
)
def test_the_deepest_filters(depth, width):
    where = col("eval_acc") >= col("n")
    for level in range(depth):
        for _ in range(width):
            where = (col("eval_acc") == 0) | where if level % 2 else (col("eval_acc") < 2) & where
    assert found(where, order="eval_acc", limit=2) == [0, 1]


@pytest.mark.parametrize(
    ("name", "value"), [("n", int), ("text", "t{}".format), ("seed", HUGE.__mul__)]
)
def test_the_most_values(name, value):
    among = col(name).isin([value(n) for n in range(MAX_VALUES + 1, 1, -1)])
    assert (found(among, order="n", limit=3), found(~among)) == ([2, 3], [0, 1])


def sum_of(count, nested):
    """`eval_acc`, by way of so many operations."""
    column = col("eval_acc")
    for _ in range(count):
        column = col("eval_acc") - column if nested else column + 0
    return column


@pytest.mark.parametrize("count", [OPERATIONS_AT_ONCE, MAX_OPERATIONS])
@pytest.mark.parametrize("nested", [False, True])
def test_the_longest_arithmetic_in_every_place(count, nested):
    column = sum_of(count, nested)
    where = column >= column
    for level in range(MAX_FILTER_NESTING):
        where = (column == 0) | where if level % 2 else (column < 2) & where
    everywhere = {"order": [column] * MAX_ORDERS, "per": [column] * MAX_ORDERS}
    assert found(where, limit=1, latest_n=5, **everywhere) == [0, 1]


def test_the_most_conditions_on_arithmetic_and_curves():
    make_run({"n": 4}, {"loss": range(MOST_CACHED)})
    each = (f"at(loss, {n % MOST_CACHED}) + n > 3" for n in range(MAX_CONDITIONS))
    assert found(" and ".join(each), order="at(loss, 0)", limit=1, per="n") == [4]
