"""Detached and queued runs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import psutil
import pytest

from tests.support import TFRUNS, is_gone, make_run, real, script, tfruns, wait_for, wait_for_text
from tfruns_py import (
    TfrunsError,
    int_range,
    latest_run,
    ls_runs,
    run_info,
    stop_runs,
    train,
    tune,
    wait_runs,
)
from tfruns_py.common import RunPaths
from tfruns_py.rundir import Launcher, load_record
from tfruns_py.runners.slots import QueuedSlots

#: Says that it has begun, and where, and then waits for a file of its own or one for all.
HOLDS = """
    import os, pathlib, time
    from tfruns_py import flags, log_eval
    F, here = flags(x=0, api_key=""), pathlib.Path({project})
    (here / f"began{{F.x}}").write_text(os.environ["CUDA_VISIBLE_DEVICES"] or "cpu")
    while not ((here / "go").exists() or (here / f"go{{F.x}}").exists()):
        time.sleep(0.02)
    log_eval(twice=2 * F.x, key=len(F.api_key))
"""


@pytest.fixture
def holds(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    yield script(HOLDS.format(project=real(project)))
    (project / "go").touch()
    wait_runs("status in ['queued', 'running']", timeout=120)


def waiter(run):
    return psutil.Process(Launcher(*load_record(RunPaths(run.run_dir)).waiter).pid)


def test_a_detached_run_outlives_its_terminal_and_keeps_its_secret_off_the_disk(holds):
    words = [*TFRUNS, "train", "--detach", "--flag", "x=2", "--flag", "api_key=hunter22", holds]
    shell = pexpect.spawn("sh", ["-c", '"$@"; sleep 200', "sh", *words], timeout=120)
    shell.expect("To follow it: tfruns output")
    wait_for_text("began2")
    os.killpg(shell.pid, signal.SIGHUP)
    shell.close(force=True)
    Path("go").touch()
    [row] = wait_runs(latest_run()).itertuples()
    assert (row.status, row.eval_twice, row.eval_key) == ("completed", 4, 8)
    files = [path for path in Path("..").rglob("*") if path.is_file()]
    assert [path for path in files if b"hunter22" in path.read_bytes()] == []


def test_the_queue_goes_in_order_from_the_source_as_it_was_and_passes_over_the_stopped(holds):
    first, stopped, dead, last = (train(holds, {"x": x}, queue=True) for x in range(4))
    script("raise SystemExit('edited')")
    wait_for_text("began0")
    assert list(ls_runs(order="flag_x asc").status) == ["running", *["queued"] * 3]
    idle = waiter(stopped)
    assert stop_runs(stopped) == [stopped.id]
    wait_for(lambda: is_gone(idle.pid))
    waiter(dead).kill()
    Path("go").touch()
    ended = wait_runs([first, stopped, dead, last])
    assert list(ended.status) == ["completed", "interrupted", "killed", "completed"]
    assert ended.error_message[2].endswith(f"To go on: tfruns resume {dead.id}")
    assert ended.start[3] >= ended.end[0]
    assert sorted(Path().glob("began*")) == [Path("began0"), Path("began3")]


def test_a_queued_sweep_and_a_later_run_share_the_gpus(holds, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    swept = tune(holds, {"x": [1, 2, 3, 4]}, queue=True)
    assert list(swept.flag_x) == [1, 2, 3, 4]
    later = tfruns("train", "--queue", "--flag", "x=9", holds).stdout.strip()
    assert [wait_for_text("began1"), wait_for_text("began2")] == ["4", "5"]
    stop_runs(swept.id[2])
    Path("go2").touch()
    assert wait_for_text("began4") == "5"
    assert run_info(later).status == "queued"
    Path("go1").touch()
    assert wait_for_text("began9") == "4"
    stop_runs(swept.sweep[0])
    assert list(wait_runs(swept).status) == ["completed"] * 2 + ["interrupted"] * 2


def test_a_mistyped_flag_calls_off_the_rest_of_a_detached_sweep(holds):
    ended = wait_runs(tune(holds, {"xx": [1, 2, 3]}, wait=False))
    assert list(ended.status) == ["failed", "interrupted", "interrupted"]
    assert "Did you mean 'x'?" in ended.error_message[2]


def test_a_detached_search_fills_its_runs_and_names_the_best(holds):
    Path("go").touch()
    sent = tune(holds, {"x": int_range(1, 50)}, trials=5, maximize="eval_twice", wait=False)
    ended = wait_runs(sent)
    assert list(ended.eval_twice) == [2 * x for x in ended.flag_x]
    log = RunPaths(Path(sent.run_dir[0])).launcher_log
    wait_for(
        lambda: f"The best of 5 runs has eval_twice={max(ended.eval_twice):g}" in log.read_text()
    )


def test_launchers_that_race_for_a_slot_never_hold_it_together(spawn):
    racer = """
        import os
        from tfruns_py.runners.slots import QueuedSlots
        from tfruns_py.rundir import Launcher
        slots = QueuedSlots([{}], Launcher.of(os.getpid()), 0)  # so it never waits its turn
        open(f"ready{os.getpid()}", "w").close()
        input()
        for _ in range(30):
            slots.join()
            while (slot := slots.take_if_free()) is None:
                pass
            os.mkdir("held")
            slots.join()  # which gives the others the lock, and so their chance
            os.rmdir("held")
            slots.give_back(slot)
    """
    script(racer)
    racers = [spawn(sys.executable, "train.py", stdin=subprocess.PIPE) for _ in range(3)]
    wait_for(lambda: len(list(Path().glob("ready*"))) == 3)
    for each in racers:
        os.write(each.stdin.fileno(), b"\n")
    assert [each.wait(120) for each in racers] == [0] * 3


def test_after_a_reboot_nothing_is_queued_or_holds_a_slot():
    now = Launcher.of(os.getpid())
    before = now._replace(scope="an earlier boot")
    assert [QueuedSlots([{}], who, 1).take_if_free() for who in (before, now)] == [{}, {}]
    run = make_run(status="queued", end=None, waiter=list(before), start=psutil.boot_time() - 5)
    assert (run_info(run).status, run_info(run)["error_message"]) == (
        "killed",
        "Its machine has restarted.",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpus": 2}, "gpus is for a queued run"),
        ({"queue": True, "slurm": {}}, "Slurm has a queue of its own"),
        ({"wait": False, "args": ["/dev/fd/{pipe}"]}, "is a pipe, which ends with this command"),
    ],
)
def test_what_cannot_be_detached_is_refused_before_there_is_a_run(options, message):
    reader, writer = os.pipe()
    args = [word.format(pipe=reader) for word in options.get("args", ())]
    with open(reader), open(writer, "w"), pytest.raises(TfrunsError, match=message):
        train(script(""), **options | {"args": args})
    assert not Path("tfruns").exists()
