"""A run that works in the project itself still runs the source as it was when it was launched."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import script
from tests.workspace.editing import WAITS, delete, edit, edited_meanwhile
from tfruns_py import run_info, train, tune, wait_runs

PYTHON = sys.executable
FIT = """\
import os, pathlib, sys, yaml, helper
from tfruns_py import flags
del sys.argv[1:]
flags(n=0)
here = pathlib.Path(__file__).resolve().parent
pathlib.Path("out.txt").write_text("")
print(helper.VALUE, yaml.safe_load(open("c.yaml"))["lr"], here, os.getcwd())
"""


@pytest.mark.parametrize("change", [edit, delete])
def test_configs_are_read_as_saved_however_they_are_opened(change, project):
    source = f"""\
import argparse, glob, inspect, json, os, pathlib, shutil, yaml
import pack.model
parser = argparse.ArgumentParser()
parser.add_argument("config"), parser.add_argument("--n", type=int)
name = parser.parse_args().config
with open(name) as file:
    config = yaml.safe_load(file)
here = pathlib.Path(__file__).parent
assert here == pathlib.Path.cwd() and file.name == name
assert os.path.isfile(name) and os.access(name, os.R_OK) and os.path.isdir("conf")
assert glob.glob("conf/*") == ["conf/a.json"] and os.listdir("conf") == ["a.json"]
assert "return 3" in inspect.getsource(pack.model.size)
(here / "conf/made").mkdir(), shutil.copy2(name, "conf/made/copy"), shutil.rmtree("conf/made")
paths = ["conf/../conf/a.json", here / "conf/a.json", {str(project.parent / "alias/conf/a.json")!r}]
print(config["lr"], pack.model.size(), *(json.loads(pathlib.Path(p).read_text()) for p in paths))
"""
    script("lr: 0.1", "c.yaml"), script("7", "conf/a.json")
    script("def size():\n    return 3", "pack/model.py")
    (project.parent / "alias").symlink_to(project)
    for run in edited_meanwhile(script(WAITS + source), change, args=["c.yaml"]):
        assert (run.output, run["flag_lr"]) == ("0.1 3 7 7 7\n", 0.1)
        saved = {name: file.read_text() for name, file in run.provenance.source.items()}
        assert saved == {
            "train.py": WAITS + source,
            "c.yaml": "lr: 0.1",
            "conf/a.json": "7",
            "pack/model.py": "def size():\n    return 3",
        }


COMMANDS = {
    "module": [PYTHON, "-m", "pack.fit"],
    "text": [PYTHON, "-c", f"{WAITS}import pack.fit"],
    "shell": ["bash", "run.sh", "c.yaml"],
    "python": [PYTHON, "outer.py"],
}


@pytest.mark.parametrize(
    ("kind", "change"),
    [*((kind, edit) for kind in COMMANDS), ("module", delete), ("shell", delete)],
)
def test_any_way_to_start_python_runs_the_saved_code(kind, change, project):
    script(WAITS + FIT, "pack/fit.py"), script(WAITS + FIT, "fit.py")
    script("VALUE = 1", "helper.py"), script("lr: 0.1", "c.yaml")
    script(f'C=$1\necho using $C >/dev/null\n{PYTHON} fit.py "$@"\n', "run.sh")
    outer = "import subprocess, tfruns_py\ntfruns_py.flags(n=0)\n"
    script(f"{WAITS}{outer}subprocess.run([{PYTHON!r}, './fit.py'], check=True)", "outer.py")
    here = project / "pack" if kind in ("module", "text") else project
    for run in edited_meanwhile(COMMANDS[kind], change):
        assert run.output == f"1 0.1 {here} {project}\n"
        assert run.provenance.source["helper.py"].read_text() == "VALUE = 1"


def test_a_script_that_was_edited_is_a_main_module_like_any_other():
    source = """\
import multiprocessing, sys
n = 0
def work():
    print("worker", n, flush=True)
if __name__ == "__main__":
    print(__spec__, __package__, sys.argv, sys.path[0] == os.getcwd(), flush=True)
    (worker := multiprocessing.get_context("spawn").Process(target=work)).start()
    worker.join()
