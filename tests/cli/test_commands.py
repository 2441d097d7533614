import csv
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import TFRUNS, board_data, make_run, python, script, tfruns
from tfruns_py import latest_run, ls_runs, run_info


@pytest.fixture
def sweep():
    """Four runs with 20 flags, of which two differ."""
    same = {f"constant_{number}": number for number in range(18)}
    return [
        make_run(
            {**same, "lr": lr, "size": size},
            {f"curve_{number}": [1, lr * size] for number in range(10)},
            {"acc": size / 200 + lr},
        )
        for lr in (1e-7, 0.1)
        for size in (8, 128)
    ]


def listed_ids(*words):
    return [row["id"] for row in json.loads(tfruns("ls", "--format", "json", *words).stdout)]


def test_ls_fits_80_columns_and_leads_with_the_query_and_the_flags_that_differ(sweep):
    result = tfruns("ls", "curve_9 > 0", "--order", "eval_acc")
    head, *rows = result.stdout.splitlines()
    assert head.split()[:5] == ["id", "eval_acc", "curve_9", "lr", "size"]
    assert [row.split()[3:5] for row in rows] == [
        ["0.1", "128"],
        ["1e-07", "128"],
        ["0.1", "8"],
        ["1e-07", "8"],
    ]
    assert max(map(len, (result.stdout + result.stderr).splitlines()[:5])) <= 80
    assert re.search(r"Not shown: .* \d+\s+more", result.stderr, re.DOTALL)
    assert run_info(rows[0].split()[0]).run_dir == sweep[3]


def test_ls_uses_a_wider_terminal(sweep):
    narrow, wide = (
        tfruns("ls", env={**os.environ, "COLUMNS": width}).stdout for width in ("50", "200")
    )
    assert len(narrow.splitlines()[0]) <= 50 < 150 < len(wide.splitlines()[0]) <= 200


def test_short_ids_of_rs_runs_select_them(r_runs):
    rows = tfruns("ls").stdout.splitlines()[1:]
    assert [run_info(row.split()[0]).id for row in rows] == listed_ids()


def test_selections_and_options_combine(sweep):
    first, second, third, fourth = (run_dir.name for run_dir in sweep)
    assert listed_ids("lr < 0.01", "size > 8") == [second]
    assert listed_ids(first, third[-4:], fourth, "size == 8", "--order", "lr", "--ascending") == [
        first,
        third,
    ]
    assert (
        listed_ids("size == 8", "--latest", "3")
        == listed_ids("size == 8", "--limit", "1")
        == [third]
    )
    assert listed_ids("size > 999") == listed_ids("--archived") == []


def test_data_goes_to_stdout_and_notices_to_stderr(sweep):
    result = tfruns("ls", "--format", "csv", "--columns", "lr, eval_*", "--limit", "1")
    assert list(csv.reader(result.stdout.splitlines())) == [
        ["id", "flag_lr", "eval_acc"],
        [sweep[3].name, "0.1", "0.74"],
    ]
    assert "Building the index" in result.stderr
    nothing = tfruns("ls", "lr > 1")
    assert (nothing.returncode, nothing.stdout, nothing.stderr) == (
        0,
        "",
        "tfruns: No run matches. The condition lr > 1 removed the 4 runs.\n",
    )


def test_users_text_cannot_drive_the_terminal():
    make_run({"a\x1b[2J": "\x1b]0;x\x07"}, {"\x1b[1m": [1]}, name="[red]\n\x1b[31m", tags=["\r"])
    for words in (["ls"], ["show"], ["history"], ["ls", "--columns", "flag_*"]):
        result = tfruns(*words, text=False)
        assert b"\\x1b" in result.stdout
        assert not re.search(b"[\x1b\x07\r]", result.stdout + result.stderr)


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (
            ["ls", "--order", "eval_accc"],
            2,
            "tfruns: No column 'eval_accc'. Did you mean 'eval_acc'?",
        ),
        (["ls", "--limit", "many"], 2, "--limit"),
        (["show", "nope"], 2, "'nope'"),
        (["train", "nope.py"], 2, "no script 'nope.py'"),
        (["train", "--flag", "lr"], 2, "NAME=VALUE"),
        (["tensorboard", "--port", "70000"], 1, "The port must be"),
        (["export", "runs.doc"], 1, ".csv"),
    ],
)
def test_an_error_is_a_message_with_no_traceback(sweep, words, code, message):
    result = tfruns(*words)
    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_train_takes_its_options_first_and_exits_with_the_scripts_code():
    script("import tfruns_py; tfruns_py.flags(name='', lr=0.1, n=1); exit(3)")
    Path("given.json").write_text('{"n": 2, "lr": 5}')
    ours = [
        "--name",
        "ours",
        "--tag",
        "a",
        "--flags",
        "given.json",
        "--flag",
        "lr=1e-3",
        "--property",
        "v=2",
    ]
    assert tfruns("train", *ours, "train.py", "--name", "its").returncode == 3
    run = latest_run()
    assert (run["name"], run["tags"], run["prop_v"]) == ("ours", ["a"], 2)
    assert run.flags == {"name": "its", "lr": 0.001, "n": 2}


def test_train_runs_any_program():
    assert tfruns("train", "sh", "-c", "echo $TFRUNS_RUN_DIR").stdout == f"{latest_run().run_dir}\n"


def test_asking_a_script_for_help_makes_no_run():
    result = tfruns("train", script("import tfruns_py; tfruns_py.flags(lr=0.1)"), "--help")
    assert "--lr FLOAT" in result.stdout
    assert os.listdir() == ["train.py"]


