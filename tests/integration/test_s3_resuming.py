"""Going on from a run in S3 on other machines, on a real MinIO."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.faults.campaign import IS_LONG
from tests.faults.steps import killed_at
from tests.resumable import TESTER, TRAINER, checkpoints, cut_power, hanging
from tests.support import TFRUNS, points, script, tfruns, wait_for, without_size
from tfruns_py import (
    TfrunsError,
    copy_run_files,
    evaluate_runs,
    latest_run,
    ls_runs,
    rerun,
    resume_run,
    run_info,
    stale_runs,
    summarize_runs,
    train,
)
from tfruns_py.common import RunPaths
from tfruns_py.rundir import load_record
from tfruns_py.store import store_of
from tfruns_py.store.s3.bucket import Bucket

WHOLE = [(epoch, 2 * epoch + 2) for epoch in range(5)]
ADDED = {"eval_tested": 10, "eval_also": 1, "metric_noise": 0.25, "prop_split": "test"}


@pytest.fixture(autouse=True)
def store(bucket, monkeypatch, machine):
    monkeypatch.setenv("TFRUNS_DIR", f"{bucket}/project")
    script(TRAINER), script(TESTER, "test.py"), machine("a")
    return f"{bucket}/project"


@pytest.fixture
def uploads(monkeypatch):
    names, upload = [], Bucket.upload
    monkeypatch.setattr(Bucket, "upload", lambda *args: names.append(args[2]) or upload(*args))
    return names


def test_one_machine_trains_another_resumes_and_a_third_evaluates(machine, spawn, uploads):
    first = cut_power(hanging(spawn, "train"))
    assert train("test.py", into=first)["eval_tested"] == 6  # which sends what it had left here

    machine("b"), shutil.rmtree("ckpt")
    run = resume_run(first.id)
    assert (points(run, "weight"), "eval_tested" in run) == (WHOLE, False)
    assert run.output.endswith("from epoch 3\n")

    machine("c"), uploads.clear()
    before = without_size(run_info(first.id))
    assert without_size(train("test.py", into=first.id)) == before | ADDED
    assert [name for name in uploads if "evaluation" not in name] == ["predictions.txt"]
    failed = tfruns("train", "--into", first.id, "test.py", "x", env={**os.environ, "FAIL": "1"})
    assert failed.returncode == 1
    assert tfruns("train", "--parent", first.id, "train.py", "--epochs", "6").returncode == 0

    machine("a")
    assert ls_runs().eval_weight.tolist() == [12, 10]
    assert (run_info(first)["eval_tested"], points(first, "weight")) == (10, WHOLE)
    assert points(first, "noise") == [(0, 0.5), (1, 0.25)]
    assert checkpoints(copy_run_files(first, "out")[0]) == ["3.json", "4.json"]
    assert "it builds on this run" in tfruns("show", first.id).stdout


def test_another_machine_skips_an_evaluation_that_is_done_and_has_its_table(machine, capsys):
    run = train(script("open('model.txt', 'w').write('7')"))
    source = """
        from tfruns_py import log_eval, log_table
        log_eval(acc=int(open("model.txt").read())), log_table("errors", [{"n": 1}])
    """
    evaluate_runs(run, script(source, "test.py"), prefix="ood")
    machine("b")
    assert evaluate_runs(run.id, "test.py", prefix="ood").eval_ood_acc.item() == 7
    assert "Skipping 1 run" in capsys.readouterr().err
    machine("c")
    assert run_info(run.id).tables["ood_errors"].n.item() == 1


def test_the_first_machine_sees_a_checkpoint_of_the_same_size_change(machine):
    source = """
        import os, time
        for name in "abc":
            old = open(name).read() if os.path.exists(name) else "0"
            open(name, "w").write(str(int(old) + 1))
        now = time.time()
        for place, name in enumerate("cab"):
            os.utime(name, (now + place / 100,) * 2)
        print(old)
    """
    run = train(script(source))
    machine("b"), resume_run(run.id), machine("a")
    look = "import os; print(open('a').read(), *sorted('abc', key=os.path.getmtime))"
    assert train(script(look), parent=run).output == "2 c a b\n"


def test_a_machine_that_saw_an_attempt_which_was_taken_out_gets_the_next_one_whole(machine, spawn):
    forgets = TRAINER.replace("if saved else", "if saved and args.lr < 100 else")
    first = train(script(forgets), {"epochs": 2})
    launcher = hanging(spawn, "resume", first.id, "--lr", "50", epoch=0)
    machine("b")
    wait_for(lambda: run_info(first.id).flags["lr"] == 100 and "hang" in run_info(first.id).output)
    machine("a"), launcher.terminate(), launcher.wait()
    assert without_size(run_info(first.id)) == without_size(first)

    run = resume_run(first, {"epochs": 5})
    machine("b")
    seen = run_info(first.id)
    assert (seen.flags, seen.output, seen.problems) == (run.flags, run.output, [])
    assert (points(seen, "weight"), list(ls_runs().status)) == (WHOLE, ["interrupted", "completed"])


def test_of_two_machines_that_resume_at_once_one_does(machine, spawn):
    first = train("train.py", {"epochs": 2})
    machine("b")
    late = RunPaths(latest_run().run_dir)  # which has seen it as completed
    options = {"stderr": subprocess.PIPE}
    both = [
        machine(name)
        or spawn(*TFRUNS, "resume", "--epochs=5", env={**os.environ, "HANG": "3"}, **options)
        for name in "cd"
    ]
    [loser] = wait_for(lambda: [process for process in both if process.poll() is not None])
    assert loser.returncode == 2, loser.stderr.read()
    assert not store_of(late.root).take_over(late.root, replace(load_record(late), name="late"))
    machine("a")
    wait_for(lambda: "from epoch 2" in run_info(first.id).output)  # the winner was queued at first
    wait_for(lambda: run_info(first.id).status == "running")
    with pytest.raises(TfrunsError, match="is running"):
        resume_run(first)
    cut_power(next(process for process in both if process is not loser))


def test_nor_does_one_that_learns_of_the_other_as_it_fetches_the_run(machine, spawn, monkeypatch):
    first, others = train("train.py", {"epochs": 2}), []

    def be_overtaken(*_):
        machine("c"), others.append(hanging(spawn, "resume", "--epochs=5")), machine("b")

    machine("b")
    with monkeypatch.context() as patch:
        patch.setattr("tfruns_py.launch.resuming.close_abandoned", be_overtaken)
        with pytest.raises(TfrunsError, match=r"is (queued|running)|another process"):
            resume_run(first.id)
    machine("c"), cut_power(others[0])


def test_a_lost_machines_run_is_resumed_by_force_and_is_not_undone_when_that_comes_back(
    machine, spawn, minio, store, capsys
):
    launcher = hanging(spawn, "train")
    machine("b")
    wait_for(lambda: len(ls_runs()) and "ckpt/2.json" in latest_run().provenance.file_sizes)
    wait_for(lambda: latest_run().metrics == {"weight": 8} and "hanging" in latest_run().output)
    wait_for(lambda: latest_run().provenance.source)
    run_id = cut_power(launcher).id
    url = f"{store}/{run_id}/tfruns.d/run.json"
    minio.put(url, json.dumps(json.loads(minio.read(url)) | {"host": "far", "pid_scope": ""}))
    minio.put(f"{store}/{run_id}/tfruns.d/heartbeat", "1e9")
    machine("c"), shutil.rmtree("ckpt")
    with pytest.raises(TfrunsError, match="gone silent on far"):
        resume_run(run_id)
    assert resume_run(run_id, force=True).output.endswith("from epoch 3\n")

    for name in "ad":
        machine(name)
        assert (ls_runs().status.item(), points(run_id, "weight")) == ("completed", WHOLE)
    assert "was resumed on another machine" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*(cut short|is damaged)")
@pytest.mark.parametrize("verb", ["resume", "into"])
def test_a_kill_at_each_step(verb, machine, store, monkeypatch):
    def killed(step):
        """On a machine that has not got the run, in a store of its own."""
        monkeypatch.setenv("TFRUNS_DIR", f"{store}{step}")
        machine("a"), shutil.rmtree("ckpt", ignore_errors=True)
        run = train("train.py", {"epochs": 5 if verb == "into" else 2}, echo=False)
        machine("b"), shutil.rmtree("ckpt")
        if verb == "into":
            return run, killed_at(step, "train", "test.py", into=run.id)
        return run, killed_at(step, "resume_run", run.id, {"epochs": 5})

    steps = killed(0)[1]
    for step in range(1, steps + 1) if IS_LONG else (steps // 2, steps * 7 // 8):
        first = killed(step)[0]
        wait_for(lambda: ls_runs().status.item() != "running")
        if verb == "resume":
            resume_run(first.id, {"epochs": 5}, echo=False)
        rows = []
        for name in "bc":
            machine(name)
            rows.append(without_size(run_info(first.id)) | {"run_dir": str(first.run_dir)})
            assert points(first.id, "weight") == WHOLE, step
        assert rows[0] == rows[1], step
        assert verb == "resume" or rows[0] in (without_size(first), without_size(first) | ADDED), (
            step
        )
    print(f"\n{verb} has {steps} steps")


def test_another_machine_knows_what_a_run_read_and_checks_its_own_copy(
    machine, tmp_path, monkeypatch
):
    source = """
        from tfruns_py import flags, log_eval, log_metrics
        flags(seed=0), log_metrics(loss=1), log_eval(score=int(open("data.txt").read()))
        open("m.pt", "w").write("1")
    """
    script("1", "data.txt"), script("open('m.pt').read()", "child.py")
    parent = train(script(source))
    child, inputs = train("child.py", parent=parent), parent.inputs

    machine("b"), shutil.move(Path.cwd(), tmp_path / "b"), monkeypatch.chdir(tmp_path / "b")
    assert (run_info(parent.id).inputs, stale_runs().empty) == (inputs, True)
    os.remove("data.txt")
    with pytest.warns(UserWarning, match="'data.txt' cannot be checked"):
        assert stale_runs().empty
    script("2", "data.txt"), machine("c")
    assert list(stale_runs().id) == [child.id, parent.id]
    train("train.py", {"seed": 1}), machine("d")
    assert list(summarize_runs("script == 'train.py'").eval_score_mean) == [1, 2]
    assert rerun(parent.id, current=True)["eval_score"] == 2
