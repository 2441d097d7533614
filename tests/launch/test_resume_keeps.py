"""No attempt destroys what it resumes, and no row mixes two models."""

import os
import sys
from pathlib import Path

import pytest

from tests.resumable import cut_power
from tests.support import TFRUNS, points, script, tfruns, wait_for
from tfruns_py import (
    RunFailed,
    latest_run,
    ls_runs,
    rerun,
    resume_run,
    run_info,
    summarize_runs,
    tag_runs,
    train,
    wait_runs,
)

#: It goes on only if it is told to. `how` says how it reports its weight.
TOLD = """
    import argparse, os, pathlib, time
    from tfruns_py import log_eval, log_metrics, run_dir

    parser = argparse.ArgumentParser()
    for name, default in dict(epochs=9, seed=0, lr=1, how="step", resume="", direct="").items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    pathlib.Path("args.txt").write_text(str(args))
    folder = run_dir() if args.direct else pathlib.Path()
    done = int((folder / args.resume).read_text()) if args.resume else 0
    for epoch in range(done, args.epochs):
        weight = args.lr * (epoch + 1)
        if args.how == "print":
            print(f"epoch {epoch} loss {weight}.0")
        elif args.how != "none":
            log_metrics(loss=weight, step=epoch if args.how == "step" else None)
        (folder / "last.pt").write_text(str(epoch + 1))
    if os.environ.get("HANG"):
        print("hanging", flush=True)
        time.sleep(200)
    log_eval(**{f"after_{args.epochs}": weight})
"""


@pytest.fixture(autouse=True)
def training():
    script(TOLD)


def contents(run):
    files = (file for file in run.run_dir.rglob("*") if file.is_file() and file.name[0] != ".")
    return {file: file.read_bytes() for file in files}


@pytest.mark.parametrize("words", [["--resmue", "last.pt"], ["--resume", "lats.pt"]])
def test_an_attempt_that_fails_before_it_trains_changes_nothing(words):
    first = train("train.py", {"epochs": 2})
    before = contents(first)
    result = tfruns("resume", first.id, "--", *words)
    assert (result.returncode > 0, f"Run {first.id} is as it was" in result.stderr) == (True, True)
    assert (contents(first), latest_run().to_dict()) == (before, first.to_dict())

    run = resume_run(first, {"epochs": 3}, args=["--resume", "last.pt"])
    assert (run, points(run, "loss"), len(ls_runs())) == (first, [(0, 1), (1, 2), (2, 3)], 1)


def test_whoever_waits_for_such_an_attempt_gets_its_failure():
    first = train("train.py", {"epochs": 1})
    with pytest.raises(RunFailed, match="unrecognized arguments: --resmue"):
        resume_run(first, args=["--resmue"])
    ended = wait_runs(resume_run(first, args=["--resmue"], wait=False))
    assert (ended.status.item(), ls_runs().status.item()) == ("failed", "completed")
    assert wait_runs(first).id.item() == first.id


@pytest.mark.parametrize(
    "flags", [{}, {"how": "no step"}, {"how": "print"}, {"how": "none"}, {"direct": "yes"}]
)
def test_an_attempt_that_begins_again_is_a_run_of_its_own(flags):
    first = train("train.py", flags, name="nine")
    before = contents(first)
    run = resume_run(first, {"epochs": 2, "lr": 10})
    assert (contents(first), run_info("nine").to_dict()) == (before, first.to_dict())
    assert (list(ls_runs().id), run["prop_parent"]) == ([run.id, first.id], first.id)
    assert (run.evaluation, run.flags["lr"], run.problems) == ({"after_2": 20}, 10, [])
    assert (run.run_dir / "last.pt").read_text() == "2"
    if flags.get("how") != "none":
        assert points(run, "loss") == [(0, 10), (1, 20)]
    assert rerun(run).evaluation == run.evaluation


@pytest.mark.parametrize("how", ["no step", "print", "none"])
def test_an_attempt_that_goes_on_stays_in_the_run_however_it_logs(how):
    first = train("train.py", {"epochs": 1, "how": how})
    run = resume_run(first, {"epochs": 2}, args=["--resume", "last.pt"])
    assert (run, run["eval_after_2"], len(ls_runs())) == (first, 2, 1)
    if how != "none":
        assert points(run, "loss") == [(0, 1), (1, 2)]


def test_an_attempt_that_is_killed_with_its_launcher_is_taken_out_too(spawn, monkeypatch):
    first = train("train.py")
    monkeypatch.setenv("HANG", "1")
    launcher = spawn(*TFRUNS, "resume", first.id, "--epochs", "2")
    wait_for(lambda: "hanging" in first.output)
    assert run_info(first).evaluation == {}  # they are the other model's
    tag_runs(first, add="meanwhile")
    run = cut_power(launcher)
    assert (run.status, points(run, "loss"), run.evaluation) == ("killed", [(0, 1), (1, 2)], {})
    assert run_info(first).to_dict() == first.to_dict() | {"tags": ["meanwhile"]}
    assert [(each.run_dir / "last.pt").read_text() for each in (first, run)] == ["9", "2"]


def test_an_old_checkpoint_does_not_pass_for_one_that_was_too_large_to_keep(monkeypatch):
    first = train("train.py", {"epochs": 1})
    monkeypatch.setenv("TFRUNS_KEEP_MB", "0")
    kept = resume_run(first, {"epochs": 2}, args=["--resume", "last.pt"]).provenance
    assert (kept.files, sorted(kept.files_left_out)) == ({}, ["args.txt", "last.pt"])


@pytest.mark.parametrize(
    ("flags", "args"),
    [({}, ["--resume", "last.pt"]), ({}, ["--resume=last.pt"]), ({"resume": "last.pt"}, [])],
)
def test_a_resumed_run_is_averaged_with_its_seeds_and_rerun_from_the_beginning(flags, args):
    first = train("train.py", args=["--epochs", "1", "--seed", "1"])
    run = resume_run(first, flags, args=[*args, "--epochs", "3"])
    train("train.py", {"epochs": 3, "seed": 2})
    assert (run.flags["resume"], len(summarize_runs(ls_runs(), over="seed"))) == ("", 1)
    again = rerun(run)
    assert (again.flags, points(again, "loss")) == (run.flags, [(0, 1), (1, 2), (2, 3)])


@pytest.mark.parametrize("is_changed", [False, True])
def test_the_next_command_gathers_a_killed_runs_checkpoint_if_it_is_unchanged(is_changed, spawn):
    launcher = spawn(*TFRUNS, "train", env={**os.environ, "HANG": "1"})
    [output] = wait_for(lambda: list(Path("tfruns").glob("2*/tfruns.d/output.txt")))
    os.killpg(launcher.pid, 9)
    launcher.wait()
    if is_changed:
        Path("last.pt").write_text("another's")
        os.utime("last.pt", (later := output.stat().st_mtime + 5, later))
    wait_for(lambda: latest_run().status == "killed")
    train([sys.executable, "-c", ""])
    kept = run_info(output.parents[1]).provenance
    assert sorted(kept.files) == ["args.txt", *([] if is_changed else ["last.pt"])]
    assert list(kept.files_left_out) == (["last.pt"] if is_changed else [])