def test_show_describes_a_failed_run():
    script(
        "import tfruns_py as t; t.flags(lr=1e-7); [t.log_metrics(loss=v) for v in (3, 1, 2)]; 1 / 0"
    )
    tfruns("train")
    text = tfruns("show").stdout
    for pattern in (
        r"status +failed",
        r"lr +1e-07",
        r"loss +2 +1 +3",
        r'File ".*train.py", line 1',
    ):
        assert re.search(pattern, text), pattern


def test_history_export_and_reindex(sweep):
    points = json.loads(tfruns("history", "--names", "curve_0", "--format", "json").stdout)
    assert [(p["id"], p["step"], p["value"]) for p in points] == [
        (sweep[3].name, 0, 1),
        (sweep[3].name, 1, 12.8),
    ]
    assert "Wrote 2 runs" in tfruns("export", "a.md", "size == 8", "--columns", "lr").stderr
    assert Path("a.md").read_text().endswith(f"| {sweep[0].name} | 1e-07 |\n")
    assert "Indexed 4 runs" in tfruns("reindex").stderr


def test_tensorboard_serves_the_selection_until_ctrl_c(sweep, spawn):
    process = spawn(
        *TFRUNS, "tensorboard", "size == 8", "lr < 0.01", stderr=subprocess.PIPE, text=True
    )
    url = next(match[0] for line in process.stderr if (match := re.search(r"http\S+", line)))
    assert board_data(url, "runs") == [sweep[0].name[-4:]]
    assert "Ctrl-C" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait() in (0, 130)
    assert os.listdir(os.environ["TMPDIR"]) == []


@pytest.mark.parametrize(
    ("words", "absent"),
    [
        (["--help"], "pandas sqlalchemy"),
        (
            ["ls", "lr > 0", "--limit", "9"],
            "pandas pydantic alembic jinja2 rich tensorboard werkzeug yaml",
        ),
        (["show"], "pandas"),
    ],
)
def test_commands_do_not_import_what_they_do_not_need(sweep, words, absent):
    script("pass")
    latest_run()
    result = python("-X", "importtime", "-m", "tfruns_py", *words)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "typer" in imported) == (0, True)
    assert not imported & {*absent.split(), "numpy"}


def test_a_new_index_is_made_without_alembic():
    make_run()
    result = python("-X", "importtime", "-m", "tfruns_py", "ls")
    assert ("Building the index" in result.stderr, "alembic\n" in result.stderr) == (True, False)


LAUNCHER = """
    import atexit, sys, typer

    def libraries():
        names = {name.partition(".")[0] for name in sys.modules if name[0] != "_"}
        return names - sys.stdlib_module_names

    def command(): ...
    def watch(event, words):
        if event == "import" and words[0] == "sqlalchemy":
            open("loading", "w").close()

    (app := typer.Typer()).command()(command)
    app([], standalone_mode=False)
    with_typer = libraries()
    atexit.register(lambda: print(*sorted(libraries() - with_typer)))
    sys.addaudithook(watch)

    from tfruns_py.cli.app import main
    from tfruns_py.launch import watch as watching
    from tfruns_py.collect import machine as system

    system._SHORTEST_PAUSE = 200  # the first sample loads pynvml, and a slow run would reach it
    watching._BRIEF_SECONDS = int(sys.argv.pop(1))
    main()
"""


def test_train_loads_the_index_only_while_a_long_script_runs_and_no_other_large_library(sweep):
    before, launcher = len(ls_runs("completed")), script(LAUNCHER, "launcher.py")
    loaded = python(launcher, 200, "train", script("pass")).stdout.split()
    assert loaded == ["google_crc32c", "psutil", "tfruns_py"]
    waiting = script("import os, time\nwhile not os.path.exists('loading'): time.sleep(0.01)")
    loaded = python(launcher, 0, "train", waiting).stdout.split()
    assert ("sqlalchemy" in loaded, {"alembic", "numpy", "pandas"} & {*loaded}) == (True, set())
    assert len(ls_runs("completed")) == before + 2


@pytest.mark.parametrize(
    ("typed", "offer"), [("te", "tensorboard"), ("ls --order eval", "eval_acc")]
)
def test_the_shell_completes_commands_and_columns(sweep, typed, offer):
    asking = {
        "_TFRUNS_COMPLETE": "complete_bash",
        "COMP_WORDS": f"tfruns {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert tfruns(env=os.environ | asking).stdout == f"{offer}\n"


@pytest.mark.parametrize(
    ("words", "name"), [(["-u", "train.py"], "train.py"), (["-m", "train", "x.py"], "train")]
)
def test_a_command_is_known_by_its_script_or_module(words, name):
    script("")
    tfruns("train", sys.executable, *words)
    assert latest_run()["script"] == name


def test_repeated_options_add_up():
    first, second = make_run({"a": 1, "b": 1}), make_run({"a": 0, "b": 2})
    words = "--order a --order b --columns a --columns b --format csv"
    assert tfruns("ls", *words.split()).stdout.split() == [
        "id,flag_a,flag_b",
        f"{first.name},1,1",
        f"{second.name},0,2",
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["clean", "status != 'complete'"], "Did you mean 'completed'?"),
        (["clean", "tags != 'best'"], "Write 'best' in tags"),
        (["ls", "acc > 0"], "Did you mean 'eval_acc'?"),
        (["view", "--to", "train.py"], "End it in .html"),
        (["train", "--python", "python3", "go.sh"], "go.sh is not Python"),
        (["tune", "--grid", "n=1", "--seed", "3"], "seed picks a sample"),
    ],
)
def test_a_slip_is_refused_and_changes_nothing(words, message):
    run_dir = make_run({"seed": 1}, {"loss": [1]}, {"acc": 1})
    script("mine"), script("", "go.sh")
    result = tfruns(*words)
    assert result.returncode > 0
    assert message in result.stderr
    assert (latest_run().id, Path("train.py").read_text()) == (run_dir.name, "mine")
