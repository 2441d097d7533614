"""A private copy, and what lies outside it: stored runs, scratch disks and folders that change."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support import python, script
from tests.workspace.differential import give_runs, state_of
from tfruns_py import resume_run, run_info, start_run, train, tune
from tfruns_py.common import RunPaths
from tfruns_py.workspace import (
    EarlierFiles,
    close_workspace,
    copies,
    links,
    open_workspace,
    save_snapshot,
    snapshot_of_project,
)

NATIVE = "import ctypes; libc = ctypes.CDLL(None); libc.write(libc.open({}, 1), b'new', 3)\n"


@pytest.mark.parametrize("way", ["parent", "into"])
def test_native_code_cannot_change_a_stored_run(way, monkeypatch):
    give_runs("large files", monkeypatch)
    first = (
        "import tfruns_py as t\nfor f in ('a.pt', t.run_dir() / 'b.pt'): open(f, 'w').write('old')"
    )
    run = train(script(first))
    names = ("b'a.pt'", "b'b.pt'", "bytes(t.run_dir() / 'b.pt')")
    second = "import tfruns_py as t\n" + "".join(map(NATIVE.format, names))
    train(script(f"{second}assert open('a.pt').read() == 'new'", "next.py"), **{way: run})
    assert [(run.run_dir / name).read_text() for name in ("a.pt", "b.pt")] == ["old", "old"]


@pytest.fixture(params=["beside the project", "on another disk"])
def scratch(request, project):
    """The folder that the project's `ckpt` leads to."""
    is_far = request.param == "on another disk" and os.path.isdir("/dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm" if is_far else project.parent) as disk:
        script("base", f"{disk}/ckpt/base.pt"), script("old", f"{disk}/ckpt/sub/log")
        os.symlink(f"{disk}/ckpt" if is_far else os.path.relpath(f"{disk}/ckpt"), "ckpt")
        yield Path(disk, "ckpt")


def test_each_run_writes_to_a_scratch_disk_in_a_folder_of_its_own(scratch):
    source = """
        import os, pathlib, sys
        N = 0
        assert os.path.islink("ckpt") and open("ckpt/base.pt").read() == "base"
        if os.path.exists("ckpt/best.pt"):
            print(open("ckpt/best.pt").read())
        folder = pathlib.Path("ckpt").resolve()
        (folder / "draft").write_text(f"{N}{len(sys.argv)}")
        os.replace("ckpt/draft", "ckpt/best.pt")
        open("ckpt/sub/log", "a").write("er")
        assert sorted(os.listdir("ckpt")) == ["base.pt", "best.pt", "sub"]
        assert os.stat("ckpt/best.pt").st_dev == DEVICE
    """
    script(source.replace("DEVICE", str(scratch.stat().st_dev)))
    before = state_of(scratch)
    runs = {r["flag_N"]: r for r in map(run_info, tune("train.py", {"N": [1, 2]}, workers=2).id)}
    for n, run in runs.items():
        assert (run.status, run.output, run.provenance.files_left_out) == ("completed", "", {})
        own = scratch / ".tfruns-scratch" / run.id
        assert (run.run_dir / "ckpt/best.pt").resolve() == own / "best.pt"
        assert set(state_of(own)) == {"best.pt", "sub", "sub/log"}
        kept = [(run.run_dir / "ckpt" / name).read_text() for name in ("best.pt", "sub/log")]
        assert kept == [f"{n}1", "older"]
    assert {
        n: s for n, s in state_of(scratch).items() if not n.startswith(".tfruns-scratch")
    } == before

    child = train("train.py", parent=runs[1])
    assert (child.output, (runs[1].run_dir / "ckpt/best.pt").read_text()) == ("11\n", "11")
    reads = "import tfruns_py\ntfruns_py.log_eval(n=int(open('ckpt/best.pt').read()))"
    assert train(script(reads, "test.py"), into=runs[1])["eval_n"] == 11
    assert resume_run(runs[2], args=["again"]).output.endswith("21\n")
    assert (runs[2].run_dir / "ckpt/best.pt").read_text() == "22"
    assert len(os.listdir(scratch / ".tfruns-scratch")) == 4  # the evaluation wrote nothing


