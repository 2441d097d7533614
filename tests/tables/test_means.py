import math
import statistics
import subprocess

import pytest

from tests.support import TFRUNS, make_run, tfruns
from tfruns_py import ls_runs, summarize_runs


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
