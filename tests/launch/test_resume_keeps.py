"""No attempt destroys what it resumes, and no row mixes two models."""

import os
import sys
from pathlib import Path

import pytest

from tests.resumable import cut_power
from tests.support import TFRUNS, points, real, script, tfruns, wait_for
from tfruns_py import (
    RunFailed,
    latest_run,
    ls_runs,
    rerun,
    resume_run,
    run_info,
    stop_runs,
    summarize_runs,
    tag_runs,
    train,
    tune,
    wait_runs,
)
from tfruns_py.common import Privacy, RunPaths

#: It goes on only if it is told to. `how` says how it reports its weight.
TOLD = """
    import argparse, os, pathlib, time
    from tfruns_py import log_eval, log_metrics, run_dir

    parser = argparse.ArgumentParser()
    for name, default in dict(epochs=9, seed=0, lr=1, how="step", resume="", direct="").items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--api-key")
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


def test_one_curve_that_starts_later_does_not_hide_that_the_script_began_again():
    script(f"{TOLD}    log_metrics(tested=weight, step=args.epochs)")
    first = train("train.py", {"epochs": 3})
    run = resume_run(first, {"epochs": 5})
    assert (len(points(first, "loss")), len(points(run, "loss"))) == (3, 5)


@pytest.mark.parametrize(("done", "epochs", "stays"), [(1, 9, False), (6, 7, False), (6, 10, True)])
def test_from_an_older_checkpoint_it_stays_only_if_it_keeps_half_and_gets_as_far(
    done, epochs, stays
):
    first = train("train.py")
    Path("best.pt").write_text(str(done))
    run = resume_run(first, {"epochs": epochs, "lr": 2}, args=["--resume", "best.pt"])
    assert (run == first, run.evaluation) == (stays, {f"after_{epochs}": 2 * epochs})
    assert stays or run_info(first).to_dict() == first.to_dict()


def test_a_cache_from_before_the_first_point_is_no_checkpoint():
    cached = """
    import os, time
    if not os.path.exists("data.bin"):
        open("data.bin", "w").close()
        while time.time() < os.path.getmtime("data.bin") + 0.05:  # until the clock shows it
            pass
    open("data.bin").read()"""
    first = train(script(cached + TOLD), {"epochs": 2, "how": "no step"})
    assert points(resume_run(first, {"lr": 5}), "loss") == [(0, 5), (1, 10)]


def test_a_model_with_no_numbers_is_kept_too():
    first = train(script("import sys; open('model.json', 'w').write(str(sys.argv[1:]))"))
    run = resume_run(first, args=["other"])
    assert [(each.run_dir / "model.json").read_text() for each in (first, run)] == [
        "[]",
        "['other']",
    ]


def test_the_runs_inside_an_attempt_go_with_it():
    source = """
        import optuna, sys
        optuna.create_study().optimize(lambda trial: trial.suggest_int("n", 1, 9), 2)
        open("best.bin", "wb").write(bytes(len(sys.argv)))
    """
    first = train(script(source))
    second = resume_run(first, args=["again"])
    assert [(run.run_dir / "best.bin").stat().st_size for run in (first, second)] == [1, 2]
    assert ls_runs().sweep.value_counts().to_dict() == {first.id: 2, second.id: 2}


def test_a_rerun_keeps_the_checkpoint_that_the_first_attempt_was_given():
    Path("pretrained.pt").write_text("1")
    first = train("train.py", args=["--resume", "pretrained.pt", "--epochs", "2"])
    run = resume_run(first, args=["--resume", "last.pt", "--epochs", "3"])
    assert rerun(run).command[2:] == [*first.command[2:], "--epochs", "3"]


def test_a_run_that_was_split_off_is_resumed_and_rerun_like_any_other():
    second = resume_run(train("train.py"), {"epochs": 1})
    run = resume_run(second, {"epochs": 2}, args=["--resume", "last.pt"])
    assert (run, run.flags["resume"], len(points(rerun(run), "loss"))) == (second, "", 2)


def test_an_evaluation_that_ends_during_an_attempt_stays_with_the_run(project, monkeypatch):
    slow = f"""
        import os, time, tfruns_py
        print("loaded", flush=True)
        while not os.path.exists({real(project / "go")}):
            time.sleep(0.02)
        open("predictions.csv", "w").write("1"), tfruns_py.log_eval(tested=1)
    """
    first = train("train.py")
    evaluation = train(script(slow, "test.py"), into=first, wait=False)
    wait_for(lambda: evaluation.output)
    monkeypatch.setenv("HANG", "1")
    resume_run(first, {"epochs": 1}, wait=False)
    wait_for(lambda: "hanging" in first.output)
    Path("go").touch(), wait_runs(evaluation), stop_runs(first)
    kept, other = run_info(first), latest_run()
    assert (kept["eval_tested"], "predictions.csv" in kept.provenance.files) == (1, True)
    assert (other.evaluation, "predictions.csv" in other.provenance.files) == ({}, False)


def test_a_typo_leaves_a_run_that_never_began_its_source_and_its_isolation(monkeypatch):
    monkeypatch.setenv("HANG", "1")
    swept = tune("train.py", {"epochs": [1, 2]}, wait=False)
    wait_for(lambda: run_info(swept.id[0]).output)
    stop_runs(swept.sweep[0]), monkeypatch.delenv("HANG")
    script("raise SystemExit('edited')")
    assert resume_run(swept.id[1], args=["--bogus"], check=False).status == "failed"
    assert (resume_run(swept.id[1])["eval_after_2"], Path("last.pt").exists()) == (2, False)


def test_the_files_of_a_killed_run_that_had_a_secret_stay_private(spawn, monkeypatch):
    monkeypatch.setenv("HANG", "1")
    launcher = spawn(*TFRUNS, "train", "--flag", "api_key=hunter22", "train.py")
    wait_for(lambda: len(ls_runs()) and latest_run().output)
    run = cut_power(launcher)
    assert (run.run_dir / "last.pt").stat().st_mode & 0o077 == 0
    assert not Privacy(RunPaths(run.run_dir)).may_leave("last.pt")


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


def test_nor_does_it_when_the_attempt_is_killed_with_its_launcher(spawn, monkeypatch):
    first = train("train.py", {"epochs": 1})
    monkeypatch.setenv("TFRUNS_KEEP_MB", "0"), monkeypatch.setenv("HANG", "1")
    launcher = spawn(*TFRUNS, "resume", first.id, "--epochs", "2", "--resume", "last.pt")
    wait_for(lambda: "hanging" in first.output)
    kept = cut_power(launcher).provenance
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
