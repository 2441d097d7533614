import os
import shlex
import shutil
import signal
import subprocess
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pexpect
import pytest

from tests.support import (
    TFRUNS,
    command,
    is_gone,
    make_run,
    script,
    tfruns,
    wait_for,
    wait_for_text,
)
from tfruns_py import FlagError, RunFailed, TfrunsError, ls_runs, run_info, start_run, tune
from tfruns_py.runners import device_slots

SQUARE = """
    from tfruns_py import flags, log_eval
    F = flags(x=0, text="")
    log_eval(square=F.x ** 2, inverse=1 / (F.x - 2))
"""
WAITS = """
    import os, pathlib, time
    from tfruns_py import flags
    F = flags(x=0)
    project = pathlib.Path(os.environ["ABOVE"], "project")
    (project / f"pid{F.x}").write_text(str(os.getpid()))
    while F.x >= int(os.environ["FROM"]) and not (project / "go").exists():
        time.sleep(0.02)
"""


def test_one_failure_does_not_stop_the_rest_and_the_table_is_this_sweeps(capsys):
    make_run({"x": 1})
    table = tune(script(SQUARE), {"x": [1, 2, 3]}, workers=2, tags="grid")
    assert list(table.flag_x) == [1, 2, 3]
    assert list(table.status) == ["completed", "failed", "completed"]
    assert list(table.eval_square.dropna()) == [1, 9]
    assert set(ls_runs(f"sweep == '{table.sweep[0]}' and 'grid' in tags").id) == set(table.id)
    said = capsys.readouterr().err
    assert "x=2 failed: ZeroDivisionError" in said
    assert "[3/3 done, 1 failed]" in said
    assert os.listdir("tfruns/.work") == []
    with pytest.raises(RunFailed):
        tune("train.py", {"x": [2]}, check=True)


@pytest.mark.parametrize("source", [SQUARE, "import os"])
def test_a_mistyped_flag_stops_the_sweep_at_the_first_run(source):
    with pytest.raises(FlagError, match=r"'xx'.*The sweep was stopped"):
        tune(script(source), {"xx": range(9)}, workers=4)
    assert len(ls_runs()) == len(list(Path("tfruns").glob("2*"))) == 1


def test_each_run_has_a_device_to_itself(monkeypatch, tmp_path):
    source = """
        import os, time
        from tfruns_py import flags, log_properties
        x, begun = flags(x=0).x, os.environ["BEGUN"]
        log_properties(device=os.environ["CUDA_VISIBLE_DEVICES"])
        os.makedirs(f"{begun}/{x}")
        while x < 5 and not os.path.exists(f"{begun}/{x + 1}"):  # so that two always overlap
            time.sleep(0.02)
    """
    monkeypatch.setenv("BEGUN", str(tmp_path / "begun"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-a,6")
    table = tune(script(source), {"x": range(6)}, gpus=[1, 2])
    assert set(table.prop_device) == {"GPU-a", "6"}
    for _, runs in table.sort_values("start").groupby("prop_device"):
        assert all(runs.start.to_numpy()[1:] >= runs.end.to_numpy()[:-1])
    with pytest.raises(TfrunsError, match="There is no GPU 3"):
        tune("train.py", {"x": [1]}, gpus=4)


def test_killed_in_the_fourth_of_six_and_resumed_only_the_last_three_run(
    spawn, project, monkeypatch
):
    monkeypatch.setenv("ABOVE", str(project.parent))
    monkeypatch.setenv("FROM", "4")
    sweep = spawn(*TFRUNS, "tune", "--grid", "x=1,2,3,4,5,6", script(WAITS))
    pid = wait_for_text("pid4")
    os.killpg(sweep.pid, signal.SIGKILL)
    wait_for(lambda: is_gone(pid) and is_gone(sweep.pid))
    assert list(ls_runs().status) == ["killed", "completed", "completed", "completed"]

    Path("go").touch()
    script(WAITS + "    # edited\n")
    assert list(tune("./train.py", {"x": range(1, 7)}, resume=True).flag_x) == [4, 5, 6]
    assert len(tune("train.py", {"x": [4]}, resume=True)) == 0
    assert len(tune("train.py", {"x": [4]}, args=["other"], resume=True, dry_run=True)) == 1


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGTERM)],
)
def test_a_signal_stops_every_child_and_leaves_true_statuses(
    send, number, spawn, project, monkeypatch
):
    monkeypatch.setenv("ABOVE", str(project.parent))
    monkeypatch.setenv("FROM", "2")
    words = ["tune", "--workers", "2", "--grid", "x=1,2,3,4,5", script(WAITS)]
    sweep = spawn(*TFRUNS, *words, stderr=subprocess.PIPE)
    pids = [wait_for_text(name) for name in ("pid2", "pid3")]
    send(sweep.pid, number)
    assert b"Traceback" not in sweep.communicate()[1]
    assert sweep.returncode in (-number, 128 + number)
    assert all(map(is_gone, pids))
    assert list(ls_runs(order="x asc").status) == ["completed", "interrupted", "interrupted"]


