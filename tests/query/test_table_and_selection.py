import pickle
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, strategies as st

from tests.support import DATA, ids, make_run, write_events
from tfruns_py import ColumnError, QueryError, RunFailed, history, latest_run, ls_runs, run_info
from tfruns_py.columns import eval_acc
from tfruns_py.query import as_shown, to_frame
from tfruns_py.query.selection import select


def resolve(runs):
    return select(runs).run_dirs()


@pytest.fixture
def three():
    """Newest first."""
    return [
        make_run({"n": n}, {"loss": [2, n], "acc": [1]}, {"acc": n}, name=f"run{n}")
        for n in range(3)
    ][::-1]


@pytest.mark.parametrize("values", [(2.0**60, 2**60), (2**60, 2.0**60)])
def test_a_large_integer_stays_one_beside_an_equal_float(values):
    for value in values:
        make_run({"n": value})
    assert list(map(type, ls_runs(decreasing=False).flag_n)) == list(map(type, values))


def test_columns_have_real_dtypes():
    make_run({"i": 1, "j": 1, "f": 1, "b": True, "c": True, "s": "a", "m": 0.1, "big": 2**64})
    make_run({"i": 2, "f": 0.5, "b": False, "m": "auto", "l": [1, 2], "big": 1})
    table = ls_runs()
    assert type(table) is pd.DataFrame
    assert {
        name: str(table[name].dtype) for name in ["start", *(f"flag_{c}" for c in "ijfbcm")]
    } == {
        "start": "datetime64[us, UTC]",
        "flag_i": "int64",
        "flag_j": "Int64",
        "flag_f": "float64",
        "flag_b": "bool",
        "flag_c": "boolean",
        "flag_m": "object",
    }
    assert (list(table.flag_big), list(table.tags), table.flag_l[0]) == (
        [1, 2**64],
        [[], []],
        [1, 2],
    )
    assert list(table.flag_s.isna()) == [True, False]


def test_an_empty_answer_keeps_the_columns(three):
    empty = ls_runs(eval_acc > 5)
    assert (len(empty), list(empty)) == (0, list(ls_runs()))


def test_columns_picks_names_patterns_and_extremes(three):
    table = ls_runs(columns=["flag_*", "min(loss)", eval_acc, "run_dir"])
    assert list(table) == ["id", "flag_n", "min(metric_loss)", "eval_acc", "run_dir"]
    assert table.iloc[-1].tolist() == [three[-1].name, 0, 0, 0, str(three[-1])]


def test_a_run_is_a_read_only_snapshot(three):
    run = latest_run()
    assert (run.id, run.run_dir, run.status) == (three[0].name, three[0], "completed")
    assert (run.flags, run.metrics, run.evaluation) == ({"n": 2}, {"loss": 2, "acc": 1}, {"acc": 2})
    assert pickle.loads(pickle.dumps(RunFailed(run))).run == run
    with pytest.raises(AttributeError):
        run.run_dir = Path()
    with pytest.raises(ColumnError, match="Did you mean 'eval_acc'"):
        run["eval_accc"]


def test_latest_run_raises_on_an_empty_store():
    with pytest.raises(QueryError, match="no runs in"):
        latest_run()


@pytest.mark.parametrize(
    "pick",
    [
        lambda table: table[:1],
        lambda table: table.iloc[0],
        lambda table: table[["id"]].head(1),
        lambda table: table[["eval_acc", "run_dir"]].head(1),
        lambda table: table.set_index("id")[["eval_acc"]].head(1),
        lambda table: table.id[:1],
        lambda table: table.run_dir[0],
        lambda table: next(table.itertuples()),
        lambda table: table.to_dict("records")[0],
        lambda table: table.id[0][-4:],
        lambda table: Path(table.run_dir[0]),
        lambda table: [latest_run(), table.id[0], ["run2"]],
        lambda table: "eval_acc > 1",
        lambda table: "`metric_loss` > 1",
        lambda table: eval_acc > 1,
    ],
)
def test_the_resolver_takes_any_way_to_name_a_run(three, pick):
    assert resolve(pick(ls_runs())) == three[:1]


