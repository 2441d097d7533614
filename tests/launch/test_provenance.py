import os
import platform
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support import command, script, tfruns
from tfruns_py import TfrunsError, latest_run, train

BUSY = """
    import argparse, helper
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", default=1)
    parser.parse_args()
    open("model.pt", "w").close()
"""


def saved(run):
    return {name: file.read_text() for name, file in run.provenance.source.items()}


def git(*words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    return command("git", *identity, *words).stdout.strip()


@pytest.mark.parametrize("in_git", [False, True])
def test_a_helper_edited_between_runs_is_saved_as_each_run_saw_it(in_git):
    script("import lib.helper")
    script("A = 1", "lib/helper.py")
    if in_git:
        git("init"), git("add", "."), git("commit", "-m", "Begin")
    first = train("train.py")
    script("A = 22", "lib/helper.py")
    second = train("train.py")
    assert [saved(run)["lib/helper.py"] for run in (first, second)] == ["A = 1", "A = 22"]
    dirt = [run.provenance.git_dirty for run in (first, second)]
    assert dirt == ([False, True] if in_git else [None, None])
    assert second["git_commit"] == (git("rev-parse", "HEAD") if in_git else None)


def test_configs_that_are_read_are_saved_as_they_were_but_no_data_and_no_dotfile():
    read = [
        "conf/a.yaml",
        ".hidden.json",
        "data/labels.json",
        "big.json",
        "credentials.json",
        "a.csv",
    ]
    for name in [*read, "unread.yaml", "unused.py"]:
        script("x" * 300_000 if name == "big.json" else "old", name)
    source = f"""
        for name in {read}:
            open(name).read()
        open("conf/a.yaml", "w").write("new")
        open("result.json", "w").write("1")
        open("result.json").read()
    """
    found = saved(train(script(source)))
    assert (sorted(found), found["conf/a.yaml"]) == (["conf/a.yaml", "train.py"], "old")


def test_a_script_outside_the_project_is_saved_with_its_modules_even_if_it_is_broken():
    script("", "../code/helper.py")
    run = train(script("import helper", "../code/train.py"))
    assert sorted(saved(run)) == ["../code/helper.py", "../code/train.py"]
    assert all(file.is_relative_to(run.run_dir) for file in run.provenance.source.values())
    assert saved(train(script("def"), check=False)) == {"train.py": "def"}


def test_show_prints_the_environment(project, monkeypatch):
    listing = "GPU 0: Small (UUID: GPU-aa)\\nGPU 1: Large, Special (UUID: GPU-bb)\\n"
    Path(script(f"#!/bin/sh\nprintf '{listing}'", "bin/nvidia-smi")).chmod(0o755)
    monkeypatch.setenv("PATH", f"{project / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.setenv("PRIVATE", "do-not-record")
    ballast = b"x" * 400_000_000  # the launcher's memory is not the run's
    run = train(script("block = b'x' * 200_000_000\ndel block\nopen('out', 'w').write('abc')"))
    found = run.provenance
    assert (found.python, found.gpus) == (platform.python_version(), ["Large, Special"])
    assert found.packages["pytest-xdist"] == version("pytest-xdist")
    assert 200e6 < found.peak_memory < 300e6 < len(ballast)
    shown = " ".join(tfruns("show").stdout.split())
    for text in ("GPUs Large, Special", "peak memory 2", "Source train.py", "Files out 3 B"):
        assert text in shown
    assert "pandas" not in shown
    assert f"pandas=={version('pandas')}" in tfruns("show", "--requirements").stdout.splitlines()
    assert command("grep", "-r", "do-not-record", "tfruns").returncode == 1


def test_a_script_that_is_killed_has_its_peak_memory_too():
    source = """
        import os, time, tfruns_py
        block, run_dir = b"x" * 200_000_000, tfruns_py.run_dir()
        note, ticks = run_dir.parent / ".work" / f"{run_dir.name}.open", set()
        while len(ticks) < 3:  # the launcher samples between two of its signs of life
            ticks.add(note.stat().st_mtime_ns)
            time.sleep(0.02)
        os.kill(os.getpid(), 9)
    """
    assert train(script(source), check=False).provenance.peak_memory > 200e6


@pytest.mark.parametrize("kind", ["flags", "files", "source", "environment", "all"])
def test_each_kind_of_capture_can_be_switched_off(kind):
    script("", "helper.py")
    tfruns("train", "--no-capture", kind, script(BUSY))
    run = latest_run()
    found = run.provenance
    got = {"flags": run.flags, "files": found.files, "source": found.source}
    got["environment"] = found.packages or found.peak_memory
    assert [name for name in got if not got[name]] == (list(got) if kind == "all" else [kind])


def test_capture_names_the_kinds_to_keep():
    script("", "helper.py")
    run = train(script(BUSY), capture=["flags"])
    assert (run.flags, run.provenance.files) == ({"lr": 1}, {})
    with pytest.raises(TfrunsError, match="Did you mean 'files'"):
        train("train.py", capture={"file": False})


@pytest.mark.parametrize(
    "library",
    [
        "class Command: pass",
        "class Command:\n def parse_args(self): print('parsed')\nclass Parameter:\n"
        " def handle_parse_result(self): pass\nCommand().parse_args()",
    ],
    ids=["names are missing", "arguments differ"],
)
def test_an_unknown_version_of_a_library_costs_one_warning(library, tmp_path, monkeypatch):
    script(library, tmp_path / "elsewhere" / "click.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    source = """
        import click
        for _ in range(3):
            getattr(click.Command(), "parse_args", print)()
        print("done")
    """
    output = train(script(source)).output
    assert output.count("tfruns: Could not record everything from this version of click") == 1
    assert "done" in output


@pytest.mark.parametrize(("folders", "name"), [(30, "meta.json"), (150, "{n}.json")])
def test_files_in_a_folder_for_each_sample_are_no_source(folders, name):
    for n in range(folders):
        script("{}", f"corpus/{n}/{name.format(n=n)}")
    script("{}", "meta.json")
    source = "import glob\nfor name in glob.glob('**/*.json', recursive=True): open(name).close()"
    run = train(script(source))
    assert sorted(saved(run)) == ["meta.json", "train.py"]
    assert not (run.run_dir / "tfruns.d" / "source" / "corpus").exists()
