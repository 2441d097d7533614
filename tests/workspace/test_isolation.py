import os
import sys
from pathlib import Path

import pytest

from tests.support import TFRUNS, real, script, wait_for, wait_for_text
from tfruns_py import ls_runs, run_info, tune


def tree(folder):
    files = (f for f in Path(folder).rglob("*") if f.is_file() and "tfruns" not in f.parts)
    return {file: file.read_bytes() for file in files}


def runs_of(table):
    found = [run_info(run_id) for run_id in table.id]
    assert [run.output for run in found if run.status != "completed"] == []
    return found


def test_parallel_runs_get_their_own_files_and_the_project_stays_untouched(project):
    source = """
        import os, shutil, time
        from pathlib import Path
        N = 0
        assert Path("data/x.csv").read_text() + Path("../data/x.csv").read_text() == "nearfar"
        assert (Path(__file__).resolve().parent / "data/x.csv").exists()
        shutil.rmtree("logs")
        os.remove("stale.txt")
        os.makedirs("checkpoints", exist_ok=True)
        for name in ("model.pt", "checkpoints/draft", "../above.txt"):
            Path(name).write_text(str(N))
        os.replace("checkpoints/draft", "checkpoints/best.pt")
        os.symlink("best.pt", "checkpoints/latest.pt")
        with open("results.json", "a") as results, open("history.csv", "a") as history:
            results.write(str(N)), history.write(str(N))
        os.makedirs(f"{os.environ['TMPDIR']}/wrote/{N}")
        while N and len(os.listdir(f"{os.environ['TMPDIR']}/wrote")) < 4:  # the first goes alone
            time.sleep(0.02)
        assert Path("model.pt").read_text() == Path("checkpoints/latest.pt").read_text() == str(N)
    """
    for name in ("model.pt", "checkpoints/best.pt", "logs/a/old", "stale.txt", "history.csv"):
        script("old", name)
    script("old", "results.json"), script("near", "data/x.csv"), script("far", "../data/x.csv")
    script(source)
    before = tree(project.parent)
    for n, run in enumerate(runs_of(tune("train.py", {"N": range(4)}, workers=4))):
        kept = {name: file.read_text() for name, file in run.provenance.files.items()}
        assert kept == {
            **dict.fromkeys(["model.pt", "checkpoints/best.pt", "^/above.txt"], str(n)),
            **dict.fromkeys(["results.json", "history.csv"], f"old{n}"),
        }
        assert (run.run_dir / "checkpoints/latest.pt").read_text() == str(n)
        assert (run.provenance.files_left_out, "train.py" in run.provenance.source) == ({}, True)
    assert tree(project.parent) == before


@pytest.mark.parametrize("option", [[], ["--no-isolate"]])
def test_every_run_uses_the_source_as_it_was_at_the_start(option, spawn, project, monkeypatch):
    source = """
        import os, time
        from tfruns_py import flags, log_eval
        import helper, pkg.deep
        flags(x=0, here=os.path.dirname(os.path.abspath(__file__)))
        log_eval(sum=helper.VALUE + pkg.deep.VALUE)
        while not os.path.exists(os.environ["GO"]):
            time.sleep(0.02)
    """
    script("VALUE = 1", "helper.py"), script("VALUE = 2", "src/pkg/deep.py")
    monkeypatch.setenv("PYTHONPATH", str(project / "src"))
    monkeypatch.setenv("GO", str(project.parent / "go"))
    sweep = spawn(*TFRUNS, "tune", *option, "--grid", "x=1,2", script(source))
    wait_for(lambda: "eval_sum" in ls_runs())
    script("raise SystemExit(1)"), script("VALUE = 9", "src/pkg/deep.py"), os.remove("helper.py")
    (project.parent / "go").touch()
    assert sweep.wait() == 0
    assert (list(ls_runs().eval_sum), set(ls_runs().flag_here)) == ([3, 3], {str(project)})
    assert set(run_info(ls_runs()[:1]).provenance.source) == {
        "train.py",
        "helper.py",
        "src/pkg/deep.py",
    }


