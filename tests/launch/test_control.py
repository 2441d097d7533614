"""`stop`, `wait` and `output`, on runs that other processes have started."""

import os
import platform
import signal
import time
from pathlib import Path

import pytest

from tests.support import TFRUNS, is_gone, make_run, real, script, tfruns, wait_for, wait_for_text
from tfruns_py import TfrunsError, latest_run, ls_runs, run_info, stop_runs, wait_runs
from tfruns_py.launch import control
from tfruns_py.rundir import pid_scope, process_identity

SLEEPS = """
    import os, pathlib, time
    x = 0
    print("began")
    pathlib.Path({project}, f"pid{{x}}").write_text(str(os.getpid()))
    try:
        while not os.path.exists(os.path.join({project}, "go")):
            time.sleep(0.02)
    except KeyboardInterrupt:
        print("saved")
    else:
        print("ended")
"""


@pytest.fixture
def sleeps(project):
    return script(SLEEPS.format(project=real(project)))


def test_a_script_gets_ctrl_c_and_is_interrupted_even_if_it_then_exits_well(sleeps, spawn):
    spawn(*TFRUNS, "train", sleeps)
    wait_for_text("pid0")
    assert tfruns("stop", "--latest", 1).stderr.strip().endswith("Stopped 1 run.")
    run = latest_run()
    assert (run.status, run["error_message"]) == ("interrupted", "Stopped on request.")
    assert run.output == "began\nsaved\n"
    assert stop_runs(run) == []


def test_a_script_and_its_worker_that_ignore_signals_are_killed(spawn):
    source = """
        import os, pathlib, signal, time
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pathlib.Path("parent" if os.fork() else "child").write_text(str(os.getpid()))
        time.sleep(200)
    """
    spawn(*TFRUNS, "train", script(source))
    pids = [wait_for_text("parent"), wait_for_text("child")]
    assert stop_runs(latest_run(), grace=0.2) == [latest_run().id]
    assert (latest_run().status, latest_run().exit_code) == ("interrupted", -9)
    wait_for(lambda: all(map(is_gone, pids)))


def test_a_block_is_interrupted_and_its_process_lives_on(spawn):
    source = """
        import pathlib, time, tfruns_py
        try:
            with tfruns_py.start_run():
                pathlib.Path("in").write_text("1")
                time.sleep(200)
        except KeyboardInterrupt:
            pathlib.Path("after").write_text("1")
    """
    spawn(TFRUNS[0], script(source))
    wait_for_text("in")
    stop_runs(latest_run())
    assert wait_for_text("after")
    assert latest_run().status == "interrupted"


def test_one_run_of_a_sweep_is_stopped_alone_and_the_sweep_by_its_id(sleeps, spawn, capsys):
    sweep = spawn(*TFRUNS, "tune", "--grid", "x=1,2,3", sleeps)
    wait_for_text("pid1")
    stop_runs(first := latest_run())
    assert f"To stop all of it: tfruns stop {first['sweep']}" in capsys.readouterr().err
    wait_for_text("pid2")
    stop_runs(first["sweep"])
    assert sweep.wait(60) == 1
    assert list(ls_runs().status) == ["interrupted"] * 2


def test_a_process_that_only_has_the_same_id_is_not_signalled(spawn, monkeypatch):
    monkeypatch.setattr(control, "_ANSWER_SECONDS", 0.2)
    other = spawn("sleep", 100)
    pid, birth = process_identity(other.pid)
    live = {"status": "running", "end": None, "sizes": None, "start": time.time()}
    make_run(**live, host=platform.node(), pid_scope=pid_scope(), processes=[[pid, birth - 60]])
    far = make_run(**live, host="gpu-7", pid_scope="another", processes=[[pid, birth]])
    with pytest.raises(TfrunsError, match=f"^Cannot stop run {far.name}: It is on gpu-7,[^\n]*$"):
        stop_runs(ls_runs())
    assert other.poll() is None
    assert ".stop" not in os.listdir(far / "tfruns.d")
    assert run_info(far).status == "running"


def test_wait_and_follow_last_as_long_as_a_sweep_and_a_run(sleeps, spawn):
    spawn(*TFRUNS, "tune", "--grid", "x=1,2", sleeps)
    wait_for_text("pid1")
    sweep = latest_run()["sweep"]
    with open("followed", "w") as followed:
        following = spawn(*TFRUNS, "output", "--follow", stdout=followed)
    assert wait_for_text("followed") == "began\n"
    with pytest.raises(TimeoutError, match="They go on"):
        wait_runs(sweep, timeout=0.1)
    Path("go").touch()
    ended = wait_runs(sweep)
    assert (sorted(ended.flag_x), set(ended.status)) == ([1, 2], {"completed"})
    assert following.wait(60) == 0
    assert Path("followed").read_text() == tfruns("output").stdout == "began\nended\n"


@pytest.mark.parametrize(
    ("act", "count", "later"), [(stop_runs, 1, ["interrupted"]), (wait_runs, 3, ["completed"] * 2)]
)
def test_a_sweep_is_taken_whole_though_a_run_of_it_starts_at_that_moment(
    act, count, later, sleeps, spawn, monkeypatch
):
    spawn(*TFRUNS, "tune", "--grid", "x=1,2,3", sleeps)
    first, whole_sweeps = int(wait_for_text("pid1")), control._whole_sweeps

    def once_the_next_has_started(*args):
        os.kill(first, signal.SIGKILL)
        wait_for_text("pid2")
        found = whole_sweeps(*args)
        if act is wait_runs:
            Path("go").touch()
        return found

    monkeypatch.setattr(control, "_whole_sweeps", once_the_next_has_started)
    assert len(act(latest_run()["sweep"])) == count
    assert list(ls_runs("x > 1").status) == later


def test_wait_exits_with_1_if_a_run_failed():
    result = tfruns("wait", make_run(status="failed").name, "--format", "csv")
    assert (result.returncode, result.stdout.count("\n")) == (1, 2)
