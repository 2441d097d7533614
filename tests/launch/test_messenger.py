"""The message at a run's or a sweep's end, against a listener on loopback."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support import (
    TFRUNS,
    command,
    free_port,
    is_gone,
    listener,
    real,
    script,
    tfruns,
    wait_for,
)
from tfruns_py import TfrunsWarning, evaluate_runs, ls_runs, resume_run, train, tune, wait_runs
from tfruns_py.common import RunPaths
from tfruns_py.rundir import load_record

SCORES = """
    import os
    from tfruns_py import flags, log_eval
    print(dict(os.environ))
    log_eval(acc=1 / flags(x=2).x)
"""


def test_a_run_sends_one_before_it_returns_and_its_url_is_nowhere(monkeypatch):
    with listener() as (url, messages):
        monkeypatch.setenv("TFRUNS_NOTIFY", url)
        run = train(script(SCORES), name="<b>wide</b>", echo=False)
        train("train.py", notify=False, echo=False)
        [message] = messages
        assert (message["title"], message["type"]) == (
            "Run <b>wide</b> of train.py completed",
            "success",
        )
        assert run.id in message["message"]
        assert "eval_acc=0.5" in message["message"]
    assert command("grep", "-r", "Zq81xK", "tfruns").returncode == 1


def test_a_sweep_sends_one_with_its_best_first_and_so_do_evaluations():
    with listener() as (url, messages):
        table = tune(script(SCORES), {"x": [4, 0, 2]}, workers=3, notify=url, echo=False)
        evaluate_runs(table[:1], "train.py", prefix="ood", notify=url, echo=False)
        sweep, evaluation = messages
    assert sweep["title"].endswith("of train.py ended: 2 completed, 1 failed")
    assert [line[5:] for line in sweep["message"].splitlines()[1:]] == [
        "x=2 completed: eval_acc=0.5",
        "x=4 completed: eval_acc=0.25",
        "x=0 failed: ZeroDivisionError: division by zero",
    ]
    assert evaluation["title"] == "Evaluations with train.py ended: 1 completed"


def test_a_search_is_told_by_its_own_objective():
    with listener() as (url, messages):
        tune(script(SCORES), {"x": [1, 2]}, minimize="2 * eval_acc", notify=url, echo=False)
    assert (
        messages[0]["message"].splitlines()[1][5:] == "x=2 completed: 2 * eval_acc=1, eval_acc=0.5"
    )


def test_a_resume_that_fails_is_not_told_as_its_run():
    run = train(script(SCORES), echo=False)
    with listener() as (url, messages):
        wait_runs(resume_run(run, args=["--no-such"], wait=False, notify=url))
        assert (
            wait_for(lambda: messages)[0]["title"]
            == f"The attempt to resume run {run.id[-4:]} failed"
        )


def test_a_url_that_is_given_to_the_script_by_mistake_is_masked():
    assert tfruns("train", script(SCORES), "--notify", "json://127.0.0.1/Zq81xK").returncode == 1
    assert command("grep", "-r", "Zq81xK", "tfruns").returncode == 1


@pytest.mark.parametrize("words", ["train --queue --flag x=0", "tune --detach --grid x=0"])
def test_it_comes_from_the_background(words):
    with listener() as (url, messages):
        assert tfruns(*words.split(), "--notify", url, script(SCORES)).returncode == 0
        [message] = wait_for(lambda: messages)
    assert (message["type"], "ZeroDivisionError" in message["message"]) == ("failure", True)
    assert command("grep", "-r", "Zq81xK", "tfruns").returncode == 1


@pytest.mark.parametrize(
    ("words", "ending"), [("train", "killed"), ("tune --grid x=1,2,3", "2 not started, 1 killed")]
)
def test_it_comes_when_the_launcher_is_killed_with_its_whole_group(words, ending, spawn):
    script(f"import time\nopen({real(Path('sign').resolve())}, 'w').close()\ntime.sleep(200)")
    with listener() as (url, messages):
        launcher = spawn(*TFRUNS, *words.split(), "--notify", url)
        wait_for(Path("sign").exists)
        os.killpg(launcher.pid, signal.SIGKILL)
        assert wait_for(lambda: messages)[0]["title"].endswith(ending)


@pytest.mark.parametrize("fault", ["refused", "nobody there", "no such kind", "not installed"])
def test_one_that_cannot_be_sent_costs_one_warning(fault, monkeypatch):
    with listener(500) as (url, _), pytest.warns(TfrunsWarning, match="message") as warnings:  # noqa: PT031
        urls = {"nobody there": f"json://127.0.0.1:{free_port()}/Zq81xK", "no such kind": "Zq81xK"}
        if fault == "not installed":
            monkeypatch.setitem(sys.modules, "apprise", None)
        train(script(""), notify=urls.get(fault, url), echo=False)
    assert ["Zq81xK" in str(w.message) for w in warnings if w.category is TfrunsWarning] == [False]
    assert list(ls_runs().status) == ["completed"]


def test_a_detached_run_has_that_warning_in_its_log():
    with listener(500) as (url, _):
        run = train(script(""), notify=url, wait=False)
        log = run.run_dir / "tfruns.d" / "launcher.txt"
        wait_runs(run)
        wait_for(lambda: is_gone(load_record(RunPaths(run.run_dir)).processes[0][0]))
    assert log.read_text().count("could not be sent") == 1
    assert list(wait_runs(run).status) == ["completed"]
