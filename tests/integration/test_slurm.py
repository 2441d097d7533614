"""On a real one-node Slurm, whose `max_array_tasks` is four."""

import os
import shlex
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.manual import copy_example, follow
from tests.runners.test_every_runner import *  # noqa: F403 - the tests, and their fixtures
from tests.support import (
    CLIMBS,
    ROOT,
    TFRUNS,
    command,
    listener,
    make_run,
    script,
    tfruns,
    wait_for,
)
from tfruns_py import (
    FlagError,
    SlurmError,
    evaluate_runs,
    history,
    ls_runs,
    resume_run,
    run_info,
    stale_runs,
    stop_runs,
    train,
    tune,
    wait_runs,
)
from tfruns_py.common.paths import RunPaths
from tfruns_py.rundir import job_owner
from tfruns_py.rundir.record import load_record

pytestmark = pytest.mark.xdist_group("slurm")

SQUARE = """
    from tfruns_py import flags, log_eval
    F = flags(x=0, text="", api_key="")
    print("squaring")
    log_eval(square=F.x ** 2, key=len(F.api_key))
"""
RESUMES = """
    import os, pathlib, time
    from tfruns_py import flags, log_metrics
    flags(x=0)
    checkpoint = pathlib.Path("step.txt")
    step = int(checkpoint.read_text()) + 1 if checkpoint.exists() else 0
    checkpoint.write_text(str(step))
    log_metrics(loss=10 - step, step=step)
    time.sleep(0 if step else 200)
"""


@pytest.fixture(scope="module")
def cluster():
    service = ROOT / "tests" / "services" / "slurm.sh"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        try:
            assert os.system(shlex.join([str(service), "start", folder])) == 0
            yield f"{folder}/slurm.conf"
        finally:
            command(service, "stop", folder)