def test_a_table_tells_its_own_store():
    run_dir = make_run(runs_dir="elsewhere")
    assert run_info(ls_runs(runs_dir="elsewhere")).run_dir == run_dir


def test_a_string_is_an_id_then_a_name_then_a_path_then_an_ending(three):
    ending = three[0].name[-4:]
    assert resolve(ending) == three[:1]
    Path(ending).mkdir()
    assert select(ending).folders() == [Path(ending).resolve()]
    named = make_run(name=ending)
    assert resolve(ending) == [named]
    make_run(name=three[1].name)
    assert resolve(three[1].name) == [three[1]]


def test_an_empty_selection_stays_empty(three):
    assert resolve([]) == resolve(ls_runs()[:0]) == resolve(eval_acc > 5) == []
    assert history([]).empty


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ("zz9x", "has the id or name 'zz9x'"),
        ("2020-01-01T00-00-00Z-gone", "has the id or name"),
        ("", "empty string"),
        ("Loss/train < 1", "backticks"),
        ("logs/none", "not a run directory"),
        ("completed", "selects 3 runs"),
        (3, "not a run"),
        (pd.DataFrame({"a": [1]}), "neither an id nor a run_dir"),
    ],
)
def test_a_bad_selection_says_why(three, selection, message):
    with pytest.raises(QueryError, match=message):
        run_info(selection)


def test_an_ambiguous_ending_lists_the_ids(three):
    for run_dir in three[:2]:
        run_dir.rename(f"{run_dir}-same")
    with pytest.raises(QueryError, match=f"Several ids end in 'same'.*{three[0].name}"):
        run_info("same")


def test_history_is_a_long_table(three):
    table = history(ls_runs(limit=2), "loss")
    assert list(table) == ["id", "name", "step", "time", "value"]
    assert ids(table) == ids([three[0], three[0], three[1], three[1]])
    assert table[["name", "step", "value"]].values.tolist()[2:] == [["loss", 0, 2], ["loss", 1, 1]]
    assert abs(table.time - pd.Timestamp.now("UTC")).max() < pd.Timedelta("5min")
    with pytest.raises(ColumnError, match="Did you mean 'metric_loss'"):
        history(three, "los")


def test_history_reads_plain_log_folders():
    write_events("logs/a", [("acc", 5, 0.98)])
    table = history(["logs/a", DATA / "events" / "keras"], "acc")
    assert table.groupby("id").value.last().to_dict() == {"a": 0.98, "keras": 0.47916666}


@pytest.mark.parametrize("ties", [3, 60])
def test_a_limit_keeps_the_newest_of_any_number_of_ties(ties):
    best = make_run({"kind": "a"}, evaluation={"score": 9})
    tied = [make_run({"kind": "ab"[n % 2]}, evaluation={"score": 5}) for n in range(2 * ties)]
    make_run({"kind": "a"}, evaluation={"score": 1})
    found = ls_runs("flag_kind == 'a'", order="eval_score", limit=3)
    assert ids(found) == ids([best, tied[-2], tied[-4]])


@given(st.lists(st.none() | st.floats() | st.floats(-4e9, 4e9)))
def test_a_time_is_the_same_in_a_frame_as_in_a_table(seconds):
    quickly = to_frame({"start": seconds}, has_seconds=True)
    pd.testing.assert_frame_equal(quickly, to_frame({"start": as_shown("start", seconds)}))


def test_odd_values_come_back_from_the_index_as_they_went_in():
    odd = [
        10**30,
        -(2**63) - 1,
        5e-324,
        -0.0,
        float("inf"),
        0.1 + 0.2,
        'é\0\\"😀',
        [[float("-inf")]],
    ]
    for value in odd:
        make_run({"x": value})
    assert repr(list(ls_runs(decreasing=False).flag_x)) == repr(odd)


def test_a_run_from_before_1970_has_its_start():
    make_run(start=-86400)
    assert ls_runs().start[0] == pd.Timestamp("1969-12-31", tz="UTC")
