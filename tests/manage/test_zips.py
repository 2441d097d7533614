"""Runs in a zip, and merging a zip or a store into another store."""

import os
import shutil
import stat
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import DATA, ids, make_run, points, python, script, tfruns, without_size
from tfruns_py import (
    StoreError,
    TfrunsWarning,
    clean_runs,
    copy_run,
    import_runs,
    ls_runs,
    run_info,
    tag_runs,
    train,
)
from tfruns_py.manage import zips

KEY = "hf_Zq81xKw0Lm3Np7Rs5Tv9Yb2C"
TRAINS = """
    import argparse, os, pathlib
    parser = argparse.ArgumentParser()
    parser.add_argument("--hf-token")
    print(args := parser.parse_args(), "\\nepoch 1 loss 0.5")
    pathlib.Path("data.csv").read_text()
    pathlib.Path("model.pt").write_bytes(b"\\0weights" + args.hf_token.encode())
    os.close(os.open("id.key", os.O_CREAT | os.O_WRONLY, 0o600))
"""


def row(run):
    return {name: value for name, value in without_size(run).items() if name != "run_dir"}


def tree(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_a_zip_has_whole_runs_with_their_lineage_and_no_secret(capsys):
    Path("data.csv").write_text("1,2")
    first = train(script(TRAINS), args=["--hf-token", KEY], echo=False)
    child = train(script("open('model.pt', 'rb').read()", "next.py"), parent=first, echo=False)
    (first.run_dir / "best.pt").symlink_to("model.pt")
    (first.run_dir / "far").symlink_to(Path("data.csv").resolve())
    assert copy_run([first, child], "runs.zip") == [Path("runs.zip")]
    with zipfile.ZipFile("runs.zip") as archive:
        assert not any(KEY.encode() in archive.read(name) for name in archive.namelist())
    assert ids(import_runs("runs.zip", runs_dir="theirs")) == sorted([first.id, child.id])
    for run in (first, child):
        copy = run_info(run.id, runs_dir="theirs")
        assert (row(copy), copy.inputs, copy.problems) == (row(run), run.inputs, [])
    copy = run_info(first.id, runs_dir="theirs")
    assert (points(copy, "loss"), list(copy.files)) == ([(1, 0.5)], ["best.pt", "model.pt"])
    assert os.readlink(copy.files["best.pt"]) == "model.pt"
    assert copy.files["model.pt"].stat().st_mtime_ns == first.files["model.pt"].stat().st_mtime_ns
    assert import_runs("runs.zip", runs_dir="theirs").empty
    with pytest.raises(StoreError, match="there already"):
        copy_run(first, "runs.zip")
    capsys.readouterr()
    copy_run(child, "child.zip")
    assert f"build on {first.id!r}" in capsys.readouterr().err


def test_a_merge_doubles_nothing_and_brings_new_labels_and_evaluations():
    run, old = train(script("open('model.pt', 'w').write('1')"), echo=False), make_run()
    clean_runs(old)
    copy_run(run, "renamed", rename="best")
    assert len(import_runs("tfruns", runs_dir="theirs", dry_run=True)) == 2
    assert not Path("theirs").exists()
    import_runs("tfruns", runs_dir="theirs")
    assert ids(ls_runs(archived=True, runs_dir="theirs")) == [old.name]
    tag_runs(run, add="ours")
    tag_runs(run.id, add="theirs", name="wide", runs_dir="theirs")
    (run.run_dir / "notes.txt").write_text("ours")
    script(
        "open('scores.txt', 'w'), open('notes.txt', 'w')\nprint('Test accuracy: 0.5')", "test.py"
    )
    train("test.py", into=run.id, runs_dir="theirs", echo=False)
    assert ids(import_runs("theirs")) == [run.id]
    merged = run_info(run)
    assert (merged.tags, merged.name, merged["eval_accuracy"]) == (["ours", "theirs"], "wide", 0.5)
    assert "scores.txt" in merged.files
    assert merged.files["notes.txt"].read_text() == "ours"
    for source in ("theirs", "renamed", "renamed/best", "tfruns"):
        assert import_runs(source).empty
    assert (len(ls_runs()), len(ls_runs(archived=True))) == (1, 1)


def test_a_secret_stays_masked_where_an_evaluation_has_a_private_file_of_the_same_name():
    source = """
        import argparse, os
        parser = argparse.ArgumentParser()
        parser.add_argument("--db-password")
        open("log.txt", "w").write(f"with {parser.parse_args().db_password}")
    """
    run = train(script(source), args=["--db-password", "Sekr81zzQp"], echo=False)
    train("train.py", args=["--db-password", "Sekr81zzQp"], into=run, echo=False)
    assert tfruns("copy", run.id, "--to", "runs.zip").returncode == 0
    with zipfile.ZipFile("runs.zip") as archive:
        assert archive.read(f"{run.id}/log.txt") == b"with **********"
        assert not any(b"Sekr81" in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("size", [1000, 2_000_000])
def test_a_child_that_saves_its_parents_secret_again_is_sent_whole_and_masked(size):
    source = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--db-password")
        open("model.pt", "wb").write(b"\\0" + parser.parse_args().db_password.encode())
    """
    assert (
        tfruns("train", "--name", "first", script(source), "--db-password", "Sekr93yyLm").returncode
        == 0
    )
    script(
        f"old = open('model.pt', 'rb').read()\nopen('model.pt', 'wb').write(bytes({size}) + old)"
    )
    child = tfruns("train", "--parent", "first", "--format", "ids").stdout.strip()
    tfruns("copy", child, "--to", "runs.zip"), tfruns("copy", child, "--to", "folder")
    masked = bytes(size + 1) + b"*" * 10
    with zipfile.ZipFile("runs.zip") as archive:
        assert archive.read(f"{child}/model.pt") == masked
    assert Path("folder", child, "model.pt").read_bytes() == masked


def test_runs_are_managed_on_a_python_that_was_built_without_lzma():
    code = "import sys; sys.modules['_lzma'] = None; from tfruns_py import copy_run, tag_runs"
    assert python("-c", code).returncode == 0


def test_a_run_that_is_twice_in_one_source_comes_once_and_one_that_differs_is_named():
    run_dir = make_run(runs_dir="two", status="unknown")
    copy_run(run_dir, "two", rename="best")
    assert len(import_runs("two")) == 1
    record = run_dir / "tfruns.d" / "run.json"
    record.write_text(record.read_text().replace("unknown", "completed"))
    result = tfruns("import", run_dir)
    assert (result.returncode, "completed there, and unknown here" in result.stderr) == (1, True)


def test_another_run_of_the_same_name_is_left_out_and_named():
    copy_run(make_run({"n": 1}), "ours", rename="best")
    copy_run(make_run({"n": 2}), "theirs.zip", rename="best")
    with pytest.warns(TfrunsWarning, match="Left out best"):
        assert import_runs("theirs.zip", runs_dir="ours").empty
    assert list(ls_runs(runs_dir="ours").flag_n) == [1]


@pytest.mark.parametrize("release", ["feeed70", "6b07a8e"])
def test_a_released_store_that_was_zipped_by_hand_comes_whole(release):
    old = shutil.copytree(DATA / "stores" / release, "project/tfruns")
    import_runs(shutil.make_archive("project", "zip", "project"))
    for archived in (False, True):
        tables = (ls_runs(runs_dir=store, archived=archived) for store in (old, "tfruns"))
        before, after = (table.drop(columns="run_dir") for table in tables)
        assert before.equals(after)


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"../out.txt": "x"}, "leads out"),
        ({"run/../../out.txt": "x"}, "leads out"),
        ({"run\\..\\..\\out.txt": "x"}, "leads out"),
        ({"{here}/out.txt": "x"}, "leads out"),
        ({link("run/up"): ".."}, "leads out"),
        ({link("run/up"): "{here}"}, "leads out"),
        ({link("run/a"): ".", link("run/b"): "a/.."}, "leads out"),
        ({link("run/a"): "{here}", link("run/a/out.txt"): "x"}, "cannot be followed"),
        ({link("run/a"): "{here}", "run/a/out.txt": "x"}, "File exists"),
        ({"zzz/tfruns.d/run.json": "{{"}, "record"),
        ({"zzz/tfruns.d/output.txt": ""}, "record is missing"),
        ({"run/large": "0" * 200_000}, "would unpack to 20"),
        (dict.fromkeys(map(str, range(200)), ""), "the limit is 100"),
    ],
)
def test_a_bad_zip_is_refused_and_changes_nothing(entries, message, monkeypatch):
    monkeypatch.setattr(zips, "MOST_BYTES", 100_000)
    monkeypatch.setattr(zips, "MOST_ENTRIES", 100)
    copy_run(make_run(runs_dir="theirs"), "runs.zip", rename="run")
    with zipfile.ZipFile("runs.zip", "a") as archive:
        for name, text in entries.items():
            name = name.format(here=Path.cwd()) if isinstance(name, str) else name
            archive.writestr(name, text.format(here=Path.cwd()))
    before = tree("..")
    with pytest.raises(StoreError, match=f"{message}.*Nothing was changed"):
        import_runs("runs.zip")
    assert tree("..") == before


@pytest.mark.parametrize("limit", ["the limit is", "the disk has 100 kB free"])
def test_a_zip_that_would_grow_too_much_or_fill_the_disk_is_refused(limit, monkeypatch):
    if "disk" in limit:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    else:
        monkeypatch.setattr(zips, "_ALWAYS_ALLOWED", 0)
    with zipfile.ZipFile("runs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(2_000_000))
    with pytest.raises(StoreError, match=f"would unpack to 2 MB, and {limit}"):
        import_runs("runs.zip")


def test_damage_anywhere_in_a_zip_is_refused_or_harmless():
    run_dir = make_run({"lr": 0.1}, {"loss": [2, 1]}, runs_dir="theirs")
    whole, refused = copy_run(run_dir, "whole.zip")[0].read_bytes(), 0
    for at in range(0, len(whole), 13):
        flipped = whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]
        for damaged in (flipped, whole[:at]):
            Path("runs.zip").write_bytes(damaged)
            try:
                import_runs("runs.zip")
            except StoreError:
                refused += 1
                assert not Path("tfruns").exists(), at
            else:
                assert row(run_info(run_dir.name)) == row(run_info(run_dir)), at
                assert points(run_info(run_dir.name), "loss") == [(0, 2), (1, 1)], at
                shutil.rmtree("tfruns")
    assert refused > 100


def test_an_import_that_finds_no_run_says_so_and_exits_with_1():
    Path("empty").mkdir()
    for source in ("empty", shutil.make_archive("empty", "zip", "empty")):
        result = tfruns("import", source)
        assert (result.returncode, result.stdout) == (1, "")
        assert "Found no run" in result.stderr
    assert not Path("tfruns").exists()
