import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.resumable import TRAINER, checkpoints, cut_power, hanging
from tests.support import (
    DATA,
    TFRUNS,
    given_properties,
    make_run,
    points,
    script,
    tfruns,
    wait_for,
    without_size,
)
from tfruns_py import (
    RunFailed,
    SlurmError,
    TfrunsError,
    clean_runs,
    latest_run,
    ls_runs,
    rerun,
    resume_run,
    run_info,
    start_run,
    stop_runs,
    train,
    tune,
)
from tfruns_py.common import RunPaths
from tfruns_py.rundir import StopRequest, ask_to_stop, load_record

WHOLE = [(epoch, 2 * epoch + 2) for epoch in range(5)]


@pytest.fixture
def died(monkeypatch):
    """Calls a function while the script is set to be killed just before a checkpoint."""

    def call(function, *args, epoch=3, **options):
        with monkeypatch.context() as patch:
            patch.setenv("DIE", str(epoch))
            return function(*args, check=False, **options)

    script(TRAINER)
    return call


def test_a_killed_run_goes_on_in_its_project_as_if_it_had_not_been(died, project):
    first = died(train, name="long", tags=["a"], properties={"data": "x"})
    ask_to_stop(first.run_dir, StopRequest())  # a request that came too late for the first attempt
    run = resume_run(first)

    assert (first.status, run.status, list(ls_runs().id)) == ("killed", "completed", [first.id])
    assert (run.output, points(run, "weight")) == ("from epoch 0\nfrom epoch 3\n", WHOLE)
    assert run.flags == first.flags == {"lr": 2, "epochs": 5, "seed": first.flags["seed"]}
    assert (run.name, run.tags, given_properties(run)) == ("long", ["a"], {"data": "x"})
    assert (run["error_message"], run["start"]) == (None, first["start"])
    assert checkpoints(project) == checkpoints(run.run_dir) == ["3.json", "4.json"]
    assert list(run.provenance.source) == ["train.py"]

    record = load_record(RunPaths(run.run_dir))
    assert run["duration"] == pytest.approx(first["duration"] + record.end - record.began, abs=1e-4)
    assert record.began > record.earlier_attempts[0].end  # the pause between them is left out
    attempts = tfruns("show").stdout.partition("Attempts\n")[2].splitlines()
    assert "killed after" in attempts[0]
    assert "Killed by SIGKILL" in attempts[0]
    assert "completed after" in attempts[1]


def test_it_has_its_own_source_and_checkpoints_whatever_the_project_has_now(died, project, capsys):
    first = died(train)
    shutil.rmtree("ckpt")
    train("train.py", {"lr": 100, "epochs": 9})
    script("raise SystemExit('edited')")
    assert died(resume_run, first, epoch=4).status == "killed"
    said = capsys.readouterr().err
    assert ("goes on in a private copy" in said, "in attempt 2" in said) == (True, True)

    result = tfruns("resume", first.id[-4:], "--epochs", "6", "--quiet")
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    run = run_info(first)
    assert (points(run, "weight"), run.flags["epochs"]) == ([*WHOLE, (5, 12)], 6)
    assert checkpoints(run.run_dir) == ["4.json", "5.json"]
    assert checkpoints(project) == ["7.json", "8.json"]
    assert rerun(run).output == "from epoch 0\n"


def test_a_run_with_no_checkpoint_yet_does_not_take_a_later_runs(died):
    first = died(train, epoch=0)
    train("train.py", {"lr": 100})
    assert points(resume_run(first), "weight") == WHOLE


def test_new_flags_and_arguments_come_before_those_of_the_first_attempt(died):
    first = train("train.py", {"epochs": 2, "lr": 1})
    assert resume_run(first, args=["--epochs=3"]).flags["epochs"] == 3
    run = resume_run(first, {"lr": 5, "epochs": 4})
    assert (run.flags["lr"], run.flags["epochs"], run["eval_weight"]) == (10, 4, 16)


