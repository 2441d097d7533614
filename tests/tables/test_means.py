import math
import re
import statistics
import subprocess
from pathlib import Path

import pytest

from tests.support import TFRUNS, make_run, tfruns
from tfruns_py import ExportError, export_runs, ls_runs, set_better, summarize_runs


@pytest.fixture(autouse=True)
def sweep():
    for lr, scores in {1: [0.5, 0.7, 0.9], 2: [0.75, 0.77], 3: [math.nan, 1]}.items():
        for seed, score in enumerate(scores):
            make_run({"lr": lr, "seed": seed, "epochs": 5}, evaluation={"acc": score})
    make_run({"lr": 1, "seed": 9, "epochs": 5}, evaluation={"acc": 0}, status="failed")


def test_mean_deviation_and_count_for_each_configuration(capsys):
    table = summarize_runs(ls_runs())
    assert list(table) == ["flag_lr", "count", "eval_acc_mean", "eval_acc_std"]
    assert list(table["count"]) == [3, 2, 2]
    assert list(table.eval_acc_mean) == pytest.approx([0.7, 0.76, math.nan], nan_ok=True)
    assert table.eval_acc_std[0] == pytest.approx(statistics.stdev([0.5, 0.7, 0.9]))
    assert "Left out 1 failed run" in capsys.readouterr().err
    assert summarize_runs(ls_runs(), by="epochs")[["flag_epochs", "count"]].values.tolist() == [
        [5, 7]
    ]


def test_a_result_that_some_runs_lack_has_a_count_of_its_own():
    make_run({"lr": 2, "seed": 5, "epochs": 5})
    assert list(summarize_runs("lr == 2").iloc[0][["count", "eval_acc_count"]]) == [3, 2]


def test_the_order_and_limit_of_ls_are_of_configurations():
    result = tfruns("ls", "--over", "seed", "--order", "eval_acc", "--limit", "2")
    assert [line.split() for line in result.stdout.splitlines()] == [
        ["lr", "count", "eval_acc"],
        ["2", "2", "0.76", "±", "0.014"],
        ["1", "3", "0.7", "±", "0.2"],
    ]


def test_watch_follows_the_store(spawn):
    words = ["ls", "--watch", "later > 0"]
    watcher = spawn(*TFRUNS, *words, stdout=subprocess.PIPE, text=True)
    assert "No column 'later'" in watcher.stdout.readline()
    run = make_run({"later": 1})
    assert any(line.startswith(run.name[-4:]) for line in watcher.stdout)


@pytest.fixture
def models():
    """The test accuracy at the least validation loss is best for `b`, and at the end for `a`."""
    for model, width, peak in [("a", 1, 0.5), ("a", 2, 0.6), ("b", 1, 0.8), ("b", 2, 0.7)]:
        for seed in (0, 1):
            curves = {"val_loss": [2, 1, 3], "test_acc": [0, peak + seed / 50, 1 - peak]}
            final = {"accuracy" if seed else "acc": peak, "energy": width}
            make_run({"model": model, "width": width, "seed": seed}, curves, final)
    return "model is not None"


def test_expressions_added_columns_and_both_spellings_of_accuracy(models):
    table = summarize_runs(models)
    assert list(table.filter(like="eval_acc")) == ["eval_acc_mean", "eval_acc_std"]
    assert list(table.eval_acc_std) == [0] * 4
    peak, expected = "peak = at(test_acc, min(val_loss))", pytest.approx([0.51, 0.61, 0.81, 0.71])
    table = summarize_runs(models, columns=peak)
    assert (list(table)[2:], list(table.peak_mean)) == (
        ["count", "peak_mean", "peak_std"],
        expected,
    )
    assert list(summarize_runs(ls_runs(models, columns=peak)).peak_mean) == expected
    assert list(summarize_runs(models, by="double = 2 * width").double) == [2, 4]


def test_the_best_configuration_of_each_model_by_an_expression(models):
    words = ["--order", "at(test_acc, min(val_loss))", "--limit", "1", "--per", "model"]
    said = tfruns("ls", models, "--over", "seed", "--columns", "max(test_acc)", *words)
    assert [line.split()[:4] for line in said.stdout.splitlines()] == [
        ["model", "width", "count", "max(metric_test_acc)"],
        ["b", "1", "2", "0.81"],
        ["a", "2", "2", "0.61"],
    ]


def test_a_table_for_a_paper_marks_each_columns_best(models, capsys):
    columns = "at(test_acc, min(val_loss)), eval_energy"
    table = summarize_runs(models, columns=columns)
    lines = export_runs(table, "a.tex", mark_best=True, plus_minus=True).read_text().splitlines()
    assert [line for line in lines if "textbf" in line] == [
        r"b & 1 & 2 & \textbf{0.810 $\pm$ 0.014} & 1 $\pm$ 0 \\"
    ]
    assert "No best is marked in 'eval_energy'" in capsys.readouterr().err
    set_better(lower="energy")
    tfruns("export", "a.md", models, "--over", "seed", "--columns", columns, "--mark-best")
    assert re.findall(r"\*\*(.*?)\*\*", Path("a.md").read_text()) == ["1", "0.81", "1"]
    with pytest.raises(ExportError, match="can mark the best"):
        export_runs(table, "a.csv", mark_best=True)


def test_a_curve_that_fills_a_final_result_is_listed_once():
    for seed in range(2):
        make_run({"seed": seed}, {"eval_acc": [0, 0.25 + seed], "loss": [1]})
    for words in (["--over", "seed"], []):
        said = tfruns("ls", *words)
        assert (said.stdout + said.stderr).count("eval_acc") == 1