def test_a_terminal_shows_a_bar_and_then_the_table():
    words = ["tune", "--workers", "2", "--grid", "x=1,2,3", script(SQUARE)]
    said, code = pexpect.run(" ".join([*TFRUNS, *words]), withexitstatus=True, encoding="utf-8")
    assert (code, "running" in said, "left" in said, "eval_square" in said) == (1, *[True] * 3)


def test_one_at_a_time_the_output_is_shown():
    result = tfruns("tune", "--grid", "word=one,two", script("WORD = ''\nprint(WORD * 2)"))
    assert result.stdout.startswith("oneone\ntwotwo\n")


def test_any_executor_will_do():
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        table = tune(script(SQUARE), {"x": [0, 1, 3], "text": "$(touch x)"}, executor=executor)
    assert list(table.eval_square) == [0, 1, 9]
    assert run_info(table.id[0]).flags["text"] == "$(touch x)"


def test_an_executor_that_refuses_every_run_does_not_hang_the_sweep():
    (executor := ThreadPoolExecutor()).shutdown()
    tune(script(SQUARE), {"x": [0, 1]}, executor=executor, workers=1)
    assert list(ls_runs().status) == ["interrupted"] * 2


def left_to_do(**options):
    return list(tune("train.py", {"x": [0, 1]}, resume=True, dry_run=True, **options).flag_x)


def test_resume_passes_over_a_block_with_no_command():
    with start_run({"x": 1}):
        pass
    tune(script(SQUARE), {"x": [0]})
    assert left_to_do() == [1]


def test_resume_goes_by_what_was_asked_for_and_not_by_what_the_script_made_of_it():
    source = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--x", type=int)
        parser.add_argument("-k", "--api-key")
        args = parser.parse_args()
        args.x *= 4
    """
    tune(script(source), {"x": [1]}, args=["-k", "hunter2"])
    assert (list(ls_runs().flag_x), left_to_do(args=["-k", "hunter2"])) == ([4], [0])


def test_resume_in_a_shared_store_skips_only_this_projects_runs(project, monkeypatch):
    store, other = project.parent / "store", project.parent / "other"
    tune(script(SQUARE), {"x": [0]}, runs_dir=store)
    assert left_to_do(runs_dir=store) == [1]
    monkeypatch.chdir(shutil.copytree(project, other))
    assert left_to_do(runs_dir=store) == [0, 1]
    shutil.rmtree(project)  # so it has moved, or is on another machine
    assert left_to_do(runs_dir=store) == [1]
    script("print('another project')")
    assert left_to_do(runs_dir=store) == [0, 1]


@pytest.mark.parametrize(
    ("typed", "meant"), [("2", 2), ("0", [0]), ("2,", [2]), ("1, 3", [1, 3]), ("GPU-a", ["GPU-a"])]
)
def test_gpus_as_text_mean_what_they_do_in_python(typed, meant, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert device_slots(typed, None) == device_slots(meant, None)


@pytest.mark.parametrize("words", ["train.py --data <(echo a)", "--flag text=<(echo a) train.py"])
def test_a_pipe_that_only_the_first_run_could_read_is_refused(words):
    script(SQUARE)
    result = command("bash", "-c", f"{shlex.join(TFRUNS)} tune --grid x=0,1 {words}")
    assert (result.returncode > 0, "is a pipe" in result.stderr) == (True, True)


def test_a_schedulers_warning_reaches_each_script_and_the_sweep_goes_on(
    spawn, project, monkeypatch
):
    monkeypatch.setenv("ABOVE", str(project.parent))
    monkeypatch.setenv("FROM", "0")
    handler = "\n    import signal; signal.signal(signal.SIGUSR1, lambda *_: print('warned'))"
    sweep = spawn(*TFRUNS, "tune", "--workers", "2", "--grid", "x=1,2,3", script(handler + WAITS))
    for name in ("pid1", "pid2"):
        wait_for_text(name)
    sweep.send_signal(signal.SIGUSR1)
    wait_for(lambda: all(run_info(run).output for run in ls_runs().id))
    Path("go").touch()
    assert sweep.wait() == 0
    assert [run_info(run).output for run in ls_runs(order="x asc").id] == ["warned\n"] * 2 + [""]
