from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import make_run, script, tfruns, wait_for
from tfruns_py import FlagError, RunFailed, evaluate_runs, ls_runs, stop_runs, wait_runs

TESTER = """
    import os, pathlib, time
    from tfruns_py import flags, log_eval

    F, above = flags(split="test"), pathlib.Path(os.environ["ABOVE"])
    weight = int(open("model.txt").read())
    with open(above / "calls", "a") as calls:
        print(weight, file=calls)
    while (above / "hold").exists():
        time.sleep(0.02)
    assert str(weight) != os.environ.get("FAIL"), "no memory"
    log_eval(acc=10 * weight + len(F.split))
"""


@pytest.fixture(autouse=True)
def models(monkeypatch, project):
    monkeypatch.setenv("ABOVE", str(project.parent))
    script(TESTER, "test.py"), script("99", "model.txt")
    made = [make_run({"weight": weight}) for weight in (1, 2, 3)]
    for weight, run in enumerate(made, 1):
        (run / "model.txt").write_text(str(weight))
    return made


def calls():
    """The weights that have been tested since the last time."""
    found = (
        sorted(map(int, Path("../calls").read_text().split())) if Path("../calls").exists() else []
    )
    Path("../calls").unlink(missing_ok=True)
    return found


def test_it_goes_on_past_a_failure_and_a_repeat_does_just_what_is_left(models, monkeypatch, capsys):
    monkeypatch.setenv("FAIL", "2")
    said = tfruns("evaluate", "--runs", "weight > 0", "--workers", "2", "test.py")
    assert (said.returncode, calls(), "eval_acc" in said.stdout) == (1, [1, 2, 3], True)
    assert f"{models[1].name[-4:]} failed: AssertionError: no memory" in said.stderr
    assert f"{models[0].name[-4:]} completed: eval_acc=14" in said.stderr
    assert "no memory" in tfruns(*said.stderr.partition("why: tfruns ")[2].split()[:2]).stdout
    assert tfruns("wait", models[1].name).returncode == 1

    # The run that lacks the first evaluation must not put the second in its column.
    monkeypatch.delenv("FAIL")
    table = evaluate_runs(models[1::-1], "test.py", {"split": "ood"})
    assert (list(table.eval_split_ood_acc), table.eval_acc.count(), calls()) == (
        [23, 13],
        1,
        [1, 2],
    )

    table = evaluate_runs(models, "test.py")
    assert (list(table.eval_acc), calls(), len(ls_runs())) == ([14, 24, 34], [2], 3)
    assert "Skipping 2 runs" in capsys.readouterr().err
    assert len(list(Path("tfruns").glob(".2*"))) == 1  # the failure, for a day


def test_what_has_changed_or_is_asked_for_again_is_redone(models):
    def evaluate(name="test.py", **options):
        table = evaluate_runs(models[0], name, prefix="ood", **options)
        return table.eval_ood_acc.item(), calls()

    assert evaluate() == (14, [1])
    script(f"{TESTER}    # a comment", "test.py")
    assert evaluate(Path("test.py").absolute()) == (14, [])
    assert evaluate(metrics="score (?P<score>.*)") == (14, [1])
    with ThreadPoolExecutor() as executor:
        assert evaluate(again=True, executor=executor) == (14, [1])
    script(TESTER.replace("10 *", "20 *"), "test.py")
    assert evaluate() == (24, [1])
    script(TESTER.replace("10 *", "20 *").replace('"test"', '"t"'), "test.py")
    assert evaluate() == (21, [1])


def test_queued_evaluations_are_not_doubled_and_can_be_stopped_and_awaited(models, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("../hold").touch()
    for _ in range(2):
        assert "eval_acc" not in evaluate_runs(models, "test.py", queue=True)
    wait_for(Path("../calls").exists)
    assert len(stop_runs(models[1])) == 1
    assert tfruns("wait", "--timeout", "0").returncode == 124
    Path("../hold").unlink()
    assert (wait_runs(models).eval_acc.fillna(0).tolist(), calls()) == ([14, 0, 34], [1, 3])


def test_mistakes_cost_at_most_one_evaluation(models, monkeypatch, capsys):
    with pytest.raises(FlagError, match="splt"):
        evaluate_runs(models, "test.py", {"splt": "ood"}, workers=3)
    assert "--runs" in tfruns("evaluate", "test.py").stderr
    monkeypatch.setenv("FAIL", "1")
    live = make_run(status="running", end=None, host="elsewhere", start=2e9)
    with pytest.raises(RunFailed, match="no memory"):
        evaluate_runs([live, models[0]], "test.py", check=True)
    assert (calls(), f"Run {live.name} is running" in capsys.readouterr().err) == ([1], True)
