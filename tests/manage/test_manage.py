import os
import shutil
from pathlib import Path

import pexpect
import pytest

from tests.support import TFRUNS, ids, make_run, script, tfruns
from tfruns_py import (
    QueryError,
    StoreError,
    TfrunsError,
    TfrunsWarning,
    clean_runs,
    copy_run,
    copy_run_files,
    ls_runs,
    purge_runs,
    restore_runs,
    run_info,
    start_run,
    tag_runs,
)


def test_tags_and_notes_can_be_queried_and_outlive_the_index():
    first, second = make_run(tags=["old"]), make_run()
    assert len(ls_runs()) == 2
    tag_runs(ls_runs(), add=["a", "b"], note="For table 2")
    tag_runs(first, add="c", remove=["old", "a"], note="")
    for _ in range(2):
        assert ids(ls_runs("'a' in tags and 'table' in note")) == [second.name]
        assert (run_info(first)["tags"], run_info(first)["note"]) == (["b", "c"], None)
        os.remove("tfruns/runs.db")


def test_the_command_counts_only_the_runs_that_it_changed():
    first, second = make_run(tags=["old"]), make_run()
    assert "Nothing to change in 2 runs." in tfruns("tag", "completed", "--remove", "new").stderr
    assert tag_runs(first, add="old", note="") == [first.name]
    assert list(Path("tfruns").rglob("labels.*")) == []
    assert "Changed 1 of 2 runs." in tfruns("tag", "completed", "--remove", "old").stderr
    assert "Changed 1 run." in tfruns("tag", second.name, "--note", "x").stderr


def test_a_live_run_keeps_its_new_tag_and_so_does_one_of_rs(r_runs):
    with start_run(tags="own") as run:
        tag_runs(ls_runs(), add="new")
    assert (run["tags"], len(ls_runs("'new' in tags"))) == (["own", "new"], 8)


def test_clean_leaves_and_names_a_live_run_and_restore_brings_the_rest_back():
    done = make_run({"lr": 1}, name="mine")
    silent = make_run(status="running", host="elsewhere", pid_scope="other")
    with start_run() as live, pytest.warns(TfrunsWarning, match=rf"{live.id} \(running\)"):
        assert clean_runs(ls_runs()) == [done.name]
    assert (ids(ls_runs()), ids(ls_runs(archived=True))) == ([live.id, silent.name], [done.name])
    assert clean_runs(silent, force=True) == [silent.name]
    for selection in (done.name, done.name[-4:], "mine", "lr == 1"):
        assert restore_runs(selection) == [done.name]
        assert clean_runs(selection) == [done.name]


def test_clean_needs_an_explicit_selection():
    make_run()
    with pytest.raises(QueryError):
        clean_runs(None)
    assert clean_runs([]) == []
    for words in ([], ["--order", "start"]):
        assert tfruns("clean", *words).returncode == 2
    assert len(ls_runs()) == 1


def test_a_move_never_overwrites():
    run = make_run()
    shutil.copytree(run, run.parent / "archive" / run.name)
    with pytest.warns(TfrunsWarning, match="is there already"):
        assert clean_runs(run) == []


def test_purge_takes_only_the_archive_and_never_assumes_a_yes(capsys):
    kept, doomed = make_run(), make_run()
    (doomed / "model.pt").write_bytes(bytes(2_000_000))
    clean_runs(doomed)
    with pytest.raises(TfrunsError, match="no terminal"):
        purge_runs()
    assert "1 run, of 2 MB" in capsys.readouterr().err
    assert (purge_runs(confirm=False), tfruns("purge", input="y\n").returncode) == ([], 2)
    for answer, left in (("", 1), ("y", 0)):
        pexpect.run(" ".join([*TFRUNS, "purge"]), events={r"\[y/N\]": f"{answer}\n"})
        assert len(ls_runs(archived=True)) == left
    assert (ids(ls_runs()), list(Path("tfruns").rglob("model.pt"))) == ([kept.name], [])


def test_nothing_follows_a_link_or_an_id_out_of_the_store(project):
    outside = make_run(runs_dir="elsewhere")
    (outside / "secret.txt").write_text("mine")
    run = make_run()
    (run / "data").symlink_to(outside)
    Path("tfruns/linked").symlink_to(f"../elsewhere/{outside.name}")
    [copy] = copy_run(run, "copies")
    assert (copy / "data").is_symlink()
    with pytest.raises(QueryError):
        clean_runs({"id": f"../elsewhere/{outside.name}"})
    with pytest.raises(TfrunsError, match="plain name"):
        copy_run(run, "copies", rename="../out")
    clean_runs(ls_runs())
    assert sorted(purge_runs(confirm=True)) == [run.name, "linked"]
    assert (outside / "secret.txt").read_text() == "mine"

    os.rmdir("tfruns/archive")
    Path("tfruns/archive").symlink_to(project / "elsewhere")
    with pytest.raises(StoreError, match="link out of the store"):
        purge_runs(confirm=True)


def test_copies_are_whole_and_overwrite_nothing():
    first, second = make_run({"lr": 1}, {"loss": [2]}), make_run()
    (first / "model.pt").write_text("weights")
    copy_run(first, "other", rename="best")
    assert run_info("best", runs_dir="other").metrics == {"loss": 2}
    with pytest.raises(StoreError, match="is there already"):
        copy_run([second, first], "other", rename=["fresh", "best"])
    with pytest.raises(TfrunsError, match="2 different names"):
        copy_run([second, first], "other", rename="one")
    assert ids(ls_runs(runs_dir="other")) == ["best"]

    [files] = copy_run_files(first, "models")
    assert (files.name, sorted(os.listdir(files))) == (first.name, ["logs", "model.pt"])


def test_a_copy_has_no_hidden_file_of_tfruns_d_and_does_not_miss_them(monkeypatch, capsys):
    run = make_run(status="running", host="elsewhere", pid_scope="other")  # and so `unknown`
    private = [f"tfruns.d/{name}" for name in (".job.json", ".snapshot.tar", ".anything")]
    private.append("tfruns.d/evaluations/later/tfruns.d/.job.json")
    kept = [".hydra/config.yaml", "tfruns.d/source/.style.yml"]
    for name in private + kept:
        script("content", run / name)
    closed, access = {run / name for name in private}, os.access  # as they are to another user
    monkeypatch.setattr(os, "access", lambda file, mode: file not in closed and access(file, mode))
    [copy] = copy_run(run, "other")
    assert [name for name in private + kept if (copy / name).exists()] == kept
    assert "lacks" not in capsys.readouterr().err


def test_a_copy_that_is_cut_short_leaves_no_part_of_a_run(monkeypatch):
    def fail(*_):
        raise KeyboardInterrupt

    run = make_run()
    monkeypatch.setattr(shutil, "copyfile", lambda *_, **__: fail())
    with pytest.raises(KeyboardInterrupt):
        copy_run(run, "other")
    assert os.listdir("other") == []


def test_a_run_that_is_held_is_followed_into_the_archive_and_back():
    run = run_info(make_run({"lr": 1}, name="a", tags=["b"]))
    assert clean_runs(run) == restore_runs(run) == ids(ls_runs())
    assert (run.name, run.tags, "lr" in run, "depth" in run) == ("a", ["b"], True, False)
