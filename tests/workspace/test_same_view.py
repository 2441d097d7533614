"""An isolated script sees what it would see under plain Python, or the user is told."""

import errno
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import real, script
from tests.workspace.differential import (
    SIZES,
    assert_same_when_isolated,
    give_runs,
    program_of,
    state_of,
)
from tfruns_py import rerun, run_info, train, tune
from tfruns_py.workspace import opening

STEPS = {
    "a folder that was made sure of is walked whole": [
        "os.makedirs('../ext', exist_ok=True)",
        "sorted(name for _, _, names in os.walk('../ext') for name in names)",
        "sorted(Path('../ext').rglob('*')), sorted(glob.glob('../ext/**', recursive=True))",
    ],
    "walks and programs find folders and not links": [
        "sorted(name for _, _, names in os.walk('..') for name in names)",
        "list(scan('.'))",
        """sh("find data -name '*.txt'")""",
    ],
    "an archive holds the files": ["tar('ckpt')", "sh('tar cf - data | tar tf -')"],
    "a resolved path is private and lies in the project": [
        "Path('data/a.txt').resolve().relative_to(HERE)",
        "write(Path('out').resolve() / 'res.txt', 'w')",
    ],
    "removing by the shell and changing a mode are private": [
        "os.system('rm -rf ckpt/*')",
        "os.chmod('data/a.txt', 0o400)",
        "list(scan('.'))",
    ],
    "a file that is moved to where a program has looked is a file too": [
        "sh(['find', 'data', '-type', 'f'])",
        "shutil.move('ckpt/best.pt', 'data/cats')",
        "sh(['find', 'data', '-type', 'f'])",
    ],
    "a renamed folder leaves no link to the project": ["os.rename('ckpt', 'ckpt_bak')"],
}


def run_of(source, **options):
    run = run_info(tune(script(f"N = 0\nif True:\n{source}"), {"N": [1]}, **options))
    assert run.status == "completed", run.output
    return run


def kept(run):
    return {name: file.read_text() for name, file in run.provenance.files.items()}


@pytest.fixture(params=SIZES)
def size(request, monkeypatch):
    give_runs(request.param, monkeypatch)
    return request.param


@pytest.fixture
def large(monkeypatch):
    give_runs("large folders", monkeypatch)


@pytest.mark.parametrize("behaviour", STEPS)
def test_as_under_plain_python(behaviour, size, tmp_path, monkeypatch):
    assert_same_when_isolated(program_of(*STEPS[behaviour]), tmp_path / "trial", monkeypatch)


def test_a_renamed_folder_is_kept_as_files_of_its_own_or_named(size):
    script("old", "ckpt/a/best.pt")
    run = run_of(" import os; os.rename('ckpt', 'ckpt_bak')")
    script("newer", "ckpt/a/best.pt")
    assert kept(run) == {"ckpt_bak/a/best.pt": "old"}
    assert run.provenance.files_left_out == {}


@pytest.mark.parametrize("size", ["large files", "large folders"], indirect=True)
def test_what_was_only_renamed_is_not_copied_past_the_limit(size, monkeypatch):
    monkeypatch.setenv("TFRUNS_KEEP_MB", "0")
    script("old", "ckpt/best.pt")
    run = run_of(" import os; os.rename('ckpt', 'bak')")
    assert (kept(run), list(run.provenance.files_left_out)) == ({}, ["bak/best.pt"])


def test_what_is_moved_out_of_the_workspace_is_no_way_into_the_project(size, tmp_path_factory):
    script("old", "ckpt/best.pt")
    away = tmp_path_factory.mktemp("away") / "ckpt"
    run_of(f" import os; os.rename('ckpt', {str(away)!r})")
    (away / "best.pt").write_text("changed")
    assert Path("ckpt/best.pt").read_text() == "old"


def test_a_hard_link_is_no_way_into_the_project(size):
    script("old", "data/a")
    run = run_of(" import os; os.link('data/a', 'b'); open('b', 'a').write('er')")
    assert (kept(run)["b"], Path("data/a").read_text()) == ("older", "old")


def test_native_code_writes_privately_in_a_small_project(project):
    script("old", "out/plot.png"), script("old", "../results/plot.png")
    with closing(sqlite3.connect("out/log.db")) as base:
        base.execute("create table t (x)")
    before = state_of("out"), state_of("../results")
    source = """
        import ctypes, sqlite3
        for name in (b"out/plot.png", b"../results/plot.png"):
            ctypes.CDLL(None).creat(name, 0o644)
        sqlite3.connect("out/log.db", isolation_level=None).execute("insert into t values (1)")
    """
    files = run_of(source).provenance.files
    assert sorted(files) == ["^/results/plot.png", "out/log.db", "out/plot.png"]
    assert (state_of("out"), state_of("../results")) == before