def test_a_sweeps_run_goes_on_in_private_and_stays_in_its_sweep(died, project):
    first = run_info(died(tune, "train.py", {"lr": [1]}))
    run = resume_run(first)
    assert (points(run, "weight"), run["sweep"]) == (WHOLE, first["sweep"])
    assert sorted(os.listdir(project)) == ["tfruns", "train.py"]


def test_files_in_the_run_directory_and_in_a_folder_named_for_the_time_are_found_again():
    source = """
        import os, pathlib, sys, time
        from tfruns_py import flags, run_dir
        out = pathlib.Path(flags(out=f"out/{time.time_ns()}").out)
        out.mkdir(parents=True, exist_ok=True)
        for file in (run_dir() / "direct.txt", out / "named.txt"):
            file.write_text(file.read_text() + "+" if file.exists() else "")
        if not (out / "named.txt").read_text():
            raise ValueError("the first attempt's error")
        sys.exit(1)
    """
    first = run_info(tune(script(source), [{}]))
    with pytest.raises(RunFailed, match="Exited with code 1"):
        resume_run(first)
    assert [file.read_text() for file in run_info(first).provenance.files.values()] == ["+", "+"]


def test_a_live_run_is_refused_and_one_that_lost_power_goes_on(spawn):
    script(TRAINER)
    launcher = hanging(spawn, "train")
    refused = tfruns("resume")
    assert (refused.returncode, "is running" in refused.stderr) == (2, True)

    first = cut_power(launcher)
    assert (first.status, checkpoints(first.run_dir)) == ("killed", ["1.json", "2.json"])
    script(f"{TRAINER}    raise SystemExit('edited')")
    cut_power(hanging(spawn, "resume", first.id, epoch=4))  # in a private copy, this time
    assert checkpoints(first.run_dir) == ["2.json", "3.json"]
    run = resume_run(first)
    assert (points(run, "weight"), run.output.count("from epoch 4")) == (WHOLE, 1)
    assert os.listdir("tfruns/.work") == ["locks"]


def test_a_checkpoint_that_was_not_kept_is_read_from_the_project_unless_it_is_anothers(monkeypatch):
    monkeypatch.setenv("TFRUNS_KEEP_MB", "0")
    first = train(script(TRAINER), {"epochs": 1})
    assert resume_run(first, {"epochs": 2}).output.endswith("from epoch 1\n")
    shutil.rmtree("ckpt")
    train("train.py", {"epochs": 2, "lr": 100})
    with pytest.warns(UserWarning, match="did not keep 'ckpt/0.json', 'ckpt/1.json'"):
        assert resume_run(first)["eval_weight"] == 4


def test_of_two_that_resume_at_once_one_does(died, spawn):
    first = died(train)
    options = {"env": {**os.environ, "HANG": "4"}, "stderr": subprocess.PIPE}
    both = [spawn(*TFRUNS, "resume", "--quiet", first.id, **options) for _ in range(2)]
    [loser] = wait_for(lambda: [process for process in both if process.poll() is not None])
    assert loser.returncode == 2, loser.stderr.read()
    wait_for(lambda: "hanging" in first.output)
    assert first.output == "from epoch 0\nfrom epoch 3\nhanging\n"
    assert len(load_record(RunPaths(first.run_dir)).earlier_attempts) == 1
    cut_power(next(process for process in both if process is not loser))


