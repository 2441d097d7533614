"""A query that looks right finds what was meant, or says why it does not."""

import time
import warnings
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from tests.support import ids, make_run, tfruns
from tfruns_py import QueryError, TfrunsWarning, col, ls_runs
from tfruns_py.columns import start


def names(*where, **options):
    return "".join(ls_runs(*where, **options).name)


@pytest.fixture
def two():
    flags = {"aug": True, "version": "2", "wd": 0.001, "layers": [64], "opt": "sgd"}
    make_run(flags, evaluation={"acc": 0.4}, name="a")
    flags = {"aug": False, "version": "3", "wd": "1e-2", "layers": [32], "opt": None}
    make_run(flags, evaluation={"acc": 0.9}, name="b")


@pytest.mark.parametrize(
    ("written", "working", "found"),
    [
        ("eval_acc > '0.5'", "eval_acc > 0.5", "b"),
        ("eval_acc * 2 > '1'", "eval_acc * 2 > 1", "b"),
        ("aug == 'True'", "aug == True", "a"),
        ("aug == 0", "aug == False", "b"),
        ("duration < '1h'", "duration < 3600", "ba"),
        ("version == 2", "version == '2'", "a"),
        ("version != 2", "version != '2'", "b"),
        ("version in [2, 3]", "version in ['2', '3']", "ba"),
        ("layers == 64", "64 in layers", "a"),
        ("'64' in layers", "64 in layers", "a"),
        ("wd > 0.005", "wd > 0.005 or wd == '1e-2'", "b"),
        ("opt == nan", "opt is None", "b"),
        ("opt != nan", "opt is not None", "a"),
    ],
)
def test_a_value_of_the_wrong_type_gets_a_warning_with_a_query_that_works(
    two, written, working, found
):
    with pytest.warns(TfrunsWarning) as caught:
        ls_runs(written)
    assert [str(each.message).partition(" Write ")[2] for each in caught] == [working]
    with warnings.catch_warnings(action="error"):
        assert names(working) == found


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("wd > 0.005", "wd is text in 1 run, and not a number"),
        ("wd * 2 > 0", r"flag_wd is text in 1 run, which wd \* 2 skips"),
        ("opt + 1 > 0", "flag_opt is text, so opt . 1 has no value"),
        ("'2026' in start", "start is a time, so nothing is in it"),
        ("opt == eval_acc", "flag_opt is text, but eval_acc is a number"),
    ],
)
def test_a_warning_says_which_runs_were_passed_over(two, where, message):
    with pytest.warns(TfrunsWarning, match=message):
        ls_runs(where)


def test_a_column_of_several_types_is_no_cause_for_a_warning():
    for name, size in {"a": 16, "b": "auto", "c": None}.items():
        make_run({"size": size}, name=name)
    with warnings.catch_warnings(action="error"):
        assert [names(f) for f in ("size > 8", "size == 'auto'", "size / 2 == 8")] == [*"aba"]


@pytest.mark.parametrize("words", ["ls", "ls --over version", "export none.csv"])
def test_a_command_says_which_condition_removed_the_last_runs(two, words):
    said = tfruns(
        *words.split(), "eval_acc > 0.1 and aug and eval_acc > '0.5' and completed"
    ).stderr
    assert said.count("Write eval_acc > 0.5") == 1
    assert "The condition eval_acc > '0.5' removed the 1 run left by eval_acc > 0.1 and aug" in said


@pytest.fixture
def tokyo(monkeypatch):
    with monkeypatch.context() as there:
        there.setenv("TZ", "JST-9")
        time.tzset()
        for name, moment in {"a": "30 23:59", "b": "31 00:00", "c": "31 23:59:59.5"}.items():
            make_run(name=name, start=datetime.fromisoformat(f"2026-01-{moment}").timestamp())
        make_run(name="d", start=datetime(2026, 2, 1).timestamp())
        yield
    time.tzset()


def test_a_day_means_the_whole_local_day(tokyo):
    for day in ("2026-01-31", date(2026, 1, 31), np.datetime64("2026-01-31")):
        filters = start == day, start != day, start < day, start <= day, start > day, start >= day
        assert list(map(names, filters)) == ["cb", "da", "a", "cba", "d", "dcb"]
        assert names(start.between(day, day)) == names(start.isin([day])) == "cb"
    assert names("start not in ['2026-01-30', '2026-02-01']") == "cb"


def test_every_type_of_moment_is_local_unless_it_has_a_zone(tokyo):
    local, zoned = datetime(2026, 1, 31), datetime(2026, 1, 30, 15, tzinfo=UTC)
    moments = [
        local,
        str(local),
        pd.Timestamp(local),
        *(np.datetime64(local, u) for u in ("m", "ns")),
    ]
    moments += [zoned, zoned.isoformat(), pd.Timestamp(zoned)]
    assert [names(start == moment) for moment in moments] == ["b"] * len(moments)


def test_the_short_id_matches_its_run():
    first, second = (make_run().rename(f"tfruns/{name}").name for name in ("1-dwfg", "2-xkcd"))
    assert ids(ls_runs("id == 'dwfg'")) == ids(ls_runs(col("id") != "xkcd")) == [first]
    assert ids(ls_runs("id in ['dwfg', 'xkcd', 'none', 'cd']")) == [second, first]
    make_run().rename("tfruns/3-dwfg")
    with pytest.raises(QueryError, match="Several ids end in 'dwfg'"):
        ls_runs("id == 'dwfg'")
