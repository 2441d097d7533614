import functools
import math
import operator
import time
from datetime import UTC, date, datetime

import numpy as np
import pytest

from tests.support import ids, make_run, write_events
from tfruns_py import ColumnError, QueryError, col, latest_run, ls_runs, run_info
from tfruns_py.columns import eval_acc, flag_lr, loss, metric_loss, metric_val_loss, start, tags


def names(*where, **options):
    return "".join(ls_runs(*where, **options).name)


def test_last_value_and_best_value_pick_different_runs():
    make_run(name="A", curves={"val_loss": [0.9, 0.2, 0.6]})
    make_run(name="B", curves={"val_loss": [0.9, 0.5, 0.4]})
    assert names(order=metric_val_loss.asc()) == "BA"
    assert names(order=metric_val_loss.min().asc()) == names(order="min(val_loss) asc") == "AB"
    assert names("min(val_loss) < 0.3") == "A"


def test_nan_and_missing_match_nothing_and_sort_last():
    for name, curve in {"a": [0.05], "n": [0.01, math.nan], "i": [math.inf], "m": []}.items():
        make_run(name=name, curves={"loss": curve})
    assert names(loss < 0.1) == "a"
    assert names(loss != 0.05) == names(~(loss < 0.1)) == names("not loss in [0.05]") == "i"
    assert (names(order=loss), names(order=loss, decreasing=False)) == ("iamn", "aimn")
    assert names(loss.isna()) == names(loss == None) == names("loss is None") == "mn"  # noqa: E711
    assert names(loss.min() < 0.02) == "n"


def test_a_float32_equals_the_decimal_that_was_meant():
    write_events(make_run(name="a") / "logs", [("eval/acc", 0, 0.98)])
    make_run(name="b", evaluation={"acc": np.float32(0.98).item()})
    make_run(name="c", curves={"eval_acc": [np.float32(0.98).item()]})
    assert (names(eval_acc == 0.98), names(eval_acc > 0.98)) == ("cba", "")


def test_numbers_sort_as_numbers():
    for size in (16, 128, 8):
        make_run({"batch_size": size})
    assert list(ls_runs(order="batch_size").flag_batch_size) == [128, 16, 8]


def test_awkward_curve_names_can_each_be_named():
    make_run(curves={"val/acc": [1], "val_acc": [2], "f1-score": [3], "avg score": [4]})
    assert len(ls_runs("`val/acc` == 1, val_acc == 2, `f1-score` == 3, `avg score` == 4")) == 1
    assert len(ls_runs("f1_score == 3 and AvgScore == 4", order="val/acc asc, avg score")) == 1
    with pytest.raises(ColumnError, match="'metric_val/acc', 'metric_val_acc'"):
        ls_runs("valacc > 0")


def test_a_name_is_resolved_in_the_documented_order():
    make_run(
        {"lr": 1, "status": 2, "loss": 3, "lambda": 4},
        {"loss": [5]},
        properties={"lr": 6, "gpu": 7},
    )
    run = latest_run()
    assert [run[name] for name in ("lr", "status", "LAMBDA", "gpu")] == [1, "completed", 4, 7]
    assert len(ls_runs("lambda == 4")) == 1
    with pytest.raises(ColumnError, match=r"several.*'flag_loss', 'metric_loss'"):
        ls_runs(loss > 0)


def test_a_flag_is_not_suggested_for_a_result():
    make_run({"evaluate": False}, {"top1": [1]})
    with pytest.raises(ColumnError, match=r"The columns are 'metric_top1'"):
        ls_runs(order="eval_acc")


def test_a_mistyped_column_gets_a_suggestion():
    make_run({"model.optimizer.lr": 1}, evaluation={"acc": 1})
    with pytest.raises(ColumnError, match=r"Did you mean 'flag_model.optimizer.lr'"):
        ls_runs(order="lr")
    with pytest.raises(ColumnError, match=r"^No column 'eval_accc'. Did you mean 'eval_acc'\?$"):
        ls_runs(order="eval_accc")


def test_acc_and_accuracy_are_one_word_run_by_run():
    make_run(name="k", evaluation={"accuracy": 0.99})
    assert names(eval_acc > 0.98) == "k"
    make_run(name="r", evaluation={"acc": 0.985})
    make_run(name="b", evaluation={"acc": 0.5, "accuracy": 0.999})
    assert names(eval_acc > 0.98, order=eval_acc) == "kr"
    assert names("eval_accuracy > 0.98", order="eval_accuracy") == "bkr"
    assert list(ls_runs(columns=eval_acc).eval_acc) == [0.5, 0.985, 0.99]
    assert run_info("k")["eval_acc"] == 0.99