@pytest.mark.parametrize("size", ["large files", "large folders"], indirect=True)
def test_native_code_that_changes_what_is_linked_is_reported(size, capsys):
    script("old", "out/model.bin"), script("old", "out/mode.bin")
    source = """
        import ctypes
        ctypes.CDLL(None).creat(b"out/model.bin", 0o644)
        ctypes.CDLL(None).chmod(b"out/mode.bin", 0o600)
        ctypes.CDLL(None).creat(b"fresh.bin", 0o644)
    """
    run = run_of(source)
    assert list(run.provenance.files) == ["fresh.bin"]
    assert list(run.provenance.files_left_out) == ["out/mode.bin", "out/model.bin"]
    assert "out/model.bin is not kept" in capsys.readouterr().err


def test_changes_by_an_absolute_path_are_reported(project):
    script("old", "out/gone"), script("{}", "out/score.json"), script("old", "out/opened")
    source = f"""
        import os
        os.chdir({real(project / "out")})
        os.remove("gone"), open("score.json", "w").close(), open("opened", "r+").close()
        os.system("echo > made")
    """
    assert list(run_of(source).provenance.files_left_out) == [
        "out/gone",
        "out/made",
        "out/score.json",
    ]


def test_a_link_of_the_project_to_a_file_elsewhere_is_a_link_and_is_private():
    far = Path(tempfile.mkdtemp(), "best.pt")
    script("old", far), os.symlink(far, "best.pt"), os.symlink("/dev/null", "log")
    source = """
        import os
        assert os.path.islink("best.pt") and open("best.pt").read() == "old"
        open("best.pt", "a").write("er"), open("log", "w").write("unseen")
    """
    assert (kept(run_of(source)), far.read_text()) == ({"best.pt": "older"}, "old")


def test_a_walk_does_not_enter_the_store_and_enters_what_is_shared():
    script("", "cache/a/b")
    source = " import os; print(*sorted(n for _, _, names in os.walk('.') for n in names))"
    assert run_of(source, share="cache").output == "b train.py\n"


def test_processes_that_append_to_one_linked_file_at_once_lose_nothing(large):
    script("x" * 10**6, "out/a/log")
    source = """
        import contextlib, os
        for _ in range(3):
            os.fork()
        with open("out/a/log", "a") as log:
            log.write("y")
        with contextlib.suppress(ChildProcessError):
            while os.wait():
                pass
    """
    assert kept(run_of(source))["out/a/log"].lstrip("x") == "y" * 8


def test_a_librarys_hook_expands_a_folder_on_a_disk_that_cannot_swap_names(large):
    script("old", "out/a/model.h5")
    source = """
        import sys
        from tfruns_py.tracking.capture.files import note_written
        from tfruns_py.tracking.recorder import current
        sys.modules["ctypes"] = None
        note_written(current(), "out/a/model.h5")
    """
    assert kept(run_of(source)) == {"out/a/model.h5": ""}
    assert Path("out/a/model.h5").read_text() == "old"


def test_a_reader_never_misses_a_folder_that_is_being_expanded(large):
    for number in range(50):
        script("", f"data/{number}/x")
    source = """
        import os
        if not os.fork():
            for number in range(50):
                open(f"data/{number}/cache", "w").close()
            os._exit(0)
        while not os.waitpid(-1, os.WNOHANG)[0]:
            for number in range(50):
                os.stat(f"data/{number}/x")
    """
    assert len(kept(run_of(source))) == 50


def test_a_shell_script_finds_the_data_in_a_sweep_and_in_a_rerun(large):
    script("", "../ext/a/1.txt"), script("from tfruns_py import flags\nflags(x=0)")
    text = f'#!/bin/sh\nD=../ext\nfind "$D" -type f\n{sys.executable} train.py'
    Path(script(text, "go.sh")).chmod(0o755)
    assert run_info(tune(["./go.sh"], {"x": [1]})).output == "../ext/a/1.txt\n"
    assert rerun(train(["./go.sh"])).output == "../ext/a/1.txt\n"


def test_a_program_that_is_left_with_a_link_gets_a_notice(capsys):
    for number in range(1100):
        script("", f".cache/{number}")
    run_of(" import os; os.system('sort .cache')")
    assert "links in place of '.cache'" in capsys.readouterr().err


def test_large_files_are_links_where_the_store_is_on_another_disk(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    give_runs("large files", monkeypatch), monkeypatch.setattr(os, "link", refuse)
    script("old", "ckpt/best.pt")
    source = """
        import os
        assert not os.path.islink("ckpt/best.pt")
        open("ckpt/best.pt", "a").write("er")
    """
    assert kept(run_of(source)) == {"ckpt/best.pt": "older"}
    assert Path("ckpt/best.pt").read_text() == "old"


def test_a_large_data_set_is_walked_and_resolved_without_being_copied(monkeypatch):
    monkeypatch.setattr(opening, "MOST_ENTRIES", 100)
    for number in range(300):
        script("", f"data/{number % 3}/{number}.jpg")
    script("old", "out/res.txt")
    source = """
        import ctypes, os, pathlib
        assert len(list(pathlib.Path().rglob("*.jpg"))) == 300
        assert pathlib.Path("data/0").resolve() == pathlib.Path.cwd() / "data/0"
        for name in (b"data", b"out"):
            print(ctypes.CDLL(None).readlink(name, ctypes.create_string_buffer(9), 9) > 0)
    """
    assert run_of(source).output == "True\nFalse\n"
