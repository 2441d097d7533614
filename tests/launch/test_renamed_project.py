"""The project's folder, which holds the store, is renamed while a run lasts."""

import pytest

from tests.support import points, python, script, tfruns
from tfruns_py import latest_run, ls_runs, rerun

RENAMES = """
    import os, subprocess, sys
    from tfruns_py import flags, log_eval, log_metrics

    def train():
        open("early.txt", "w").write("before")
        print("loss at the start")
        old = os.path.join(os.environ["ABOVE"], "project")
        if os.path.exists(old):
            os.rename(old, f"{old}-renamed")
        log_metrics(loss=1)
        open("model.txt", "w").write(open("data/x.txt").read())
        subprocess.run([sys.executable, "-c", "import tfruns_py; tfruns_py.log_eval(child=1)"])
        log_eval(acc=0.5)
"""


@pytest.fixture(autouse=True)
def data(project, monkeypatch):
    monkeypatch.setenv("ABOVE", str(project.parent))
    script("weights", "data/x.txt")


def assert_whole(project, said):
    run = latest_run()
    assert (run.status, run.problems, points(run, "loss")) == ("completed", [], [(0, 1)])
    assert (run.evaluation, run.output) == ({"child": 1, "acc": 0.5}, "loss at the start\n")
    assert {name: file.read_text() for name, file in run.provenance.files.items()} == {
        "early.txt": "before",
        "model.txt": "weights",
    }
    assert (project.exists(), "Could not" in said, "Traceback" in said) == (False, False, False)


@pytest.mark.parametrize("store", ["tfruns", "../outside"])
@pytest.mark.parametrize(
    "words",
    [["train"], ["tune", "--grid", "x=1"], ["tune", "--no-isolate", "--grid", "x=1"]],
    ids=["in the project", "in a private copy", "from saved source"],
)
def test_the_run_completes(words, store, project, monkeypatch):
    monkeypatch.setenv("TFRUNS_DIR", store)
    result = tfruns(*words, script(f"{RENAMES}    flags(x=0), train()"))
    assert result.returncode == 0, result.stderr
    assert_whole(project, result.stderr)
    assert rerun(latest_run(), echo=False).status == "completed"


def test_a_block_completes(project):
    block = "    import tfruns_py\n    with tfruns_py.start_run(): train()"
    assert_whole(project, python(script(RENAMES + block)).stderr)


def test_a_sweep_starts_no_more_runs_and_says_why(project):
    result = tfruns("tune", "--grid", "x=1,2", script(f"{RENAMES}    flags(x=0), train()"))
    assert "The project's folder is no longer" in result.stderr
    assert (list(ls_runs().status), project.exists()) == (["completed"], False)
