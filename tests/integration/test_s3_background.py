"""Queueing, following, stopping and waiting with a store in S3, on a real MinIO."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support import TFRUNS, real, script, tfruns, wait_for
from tfruns_py import TfrunsError, ls_runs, run_info, stop_runs, train, tune, wait_runs

HOLDS = """
    import os, time
    from tfruns_py import flags, log_eval
    F = flags(x=0)
    print("began", F.x, flush=True)
    while not os.path.exists({go}):
        time.sleep(0.05)
    print("ended")
    log_eval(twice=2 * F.x)
"""


@pytest.fixture(autouse=True)
def store(bucket, project, monkeypatch, machine):
    monkeypatch.setenv("TFRUNS_DIR", f"{bucket}/project")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script(HOLDS.format(go=real(project / "go"))), machine("a")
    yield f"{bucket}/project"
    (project / "go").touch()


def test_one_machine_queues_and_stops_and_another_follows_and_waits(machine, spawn):
    first, stopped = (train(flags={"x": x}, queue=True).id for x in (1, 2))
    last = tfruns("train", "--queue", "train.py", "--x", "3").stdout.strip()
    assert stop_runs(stopped) == [stopped]
    wait_for(lambda: run_info(first).output)
    assert tfruns("stop", first).returncode == 0

    machine("b")
    follower = spawn(*TFRUNS, "output", last, "--follow", stdout=subprocess.PIPE, text=True)
    assert follower.stdout.readline() == "began 3\n"
    Path("go").touch()
    assert (follower.stdout.read(), follower.wait()) == ("ended\n", 0)
    assert tfruns("wait", last).returncode == 0
    ended = wait_runs([first, stopped, last])
    assert list(ended.status) == ["interrupted", "interrupted", "completed"]
    assert ended.eval_twice.dropna().tolist() == [6]


def test_a_detached_sweep_is_waited_for_on_another_machine(machine):
    Path("go").touch()
    sweep = tune("train.py", {"x": [1, 2, 3]}, wait=False).sweep[0]
    machine("b")
    assert sorted(wait_runs(sweep).eval_twice) == [2, 4, 6]


def test_a_run_on_another_host_is_named_and_left_alone(machine, minio, store):
    Path("go").touch()
    run_id = train().id
    url = f"{store}/{run_id}/tfruns.d/run.json"
    live = {"status": "running", "end": None, "sizes": None, "host": "far", "pid_scope": ""}
    minio.put(url, json.dumps(json.loads(minio.read(url)) | live))
    machine("b")
    with pytest.raises(TfrunsError, match="It is on far, and does not answer"):
        stop_runs(run_id)
    assert ls_runs().status.item() == "running"
