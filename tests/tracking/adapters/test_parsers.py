"""Flags in scripts that use argparse, click, Typer, absl or tyro."""

import ast
import json
import sys
from pathlib import Path

import pytest

from tests.support import script, tfruns
from tfruns_py import TfrunsWarning, latest_run, start_run, train

# One script in five spellings. Each prints what it really got.
SCRIPTS = {
    "argparse": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("-r", "--learning-rate", dest="lr", type=float, default=0.1)
        parser.add_argument("--batch-size", type=int, required=True)
        parser.add_argument("--augment", action=argparse.BooleanOptionalAction, default=True)
        parser.add_argument("--layers", type=int, nargs="+", default=[8])
        parser.add_argument("--api-key", default="hush")
        print(vars(parser.parse_args()))
    """,
    "click": """
        import click
        @click.command()
        @click.option("-r", "--learning-rate", "lr", default=0.1)
        @click.option("--batch-size", type=int, required=True)
        @click.option("--augment/--no-augment", default=True)
        @click.option("--layers", type=int, multiple=True, default=[8])
        @click.option("--api-key", default="hush")
        def main(layers, **rest):
            print({**rest, "layers": list(layers)})
        main()
    """,
    "typer": """
        from typing import Annotated
        import typer
        def main(
            batch_size: Annotated[int, typer.Option()],
            lr: Annotated[float, typer.Option("-r", "--learning-rate")] = 0.1,
            augment: bool = True, layers: list[int] = [8], api_key: str = "hush",
        ):
            print(locals())
        typer.run(main)
    """,
    "absl": """
        from absl import app, flags
        flags.DEFINE_float("lr", 0.1, "", short_name="learning_rate")
        flags.DEFINE_integer("batch-size", None, "", required=True)
        flags.DEFINE_bool("augment", True, "")
        flags.DEFINE_multi_integer("layers", [8], "")
        flags.DEFINE_string("api_key", "hush", "")
        names = ["lr", "batch-size", "augment", "layers", "api_key"]
        app.run(lambda _: print({n.replace("-", "_"): flags.FLAGS[n].value for n in names}))
    """,
    "tyro": """
        import dataclasses, typing, tyro
        @dataclasses.dataclass
        class Settings:
            batch_size: int
            lr: typing.Annotated[float, tyro.conf.arg(name="learning_rate")] = 0.1
            augment: bool = True
            layers: list[int] = dataclasses.field(default_factory=lambda: [8])
            api_key: str = "hush"
        print(vars(tyro.cli(Settings)))
    """,
}
DEFAULTS = {"lr": 0.1, "augment": True, "layers": [8], "api_key": "hush"}


def printed(capfd):
    """From the terminal, since the run's copy has the key masked."""
    return ast.literal_eval(capfd.readouterr().out)


def recorded(run):
    return {name.replace("-", "_"): value for name, value in run.flags.items()}


@pytest.mark.parametrize("library", SCRIPTS)
def test_every_value_used_is_recorded_with_the_defaults(library, capfd):
    run = train(script(SCRIPTS[library]), args=["--batch-size", 4])
    assert printed(capfd) == {**DEFAULTS, "batch_size": 4}
    assert recorded(run) == {**DEFAULTS, "batch_size": 4, "api_key": "***"}


@pytest.mark.parametrize("library", SCRIPTS)
def test_flags_are_set_by_name_and_win_over_the_command_line(library, capfd):
    given = {"learning_rate": 1e-7, "batch_size": 16, "augment": False, "layers": [1, 2]}
    run = train(script(SCRIPTS[library]), {**given, "api_key": "-k 1"}, args=["--layers", 9])
    expected = {"lr": 1e-7, "batch_size": 16, "augment": False, "layers": [1, 2]}
    assert printed(capfd) == {**expected, "api_key": "-k 1"}
    assert recorded(run) == {**expected, "api_key": "***"}


@pytest.mark.parametrize("library", SCRIPTS)
def test_typed_flags_take_the_options_type(library):
    typed = ["lr=1e-3", "batch-size=2", "augment=no", "layers=3,4", "api_key=007"]
    result = tfruns("train", *(f"--flag={flag}" for flag in typed), script(SCRIPTS[library]))
    expected = {"lr": 0.001, "batch_size": 2, "augment": False, "layers": [3, 4], "api_key": "007"}
    assert ast.literal_eval(result.stdout) == expected


@pytest.mark.parametrize("library", SCRIPTS)
def test_a_mistyped_or_unfit_flag_stops_the_script_and_is_named(library):
    run = train(script(SCRIPTS[library]), {"batch_size": 1, "augmnet": True}, check=False)
    assert "Unknown flag 'augmnet' given to the run. Did you mean 'augment'?" in run.output
    assert ("Traceback" in run.output, run.status) == (False, "failed")
    assert "augmnet" not in run.flags
    run = train("train.py", {"batch_size": 2.5}, check=False)
    assert (run.status, "batch" in run.output, "Traceback" in run.output) == ("failed", True, False)


ACTIONS = """
    import argparse, json, pathlib
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("--fast", action="store_true")
    parser.add_argument("--no-cuda", action="store_false", dest="cuda")
    parser.add_argument("--sgd", action="store_const", const="sgd", dest="opt", default="adam")
    parser.add_argument("--lion", action="store_const", const="lion", dest="opt")
    parser.add_argument("--size", type=int, nargs=2, default=[1, 1])
    parser.add_argument("--tag", action="append", default=[])
    parser.add_argument("-v", action="count", default=0)
    parser.add_argument("--sloppy", type=bool, default=True)
    parser.add_argument("--steps", type=lambda text: [int(n) for n in text.split(",")])
    parser.add_argument("--clip", type=float, default=1.0)
    parser.add_argument("--extra", type=json.loads)
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("fit").add_argument("--epochs", type=int, default=1)
    commands.add_parser("test").add_argument("--split", choices=["a", "b"], default="a")
    print(json.dumps(vars(parser.parse_args()), default=str))
"""


@pytest.mark.parametrize(
    ("given", "args", "expected"),
    [
        ({"fast": False, "cuda": True}, ["d", "--fast", "--no-cuda"], {}),
        ({"no_cuda": True, "lion": True}, ["d"], {"cuda": False, "opt": "lion"}),
        ({"no-cuda": False, "sgd": False}, ["d"], {"cuda": True, "opt": "adam"}),
        ({"opt": "sgd", "size": (3, 4), "tag": ["x"], "v": 2, "data": "e"}, [], {"size": [3, 4]}),
        ({"sloppy": False, "steps": [5, 6], "clip": None}, ["d"], {}),
        ({"extra": {"a": 1}}, ["d"], {"extra.a": 1}),
        ({"epochs": 7}, ["d", "fit"], {"command": "fit", "epochs": 7}),
        ({"command": "test", "split": "b"}, ["d"], {}),
    ],
)
def test_argparse_has_one_flag_for_each_destination(given, args, expected):
    run = train(script(ACTIONS), given, args=args)
    expected = {name: given[name] for name in given if name in run.flags} | expected
    assert {name: run.flags[name] for name in expected} == expected
    used = json.loads(run.output)
    assert {name.partition(".")[0] for name in run.flags} == set(used)
    assert all(used[name] == value for name, value in run.flags.items() if name in used)


@pytest.mark.parametrize("given", [{"opt": "x"}, {"size": [1]}, {"steps": "x"}, {"split": "c"}])
def test_argparse_refuses_what_the_command_line_would(given):
    run = train(script(ACTIONS), given, args=["d", "test"], check=False)
    assert run["error_message"].startswith(f"FlagError: Flag {next(iter(given))!r}")


def test_subcommands_of_click_and_tyro():
    source = """
        import click
        @click.group()
        @click.option("--seed", default=0)
        def main(seed): pass
        @main.command()
        @click.argument("data")
        @click.option("--clip", type=float, default=1.0)
        @click.option("--warm/--cold", default=True)
        def fit(**_): pass
        main()
    """
    run = train(script(source), {"seed": 1, "data": "d", "clip": None, "cold": True}, args=["fit"])
    assert run.flags == {"seed": 1, "data": "d", "clip": None, "warm": False}
    source = """
        import dataclasses, tyro
        @dataclasses.dataclass
        class Optimizer:
            lr: float = 0.1
            nesterov: bool = False
        def fit(optimizer: Optimizer, epochs: int = 1): print(optimizer, epochs)
        def test(split: str = "a"): pass
        tyro.extras.subcommand_cli_from_dict({"fit": fit, "test": test})
    """
    run = train(script(source), {"optimizer": {"nesterov": True}, "epochs": 2}, args=["fit"])
    assert run.flags == {"optimizer.lr": 0.1, "optimizer.nesterov": True, "epochs": 2}
    assert run.output == "Optimizer(lr=0.1, nesterov=True) 2\n"


def test_a_parser_in_the_project_counts_but_not_a_librarys_or_another_programs(
    tmp_path, monkeypatch
):
    parsing = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", default={0!r})
        parser.add_argument("--{0}", default=1)
        args = parser.parse_args([])
        print(args.lr)
    """
    script(parsing.format("library"), tmp_path / "elsewhere" / "library.py")
    script(parsing.format("other"), "prepare.py")
    script(parsing.format("own"), "options.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    source = """
        import subprocess, sys, library
        NO_FLAG = 1
        subprocess.check_call([sys.executable, "prepare.py"])
        import options
    """
    run = train(script(source), {"lr": "set"})
    assert run.output.split() == ["library", "other", "set"]
    assert run.flags == {"lr": "set", "own": 1}


def test_a_librarys_parser_class_counts_where_the_script_makes_it(tmp_path, monkeypatch):
    source = """
        import argparse
        class Parser(argparse.ArgumentParser):
            def __init__(self):
                super().__init__()
                self.add_argument("--lr", type=float, default=0.1)
            def read(self):
                return self.parse_known_args()[0]
    """
    script(source, tmp_path / "elsewhere" / "library.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    with pytest.warns(TfrunsWarning, match="never read the flags 'dropuot'"):
        run = train(script("import library; library.Parser().read()"), {"lr": 2, "dropuot": 1})
    assert (run.flags, run.provenance.unused_flags) == ({"lr": 2.0}, ["dropuot"])


def test_flags_yml_changes_such_a_script_only_when_a_profile_is_named():
    Path("flags.yml").write_text("default: {batch_size: 3}\nfast: {lr: 0.5}")
    assert train(script(SCRIPTS["argparse"]), args=["--batch-size=1"]).flags["batch_size"] == 1
    run = train("train.py", config="fast")
    assert (run.flags["batch_size"], run.flags["lr"]) == (3, 0.5)


def test_a_shell_scripts_python_takes_the_flags(capfd):
    script(f'"{sys.executable}" {script(SCRIPTS["click"])} --batch-size 2', "job.sh")
    run = train(["bash", "job.sh"], {"lr": 0.5})
    assert (printed(capfd)["lr"], run.flags["batch_size"]) == (0.5, 2)
    assert list(run.provenance.source) == ["job.sh", "train.py"]


def test_a_parser_in_a_start_run_block_is_recorded():
    script(
        "import argparse; p = argparse.ArgumentParser(); p.add_argument('--n', default=1)", "o.py"
    )
    with start_run({"n": 5, "other": 1}):
        scope = {}
        exec(compile(Path("o.py").read_text() + "; a = p.parse_args([])", "o.py", "exec"), scope)
    assert (scope["a"].n, latest_run().flags) == (5, {"n": 5, "other": 1})


def test_asking_a_parser_for_its_defaults_changes_no_flag():
    source = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--a", default=1, type=int), parser.add_argument("--b", default=1)
        print(parser.parse_args(), parser.parse_args([]))
    """
    run = train(script(source), {"b": 3}, args=["--a", "2"])
    assert run.output == "Namespace(a=2, b=3) Namespace(a=1, b=1)\n"
    assert run.flags == {"a": 2, "b": 3}
