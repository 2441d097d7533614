"""What a shell script needs of the command line, and what a newcomer types."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import typer

import tfruns_py
from tests.support import ROOT, TFRUNS, command, ids, make_run, script, tfruns, wait_for
from tfruns_py import ColumnError, QueryError, latest_run, ls_runs, rerun, run_info, train
from tfruns_py.cli.app import make_app

FLAGS = (
    "import argparse\np = argparse.ArgumentParser()\np.add_argument('--n')\nprint(p.parse_args())"
)


def test_the_study_in_the_examples_runs(monkeypatch):
    shutil.copytree(ROOT / "examples" / "study", ".", dirs_exist_ok=True)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    result = command("./study.sh")
    assert result.returncode == 0, result.stderr
    best = run_info("'best' in tags")
    assert json.loads(result.stdout.splitlines()[-1]) == {
        "lr": 0.01,
        "accuracy": best["eval_accuracy"],
    }
    with zipfile.ZipFile(next(Path().glob("study-*.zip"))) as archive:
        names = archive.namelist()
    assert [name for name in names if name.endswith(".pkl")] == [f"{best.id}/model.pkl"]
    assert {name.partition("/")[0] for name in names} == set(ls_runs().id)


@pytest.mark.parametrize("into", [False, True])
def test_wait_tells_once_of_what_was_sent_off_and_has_failed_since(into):
    run_dir = make_run(status="completed" if into else "failed")
    sent = tfruns("train", "--detach", *["--into", run_dir.name] * into, script("1 / 0")).stdout
    wait_for(lambda: run_info(Path("tfruns", sent.strip())).status == "failed")
    first, second = (tfruns("wait", "--format", "ids") for _ in "ab")
    assert (first.returncode, first.stdout) == (1, f"{run_dir.name}\n" if into else sent)
    assert (second.returncode, second.stdout) == (0, "")


def test_data_on_stdout_is_all_that_is_there_and_has_no_carriage_returns():
    swept = tfruns("tune", "--grid", "n=1,2", "--format", "ids", script(FLAGS))
    assert sorted(swept.stdout.splitlines()) == sorted(ls_runs().id)
    assert "Namespace" in swept.stderr
    trained = tfruns("train", "--note", "a\rb", "--format", "json", "train.py", "--n", "3")
    assert [(row["flag_n"], row["note"]) for row in json.loads(trained.stdout)] == [("3", "a\rb")]
    text = subprocess.check_output(
        [*TFRUNS, "ls", "--latest", "1", "--columns", "note", "--format", "csv"]
    )
    assert text == f'id,note\n{latest_run().id},"a\rb"\n'.encode()
    assert tfruns("ls", "n == '4'", "--format", "ids").stdout == ""
    assert tfruns("ls", "--by", "n", "--format", "ids").returncode == 2


def test_show_has_results_first_and_takes_an_order():
    best = make_run({"lr": 1}, {"loss": [1]}, {"acc": 0.9})
    make_run({"lr": 2}, {"loss": [1]}, {"acc": 0.1})
    text = tfruns("show", "--order", "eval_acc").stdout
    assert 0 < text.index(best.name) < text.index("Evaluation") < text.index("Flags")
    facts = json.loads(tfruns("show", best.name, "--format", "json").stdout)
    assert (facts["id"], facts["eval_acc"], facts["flags"]) == (best.name, 0.9, {"lr": 1})
    assert tfruns("show", "--requirements").returncode == 1


def test_short_ids_and_commits_match_as_for_id():
    first = make_run(git_commit="ab12cd" + "0" * 34)
    sweep = "2026-01-01T00-00-00Z-swp2"
    child = make_run(
        None,
        None,
        None,
        {"read_from": [first.name]},
        parent=first.name,
        sweep=sweep,
        git_commit="ab12ff" + "0" * 34,
    )
    short = first.name[-4:]
    for text in (
        f"parent == '{short}'",
        "sweep in ['swp2']",
        "git_commit != 'AB12C'",
        f"'{short}' in read_from",
    ):
        assert ids(ls_runs(text)) == [child.name], text
    assert run_info("swp2").id == child.name
    assert ls_runs("git_commit == '0000'").empty
    with pytest.raises(QueryError, match="Several commits"):
        ls_runs("git_commit == 'ab12'")


def test_a_limit_on_the_worst_end_says_how_to_get_the_best(capsys):
    worst = make_run({"loss_weight": 1}, {"val_loss": [2], "val_acc": [1]})
    make_run({"loss_weight": 2}, {"val_loss": [1], "val_acc": [2]})
    result = tfruns("ls", "--order", "val_loss", "--limit", "1", "--format", "ids")
    assert (result.stdout, result.stderr.count("--ascending")) == (f"{worst.name}\n", 1)
    capsys.readouterr()
    for order in ("val_loss asc", "val_loss desc", "val_acc", "loss_weight"):
        ls_runs(order=order, limit=1)
    ls_runs(order="val_loss")
    assert capsys.readouterr().err == ""
    ls_runs(order="min(val_loss)", limit=1)
    assert "decreasing=False" in capsys.readouterr().err


def test_a_quiet_run_that_fails_prints_its_error():
    result = tfruns("train", "--quiet", script("print('noise')\n1 / 0"))
    assert (result.returncode, result.stdout) == (1, "")
    assert "failed: ZeroDivisionError" in result.stderr


@pytest.mark.parametrize("pattern", ["eval_*", "*acc*", "val*", "train/*", "eval_*_mean"])
def test_a_pattern_that_fits_no_column_says_so(pattern):
    make_run({"lr": 1})
    with pytest.raises(ColumnError, match=r"^No column fits"):
        ls_runs(columns=pattern)


def test_a_module_and_a_shell_script_are_trained_and_rerun():
    script(FLAGS, "pack/fit.py")
    assert tfruns("train", "--note", "why", "-m", "pack.fit", "--n", "1").returncode == 0
    assert (latest_run()["script"], latest_run()["note"]) == ("pack.fit", "why")
    assert rerun(latest_run(), echo=False).flags == {"n": "1"}
    script(f'#!/bin/sh -e\n{sys.executable} pack/fit.py "$@"', "my run.sh")
    assert tfruns("train", "my run.sh", "--n", "2").returncode == 0
    assert (latest_run().command[:2], latest_run()["script"]) == (["/bin/sh", "-e"], "my run.sh")
    assert rerun(latest_run(), echo=False).flags == {"n": "2"}
    assert train(script("[[ 1 ]] && echo bash", "go.sh"), echo=False).output == "bash\n"
    assert train(script("#!/bin/sh\necho sh", "job"), echo=False).output == "sh\n"


@pytest.mark.filterwarnings("ignore:Packages have changed")
def test_a_rerun_takes_another_python_and_the_requirements_say_where_packages_came_from(
    monkeypatch,
):
    origins = {
        "own": {"url": "file:///src/own", "dir_info": {"editable": True}},
        "fork": {
            "url": "https://me:pw@host/fork.git",
            "vcs_info": {"vcs": "git", "commit_id": "ab12"},
        },
        "built": {"url": "file:///feedstock/work", "dir_info": {}},
    }
    for name, origin in origins.items():
        script(json.dumps(origin), f"site/{name}-1.0.dist-info/direct_url.json")
    script("conda", "site/built-1.0.dist-info/INSTALLER")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
    run = train(script("import sys\nprint(sys.prefix)"), echo=False)
    assert {
        "# own==1.0 was installed from file:///src/own",
        "fork @ git+https://host/fork.git@ab12",
        "built==1.0",
    } < set(run.provenance.requirements.splitlines())
    command(sys.executable, "-m", "venv", "--without-pip", "old")
    assert tfruns("rerun", "--python", "old/bin/python", "--name", "again").returncode == 0
    assert run_info("again").output == f"{Path('old').resolve()}\n"


def test_help_groups_the_commands_and_each_example_is_a_valid_command():
    group, text = typer.main.get_command(make_app()), tfruns("--help").stdout
    examples = [
        shlex.split(line)[1:] for line in text.splitlines() if line.lstrip()[:7] == "tfruns "
    ]
    assert [words[0] for words in examples] == list(group.commands)
    assert "\nManage the store:\n  tag " in text
    for name, *words in examples:
        group.commands[name].make_context(name, words)
    assert "Example: tfruns wait --timeout" in tfruns("wait", "--help").stdout


def test_other_tools_names_lead_to_ours():
    for theirs, ours in {"logs": "output", "training_run": "train"}.items():
        result = tfruns(theirs, "x")
        assert (result.returncode, f"Use `tfruns {ours}`" in result.stderr) == (2, True)
    with pytest.raises(AttributeError, match="Use train"):
        tfruns_py.training_run  # noqa: B018
    with pytest.raises(ImportError, match="Use tune"):
        from tfruns_py import tuning_run  # noqa: F401