def test_latest_n_narrows_first_and_limit_cuts_last():
    for name, acc in zip("abcde", [5, 4, 1, 3, 2], strict=True):
        make_run(name=name, evaluation={"acc": acc})
    assert names(eval_acc > 2, latest_n=2) == "d"
    assert names(eval_acc > 2, limit=2) == "db"
    assert names(order=eval_acc, limit=np.int64(2)) == "ab"
    assert (names(decreasing=False), names(limit=0)) == ("abcde", "")


def test_tags_have_exact_members_and_text_has_no_wildcards():
    make_run(name="a_c", tags=["base"])
    make_run(name="abc", tags=["baseline"])
    make_run(name="A'; --")
    assert names("'base' in tags") == names(tags.contains("base")) == names("'a_' in name") == "a_c"
    assert names("'base' not in tags") == "A'; --abc"
    assert names("tags == []") == names(r"name == 'A\'; --'") == names("'A' in name") == "A'; --"


def test_a_date_is_local_unless_it_says_otherwise(monkeypatch):
    make_run(name="a", start=datetime(2026, 1, 30, 20, tzinfo=UTC).timestamp())
    with monkeypatch.context() as tokyo:
        tokyo.setenv("TZ", "JST-9")
        time.tzset()
        found = [
            names(f)
            for f in (
                "start >= '2026-01-31'",
                start >= date(2026, 1, 31),
                start > "2026-01-31T00:00Z",
            )
        ]
    time.tzset()
    assert found == ["a", "a", ""]
    assert names(start == ls_runs().start[0]) == "a"


def test_columns_can_be_compared_with_each_other():
    make_run(name="a", curves={"loss": [1], "val_loss": [2]})
    make_run(name="b", curves={"loss": [2], "val_loss": [1]})
    assert names(metric_val_loss > metric_loss) == names("val_loss > loss") == "a"


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("lr = 1", "Write =="),
        ("Loss/train < 1", "backticks"),
        ("f1-score < 1", "backticks"),
        ("avg score < 1", "backticks"),
        ("lr >", "expected a column or a value, but it ends"),
        ("(lr > 1", "expected '\\)'"),
        ("name == 'a", "never closed"),
        ("lr ** 2 > 1", "The arithmetic in queries is"),
        ("lr > 0,5", "expected a comparison"),
        ("'lr' > 1", "names no column"),
        ("lr", "not true or false"),
        ("name == adam", "No column 'adam'.*put it in quotes"),
        ("status == completed", "put it in quotes"),
        ("name in [adam]", "Put adam in quotes"),
        ("start > '01/02/2026'", "not a date"),
        ("start > 2026-01-31", "date in quotes"),
        ("min(lr) > 1", "Only a metric"),
        ("__import__('os').system('x')", "Cannot read"),
        ("", "it ends"),
        ("(" * 10_000, "nested more than 20"),
        ("not " * 10_000, "nested more than 20"),
        ("lr in " + "[" * 10_000, "nested more than 20"),
        ("lr > 1 or " * 600 + "lr > 1", "more than 500 conditions"),
        ("x" * 100_001, "longer than 100,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_query_says_what_is_wrong(query, message):
    make_run({"lr": 1})
    with pytest.raises(QueryError, match=message):
        ls_runs(query)


@pytest.mark.parametrize(
    ("mistake", "spelling"),
    [
        (lambda: eval_acc > 1 and flag_lr < 1, r"\(a > 1\) & \(b < 2\)"),
        (lambda: 0 < eval_acc < 1, "between"),
        (lambda: "x" in tags, "contains"),
        (lambda: eval_acc > 0.9 & flag_lr < 1, "parentheses"),
        (lambda: flag_lr.isin("abc"), "needs a list"),
        (lambda: ls_runs(True), "not a filter"),
        (lambda: ls_runs(limit=-1), "limit must be"),
    ],
)
def test_python_that_cannot_work_raises_with_the_right_spelling(mistake, spelling):
    with pytest.raises(QueryError, match=spelling):
        mistake()


def test_filters_at_the_limits_still_run():
    run_dir = make_run({"lr": 499}, evaluation={"acc": 1})
    make_run({"lr": -1}, evaluation={"accuracy": 0})
    wide = functools.reduce(operator.or_, [flag_lr == number for number in range(500)])
    deep = (eval_acc >= eval_acc) & (eval_acc > 0)
    for _ in range(9):
        deep = (eval_acc > 0) & ((eval_acc > 5) | deep)
    for where in (wide, col("lr").isin(range(10_000)), (eval_acc > 5) | deep):
        assert ids(ls_runs(where)) == [run_dir.name]
