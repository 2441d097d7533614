import math
import random
from collections import Counter

import pytest
from hypothesis import given, strategies as st

from tfruns_py import FlagError, float_range, int_range, log_range, tune
from tfruns_py.sweep.combinations import Space
from tfruns_py.sweep.ranges import parse_range


def planned(flags, **options):
    return tune(["true"], flags, dry_run=True, **options)


def test_a_random_search_is_spread_on_each_ranges_scale():
    flags = {"lr": log_range(1e-5, 1e-1), "p": float_range(0, 1), "n": int_range(2, 4), "opt": "a"}
    table = planned(flags, trials=900)
    for counts in (
        Counter(math.floor(math.log10(lr)) for lr in table.flag_lr),
        Counter(int(p * 4) for p in table.flag_p),
    ):
        assert (len(counts), min(counts.values()) > 180) == (4, True)
    assert [Counter(table.flag_n)[n] > 260 for n in (2, 3, 4)] == [True] * 3
    assert set(table.flag_opt) == {"a"}


def test_more_trials_begin_with_the_same_ones_and_a_seed_picks_others():
    flags = {"model": {"lr": log_range(1e-5, 1)}}
    few, many, other = (
        list(planned(flags, trials=trials, seed=seed)["flag_model.lr"])
        for trials, seed in [(3, None), (6, None), (3, 1)]
    )
    assert few == many[:3] != other


def test_no_combination_is_run_twice(capsys):
    table = planned({"n": int_range(1, 3), "b": [True, False]}, trials=50)
    assert len(table) == len(table.drop_duplicates()) == 6
    assert "only 6 combinations" in capsys.readouterr().err


@given(st.integers(), st.floats(1e-9, 1e9))
def test_flags_are_found_again_at_the_point_that_they_came_from(seed, low):
    rows = [{"a": 1}, {"a": 1, "b": [2]}, {"b": None}]
    ranges = {"x": log_range(low, low * 2), "y": float_range(-low, low), "n": int_range(1, 9)}
    space = Space([rows, ranges, {"seed": range(2**40), "opt": ["adam", 3]}])
    point = space.draw(random.Random(seed), ())
    flags = space.flags_at(point)
    assert space.point_of(flags) == point
    for change in ({"x": low * 3}, {"n": 1.5}, {"opt": "sgd"}, {"more": 1}):
        assert space.point_of(flags | change) is None


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2:8", int_range(2, 8)),
        ("16:512:log", int_range(16, 512, log=True)),
        ("-1:0.5", float_range(-1, 0.5)),
        ("1e-5:1:log", log_range(1e-5, 1)),
    ],
)
def test_ranges_as_typed(text, meant):
    assert parse_range(text) == meant


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: parse_range("1,2"), "Write LOW:HIGH"),
        (lambda: parse_range("0:1"), "Write 0.0:1.0"),
        (lambda: parse_range("a:1"), "finite numbers"),
        (lambda: float_range(0, math.nan), "finite numbers"),
        (lambda: float_range(2, 1), "not below"),
        (lambda: log_range(0, 1), "above 0"),
        (lambda: int_range(1, 2.5), "whole numbers"),
        (lambda: planned({"a": int_range(1, 9)}), "how many runs"),
        (lambda: planned({"a": int_range(1, 9)}, trials=0), "above 0"),
        (lambda: planned({"a": float_range(1, 9)}, trials=10**9), "may have 10,000"),
        (lambda: planned({"a": [1, 2]}, trials=1, sample=1), "only trials"),
        (lambda: planned({"a": [int_range(1, 9), 12]}), "range in a list"),
        (lambda: Space([{"a": [1]}, {"a": int_range(1, 9)}]), "both a range and"),
    ],
)
def test_what_is_no_range_is_refused(make, message):
    with pytest.raises(FlagError, match=message):
        make()