def test_a_run_that_was_queued_and_never_began_starts_from_the_source_as_it_was(died):
    first = died(train, epoch=2)
    result = tfruns("resume", "--queue", env={**os.environ, "HANG": "3"})
    assert result.stdout == f"{first.id}\n", result.stderr
    late = train("train.py", {"lr": 3}, name="late", properties={"a": 1}, queue=True)
    with pytest.raises(TfrunsError, match="is queued"):
        resume_run(late)
    os.kill(load_record(RunPaths(late.run_dir)).waiter[2], signal.SIGKILL)
    wait_for(lambda: "hanging" in first.output)
    stop_runs(first)
    assert [a.status for a in load_record(RunPaths(first.run_dir)).earlier_attempts] == ["killed"]

    script("raise SystemExit('edited')"), shutil.rmtree("ckpt")
    run = resume_run("late")
    assert (run["eval_weight"], run.name, given_properties(run)) == (30, "late", {"a": 1})
    assert load_record(RunPaths(run.run_dir)).earlier_attempts == []


def test_a_requeued_job_is_another_attempt_and_leaves_the_project_only_if_it_must(
    died, project, monkeypatch
):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    first = died(train, epoch=1)
    script(f"{TRAINER}    raise SystemExit('edited')")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert (died(train), checkpoints(project)) == (first, ["1.json", "2.json"])
    Path("ckpt/2.json").write_text(json.dumps({"epoch": 3, "weight": 1000}))
    monkeypatch.setenv("SLURM_RESTART_COUNT", "2")
    assert (train(), points(first, "weight")) == (first, WHOLE)
    assert len(load_record(RunPaths(first.run_dir)).earlier_attempts) == 2


def test_a_run_that_has_gone_silent_elsewhere_needs_force(died):
    first = died(train)
    file = RunPaths(first.run_dir).record
    silent = {"status": "running", "host": "far", "pid_scope": "", "end": None, "start": 1e9}
    file.write_text(json.dumps(json.loads(file.read_text()) | silent))
    RunPaths(first.run_dir).heartbeat.unlink(missing_ok=True)
    os.remove("tfruns/runs.db")
    with pytest.raises(TfrunsError, match="gone silent on far"):
        resume_run(first)
    assert points(resume_run(first, force=True), "weight") == WHOLE


def test_a_job_that_slurm_does_not_take_leaves_the_run_as_it_was(died):
    first = died(train)
    with pytest.raises(SlurmError):
        resume_run(first, slurm={"array": "1-2"})
    assert run_info(first).to_dict() == first.to_dict()


def test_what_cannot_be_resumed_says_why():
    with start_run() as block:
        pass
    with pytest.raises(TfrunsError, match="start_run block, so it cannot be resumed"):
        resume_run(block)
    with pytest.raises(TfrunsError, match="no saved command"):
        resume_run(make_run())
    with pytest.raises(TfrunsError, match="list of words"):
        resume_run(block, args="--epochs 3")
    clean_runs(block)
    with pytest.raises(TfrunsError, match="Restore it first"):
        resume_run(block)


@pytest.mark.filterwarnings("ignore:Packages have changed")
def test_a_run_of_the_first_release_can_be_resumed():
    shutil.copytree(DATA / "stores" / "feeed70", "tfruns")
    first = run_info("first")
    run = resume_run(first)  # its script has no checkpoint, and so begins again
    assert (run.flags, run.evaluation, run.output) == (first.flags, first.evaluation, "done\n")
    assert (run["prop_parent"], without_size(run_info(first))) == (first.id, without_size(first))


def test_a_record_with_damaged_attempts_is_a_problem_and_no_crash():
    file = RunPaths(make_run()).record
    file.write_text(json.dumps(json.loads(file.read_text()) | {"earlier_attempts": [1, {}]}))
    with pytest.warns(UserWarning, match="its attempts cannot be"):
        assert latest_run().status == "unknown"


def test_an_empty_resume_flag_is_pointed_out_before_the_attempt_starts():
    source = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--resume", default="")
        parser.parse_args()
        open("last.pt", "w").write("weights")
    """
    tfruns("train", "--name", "first", script(source))
    assert "The flag 'resume' is not set" in tfruns("resume", "first").stderr.partition("\n")[0]
    assert "is not set" not in tfruns("resume", "first", "--resume", "last.pt").stderr
