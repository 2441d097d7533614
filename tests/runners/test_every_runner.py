"""What holds wherever a run goes. The integration tests run these on Slurm too."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import TFRUNS, is_gone, points, script, wait_for, wait_for_text
from tfruns_py import latest_run, ls_runs, stop_runs, wait_runs
from tfruns_py.common import RunPaths
from tfruns_py.rundir import load_record

TRAINING = """
    import json, os, pathlib, sys, time
    from tfruns_py import flags, log_eval, log_metrics

    F, above = flags(x=0, api_key=""), pathlib.Path(os.environ["ABOVE"])
    log_metrics(loss=F.x)
    pathlib.Path("model.txt").write_text("weights")
    print("began", flush=True)
    (above / "began").write_text("1")
    while not (above / "go").exists():
        time.sleep(0.02)
    import helper

    log_eval(key=len(F.api_key), sum=helper.NUMBER + json.load(open("number.json")), y=1 / F.x)
"""
ON_AN_EXECUTOR = """
    import concurrent.futures as futures, multiprocessing, sys, tfruns_py

    if __name__ == "__main__":
        flags = dict(word.split("=") for word in sys.argv if "=" in word)
        flags["x"] = int(flags["x"])
        with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            tfruns_py.tune("train.py", flags, name="named", executor=executor)
"""
RUNNERS = {
    "here": [*TFRUNS, "train"],
    "pool": [*TFRUNS, "tune", "--workers", "2", "--flags", "../one.json"],
    "detached": [*TFRUNS, "train", "--detach"],
    "queue": [*TFRUNS, "train", "--queue"],
    "executor": [sys.executable, "../executor.py"],
}


@pytest.fixture(params=RUNNERS)
def runner(request):
    """The command that starts a run, less its flags."""
    return RUNNERS[request.param]


@pytest.fixture
def begun(runner, spawn, project, monkeypatch):
    """Starts a run, and returns it once its script waits for `go`."""

    def begin(x=1, key=""):
        flags = ["--flag", f"x={x}", *["--flag", f"api_key={key}"] * bool(key)]
        started.append(spawn(*runner, *flags, "--name", "named", "train.py"))
        wait_for_text("../began")
        return latest_run()

    started = []
    monkeypatch.setenv("ABOVE", str(project.parent))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script(TRAINING), script("NUMBER = 1", "helper.py"), script("2", "number.json")
    script(ON_AN_EXECUTOR, "../executor.py"), script("[{}]", "../one.json")
    yield begin
    Path("../go").touch()
    started[0].wait(120)


def test_a_run_is_recorded_whole_from_the_source_that_it_was_given(begun, runner):
    run = begun(x=4, key="hunter22")
    assert (run.status, run.flags) == ("running", {"x": 4, "api_key": "***"})
    if runner != RUNNERS["here"]:  # which is no different from `python train.py`
        script("NUMBER = 100", "helper.py"), script("200", "number.json")
    Path("../go").touch()
    assert wait_runs(run).status.item() == "completed"

    run, paths = latest_run(), RunPaths(run.run_dir)
    assert (run.name, run.output, points(run, "loss")) == ("named", "began\n", [(0, 4)])
    assert run.evaluation == {"key": 8, "sum": 3, "y": 0.25}
    assert (run.run_dir / "model.txt").read_text() == "weights"
    assert run.provenance.source["helper.py"].read_text() == "NUMBER = 1"
    assert (len(ls_runs()), load_record(paths).kind) == (1, "script")
    wait_for(lambda: not list(paths.meta.glob(".*")) and not paths.open_note.exists())
    files = [path for path in Path("..").rglob("*") if path.is_file()]
    assert [path for path in files if b"hunter22" in path.read_bytes()] == []


def test_a_failure_is_recorded_with_its_error(begun):
    run = begun(x=0)
    Path("../go").touch()
    [row] = wait_runs(run).itertuples()
    assert (row.status, row.error_message) == ("failed", "ZeroDivisionError: division by zero")


def test_a_run_is_stopped_on_request_and_keeps_its_files(begun):
    run = begun()
    assert stop_runs(run) == [run.id]
    assert (latest_run().status, latest_run()["error_message"]) == (
        "interrupted",
        "Stopped on request.",
    )
    assert (run.run_dir / "model.txt").read_text() == "weights"


def test_a_run_that_dies_with_its_launcher_is_killed_and_keeps_its_files(begun):
    run = begun()
    record = wait_for(lambda: (found := load_record(RunPaths(run.run_dir))).processes[1:] and found)
    pids = [record.watchdog[2], *(int(pid) for pid, _ in record.processes)]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none sees another die
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    wait_for(lambda: all(map(is_gone, pids)) and latest_run().status == "killed")
    assert (run.run_dir / "model.txt").read_text() == "weights"
