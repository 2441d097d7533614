"""The flags of an installed trainer, and of a program that reads `key=value` words by hand."""

import sys
from pathlib import Path

import pytest

from tests.support import script
from tfruns_py import TfrunsWarning, train

RELAUNCHING = """
    import argparse, os, sys, launcher
    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("command")
        file = os.path.join(os.path.dirname(__file__), f"{parser.parse_known_args()[0].command}.py")
        launcher.launch(launcher.parser().parse_args([file, *sys.argv[2:]]))
"""
LAUNCHER = """
    import argparse, subprocess, sys
    def parser():
        parser = argparse.ArgumentParser()
        parser.add_argument("--processes", default=1)
        parser.add_argument("words", nargs=argparse.REMAINDER)
        return parser
    def launch(args):
        subprocess.check_call([sys.executable, "-m", "helper", "--port=1"])
        subprocess.check_call([sys.executable, *args.words])
    def main():
        launch(parser().parse_args())
"""
PARSING = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1), parser.add_argument("--seed", default=0)
    print(parser.parse_args().lr)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a module outside the project, and gives the console script that calls its `main`."""
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", str(site))

    def install(module, source):
        script(source, site / f"{module.replace('.', '/')}.py")
        text = f"#!{sys.executable}\nimport sys\nfrom {module} import main\nsys.exit(main())"
        file = Path(script(text, tmp_path / "bin" / module.partition(".")[0]))
        file.chmod(0o755)
        return str(file)

    return install


def test_an_installed_trainer_has_flags_but_not_its_launcher_or_a_helper(install):
    install("tuner.__init__", ""), install("tuner.sft", PARSING)
    install(
        "helper",
        "import argparse as a; p = a.ArgumentParser(); p.add_argument('--port'); p.parse_args()",
    )
    launcher, tuner = install("launcher", LAUNCHER), install("tuner.cli", RELAUNCHING)
    run = train([tuner, "sft", "--lr", "0.5"])
    assert (run.output, run.flags) == ("0.5\n", {"command": "sft", "lr": 0.5, "seed": 0})
    run = train([tuner, "sft"], run.flags | {"lr": 2})
    assert (run.output, run.flags) == ("2.0\n", {"command": "sft", "lr": 2, "seed": 0})
    install(
        "launcher",
        LAUNCHER.replace("*args.words", '"-m", *args.words').replace(
            '"--processes", default=1', '"-m", action="store_true"'
        ),
    )
    assert train([launcher, "-m", "tuner.sft", "--lr=3"]).flags == {"lr": 3, "seed": 0}


def test_key_value_words_are_flags_that_can_be_set_and_passed_back():
    source = """
        import sys
        LR, EPOCHS = 0.1, 3
        given = dict(word.split("=", 1) for word in sys.argv[1:])
        print(float(given.get("lr", LR)), given.get("net"), given.get("amp") == "true", EPOCHS)
    """
    run = train(script(source), {"net": "big"}, args=["lr=1e-3", "net=small", "amp=true"])
    assert run.output == "0.001 big True 3\n"
    assert run.flags == {"LR": 0.001, "EPOCHS": 3, "net": "big", "amp": True}
    again = train("train.py", run.flags)
    assert (again.output, again.flags) == (run.output, run.flags)
    assert "Unknown flag 'nett'" in train("train.py", {"nett": 1}, check=False).output


def test_so_are_those_of_an_installed_program_or_a_module(install):
    source = "import sys\ndef main(): print(dict(word.split('=') for word in sys.argv[2:]))"
    script(f"{source}\nmain()", "fit.py")
    for command in ([install("detect", source)], [sys.executable, "-m", "fit"]):
        run = train([*command, "train", "lr=0.1", "net=small"], {"lr": 2})
        assert run.output == "{'lr': '2', 'net': 'small'}\n"
        assert run.flags == {"lr": 2, "net": "small"}


def test_an_argument_that_only_looks_like_one_is_no_flag():
    with pytest.warns(TfrunsWarning, match="never read the flags 'year'"):
        run = train(script("import sys; print(sys.argv[1])"), {"year": 1}, args=["year=2020/a.csv"])
    assert (run.output, run.flags) == ("year=2020/a.csv\n", {})
