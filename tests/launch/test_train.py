import os
import random
import sys
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import command, given_properties, is_gone, python, script, tfruns
from tfruns_py import RunFailed, TfrunsError, ls_runs, start_run, train


def test_a_script_sees_what_it_would_under_python():
    script("NAME = 'helper'", "src/helper.py")
    script(
        """
        import os, signal, sys, threading, helper
        print(__name__, __file__, sys.argv, sys.path, os.getcwd(), helper.NAME, input())
        print(threading.active_count(), signal.pthread_sigmask(signal.SIG_BLOCK, []))
        print([signal.getsignal(number) for number in (1, 2, 15)])
        print("aside", file=sys.stderr)
        """,
        "src/train.py",
    )
    plain = python("src/train.py", "a b", "--name", "x", input="typed\n")
    tracked = tfruns("train", "src/train.py", "a b", "--name", "x", input="typed\n")
    assert (tracked.stdout, tracked.returncode) == (plain.stdout, 0)
    assert "\naside\n" in tracked.stderr


def test_each_run_reads_the_projects_data_and_keeps_its_own_model():
    script("1", "data/train.csv")
    script("""
        from tfruns_py import flags, run_dir
        (run_dir() / "model.pt").write_text(open("data/train.csv").read() * flags(n=1).n)
    """)
    runs = [train(flags={"n": n}) for n in (1, 2)]
    assert [(run.run_dir / "model.pt").read_text() for run in runs] == ["1", "11"]


def test_a_script_that_deletes_its_log_folders_loses_no_run():
    script("import shutil; [shutil.rmtree(f, ignore_errors=True) for f in ('runs', 'logs')]")
    train(), train()
    assert len(ls_runs("completed")) == 2


def test_a_script_that_deletes_the_store_still_completes(capfd):
    assert train(script("import shutil; shutil.rmtree('tfruns')")).status == "completed"
    assert "Could not record the end" in capfd.readouterr().err


def test_50_launches_in_one_clock_tick_get_50_directories(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.0)
    random.seed(0)
    state = random.getstate()
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: train(["true"], echo=False), range(50)))
    assert len({run.run_dir for run in found}) == len(ls_runs("completed")) == 50
    assert random.getstate() == state


def test_the_record_has_what_train_was_given():
    command("git", "init")
    command(
        "git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-m", "a"
    )
    run = train(script("pass"), name="first", tags="base", properties={"data": {"v": 2}})
    assert (run["name"], run["tags"], given_properties(run)) == ("first", ["base"], {"data.v": 2})
    assert (run["script"], run.command) == ("train.py", [sys.executable, "train.py"])
    assert run["git_commit"] == command("git", "rev-parse", "HEAD").stdout.strip()
    assert run["duration"] == pytest.approx((run["end"] - run["start"]).total_seconds(), abs=1e-5)


@pytest.mark.parametrize(
    ("ending", "status", "code", "message"),
    [
        ("sys.exit(0)", "completed", 0, None),
        ("1 / 0", "failed", 1, "ZeroDivisionError: division by zero"),
        ("sys.excepthook = print; {}['k']", "failed", 1, "KeyError: 'k'"),
        ("sys.exit(3)", "failed", 3, "Exited with code 3."),
        ("os._exit(3)", "failed", 3, "Exited with code 3."),
        ("sys.exit('no data')", "failed", 1, "Exited with code 1. Its last line was: no data"),
        ("raise KeyboardInterrupt", "interrupted", -2, "Stopped by Ctrl-C."),
        ("os.kill(os.getpid(), 15)", "interrupted", -15, "Stopped by SIGTERM."),
        ("os.kill(os.getpid(), 9)", "killed", -9, "Killed by SIGKILL, as when memory runs out."),
        ("os.kill(os.getpid(), 11)", "failed", -11, "Crashed with SIGSEGV."),
    ],
)
def test_every_ending_has_a_true_status_and_keeps_the_metrics(ending, status, code, message):
    script(f"import os, sys, tfruns_py; tfruns_py.log_metrics(loss=1); {ending}")
    run = train(check=False)
    assert (run.status, run.exit_code, run["error_message"]) == (status, code, message)
    assert ls_runs(columns="status, loss").iloc[0].tolist() == [run.id, status, 1]


def test_a_failure_is_recorded_and_then_raised():
    with pytest.raises(RunFailed, match="failed: ValueError: diverged") as caught:
        train(script("def step():\n    raise ValueError('diverged')\nstep()"))
    run = caught.value.run
    assert run.traceback == run.output == python("train.py").stderr


def test_a_syntax_error_is_recorded():
    assert train(script("def"), check=False)["error_message"].startswith("SyntaxError")


def test_workers_of_a_killed_script_are_stopped():
    script("""
        import os, subprocess
        print(subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
        os.kill(os.getpid(), 9)
    """)
    assert is_gone(train(check=False).output)


def test_a_daemon_of_a_successful_script_is_neither_waited_for_nor_stopped():
    pid = int(
        train(script("import subprocess; print(subprocess.Popen(['sleep', '100']).pid)")).output
    )
    assert not is_gone(pid)
    os.kill(pid, 9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"script": "nope.py"}, "no script 'nope.py'"),
        ({"script": ["nope"]}, "no program 'nope'"),
        ({"python": "nope"}, "no program 'nope'"),
        ({"args": "--lr 1"}, "list of words"),
        ({"flags": "nope.yml"}, "Cannot read flags from nope.yml"),
        ({"flags": [1]}, "must be a mapping"),
        ({"runs_dir": "train.py"}, "is a file"),
    ],
)
def test_a_bad_call_makes_no_run(arguments, message):
    script("pass")
    with pytest.raises(TfrunsError, match=message):
        train(**arguments)
    assert os.listdir() == ["train.py"]


def test_an_environment_without_us_or_yaml_can_record(tmp_path):
    venv.create(tmp_path / "bare")
    Path("flags.yml").write_text("lr: 1e-3")
    script("from tfruns_py import flags, log_metrics; log_metrics(flags(lr=0.1)); 1 / 0")
    run = train(python=tmp_path / "bare/bin/python", check=False)
    assert (run.metrics, run["error_message"]) == (
        {"lr": 0.001},
        "ZeroDivisionError: division by zero",
    )


def test_the_users_own_sitecustomize_still_runs(project, monkeypatch):
    script("MINE = 'mine'", "site/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(project / "site"))
    assert train(script("import sitecustomize; print(sitecustomize.MINE)")).output == "mine\n"


def test_a_run_started_inside_a_run_is_its_own():
    script("import tfruns_py; tfruns_py.log_eval(tfruns_py.flags(b=2))")
    with start_run({"a": 1}) as outer:
        inner = train()
    assert (outer.evaluation, inner.evaluation) == ({}, {"b": 2})
