"""Any text, as a filter or an order, gives a table or one of our errors, and soon."""

import contextlib
import random
import time
import tracemalloc

import pytest

from tests.faults.campaign import IS_LONG
from tests.support import make_run
from tfruns_py import QueryError, ls_runs
from tfruns_py.query.parser import MAX_LENGTH

pytestmark = pytest.mark.filterwarnings("ignore::tfruns_py.TfrunsWarning")  # of mixed types

COLUMNS = ["lr", "tags", "start", "name", "loss", "min(loss)", "`eval_acc`", "completed", "run_dir"]
VALUES = [
    *("0", "-1.5e3", "1_0", "1e999", "9" * 400, "nan", "None", "True", "٣", "''", "'a\0'"),
    *("'\ud800'", "'%'", "'2026-01-31'", "'0001-01-01'", "[]", "[1, 'a', [None]]", "(1,)"),
]
SIGNS = ["==", "!=", "<", ">=", "in", "not in", "is", "is not"]
DEBRIS = [*"()[]`'\"\\,.-_ \n\0é1e!", "not ", "and ", "or ", "min(", " asc", "\\'", "``", "1."]


@pytest.fixture(autouse=True)
def store():
    make_run({"lr": 0.1}, {"loss": [2, 1]}, {"acc": 0.9}, tags=["a"], name="a")
    make_run({"lr": [1, "x"]})
    ls_runs()


def random_filter(chance, depth=0):
    if depth < 4 and chance.random() < 0.35:
        form = chance.choice(["{} and {}", "({} or {})", "not {}", "{}, {}"])
        return form.format(random_filter(chance, depth + 1), random_filter(chance, depth + 1))
    sides = [chance.choice(COLUMNS), chance.choice(VALUES + COLUMNS)]
    return f" {chance.choice(SIGNS)} ".join(sides[:: chance.choice([1, 1, -1])])


def mangled(chance, text):
    for _ in range(chance.choice([0, 0, 1, 3])):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(DEBRIS) + text[at + chance.randrange(3) :]
    return text


def test_random_queries():
    chance, count, answered = random.Random(0), 50_000 if IS_LONG else 1000, 0
    for _ in range(count):
        where, order = mangled(chance, random_filter(chance)), chance.choice(COLUMNS)
        with contextlib.suppress(QueryError):
            assert len(ls_runs(where, order=mangled(chance, order), limit=1)) <= 1
            answered += 1
    assert count / 20 < answered < count
    print(f"\n{count:,} queries: {answered:,} answered, and the others refused")


def refuse_the_longest_queries(piece):
    text = piece * (MAX_LENGTH // len(piece) - 2) + "x"
    for where, order in [(text, None), (f"'{text}", None), ("completed", text)]:
        with pytest.raises(QueryError) as refusal:
            ls_runs(where, order=order)
        assert len(str(refusal.value)) < 2000


@pytest.mark.parametrize("piece", DEBRIS if IS_LONG else DEBRIS[::2], ids=ascii)
def test_the_longest_queries_take_little_time(piece):
    make_run({f"option_{number}": number for number in range(300)})
    began = time.process_time()
    refuse_the_longest_queries(piece)
    assert time.process_time() - began < 10


@pytest.mark.parametrize("piece", DEBRIS if IS_LONG else DEBRIS[::6], ids=ascii)
def test_the_longest_queries_take_little_memory(piece):
    make_run({f"option_{number}": number for number in range(300)})
    tracemalloc.start()  # which slows Python several times over
    try:
        refuse_the_longest_queries(piece)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_many_names_among_many_columns_take_little_time():
    flags = {f"option_{number}": number for number in range(4000)}
    make_run(flags)
    ls_runs()
    began = time.process_time()
    table = ls_runs(columns=list(flags) * 5)
    assert time.process_time() - began < 30
    assert list(table.iloc[0, 1:]) == list(flags.values())
