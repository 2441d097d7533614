import json
import math
import random
import sys

import pytest

from tests.support import make_run, tfruns
from tfruns_py import QueryError, TfrunsError, TfrunsWarning, flag_importance, ls_runs
from tfruns_py.columns import val_loss


def test_a_random_search_keeps_its_continuous_flags_and_loses_its_labels(capsys):
    draw = random.Random(0)
    for n, units in enumerate(draw.sample(range(16, 1024), 60)):
        lr, optimizer = 10 ** draw.uniform(-7, -1), draw.choice(["adam", "sgd", "lion"])
        flags = {"lr": lr, "optimizer": optimizer, "units": units, "wd": str(draw.random())}
        flags |= {"momentum": draw.choice([0, 0.9])} if optimizer == "sgd" else {}
        labels = {"seed": draw.getrandbits(30), "out": f"o/{n}", "trial": n, "now": 1.78e9 + n}
        loss = 1e9 if n == 7 else abs(math.log10(lr) + 5) + (optimizer == "lion")
        make_run(flags | labels | {"epochs": 3}, {"val_loss": [2e9, loss, 2e9]}, start=1.78e9 + n)
    make_run({"lr": 1}, status="failed"), make_run({"lr": 1})

    table = flag_importance(ls_runs(), val_loss.min())
    assert list(table) == ["flag", "importance", "best"]
    assert list(table.flag[:2]) == ["lr", "optimizer"]
    assert set(table.flag[2:]) == {"units", "wd", "momentum"}
    assert table.importance.sum() == pytest.approx(1)
    assert table.importance[:2].sum() > 0.85
    assert table.best[0] == ls_runs(order=val_loss.min().asc()).flag_lr[0]
    said = capsys.readouterr().err
    assert all(words in said for words in ("1 failed run", "1 run with no min(", "'seed'", "'now'"))


def test_the_command_draws_bars_and_a_run_that_diverged_is_the_worst():
    for seed in range(4):
        for lr in (0.1, 1.0, 10.0):
            flags = {"lr": lr, "seed": seed, "fold": f"f{seed}", "layers": [int(lr > 0.5)] * seed}
            make_run(flags, evaluation={"acc": math.nan if lr == 10 else lr / 2 + seed / 100})
    result = tfruns("importance")
    title, heading, first, *rest = result.stdout.splitlines()
    assert title == "What mattered to eval_acc, in 12 runs"
    assert heading.split() == ["flag", "importance", "best", "run"]
    assert (first.split()[0], first.split()[-1], first.count("█") > 30) == ("lr", "1", True)
    assert len(rest) == 3
    assert "always change together" in result.stderr
    rows = json.loads(tfruns("importance", "1 - eval_acc", "lr < 5", "--format", "json").stdout)
    assert (rows[0]["flag"], rows[0]["best"]) == ("lr", 1)


def test_too_few_runs_and_no_known_direction(capsys):
    for a, b in [(1, 1), (1, 2), (2, 1), (2, 2)]:
        make_run({"a": a, "b": b}, evaluation={"energy": 10 * a + b, "same": 1})
    with pytest.warns(TfrunsWarning, match="4 runs are too few to tell"):
        unknown, least = (flag_importance(ls_runs(), f"eval_energy{w}") for w in ("", " asc"))
    assert (list(unknown.flag), unknown.best.isna().all()) == (["a", "b"], True)
    assert list(least.best) == [1, 1]
    assert "No run is shown as best" in capsys.readouterr().err
    for runs, result, message in [
        (ls_runs(limit=1), "eval_energy", "too few runs"),
        (ls_runs(), "eval_same", "same in all 4 runs"),
        (ls_runs(), "status", "Too few runs have a number"),
        (ls_runs(), "eval_*", "Name one result"),
        (ls_runs(), None, "Name one result"),
        (ls_runs(), "eval_enrgy", "Did you mean 'eval_energy'"),
    ]:
        with pytest.raises(QueryError, match=message):
            flag_importance(runs, result)


def test_noise_is_called_noise(monkeypatch):
    draw = random.Random(0)
    for _ in range(30):
        make_run({"a": draw.random(), "b": draw.random()}, evaluation={"acc": draw.random()})
    with pytest.warns(TfrunsWarning, match="may be noise"):
        flag_importance(ls_runs(), "eval_acc")
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(TfrunsError, match="pip install scikit-learn"):
        flag_importance(ls_runs(), "eval_acc")
