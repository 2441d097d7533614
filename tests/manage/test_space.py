"""`disk_bytes`, `run.files`, and deleting files to free space."""

import os
import shutil
from pathlib import Path

import pytest

from tests.faults.campaign import assert_index_is_as_rebuilt
from tests.faults.steps import killed_at
from tests.support import (
    TFRUNS,
    ids,
    make_run,
    points,
    real,
    script,
    tfruns,
    wait_for,
    without_size,
)
from tfruns_py import (
    RunFailed,
    TfrunsError,
    TfrunsWarning,
    clean_runs,
    delete_run_files,
    ls_runs,
    purge_runs,
    run_info,
    start_run,
    train,
    view_run,
)

SAVES = """
    import pathlib
    print("epoch 1 loss 0.5")
    pathlib.Path("model.pt").write_bytes(b"\\0" * 5000)
    pathlib.Path("other.pt").write_bytes(b"\\1" * 5000)
"""


def with_files(*names, size=1000, **options):
    run_dir = make_run({"lr": 0.1}, {"loss": [2, 1]}, {"acc": 0.5}, **options)
    for name in names:
        (run_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (run_dir / name).write_bytes(b"x" * size)
    return run_dir


def test_a_file_is_found_by_the_end_of_its_path_if_only_one_has_it():
    run_dir = with_files("logs/1/best.pt", "logs/1/last.pt", "logs/2/last.pt")
    files = run_info(run_dir).files
    assert (files["best.pt"], "best.pt" in files) == (run_dir / "logs/1/best.pt", True)
    assert (files["2/last.pt"], "st.pt" in files) == (run_dir / "logs/2/last.pt", False)
    with pytest.raises(KeyError, match=r"several files: 'logs/1/last.pt', 'logs/2/last.pt'"):
        files["last.pt"]


def test_disk_bytes_counts_each_file_once_and_follows_no_link():
    small, large = with_files("a.pt"), with_files("a.pt", size=90_000)
    expected = sum(file.stat().st_size for file in large.rglob("*") if file.is_file())
    os.link(large / "a.pt", large / "b.pt")
    (small / "data").symlink_to(large)
    assert ids(ls_runs(order="disk_bytes")) == ids([large, small])
    assert run_info(large)["disk_bytes"] == expected
    assert ids(ls_runs("disk_bytes < 5000")) == [small.name]
    assert dict(run_info(large).files) == {"a.pt": large / "a.pt", "b.pt": large / "b.pt"}
    with pytest.raises(KeyError, match="Did you mean"):
        run_info(large).files["c.pt"]


@pytest.mark.parametrize(
    ("pattern", "gone"),
    [
        ("*.pt", "best.pt last.pt out/a.pt out/ck-1/w.pt"),
        (["!best.pt", "*.pt"], "last.pt out/a.pt out/ck-1/w.pt"),
        ("out/*.pt", "out/a.pt"),
        ("./last.pt", "last.pt"),
        ("ck-*", "out/ck-1/state.json out/ck-1/w.pt"),
        (["out/", "!*.json"], "out/a.pt out/ck-1/w.pt"),
        ("*", "best.pt last.pt out/a.pt out/ck-1/state.json out/ck-1/w.pt"),
        ("../*", ""),
        ("tfruns.d", ""),
    ],
)
def test_just_the_files_that_fit_go_and_the_row_and_curves_stay(pattern, gone):
    names = {"best.pt", "last.pt", "out/a.pt", "out/ck-1/w.pt", "out/ck-1/state.json"}
    before, other = run_info(with_files(*names)), with_files(*names)
    expected = [before.run_dir / name for name in gone.split()]
    assert delete_run_files(before, pattern, dry_run=True) == expected
    assert set(before.files) == names
    assert delete_run_files(before, pattern, confirm=True) == expected
    after = run_info(before.id)
    assert (set(after.files), set(run_info(other).files)) == (names - {*gone.split()}, names)
    assert after["disk_bytes"] == before["disk_bytes"] - 1000 * len(expected)
    assert without_size(after) == without_size(before)
    assert points(after, "loss") == [(0, 2), (1, 1)]
    assert after.provenance.files_deleted == dict.fromkeys(gone.split(), 1000)


def test_it_says_what_it_would_free_counting_hard_links_once_and_asks(capsys):
    first, second = with_files("a.pt", "shared.pt"), with_files()
    os.link(first / "a.pt", second / "a.pt")
    os.link(first / "shared.pt", "outside.pt")
    with pytest.raises(TfrunsError, match="no terminal"):
        delete_run_files([first, second], "*.pt")
    assert "3 files of 2 runs would free 1 kB" in capsys.readouterr().err
    assert delete_run_files([first, second], "*.pt", confirm=False) == []
    listed = tfruns("delete-files", second.name, "--match", "*.pt", "--dry-run", "--format", "csv")
    assert listed.stdout == f"id,file,bytes\n{second.name},a.pt,1000\n"
    assert tfruns("delete-files", second.name, "--match", "*.pt", "--yes").returncode == 0
    assert "Files that were deleted\n  a.pt  1 kB" in tfruns("show", second.name).stdout
    assert "Deleted" in view_run(second, to="page.html").html
    assert (first / "a.pt").exists()


def test_no_link_is_followed_and_a_spared_link_keeps_its_file():
    run_dir = with_files("epoch1.pt", "epoch2.pt")
    Path("data").mkdir()
    Path("data/far.pt").write_text("mine")
    (run_dir / "data").symlink_to(Path("data").resolve())
    (run_dir / "far.pt").symlink_to(Path("data/far.pt").resolve())
    (run_dir / "best.pt").symlink_to("epoch1.pt")
    (run_dir / "last.pt").symlink_to("epoch2.pt")
    with pytest.warns(TfrunsWarning, match="1 file outside the runs"):
        delete_run_files(run_dir, ["*.pt", "!best.pt"], confirm=True)
    assert list(run_info(run_dir).files) == ["best.pt", "data", "epoch1.pt", "far.pt"]
    assert Path("data/far.pt").read_text() == "mine"


def test_what_another_run_builds_on_or_has_read_stays_unless_forced():
    parent = train(script(SAVES), echo=False)
    reader = script(f"open({str(parent.files['model.pt'])!r}, 'rb').read()", "read.py")
    train(reader, echo=False)
    with pytest.warns(TfrunsWarning, match="Left 1 file that other runs use"):
        assert delete_run_files(parent, "*.pt", dry_run=True) == [parent.files["other.pt"]]
    clean_runs(train(script("", "child.py"), parent=parent, echo=False))
    with pytest.warns(TfrunsWarning, match="Left 2 files"):
        assert delete_run_files(parent, "*.pt", confirm=True) == []
    assert len(delete_run_files(parent, "*.pt", confirm=True, force=True)) == 2
    assert Path("model.pt").exists()


def test_a_file_that_an_evaluation_has_read_through_a_link_stays():
    source = """
        import os, tfruns_py
        os.chdir(tfruns_py.run_dir())
        open("e9.pt", "w").write("1")
        os.symlink("e9.pt", "last.pt")
    """
    judge = train(script(source), echo=False)
    script(f"open({str(judge.files['last.pt'])!r}).read()", "test.py")
    train("test.py", into=make_run(), echo=False)
    with pytest.warns(TfrunsWarning, match="Left 2 files"):
        assert delete_run_files(judge, "*.pt", confirm=True) == []


def test_a_script_does_not_read_the_files_that_its_blocks_keep():
    run = train(
        script("import tfruns_py\nwith tfruns_py.start_run():\n open('a.pt', 'w').write('1')"),
        echo=False,
    )
    assert run.inputs == []


def test_a_pattern_that_spares_nothing_is_refused():
    with pytest.raises(TfrunsError, match="would spare nothing"):
        delete_run_files(with_files("best.pt"), ["*.pt", "!bset.pt"], confirm=True)


def test_the_files_of_a_script_stay_for_its_runs_that_are_not_selected():
    whole = with_files("a.pt")
    best, other = (with_files(kind="trial", parent=whole.name, sweep=whole.name) for _ in "ab")
    with pytest.warns(TfrunsWarning, match=best.name):
        assert delete_run_files([whole, other], "*.pt", confirm=True) == []
    assert delete_run_files([whole, best, other], "*.pt", confirm=True) == [whole / "a.pt"]


@pytest.mark.parametrize("way", ["by a flag", "by an evaluation"])
def test_what_a_live_run_is_yet_to_read_stays(way, spawn):
    run_dir = with_files("a.pt")
    script(f"import time\nopen({real(Path('sign').resolve())}, 'w').close()\ntime.sleep(200)")
    Path("best.pt").symlink_to(run_dir / "a.pt")
    words = ["train.py", "--init=best.pt"]
    words = words if way == "by a flag" else ["--into", run_dir.name, "train.py"]
    spawn(*TFRUNS, "train", *words)
    wait_for(Path("sign").exists)
    with pytest.warns(TfrunsWarning, match="other runs use"):
        assert delete_run_files(run_dir, "*.pt", confirm=True) == []
    clean_runs(run_dir)
    with pytest.warns(TfrunsWarning, match="Left 1 run in the archive"):
        assert purge_runs(confirm=True) == []


def test_a_live_run_is_left_even_by_force():
    with start_run() as run:
        (run.run_dir / "a.pt").write_text("weights")
        assert ls_runs().disk_bytes.isna().all()
        with pytest.warns(TfrunsWarning, match="live run"):
            assert delete_run_files(run, "*.pt", confirm=True, force=True) == []
    assert run["disk_bytes"] > 0


def test_an_evaluation_that_finds_no_checkpoint_does_not_take_the_parents():
    parent = train(script(SAVES), echo=False)
    run = train(script(SAVES.replace("5000", "4000"), "child.py"), parent=parent, echo=False)
    delete_run_files(run, "*.pt", confirm=True)
    script("import os\nprint('Test accuracy:', 0.9 if os.path.exists('model.pt') else 0.1)", "t.py")
    with pytest.warns(TfrunsWarning, match="no longer has"), pytest.raises(RunFailed):
        train("t.py", into=run, echo=False)
    assert run_info(run).evaluation == {}


def test_a_kill_at_any_step_leaves_a_true_run_and_the_same_call_finishes(project):
    run_dir = with_files("a.pt", "b/c.pt")
    before, saved = without_size(run_info(run_dir)), shutil.copytree("tfruns", "saved")
    call = "delete_run_files", run_dir.name, "*.pt"
    steps = killed_at(0, *call, confirm=True)
    for step in range(steps, max(0, steps - 20), -4):
        shutil.rmtree("tfruns")
        shutil.copytree(saved, "tfruns")
        killed_at(step, *call, confirm=True)
        run = run_info(run_dir.name)
        assert without_size(run) == before, step
        assert sorted([*run.files, *run.provenance.files_deleted]) == ["a.pt", "b/c.pt"], step
        assert_index_is_as_rebuilt()
        delete_run_files(run, "*.pt", confirm=True)
        assert not run.files, step


def test_a_dry_run_of_clean_or_purge_lists_the_runs_and_their_bytes(capsys):
    run_dir = with_files("a.pt", size=2_000_000)
    assert clean_runs(run_dir, dry_run=True) == ids(ls_runs()) == [run_dir.name]
    assert "1 run, of 2 MB" in capsys.readouterr().err
    listed = tfruns("clean", "--latest", "1", "--dry-run").stdout
    assert listed.split("\n")[1].split()[:3] == [run_dir.name, "2", "MB"]
    clean_runs(run_dir)
    assert purge_runs(dry_run=True) == [run_dir.name]
    assert tfruns("purge", "--dry-run", "--format", "ids").stdout == f"{run_dir.name}\n"
    assert ids(ls_runs(archived=True)) == [run_dir.name]