def test_a_program_writes_to_the_scratch_disk_and_what_is_shared_there_is_shared(scratch):
    source = """
        import os
        N = 0
        os.system("mkdir ckpt/new && echo 1 > ckpt/new/a.pt && ln -s new/a.pt ckpt/last.pt")
        open("ckpt/sub/cache", "w").close()
    """
    run = run_info(tune(script(source), {"N": [1]}, share="ckpt/sub"))
    assert (run.run_dir / "ckpt/last.pt").resolve().is_relative_to(scratch / ".tfruns-scratch")
    assert (run.run_dir / "ckpt/last.pt").read_text() == "1\n"
    assert sorted(os.listdir(scratch)) == [".tfruns-scratch", "base.pt", "sub"]
    assert sorted(os.listdir(scratch / "sub")) == ["cache", "log"]


def test_a_run_that_only_reads_leaves_nothing_on_the_scratch_disk(scratch):
    source = "import os\nN = 0\nos.chdir('ckpt')\nprint(open('base.pt').read())"
    assert run_info(tune(script(source), {"N": [1]})).output == "base\n"
    assert sorted(os.listdir(scratch)) == ["base.pt", "sub"]


@pytest.mark.parametrize("fate", ["goes", "becomes a file", "comes back"])
def test_a_folder_that_changes_as_a_workspace_is_made_is_passed_over(fate, project, monkeypatch):
    """It changes after it has been listed, and before it is copied."""
    busy, worth_a_copy, make_link = project.parent / "busy", copies._worth_a_copy, links.make_link
    script("", busy / "a/b/c.txt"), script("kept", "../still/d.txt")

    def change(paths):
        if str(busy / "a/b/c.txt") in (paths := list(paths)):
            shutil.rmtree(busy / "a")
            if fate == "becomes a file":
                script("", busy / "a")
        return worth_a_copy(paths)

    def link_and_bring_back(link, real):
        make_link(link, real)
        if fate == "comes back" and Path(real) == busy / "a":
            script("back", busy / "a/b/c.txt")

    monkeypatch.setattr(copies, "_worth_a_copy", change)
    monkeypatch.setattr(copies, "make_link", link_and_bring_back)
    source = (
        "import pathlib\nN = 0\n[path.lstat() for path in pathlib.Path('../busy').rglob('*')]\n"
    )
    run = run_info(tune(script(f"{source}print(open('../still/d.txt').read())"), {"N": [1]}))
    assert (run.output, run.run_dir.parent) == ("kept\n", project / "tfruns")
    assert (run.provenance.files, run.provenance.files_left_out) == ({}, {})
    assert not (busy / "a/b/c.txt").is_symlink()


def test_python_is_as_before_once_a_block_in_a_private_copy_ends(project):
    script("", "data/a")
    links.make_link(project.parent / "link", project / "data")
    run, before = train(script("")), (os.stat, os.lstat, os.scandir, os.readlink)
    with start_run(into=run):
        taken_meanwhile = os.readlink
        assert not os.path.islink(project.parent / "link")
    assert (os.stat, os.lstat, os.scandir, os.readlink) == before
    assert os.path.islink(project.parent / "link")
    assert taken_meanwhile(project.parent / "link")


@pytest.mark.parametrize("isolate", [True, False])
def test_a_workspace_goes_on_when_its_project_is_renamed(isolate, project, monkeypatch):
    give_runs("large folders", monkeypatch)
    script("old", "data/a"), script("saved", "c.yaml")
    (paths := RunPaths(project / "tfruns/run")).meta.mkdir(parents=True)
    paths.request.touch()
    save_snapshot(snapshot_of_project(project, None), paths.snapshot)
    root, renamed = project / "tfruns/.work/run", project.with_name("renamed")
    space = open_workspace(root, project, None, paths, isolate, [], EarlierFiles())
    script("edited", "c.yaml")
    source = f"""
        import os
        from tfruns_py.workspace import Workspace
        (space := Workspace(*{list(space)})).enter()
        os.system("mv {project} {renamed}")
        print(open("c.yaml").read())
        space.before_writing("data/a"), open("data/a", "a").write("er")
    """
    done = python(script(source, project.parent / "t.py"), cwd=space.project if isolate else None)
    assert (done.stdout, done.stderr) == ("saved\n", "")
    now = RunPaths(renamed / "tfruns/run")
    assert close_workspace(space.after_rename(paths.root, now.root), now, 10**6) == {}
    assert ((now.root if isolate else renamed) / "data/a").read_text() == "older"
    assert (renamed / "data/a").read_text() == ("old" if isolate else "older")
    assert (os.listdir(renamed / "tfruns/.work"), project.exists()) == ([], False)
