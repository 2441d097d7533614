"""A flag is the value that training used, whatever the script did to it after parsing."""

import sys
import textwrap
from pathlib import Path

import pytest

from tests.support import script, tfruns
from tfruns_py import FlagError, latest_run, ls_runs, rerun, train, tune
from tfruns_py.common import RunPaths
from tfruns_py.rundir import read_journal

PARSED = """
import argparse, copy, json, os, types, yaml
from tfruns_py import log_metrics
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--model", default="small")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
config = yaml.safe_load(open("a.yaml"))
"""
SETATTR = "for key, value in config.items():\n    setattr(args, key, value)"


def parsed_then(code):
    script("lr: 0.3", "a.yaml")
    return script(PARSED + textwrap.dedent(code))


@pytest.mark.parametrize(
    ("code", "used"),
    [
        (SETATTR, 0.3),
        ("vars(args).update(config)", 0.3),
        ("args.__dict__ = {**vars(args), **config}", 0.3),
        ("args = argparse.Namespace(**{**vars(args), **config})", 0.3),
        ("args = types.SimpleNamespace(**{**vars(args), 'lr': 1 / 2})", 0.5),
        ("merged = {**vars(args), **config}", 0.3),
        ("parser.set_defaults(**config); args = parser.parse_args()", 0.3),
        ("args.lr *= 4", 0.04),
        ("def scale(a):\n    a.lr = a.lr * 2\nscale(args)", 0.02),
        ("import numpy; args.lr = numpy.float64(0.5)", 0.5),
        ("args.lr = 0.2; log_metrics(loss=1); args.lr /= 10", 0.2),
        ("args.lr = 0.2; raise SystemExit", 0.2),
        ("teacher = copy.copy(args); teacher.lr = 0.5", 0.01),
        ("vars(args).pop('lr')", 0.01),
    ],
)
def test_a_parsed_flag_is_read_again_at_the_first_point_or_at_exit(code, used):
    run = train(parsed_then(code))
    assert (run.flags["lr"], run.output) == (used, "")


def test_a_notice_names_both_values_if_the_flag_was_asked_for():
    said = "Flag 'lr' was set to 0.1, but training uses 0.3."
    why = "The script overwrites it from its code, its config file or its arguments."
    assert train(parsed_then(SETATTR), {"lr": 0.1}).output == f"tfruns: {said} {why}\n"
    assert train("train.py", args=["--lr", "1e-1"]).output == f"tfruns: {said}\n"


@pytest.mark.parametrize(
    "code",
    [
        SETATTR,
        "args.lr = 0.5",
        "args.lr = len(args.model) / 10",
        "setattr(args, 'l' + 'r', 1 / 2)",
        "args.lr = 0.5\nlog_metrics(loss=1)\nargs.lr /= 10",
    ],
)
def test_a_sweep_stops_at_its_first_run_if_the_script_overwrites_its_flag(code):
    said = r"'lr' was set to 0\.1, but training uses 0\.[35]\..*sweep was stopped"
    with pytest.raises(FlagError, match=said):
        tune(parsed_then(code), {"lr": [0.1, 0.2, 0.4]}, workers=2)
    [used] = ls_runs().flag_lr
    # However little of that run's journal the sweep had seen, no other could have started.
    paths = RunPaths(Path(ls_runs().run_dir[0]))
    lines = paths.journal().read_bytes().splitlines(keepends=True)
    for count in range(len(lines) + 1):
        paths.journal().write_bytes(b"".join(lines[:count]))
        journal = read_journal(paths, live=True)
        assert journal.overwritten or not journal.is_settled
    assert used in (0.3, 0.5)


