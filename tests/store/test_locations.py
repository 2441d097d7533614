import os
from pathlib import Path

import pytest

from tests.support import ids, make_run, script, tfruns
from tfruns_py import history, latest_run, ls_runs, run_info, tag_runs, train


@pytest.fixture
def run(project, monkeypatch):
    """A run in the project's store, seen from two folders down."""
    made = make_run({"lr": 1}, {"loss": [1]})
    (project / ".git").mkdir()
    (project / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir("a/b")
    return made


def test_reading_from_a_subfolder_finds_the_store_and_names_it_once(run, capsys):
    assert ids(ls_runs("lr == 1")) == [run.name] == [latest_run().id]
    assert list(history(run.name[-4:]).value) == [1]
    assert capsys.readouterr().err.count(f"Using the store {run.parent}\n") == 1
    listed = tfruns("ls")
    assert run.name[-4:] in listed.stdout
    assert f"Using the store {run.parent}" in listed.stderr
    assert os.listdir() == []


def test_the_search_ends_at_the_git_root_and_at_home(run, monkeypatch):
    Path("../.git").write_text("gitdir: elsewhere")
    assert ids(ls_runs()) == []
    Path("../.git").unlink()
    monkeypatch.setenv("HOME", str(Path.cwd().parent))
    assert ids(ls_runs()) == []


def test_a_folder_that_only_has_the_name_of_a_store_is_passed_over(run):
    Path("../tfruns/R").mkdir(parents=True)
    assert ids(ls_runs()) == [run.name]


def test_runs_of_r_are_found_above(r_runs, monkeypatch):
    expected = ids(ls_runs())
    Path("analysis").mkdir()
    monkeypatch.chdir("analysis")
    assert ids(ls_runs()) == expected != []


def test_a_store_that_is_named_is_the_only_one_and_needs_no_notice(run, capsys, monkeypatch):
    other = make_run(runs_dir="other")
    assert run_info(other).id == other.name
    assert ids(ls_runs(runs_dir="nowhere")) == []
    monkeypatch.setenv("TFRUNS_DIR", "nowhere")
    assert ids(ls_runs()) == []
    assert capsys.readouterr().err == ""


def test_a_new_run_goes_to_the_working_folder(run):
    new = train(script("pass"))
    assert new.run_dir.parent == Path("tfruns").resolve()
    assert ids(ls_runs()) == [new.id]


@pytest.mark.parametrize("words", ["clean --latest 1", "tag ID --add x", "rerun", "purge --yes"])
def test_a_change_leaves_the_store_above_alone_and_says_where_it_is(run, words):
    result = tfruns(*words.replace("ID", run.name).split())
    assert f"{run.parent} is read-only from this folder" in result.stderr
    assert ls_runs()[["id", "tags"]].values.tolist() == [[run.name, []]]


def test_runs_in_hand_can_be_changed_from_anywhere(run, capsys):
    assert tag_runs(ls_runs(), add="x") == [run.name]
    assert "read-only" not in capsys.readouterr().err