@pytest.fixture(autouse=True)
def on_the_cluster(cluster, project, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", cluster)


@pytest.fixture
def runner():
    return [*TFRUNS, "train", "--slurm", "time=5"]


def once(run, status, loss=None):
    def fresh():
        found = run_info(run)
        return found.status == status and found.metrics.get("loss") == loss and found

    return wait_for(fresh, seconds=120)


def test_a_sweep_past_the_array_limit_with_hostile_flags_and_a_secret():
    text = "'; touch pwned; $(touch pwned)\n#SBATCH --x"
    grid = {"x": range(6), "text": text, "api_key": "hunter2"}
    table = tune(
        script(SQUARE), grid, slurm={"partition": "debug", "time": 5, "hold": True, "wait": False}
    )
    assert set(table.status) == {"queued"}
    arrays = {job.partition("_")[0] for job in table.prop_slurm_job}
    assert (len(set(table.prop_slurm_job)), len(arrays)) == (6, 2)
    files = [file for file in Path("tfruns").rglob("*") if file.is_file()]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []

    script("raise SystemExit('edited while queued')")
    command("scontrol", "release", ",".join(arrays))
    wait_for(lambda: not command("squeue", "-h", "-j", ",".join(arrays)).stdout, seconds=120)
    assert not Path("tfruns/runs.db").exists()
    found = ls_runs(order="x asc")
    assert list(found.eval_square) == [x**2 for x in range(6)]
    assert (set(found.flag_text), set(found.eval_key), set(found.status)) == (
        {text},
        {7},
        {"completed"},
    )
    assert not list(Path().rglob("pwned"))


def test_the_submitter_may_wait_and_sees_the_output():
    result = tfruns("train", "--slurm", "time=5 mem=100M", script(SQUARE), "--x", "3")
    assert (result.returncode, result.stdout) == (0, "squaring\n"), result.stderr
    assert ls_runs().eval_square[0] == 9
    assert os.listdir("tfruns/.work") == []


def test_a_mistyped_flag_stops_the_array():
    with pytest.raises(FlagError, match="Unknown flag 'xx'"):
        tune(script(SQUARE), {"xx": range(3)}, workers=1, slurm={})
    assert sorted(ls_runs().status) == ["failed", "interrupted", "interrupted"]


def test_a_search_submits_as_runs_end_and_prunes_on_the_node():
    goal = {"maximize": "eval_acc", "prune": "val_acc"}
    table = tune(script(CLIMBS), {"level": [5, 6, 7, 1]}, workers=3, slurm={}, **goal)
    assert list(table.status) == ["completed", "completed", "completed", "pruned"]
    assert len({job.partition("_")[0] for job in table.prop_slurm_job}) == 2
    # The loop takes a lock if it finds a run that has ended, and that its node is still closing.
    assert set(os.listdir("tfruns/.work")) <= {"locks"}


def test_a_refused_job_leaves_no_run():
    with pytest.raises(SlurmError, match="nvalid partition"):
        train(script(SQUARE), slurm={"partition": "nope"})
    assert (list(Path("tfruns").glob("2*")), os.listdir("tfruns/.work")) == ([], [])


def test_cancelled_timed_out_lost_and_requeued_jobs():
    table = tune(script(RESUMES), {"x": range(4)}, slurm={"wait": False})
    waiting = train("train.py", slurm={"begin": "now+1hour", "wait": False})
    cancelled, timed_out, lost, requeued = (once(run_id, "running", 10) for run_id in table.id)

    command("scancel", waiting["slurm_job"], cancelled["slurm_job"])
    command("scontrol", "update", f"JobId={timed_out['slurm_job']}", "EndTime=now+2")
    command("scontrol", "requeue", requeued["slurm_job"])
    launcher = psutil.Process(int(load_record(RunPaths(lost.run_dir)).processes[0][0]))
    for process in [launcher, *launcher.children()]:
        process.kill()

    assert "is gone" in once(waiting, "killed")["error_message"]
    assert "CANCELLED" in once(cancelled, "interrupted", 10)["error_message"]
    once(lost, "killed", 10)
    again = once(requeued, "completed", 9)
    assert (list(history(again).value), again["start"]) == ([10, 9], requeued["start"])
    assert (again.run_dir / "step.txt").read_text() == "1"
    assert "TIME LIMIT" in once(timed_out, "interrupted", 10)["error_message"]
    assert len(ls_runs()) == 5

    resumed = resume_run(timed_out, slurm={"time": 5})
    assert (resumed.status, list(history(resumed).value)) == ("completed", [10, 9])
    assert resumed["slurm_job"] != timed_out["slurm_job"]
    records = [load_record(RunPaths(run.run_dir)) for run in (requeued, resumed)]
    assert [[a.status for a in r.earlier_attempts] for r in records] == [["interrupted"]] * 2
    script("print('Test accuracy:', 0.5 * int(open('step.txt').read()))", "test.py")
    assert train("test.py", into=resumed, slurm={})["eval_accuracy"] == 0.5
    both = evaluate_runs([requeued, resumed], "test.py", prefix="b", slurm={})
    assert list(both.eval_b_accuracy) == [0.5, 0.5]
    begun = resume_run(waiting, {"x": 1}, slurm={"wait": False})
    assert (begun.id, len(ls_runs())) == (waiting.id, 5)
    command("scancel", once(waiting, "running", 10)["slurm_job"])


def test_a_held_job_a_running_one_and_a_whole_sweep_are_stopped():
    held = train(script(RESUMES), slurm={"hold": True, "wait": False})
    running = tfruns("train", "--detach", "--slurm", "time=5", "train.py").stdout.strip()
    once(running, "running", 10)
    assert tfruns("stop", held.id, running).returncode == 0
    assert list(wait_runs([held, running]).status) == ["interrupted"] * 2

    Path("step.txt").unlink()
    swept = tune("train.py", {"x": range(3)}, workers=1, slurm={}, wait=False)
    wait_for(lambda: len(ls_runs("status == 'running' and loss == 10")), seconds=120)
    assert sorted(stop_runs(swept.sweep[0])) == sorted(swept.id)
    ended = wait_runs(swept)
    assert (list(ended.status), ended.metric_loss.count()) == (["interrupted"] * 3, 1)
    wait_for(lambda: not command("squeue", "-h").stdout, seconds=120)


def test_a_detached_search_goes_on_submitting():
    goal = {"maximize": "eval_square", "workers": 2}
    ended = wait_runs(tune(script(SQUARE), {"x": [1, 2, 3]}, slurm={}, wait=False, **goal))
    assert (sorted(ended.eval_square), ended.prop_slurm_job.nunique()) == ([1, 4, 9], 3)


def test_a_warning_of_the_time_limit_reaches_the_script():
    source = """
        import signal, sys, time
        from tfruns_py import log_metrics
        signal.signal(signal.SIGUSR1, lambda *_: print("saving") or sys.exit())
        log_metrics(loss=1)
        time.sleep(200)
    """
    run = train(script(source), slurm={"time": 10, "signal": "USR1@100", "wait": False})
    once(run, "running", 1)
    command("scontrol", "update", f"JobId={run['slurm_job']}", "EndTime=now+100")
    assert once(run, "completed", 1).output == "saving\n"


def test_a_run_in_a_waiting_heterogeneous_job_is_not_taken_for_dead():
    words = ["sbatch", "--parsable", "--hold", "--wrap=true", "-n1", ":", "-n1"]
    job = int(command(*words).stdout)
    assert f"{job}+1" in command("squeue").stdout
    for part in (job, job + 1):  # as SLURM_JOB_ID has them
        make_run(status="running", start=time.time(), job=str(part), job_owner=job_owner())
    assert list(ls_runs().status) == ["queued", "queued"]
    command("scancel", job)
    wait_for(lambda: list(ls_runs().status) == ["killed", "killed"])


def test_train_in_the_users_own_batch_script_is_queued_when_preempted_and_goes_on():
    script(f"#!/bin/sh\nexec {shlex.join(TFRUNS)} train {script(RESUMES)}", "job.sh")
    job = command("sbatch", "--parsable", "job.sh").stdout.strip()
    [run_dir] = wait_for(
        lambda: list(Path("tfruns").glob("2*/logs/*")) and list(Path("tfruns").glob("2*"))
    )
    assert once(run_dir, "running", 10)["slurm_job"] == job
    urgent = command("sbatch", "--parsable", "-purgent", "-c8", "--wrap=sleep 200").stdout.strip()
    wait_for(lambda: command("squeue", "-h", "-tR", "-j", urgent).stdout)
    assert run_info(run_dir).status == "queued"
    command("scancel", urgent)
    once(run_dir, "completed", 9)
    assert (len(ls_runs()), (run_dir / "step.txt").read_text()) == (1, "1")


def test_a_job_whose_node_fails_is_queued_and_if_then_cancelled_was_interrupted():
    run = train(script(RESUMES), slurm={"wait": False})
    once(run, "running", 10)
    node = command("sinfo", "-h", "-o%N").stdout.strip()
    command("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    wait_for(lambda: load_record(RunPaths(run.run_dir)).status != "running")
    assert run_info(run).status == "queued"
    command("scancel", run["slurm_job"])
    command("scontrol", "update", f"NodeName={node}", "State=RESUME")
    assert "NODE FAILURE" in once(run, "interrupted", 10)["error_message"]


def test_a_study_that_two_tasks_share_has_a_run_for_each_trial():
    source = """
        import optuna, tfruns_py
        from optuna.storages import JournalStorage, journal
        storage = JournalStorage(journal.JournalFileBackend("study.log"))
        def objective(trial):
            tfruns_py.log_metrics(loss=trial.number)
            print("trial", trial.number)
            return trial.suggest_float("x", 0, 1)
        study = optuna.create_study(storage=storage, study_name="s", load_if_exists=True)
        study.optimize(objective, 3)
    """
    whole = train(["srun", "--ntasks=2", sys.executable, script(source)])
    trials = ls_runs(f"sweep == '{whole.id}'", order="loss asc")
    assert list(trials.metric_loss) == list(range(6))
    assert list(trials.eval_value) == list(trials.flag_x)
    assert [run_info(run).output for run in trials.id] == [f"trial {n}\n" for n in range(6)]


def test_a_job_records_what_it_read_and_finds_no_siblings_checkpoint():
    ending = "open('data.txt').read(), checkpoint.write_text(str(step))"
    script("1", "data.txt"), script(RESUMES.replace("time.sleep(0 if step else 200)", ending))
    first = train("train.py", slurm={})
    table = tune("train.py", {"x": [1]}, slurm={})
    assert (list(table.metric_loss), list(table.prop_files_read)) == ([10], [["data.txt"]])
    script("2", "data.txt")
    assert list(stale_runs().id) == [*table.id, first.id]


def test_one_message_comes_from_a_sweep_that_nobody_waits_for():
    with listener() as (url, messages):
        tune(script(SQUARE), {"x": [2, 3]}, slurm={}, wait=False, notify=url)
        [message] = wait_for(lambda: messages)
    assert "2 completed" in message["title"]
    assert "eval_square=4" in message["message"]
    assert len(tfruns("wait", "--format", "ids").stdout.split()) == 2


def test_the_example_in_the_manual_prints_what_it_shows():
    copy_example()
    follow("docs/guides/slurm.md")
