"""SQL's answers must be those of a plain Python evaluation of the same expression."""

import math
import operator
import random
from functools import cmp_to_key

import pytest
from hypothesis import given, settings, strategies as st

from tests.support import ids, make_run
from tfruns_py import QueryError, col, ls_runs
from tfruns_py.query.parser import spell

pytestmark = pytest.mark.filterwarnings("ignore::tfruns_py.TfrunsWarning")  # of mixed types

NUMBERS = [
    0,
    1,
    1.0,
    -1,
    -0.0,
    0.1,
    1e-7,
    2**53,
    2**53 + 1,
    2**64 - 1,
    2.0**64,
    2**64 + 17,
    -(2**63) - 1,
]
SPECIAL = [math.nan, math.inf, -math.inf, None]
TEXTS = ["", "1", "a", "A", "ab", "a%", "é", "\U0001f600", "\uffee", "it's"]
VALUES = [*NUMBERS, *SPECIAL, *TEXTS, True, False, [], [1], [1.0], ["a", 2], [True]]
OPERATORS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("store"), random.Random(0)
    rows = [{"a": value} for value in VALUES]
    rows += [
        {name: chance.choice(VALUES) for name in "abc" if chance.random() < 0.8} for _ in range(80)
    ]
    return folder, [(make_run(row, runs_dir=folder).name, row) for row in rows][::-1]


def is_missing(value):
    return value is None or value != value


def kind(value):
    return float if type(value) is int else type(value)


def equal(left, right):
    if kind(left) is list is kind(right):
        return len(left) == len(right) and all(map(equal, left, right))
    return kind(left) is kind(right) and left == right


def evaluate(node, row):
    """True, False, or None for "cannot be said"."""
    match node:
        case ("not", inner):
            answer = evaluate(inner, row)
            return None if answer is None else not answer
        case ("and" | "or" as word, left, right):
            answers, decisive = [evaluate(left, row), evaluate(right, row)], word == "or"
            return decisive if decisive in answers else None if None in answers else not decisive
        case ("isna", name) | ("value", name, "==", None):
            return is_missing(row.get(name))
        case ("value", name, "!=", None):
            return not is_missing(row.get(name))
        case ("in", name, values) if None in values and is_missing(row.get(name)):
            return True
        case (_, name, *_) if is_missing(row.get(name)):
            return None
        case ("in", name, values):
            return any(equal(row[name], value) for value in values)
        case ("contains", name, item):
            if kind(row[name]) is str:
                return kind(item) is str and item in row[name]
            return kind(row[name]) is list and any(equal(item, member) for member in row[name])
    form, name, sign, other = node
    left, right = row[name], row.get(other) if form == "column" else other
    if is_missing(right):
        return None
    if sign in ("==", "!="):
        return equal(left, right) == (sign == "==")
    return kind(left) is kind(right) is not list and getattr(operator, OPERATORS[sign])(left, right)


def as_object(node):
    match node:
        case ("not", inner):
            return ~as_object(inner)
        case ("and" | "or" as word, left, right):
            return getattr(operator, f"{word}_")(as_object(left), as_object(right))
        case ("isna", name):
            return col(name).isna()
        case ("in", name, values):
            return col(name).isin(values)
        case ("contains", name, item):
            return col(name).contains(item)
    form, name, sign, other = node
    return getattr(operator, OPERATORS[sign])(col(name), col(other) if form == "column" else other)


def as_string(node):
    match node:
        case ("not", inner):
            return f"not ({as_string(inner)})"
        case ("and" | "or" as word, left, right):
            return f"({as_string(left)}) {word} ({as_string(right)})"
        case ("isna", name):
            return f"{name} is None"
        case ("in", name, values):
            return f"{name} in {values!r}"
        case ("contains", name, item):
            return f"{item!r} in {name}"
    form, name, sign, other = node
    return f"{name} {sign} {other if form == 'column' else repr(other)}"


names, signs = st.sampled_from("abc"), st.sampled_from(list(OPERATORS))
values = st.sampled_from([value for value in VALUES if value != "\uffee"])
expressions = st.recursive(
    st.tuples(st.just("value"), names, signs, values)
    | st.tuples(st.just("column"), names, signs, names)
    | st.tuples(st.just("in"), names, st.lists(values, max_size=3))
    | st.tuples(st.just("contains"), names, values)
    | st.tuples(st.just("isna"), names),
    lambda inner: (
        st.tuples(st.just("not"), inner) | st.tuples(st.sampled_from(["and", "or"]), inner, inner)
    ),
    max_leaves=5,
)


@settings(max_examples=500)
@given(expressions)
def test_filters(store, node):
    folder, rows = store
    expected = [run_id for run_id, row in rows if evaluate(node, row)]
    assert ids(ls_runs(as_object(node), columns="id", runs_dir=folder)) == expected
    assert ids(ls_runs(as_string(node), columns="id", runs_dir=folder)) == expected
    assert ids(ls_runs(spell(as_object(node)), columns="id", runs_dir=folder)) == expected


@given(st.lists(st.tuples(names, st.booleans()), min_size=1, max_size=3), st.integers(0, 120))
def test_orders(store, keys, limit):
    folder, rows = store
    rows = [(run_id, row) for run_id, row in rows if list not in map(type, row.values())]

    def place(value):
        return 3 if is_missing(value) else [float, bool, str].index(kind(value))

    def before(first, second):
        for name, decreasing in keys:
            left, right = first[1].get(name), second[1].get(name)
            if place(left) != place(right):
                return place(left) - place(right)
            if not is_missing(left) and left != right:
                return -1 if (left > right) == decreasing else 1
        return 0

    order = [col(name).desc() if decreasing else col(name).asc() for name, decreasing in keys]
    found = ls_runs(col("id").isin(dict(rows)), order=order, limit=limit, runs_dir=folder)
    assert ids(found) == [run_id for run_id, _ in sorted(rows, key=cmp_to_key(before))][:limit]


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from([*"ab1.,()[]'`<=!-e\\ \0²", " in ", " not ", " is ", "min(", "None"])
    ).map("".join)
)
def test_any_string_gives_a_table_or_our_error(store, text):
    for options in ({"where": [text]}, {"where": [], "order": text}):
        try:
            found = ls_runs(*options.pop("where"), **options, columns="id", runs_dir=store[0])
        except QueryError:
            continue
        assert set(found.id) <= dict(store[1]).keys()