def test_walking_a_folder_that_has_code_and_data_finds_everything():
    source = """
        import os, pathlib
        N = 0
        walked = [name for _, _, names in os.walk("data") for name in names]
        assert sorted(walked) == ["1.png", "2.png", "loader.py"], walked
        assert len(list(pathlib.Path("more").rglob("*.png"))) == 1
    """
    for name in (
        "data/loader.py",
        "data/cats/1.png",
        "data/a/b/2.png",
        "more/a.py",
        "more/a/1.png",
    ):
        script("", name)
    [run] = runs_of(tune(script(source), {"N": [1]}))
    assert run.provenance.files == {}


def test_shared_folders_and_no_isolation_write_in_the_project():
    source = "N = 0\nfor folder in ('cache', '.'): open(f'{folder}/{N}.bin', 'w').close()"
    runs_of(tune(script(source), {"N": [1]}, share="cache"))
    [run] = runs_of(tune("train.py", {"N": [2]}, isolate=False))
    assert sorted(str(f) for f in tree(".")) == ["2.bin", "cache/1.bin", "cache/2.bin", "train.py"]
    assert set(run.provenance.files) == {"2.bin", "cache/2.bin"}


def test_a_module_a_shell_script_and_a_script_from_elsewhere(project):
    source = "from tfruns_py import flags, log_eval\nlog_eval(x=flags(x=0).x)"
    script(source, "pkg/main.py"), script(source, "../other/train.py")
    Path(script(f"#!/bin/sh\n{sys.executable} pkg/main.py", "go.sh")).chmod(0o755)
    for command in (
        [sys.executable, "-m", "pkg.main"],
        ["./go.sh"],
        project.parent / "other/train.py",
    ):
        assert runs_of(tune(command, {"x": [3]}))[0]["eval_x"] == 3


def test_if_the_launcher_is_killed_the_runs_files_still_reach_it(spawn, project):
    source = f"""
        import pathlib, time
        N = 0
        pathlib.Path("model.pt").write_text("weights")
        pathlib.Path({real(project / "ready")}).write_text("yes")
        time.sleep(100)
    """
    sweep = spawn(*TFRUNS, "tune", "--grid", "N=1", script(source))
    wait_for_text("ready")
    sweep.kill()
    assert wait_for_text(Path(ls_runs().run_dir[0], "model.pt")) == "weights"


def test_copies_of_the_source_and_absolute_links_are_kept():
    source = """
        import os, shutil
        N = 0
        shutil.copy2("train.py", "backup.py")
        os.symlink(os.devnull, "nothing")
    """
    [run] = runs_of(tune(script(source), {"N": [1]}))
    assert (run.run_dir / "backup.py").read_text() == Path("train.py").read_text()
    assert os.readlink(run.run_dir / "nothing") == os.devnull


def test_a_folder_of_very_many_files_is_as_private_as_any(project):
    source = """
        import os
        from pathlib import Path
        N = 0
        Path("data/new").write_text("new")
        assert (len(os.listdir("data")), os.stat("data/7").st_nlink) == (10_002, 2)
        with open("data/1", "a") as file:
            file.write(" and more")
        os.rename("data/2", "data/two"), os.remove("data/3")
        real = Path(os.environ["TMPDIR"], "real")
        (real / "4").unlink()  # as its owner may, meanwhile
        os.system(f"{real}/../native")
        os.system(f"mv data/6 {os.environ['TMPDIR']}/moved")
        Path(os.environ["TMPDIR"], "moved").write_text("changed")
    """
    Path("data").mkdir()
    for n in range(10_001):
        Path(f"data/{n}").write_text(str(n))
    Path(os.environ["TMPDIR"], "real").symlink_to(project / "data")
    Path(script("#!/bin/sh\necho native >> data/5", "native")).chmod(0o755)
    [run] = runs_of(tune(script(source), {"N": [1]}))
    kept = {name: file.read_text() for name, file in run.provenance.files.items()}
    assert kept == {"data/new": "new", "data/1": "1 and more", "data/two": "2"}
    assert run.provenance.files_left_out.keys() - {"data/4"} == {"data/5"}
    assert [Path(f"data/{n}").read_text() for n in (1, 2, 3, 6)] == ["1", "2", "3", "6"]
    assert (len(os.listdir("data")), os.stat("data/7").st_nlink) == (10_000, 1)
