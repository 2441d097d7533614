import shlex
import sys

import pytest

from tests.support import CLIMBS, script, tfruns
from tfruns_py import (
    ColumnError,
    TfrunsError,
    compare_runs,
    int_range,
    ls_runs,
    run_info,
    summarize_runs,
    tune,
    view_run,
)


def test_a_printing_script_is_pruned_and_a_resumed_search_prunes_from_the_start(capsys):
    goal = ["--maximize", "eval_acc", "--prune", "val_acc", "--runs-dir", "my runs"]
    result = tfruns("tune", "--grid", "level=5,7,6,1", *goal, script(CLIMBS))
    assert result.returncode == 0, result.stderr
    table = ls_runs(runs_dir="my runs", order="start asc")
    assert list(table.status) == ["completed"] * 3 + ["pruned"]
    assert "level=1 pruned: val_acc=0.1 in 3 points is behind the median." in result.stderr
    *_, tally, best, command = (line for line in result.stderr.splitlines() if "tfruns:" in line)
    assert tally.endswith("[4/4 done, 1 pruned, best eval_acc=0.7]")
    assert best.endswith("The best of 4 runs has eval_acc=0.7: level=7")
    _, view, *words = shlex.split(command.partition("To open it: ")[2])
    assert (view, run_info(words[-1], runs_dir=words[1]).flags) == ("view", {"level": 7})

    options = {"maximize": "eval_acc", "prune": "val_acc", "runs_dir": "my runs", "resume": True}
    more = tune("train.py", {"level": [1, 2, 5, 6, 7, 0]}, workers=2, **options)
    assert dict(zip(more.flag_level, more.status, strict=True)) == {2: "pruned", 0: "failed"}
    assert "The best of 6 runs has eval_acc=0.7" in capsys.readouterr().err
    ranged = {"level": int_range(1, 50)}
    assert len(tune("train.py", ranged, trials=5, **options)) == 0
    assert not {1, 2, 5, 6, 7} & {
        *tune("train.py", ranged, trials=40, dry_run=True, **options).flag_level
    }

    pruned = ls_runs("status == 'pruned' and not completed", runs_dir="my runs")
    assert list(pruned.metric_val_acc) == [0.2, 0.1]
    assert "pruned" in view_run(pruned[:1], to="run.html").html
    assert "pruned" in compare_runs(table, to="runs.html").html
    assert len(summarize_runs(table, by="level")) == 3


def test_a_mistyped_objective_is_an_error_and_its_runs_are_not_lost(capsys):
    search = {"flags": {"level": int_range(5, 9)}, "trials": 1}
    with pytest.raises(ColumnError, match="Did you mean 'eval_accuracy'"):
        tune(script(CLIMBS), **search, maximize="eval_acuracy")
    assert len(tune("train.py", **search, maximize="eval_acc", resume=True)) == 0
    assert "The best of 1 run has" in capsys.readouterr().err


def test_a_random_search_needs_no_optuna_and_resume_extends_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    said = tfruns("tune", "--range", "level=5:900", "--trials", "1", script(CLIMBS))
    assert said.returncode == 0, said.stderr
    flags = {"level": int_range(5, 900)}
    whole, left = (
        list(tune("train.py", flags, trials=3, resume=resume, dry_run=True).flag_level)
        for resume in (False, True)
    )
    assert whole == [*ls_runs().flag_level, *left]
    with pytest.raises(TfrunsError, match="from the 'search' extra"):
        tune("train.py", flags, trials=3, maximize="eval_acc")
