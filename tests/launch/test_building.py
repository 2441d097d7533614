import hashlib
import json
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.resumable import TESTER, TRAINER, checkpoints, cut_power, hanging
from tests.support import make_run, points, script, tfruns, without_size
from tfruns_py import (
    RunFailed,
    TfrunsError,
    clean_runs,
    log_eval,
    ls_runs,
    purge_runs,
    rerun,
    resume_run,
    run_info,
    start_run,
    train,
    view_run,
)
from tfruns_py.common import RunPaths
from tfruns_py.rundir import load_record, save_record


@pytest.fixture
def base():
    """A run of weight 4, in a project that has moved on to one of weight 1000."""
    script(TESTER, "test.py")
    run = train(script(TRAINER), {"epochs": 2}, name="base", tags=["a"])
    shutil.rmtree("ckpt")
    train("train.py", {"lr": 100})
    return run


def digests(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file: hashlib.file_digest(file.open("rb"), "md5").digest() for file in files}


def test_a_new_run_builds_on_its_parents_files_and_theirs(base, project):
    before = digests(base.run_dir), digests(project / "ckpt")
    tuned = train("train.py", {"epochs": 3, "lr": 5}, parent=base, name="tuned")
    assert (tuned["eval_weight"], tuned["prop_parent"]) == (14, base.id)
    assert checkpoints(tuned.run_dir) == ["2.json"]

    script("import os, sys; print(sorted(os.listdir(sys.argv[1])))", "look.py")
    result = tfruns("train", "--parent", "tuned", "--name", "last", "look.py", project / "ckpt")
    assert "'1.json', '2.json']" in result.stdout, result.stderr
    assert rerun(tuned)["eval_weight"] == 14
    assert resume_run(tuned, {"epochs": 4})["eval_weight"] == 24
    assert (digests(base.run_dir), digests(project / "ckpt")) == before

    lineage = tfruns("show", "tuned").stdout.partition("Lineage\n")[2].splitlines()[:3]
    assert "base, train.py, completed, eval_weight=4; this run builds on it" in lineage[0]
    assert sorted(line.split("; ")[1] for line in lineage[1:]) == [
        "it builds on this run",
        "it is a rerun of this run",
    ]
    assert f"{tuned.id[-4:]} builds on it" in view_run("last", to="page.html").html

    clean_runs(base)
    assert train("test.py", parent=tuned)["eval_tested"] == 24
    purge_runs(confirm=True, force=True)
    with pytest.raises(TfrunsError, match=f"Run {base.id} is gone"):
        train("test.py", parent=tuned)
    assert "gone; this run builds on it" in view_run(tuned, to="page.html").html


def test_no_write_reaches_a_large_checkpoint():
    parent = make_run()
    for name in ("read.pt", "appended.pt", "replaced.pt", "removed.pt", "direct.pt"):
        with open(parent / name, "wb") as file:
            file.truncate(70 * 10**6)
    (parent / "small.txt").write_text("small")
    source = """
        import os, subprocess
        from tfruns_py import log_properties, run_dir
        log_properties(inodes=[os.stat(f).st_ino for f in ("read.pt", run_dir() / "read.pt")])
        open("appended.pt", "ab").write(b"more")
        open("replaced.pt", "wb").write(b"new")
        open(run_dir() / "direct.pt", "wb").write(b"new")
        os.remove("removed.pt")
        subprocess.run("echo native > small.txt", shell=True)
    """
    before = digests(parent)
    run = train(script(source), parent=parent)
    assert (parent / "read.pt").stat().st_ino not in run.properties["inodes"]
    assert (digests(parent), run.provenance.files_left_out) == (before, {})
    assert run.provenance.file_sizes == {
        "appended.pt": 70 * 10**6 + 4,
        "direct.pt": 3,
        "replaced.pt": 3,
        "small.txt": 7,
    }