@pytest.mark.parametrize(
    "code",
    ["args.lr *= 4", "base = args.lr\nargs.lr = base * 4", "args.lr = (lambda a: a.lr * 4)(args)"],
)
def test_a_flag_that_is_scaled_can_be_swept_resumed_and_rerun(code):
    table = tune(parsed_then(code), {"lr": [0.1, 0.2]})
    assert list(table.flag_lr) == [0.4, 0.8]
    assert tune("train.py", {"lr": [0.1, 0.2]}, resume=True).empty
    assert rerun(table.id[0]).flags["lr"] == 0.4


def test_a_constant_that_is_scaled_to_its_own_default_can_be_swept():
    assert list(tune(script("lr = 0.4\nlr *= 4"), {"lr": [0.1, 0.2]}).flag_lr) == [0.4, 0.8]


def test_an_object_in_a_flags_place_leaves_no_column_unless_it_was_made_from_the_flag():
    assert train(parsed_then("args.model = type(args.model, (), {})()")).flags["model"] == "small"
    assert "model" not in train(parsed_then("args.model = object()")).flags


def test_a_run_that_is_killed_early_has_no_column_for_a_flag_that_it_may_have_changed():
    run = train(parsed_then("args.lr = 0.5\nos.kill(os.getpid(), 9)"), check=False)
    assert ("lr" in run.flags, run.flags["model"]) == (False, "small")
    run = train(parsed_then(f"{SETATTR}\nlog_metrics(a=1)\nos.kill(os.getpid(), 9)"), check=False)
    assert run.flags["lr"] == 0.3


def test_each_rank_changes_only_its_own_flags():
    parsed_then("if os.environ['RANK'] == '1':\n    args.lr = 0.5")
    both = f"RANK=1 {sys.executable} train.py; RANK=0 {sys.executable} train.py"
    assert train(["sh", "-c", both]).flags["lr"] == 0.01


OTHER_PARSERS = {
    "click": """
        import click
        @click.command()
        @click.option("--lr", default=0.1)
        def main(lr):
            lr *= 4
        main()
    """,
    "typer": """
        import typer, tfruns_py
        def main(lr: float = 0.1):
            lr = lr * 4
            tfruns_py.log_metrics(loss=lr)
            lr = 0
        typer.run(main)
    """,
    "absl": """
        from absl import app, flags
        flags.DEFINE_float("lr", 0.1, "")
        def main(_):
            flags.FLAGS.lr *= 4
        app.run(main)
    """,
    "tyro": """
        import dataclasses, tyro
        @dataclasses.dataclass
        class Settings:
            lr: float = 0.1
        args = tyro.cli(Settings)
        args.lr *= 4
    """,
    "tyro with a function": """
        import tyro
        def main(lr: float = 0.1):
            lr *= 4
        tyro.cli(main)
    """,
    "none": "lr = 0.1\nlr *= 4",
}


@pytest.mark.parametrize("parser", OTHER_PARSERS)
def test_every_parsers_flags_are_read_again(parser):
    run = train(script(OTHER_PARSERS[parser]), {"lr": 0.2})
    assert run.flags == {"lr": 0.8}
    assert "was set to 0.2, but training uses 0.8." in run.output


def test_reading_a_functions_variables_keeps_none_of_them_alive():
    code = """
        import weakref
        def fit():
            batch = {1}
            gone = weakref.ref(batch)
            log_metrics(loss=1)
            del batch
            print(gone())
        fit()
    """
    assert train(parsed_then(code)).output == "None\n"


def test_code_that_is_run_by_exec_sets_the_constants_and_is_saved():
    configurator = """
        import ast, sys
        for word in sys.argv[1:]:
            if "=" in word:
                globals()[word[2:].split("=")[0]] = ast.literal_eval(word.split("=")[1])
            else:
                exec(open(word).read())
    """
    script(configurator, "configurator.py"), script("depth = 6\r\n", "config/small.txt")
    settings = "lr = 6e-4\ndepth = 12\namp = True"
    script(f"{settings}\nexec(open('configurator.py').read())\nopen('a.txt').read()")
    script("data", "a.txt")
    for words in (["config/small.txt", "--lr=0.05"], ["--lr=0.05", "config/small.txt"]):
        assert "Flag" not in tfruns("train", "train.py", *words, "--amp=False").stderr
        run = latest_run()
        assert run.flags == {"lr": 0.05, "depth": 6, "amp": False}
        assert list(run.provenance.source) == ["config/small.txt", "configurator.py", "train.py"]