"""
    runs = edited_meanwhile(script(WAITS + source), edit)
    assert [run.output for run in runs] == [
        f"None None ['train.py'] True\nworker {n}\n" for n in (1, 2)
    ]


def test_saved_and_edited_code_share_no_bytecode(monkeypatch):
    def edit_in_the_same_second():
        os.utime(script("VALUE = 2", "helper.py"), (1e9, 1e9))

    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    os.utime(script("VALUE = 1", "helper.py"), (1e9, 1e9))
    script(f"{WAITS}n = 0\nimport helper\nprint(helper.VALUE)")
    assert edited_meanwhile("train.py", edit_in_the_same_second)[1].output == "1\n"
    assert train("train.py").output == "2\n"


def test_what_runs_write_is_read_as_it_is_now():
    source = """
        import json, os, shutil, subprocess, sys
        n = 0
        count = json.load(open("last.json")) + 1
        with open("draft", "w") as draft:
            json.dump(count, draft)
        os.replace("draft", "last.json")
        os.system(f"echo {count} > shell.json")
        shutil.rmtree("old", ignore_errors=True)
        assert not os.path.exists("old/a.json")
        subprocess.run([sys.executable, "-c", "print(open('last.json').read())"])
        print(open("shell.json").read(), end="")
    """
    script("0", "last.json"), script("0", "shell.json"), script("0", "old/a.json")
    table = tune(script(source), {"n": [1, 2, 3]}, isolate=False, workers=1)
    assert sorted(run_info(run).output for run in table.id) == ["1\n1\n", "2\n2\n", "3\n3\n"]


def test_a_checkpoint_that_was_deleted_does_not_come_back(monkeypatch):
    monkeypatch.setenv("TFRUNS_KEEP_MB", "0")  # so that its run has no copy
    train(script("import os\nos.mkdir('out')\nopen('out/state.json', 'w').write('1')", "first.py"))
    script(f"{WAITS}n = 0\nprint(os.path.exists('out'), 'out' in os.listdir())")
    runs = edited_meanwhile("train.py", lambda: shutil.rmtree("out"))
    assert [run.output for run in runs] == ["False False\n"] * 2


def test_a_config_that_a_shell_script_edits_is_read_as_edited():
    script("import tfruns_py\ntfruns_py.flags(n=0)\nprint(open('c.yaml').read())", "fit.py")
    script("lr: 1", "c.yaml"), script(f"sed -i s/1/2/ c.yaml\n{PYTHON} fit.py\n", "run.sh")
    assert run_info(tune(["bash", "run.sh"], {"n": [1]}, isolate=False)).output == "lr: 2\n"


def test_a_changed_file_that_a_shell_reads_takes_a_private_copy(capfd):
    script(f"{WAITS}import tfruns_py\ntfruns_py.flags(n=0)", "fit.py"), script("A=1", "env.sh")
    script(f". ./env.sh\n{PYTHON} fit.py\necho $A\n", "run.sh")
    runs = edited_meanwhile(["sh", "run.sh"], lambda: script("A=2", "env.sh"))
    assert [run.output for run in runs] == ["1\n", "1\n"]
    said = " ".join(capfd.readouterr().err.split())
    assert f"Run {runs[0].id}: 'env.sh' changed while it ran" in said
    assert f"Run {runs[1].id} works in a private copy" in said


def test_a_detached_run_writes_beside_its_script_at_once(tmp_path):
    source = "import os\nos.mkdir(os.path.join(os.path.dirname(__file__), 'out'))\n"
    script("1", "c.json"), os.mkfifo(tmp_path / "gate")
    run = train(script(f"{source}{WAITS}print(open('c.json').read())"), wait=False)
    with open(tmp_path / "gate", "w"):
        edit()
        assert Path("out").is_dir()
    wait_runs(run)
    assert run_info(run.id).output == "1\n"


@pytest.mark.parametrize(
    "line",
    [
        'echo "$(cat c.yaml)"',
        "for c in *.yaml; do cat $c; done",
        "cat < $1",
        f"{PYTHON} -I -c 'import sys; print(open(sys.argv[1]).read())' c.yaml",
    ],
)
def test_a_config_is_as_saved_however_another_program_is_given_it(line):
    script(f"{WAITS}import tfruns_py\ntfruns_py.flags(n=0)", "fit.py"), script("saved", "c.yaml")
    script(f"{line}\n{PYTHON} fit.py\n", "run.sh")
    runs = edited_meanwhile(["bash", "run.sh", "c.yaml"], edit)
    assert [run.output.strip() for run in runs] == ["saved", "saved"]


def test_the_source_is_as_saved_with_little_capture():
    source = "import tfruns_py\ntfruns_py.flags(n=0)\nopen('b.json', 'w').write('2')\n"
    script(f"{WAITS}{source}print(open('a.json').read(), open('b.json').read())")
    script("1", "a.json"), script("1", "b.json")
    runs = edited_meanwhile("train.py", edit, capture="output")
    assert [run.output for run in runs] == ["1 2\n"] * 2