def test_an_evaluation_joins_the_row_and_changes_nothing_else_in_it(base, monkeypatch):
    run = train("test.py", into=base)
    added = {"eval_tested": 4, "eval_also": 1, "metric_noise": 0.25, "prop_split": "test"}
    assert (run, without_size(run)) == (base, without_size(base) | added)
    assert list(ls_runs("eval_tested == 4 and max(noise) == 0.5").id) == [base.id]
    assert (points(run, "weight"), points(run, "noise")) == (
        [(0, 2), (1, 4)],
        [(0, 0.5), (1, 0.25)],
    )
    assert (len(ls_runs()), run.output, Path("predictions.txt").exists()) == (2, base.output, False)

    result = tfruns("train", "--into", "base", "--prefix", "", "test.py", "again")
    assert f"The evaluation of run {base.id} completed" in result.stderr
    run = run_info(base)
    assert (run["eval_tested"], run.provenance.files["predictions.txt"].read_text()) == (5, "5")
    assert "test.py again: " in tfruns("show", "base").stdout
    assert list(Path("tfruns").glob(".2*")) == []

    before = digests(base.run_dir)
    monkeypatch.setenv("FAIL", "no test set")
    with pytest.raises(RunFailed, match="no test set") as caught:
        train("test.py", args=["a", "b"], into=base)
    assert (digests(base.run_dir), run_info(base).to_dict()) == (before, run.to_dict())
    assert (len(ls_runs()), caught.value.run.output) == (2, "no test set\n")

    failed = RunPaths(caught.value.run.run_dir)
    save_record(failed, replace(load_record(failed), end=time.time() - 25 * 3600))
    assert resume_run(base)["eval_tested"] == 5  # it had no epoch left to train
    with start_run(into=base):
        assert not failed.root.exists()
    assert "eval_tested" not in resume_run(base, {"epochs": 3})
    assert "before attempt 2" in tfruns("show", "base").stdout


def test_a_block_evaluates_with_the_runs_files_in_its_working_directory(base, project):
    search_path = sys.path.copy()
    with start_run({"split": "test"}, into=base) as run:
        assert (run, checkpoints(Path())) == (base, ["0.json", "1.json"])
        log_eval(tested=json.loads(Path("ckpt/1.json").read_text())["weight"])
        Path("ckpt/1.json").write_text("spoilt")
        assert "eval_tested" not in run_info(base)
    assert (run["eval_tested"], run.flags, len(ls_runs())) == (4, base.flags, 2)
    assert (Path.cwd(), sys.path) == (project, search_path)
    assert "weight" in (base.run_dir / "ckpt/1.json").read_text()

    with pytest.raises(ZeroDivisionError), start_run(into=base):
        log_eval(tested=9), 1 / 0
    assert run_info(base).to_dict() == run.to_dict()


def test_a_live_run_is_refused_and_a_killed_one_is_evaluated_and_stays_killed(spawn):
    script(TRAINER), script(TESTER, "test.py")
    launcher = hanging(spawn, "train", "--name", "cut")
    with pytest.raises(TfrunsError, match="is running, so its files are not final"):
        train("test.py", into="cut")
    killed = cut_power(launcher)
    run = train("test.py", into="cut")
    assert (run.status, run["eval_tested"], run["end"]) == ("killed", 6, killed["end"])


def test_printed_results_join_a_run_from_r_and_one_in_another_store(r_runs):
    script("print('Test accuracy: 0.5')", "test.py")
    assert train("test.py", into=ls_runs().id[0])["eval_accuracy"] == 0.5
    elsewhere = make_run(runs_dir="elsewhere")
    (elsewhere / "model.txt").write_text("far")
    child = train(script("print(open('model.txt').read())"), parent=elsewhere)
    assert (child.output, child.run_dir.parent) == ("far\n", r_runs)


def test_mistakes_are_named_before_anything_runs():
    run = make_run()
    script("")
    with pytest.raises(TfrunsError, match="not both"):
        train(parent=run, into=run)
    with pytest.raises(TfrunsError, match="labels alone"):
        train(into=run, tags=["tested"])
    with pytest.raises(TfrunsError, match="No run in"):
        train(parent="nope")
    assert len(ls_runs()) == 1

    (run / "tfruns.d" / "evaluation.1.abcd.json").write_text('{"results": {"eval_a": "no"}}')
    os.remove("tfruns/runs.db")
    with pytest.warns(UserWarning, match="evaluation.1.abcd.json cannot be read"):
        assert "eval_a" not in ls_runs()
