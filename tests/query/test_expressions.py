"""Arithmetic and functions of curves, wherever a column can stand."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from tests.support import ids, make_run, tfruns, write_events
from tfruns_py import (
    QueryError,
    col,
    import_runs,
    latest_run,
    ls_runs,
    reindex,
    run_info,
    start_run,
)
from tfruns_py.columns import loss, lr, test_acc as accuracy, val_loss
from tfruns_py.query import column_values, read_run


def names(*where, **options):
    return "".join(ls_runs(*where, **options).name)


@pytest.fixture
def three():
    for name, model, validation, test in [
        ("a", "cnn", [0.9, 0.25, 0.75], [0.1, 0.8, 0.9]),
        ("b", "cnn", [0.9, 0.5, 0.375], [0.1, 0.6, 0.85]),
        ("c", "mlp", [0.5, 0.5, 0.625], [0.7, 0.2, 0.3]),
    ]:
        curves = {"loss": [1, 0.5, 0.25], "val_loss": validation, "test_acc": test}
        make_run({"model": model, "lr": 0.5}, curves, name=name)


@pytest.fixture
def readings(monkeypatch):
    """The runs whose curves queries have read."""
    from tfruns_py.query import index_reader

    read, curves_of = [], index_reader.fetched_curves
    monkeypatch.setattr(index_reader, "fetched_curves", lambda f: read.append(f) or curves_of(f))
    return read


@pytest.mark.parametrize(
    ("text", "column", "values"),
    [
        ("val_loss - loss", val_loss - loss, [0.375, 0.125, 0.5]),
        ("abs((loss - val_loss) / lr)", abs((loss - val_loss) / lr), [0.75, 0.25, 1]),
        ("1 - -val_loss * 2", 1 - -val_loss * np.int64(2), [2.25, 1.75, 2.5]),
        ("at(test_acc, min(val_loss))", accuracy.at(val_loss.min()), [0.7, 0.85, 0.8]),
        ("at(test_acc, 1)", accuracy.at(1), [0.2, 0.6, 0.8]),
        ("argmin(val_loss)", val_loss.argmin(), [0, 2, 1]),
        ("mean(val_loss, last=2)", val_loss.mean(last=2), [0.5625, 0.4375, 0.5]),
        (
            "argmax(test_acc) + min(val_loss)",
            accuracy.argmax() + val_loss.min(),
            [0.5, 2.375, 2.25],
        ),
    ],
    ids=str,
)
def test_an_expression_works_wherever_a_column_does(three, text, column, values):
    ranked = "".join(name for _, name in sorted(zip(values, "cba", strict=True)))
    for form in (text, pickle.loads(pickle.dumps(column))):
        assert list(ls_runs(columns=form)[text]) == values
        assert names(order=form, decreasing=False) == ranked
        assert names(order=form, limit=1) == ranked[-1]
        assert [run_info(name)[form] for name in "cba"] == values
    assert names(f"{text} == {values[1]}") == names(column == values[1]) == "b"


def test_a_named_column_can_be_filtered_and_ordered_by(three):
    for columns in ("lr, gap = val_loss - loss", [lr, (val_loss - loss).named("gap")]):
        table = ls_runs("gap > 0.2", order="gap", columns=columns)
        assert (list(table), list(table.gap)) == (["id", "flag_lr", "gap"], [0.5, 0.375])


def test_what_is_a_name_or_a_pattern_stays_one():
    curves = {"Loss/train": [1], "f1-score": [2], "recall k=5": [3], "acc (top 1)": [4]}
    make_run({"train": 2, "f1": 8, "score": 1}, curves | {"loss": [10]})
    table = ls_runs(
        columns="Loss/train, f1-score, recall k=5, acc (top 1), min(Loss/train), flag_s*"
    )
    assert table.iloc[0].tolist()[1:] == [1, 2, 3, 4, 1, 1]
    table = ls_runs(columns="loss / train, f1 - score, -loss, f1/train*2, at(Loss/train, 0)")
    assert table.iloc[0].tolist()[1:] == [5, 7, -10, 8, 1]
    assert (latest_run()["f1-score"], "f1 - nothing" in latest_run()) == (2, False)
    with pytest.raises(QueryError, match="Loss/train could be a column, or arithmetic"):
        ls_runs("Loss/train > 1")


def test_a_step_between_points_takes_the_earlier_and_one_past_the_end_is_missing():
    points = [("acc", 10, 0.1), ("acc", 20, 0.2), ("loss", 5, 3), ("loss", 25, 1)]
    write_events(make_run() / "logs", points)
    run = latest_run()
    assert [run[f"at(acc, {step})"] for step in (9, 10, 19, 20, 21)] == [None, 0.1, 0.1, 0.2, None]
    assert (run["at(acc, min(loss))"], run["at(acc, argmax(loss))"]) == (0.2, None)


def test_the_limit_holds_for_each_value_of_per(three):
    make_run({"model": "cnn", "lr": 1}, {"test_acc": [0.5]}, name="d")
    make_run({}, {"test_acc": [0.4]}, name="e")
    assert names(order=accuracy, limit=1, per="model") == "aec"
    assert names(order=accuracy, limit=1, per="model, lr") == "adec"
    assert names("test_acc < 0.9", order="test_acc asc", limit=2, per=["model"]) == "cedb"
    assert names(order="at(test_acc, min(val_loss))", limit=1, per="model") == "bce"
    said = tfruns("ls", "--order", "test_acc", "--limit", 1, "--per", "model", "--columns", "name")
    assert [line.split()[-1] for line in said.stdout.splitlines()] == ["name", *"aec"]


def test_curves_are_read_once_and_only_for_the_runs_in_question(three, readings):
    best, mean = accuracy.at(val_loss.min()), "mean(loss, last=2)"
    assert names(~((col("model") == "cnn") | (best > 0.9)), order=mean) == "c"
    assert len(readings) == 1
    ls_runs(order="name", limit=2, columns=[best, mean])
    assert len(readings) == 2
    for _ in range(2):
        assert names(order=best) == "bac"
    assert len(readings) == len(set(readings)) == 3


def test_any_runs_can_be_evaluated_and_share_what_queries_remember(three, readings):
    alone = read_run(make_run(curves={"val_loss": [1, 0], "test_accuracy": [3, 4]}, runs_dir="far"))
    runs = [run_info("b"), alone, run_info("a")]
    assert names(order="at(test_acc, min(val_loss))") == "bac"
    assert column_values(runs[::2], accuracy.at(val_loss.min())).popitem()[1] == [0.85, 0.8]
    assert len(readings) == 3
    assert column_values(runs, "best = at(test_acc, min(val_loss)), val_loss - loss, flag_m*") == {
        "best": [0.85, 4, 0.8],
        "val_loss - loss": [0.125, None, 0.5],
        "flag_model": ["cnn", None, "cnn"],
    }


def test_an_answer_is_forgotten_when_its_run_changes(readings):
    from tfruns_py import log_metrics

    write_events((finished := make_run()) / "logs", [("loss", 0, 3), ("loss", 1, 2)])
    with start_run():
        log_metrics(loss=5)
        assert list(ls_runs(columns="m = mean(loss)").m) == [5, 2.5]
        log_metrics(loss=1)
        assert list(ls_runs(columns="m = mean(loss)").m) == [3, 2.5]
    assert readings.count(finished) == 1
    write_events(finished / "logs", [("loss", 9, 1)])
    reindex()
    assert ids(ls_runs("mean(loss) == 2")) == [finished.name]


def test_a_run_that_another_process_keeps_replacing_gets_its_latest_answer(monkeypatch):
    from tfruns_py.query import index_reader

    run_dir, steps = make_run(), [3, 2, 1]
    write_events(run_dir / "logs", [("loss", 0, 9)])
    curves_of = index_reader.fetched_curves

    def read_and_change(folder):
        curves = curves_of(folder)
        if steps:
            write_events(run_dir / "logs", [("loss", 10 - steps[0], steps.pop(0))])
            reindex()
        return curves

    monkeypatch.setattr(index_reader, "fetched_curves", read_and_change)
    assert list(ls_runs("argmin(loss) == 9", columns="s = argmin(loss)").s) == [9]


def test_the_oldest_answers_make_room_and_none_is_a_column(monkeypatch, readings):
    monkeypatch.setattr("tfruns_py.index.rows.MOST_CACHED", 1)
    make_run(curves={"loss": [3, 2, 1]})
    columns = list(ls_runs(limit=0))
    assert [len(ls_runs(f"at(loss, {step}) == 3")) for step in (0, 1, 2, 1, 0)] == [1, 0, 0, 0, 1]
    assert (len(readings), list(ls_runs(limit=0))) == (4, columns)


def test_a_store_that_cannot_hold_an_index_still_remembers(three, monkeypatch, readings):
    from tfruns_py.index import database

    can_hold, store = database._can_hold, Path("tfruns").resolve()  # as root, any may be written
    monkeypatch.setattr(database, "_can_hold", lambda file: file.parent != store and can_hold(file))
    before = sorted(store.rglob("*"))
    assert names(order="argmin(val_loss)") == names(order="argmin(val_loss)") == "bac"
    assert (len(readings), sorted(store.rglob("*"))) == (3, before)


def test_an_export_takes_expressions_and_per(three):
    options = "--columns", "name, gap = val_loss - loss, argmin(val_loss)", "--order", "gap"
    tfruns("export", "best.csv", "gap > 0", *options, "--limit", 1, "--per", "model")
    lines = [line.partition(",")[2] for line in Path("best.csv").read_text().splitlines()]
    assert lines == ["name,gap,argmin(val_loss)", "a,0.5,1", "c,0.375,0"]


def test_imported_runs():
    points = [("Loss/val", 10, 2), ("Loss/val", 20, 1), ("Loss/val", 30, 4), ("acc", 15, 0.7)]
    import_runs(write_events("logs/old", points).parent)
    columns = "at(acc, min(Loss/val)), mean(Loss/val, last=2)"
    assert ls_runs("argmin(Loss/val) == 20", columns=columns).iloc[0].tolist()[1:] == [0.7, 2.5]


def test_runs_from_r(r_runs):
    table = ls_runs("argmax(loss) >= 0", columns="max(loss), at(loss, max(loss))", runs_dir=r_runs)
    assert len(table)
    assert list(table["at(loss, max(loss))"]) == list(table["max(metric_loss)"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "val_loss - los"}, "Did you mean 'metric_loss'"),
        ({"order": "at(loss"}, "expected ','"),
        ({"order": "at(loss, val_loss)"}, "val_loss is not a step"),
        ({"order": "min(val_loss - loss)"}, "takes the name of a curve"),
        ({"order": "argmin(lr)"}, "Only a metric"),
        ({"order": "mean(loss, last=0)"}, "1 or more"),
        ({"order": "mean(loss, 5)"}, "expected 'last'"),
        ({"order": "loss + 'a'"}, "works on numbers"),
        ({"order": "argmn(loss)"}, "Did you mean 'argmin'"),
        ({"order": "loss" + " + 1" * 51}, "more than 50 operations"),
        ({"columns": [loss.at(n) for n in range(101)]}, "more than 100 functions"),
        ({"columns": "a = loss, a = lr"}, "Two of the columns are called 'a'"),
        ({"columns": "id = loss"}, "cannot be called 'id'"),
        ({"per": "model"}, "per needs a limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_expression_says_what_is_wrong(three, options, message):
    with pytest.raises(QueryError, match=message):
        ls_runs(**options)