def test_a_star_import_wins_only_over_the_constants_before_it():
    script("LR = 0.5\nSIZE = 9", "settings.py")
    script("LR = 0.1\nfrom settings import *\nSIZE = 1\nprint(LR, SIZE)")
    run = train("train.py", {"SIZE": 2})
    assert (run.flags, run.output) == ({"LR": 0.5, "SIZE": 2}, "0.5 2\n")
    with pytest.raises(FlagError, match=r"was set to 0\.2, but training uses 0\.5"):
        tune("train.py", {"LR": [0.2, 0.3]})


def test_a_constant_that_is_adjusted_is_a_flag_and_a_result_is_not():
    source = """
        DEBUG, EPOCHS = True, 10
        if DEBUG:
            EPOCHS = 1
        accuracy = 0
        accuracy = len("abc") / 4
    """
    assert train(script(source)).flags == {"DEBUG": True, "EPOCHS": 1}


@pytest.mark.parametrize(
    ("before", "source"),
    [
        ([], "breakpoint()\nLR = 0.1; print('got', LR)"),
        (["-m", "pdb"], "LR = 0.1\nprint('got', LR)"),
    ],
)
def test_an_override_holds_under_a_debugger(before, source):
    words = [sys.executable, *before, script(source)]
    result = tfruns("train", "--flag", "LR=0.5", *words, input="next\ncontinue\nquit\n")
    assert ("(Pdb)" in result.stdout, "got 0.5" in result.stdout) == (True, True)
    assert latest_run().flags == {"LR": 0.5}


ENUM = """
import enum
class Precision(enum.Enum):
    FULL = "fp32"
    HALF = "bf16"
"""
PASSED_BACK = {
    "tyro": """
        import tyro
        def main(kind: Precision = Precision.FULL, more: tuple[Precision, ...] = (Precision.HALF,)):
            print(kind, more)
        tyro.cli(main)
    """,
    "click": """
        import click
        @click.command()
        @click.option("--kind", type=click.Choice(Precision))
        def main(kind): print(kind)
        main()
    """,
    "absl": """
        from absl import app, flags
        kind = flags.DEFINE_enum_class("kind", Precision.FULL, Precision, "")
        app.run(lambda _: print(kind.value))
    """,
    "argparse": """
        import argparse, json
        parser = argparse.ArgumentParser()
        parser.add_argument("--kind", type=Precision.__getitem__, default=Precision.FULL)
        parser.add_argument("--sizes", type=lambda text: [int(n) for n in text.split("x")])
        parser.add_argument("--extra", type=json.loads)
        parser.add_argument("--api-key", default="hush")
        parser.set_defaults(act=print)
        print(parser.parse_args())
    """,
}


@pytest.mark.parametrize("parser", PASSED_BACK)
def test_a_runs_flags_can_be_passed_back(parser):
    more = ["--sizes", "2x3", "--extra", '{"a": {"b": 1}, "c": 2}'] if parser == "argparse" else []
    first = train(script(ENUM + textwrap.dedent(PASSED_BACK[parser])), args=["--kind=HALF", *more])
    again = train("train.py", first.flags)
    assert "HALF" in first.output
    assert (again.flags, again.output) == (first.flags, first.output)


def test_our_option_after_the_script_gets_a_hint():
    result = tfruns("train", parsed_then(""), "--name", "a")
    assert "unrecognized arguments: --name a" in result.stderr
    assert "Our own options go before the script: tfruns train --name ..." in result.stderr
    assert "Our own" not in tfruns("train", "train.py", "--seed", "x").stderr
