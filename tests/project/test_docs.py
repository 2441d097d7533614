"""The docs' snippets run, their links lead somewhere, and nothing public is left out of them."""

import ast
import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import tfruns_py
from tests.support import ROOT, TFRUNS, make_run, python, script, tfruns, wait_for
from tfruns_py.cli.app import app
from tfruns_py.common.secrets import KEY_ENDINGS, SECRET_ENDINGS

PAGES = {
    page.name: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


@pytest.fixture
def started_project():
    """The README's script, and a few runs of the kind that the docs speak of."""
    script(next(code for code in snippets("README.md", "python") if code.startswith("# train.py")))
    shutil.copytree(ROOT / "examples", "examples")
    for seed, lr in enumerate([0.01, 0.01, 0.001]):
        curves = {"loss": [1, 0.1], "val_loss": [1, lr], "Loss/train": [0.05]}
        curves["test_acc"] = [0.5, 1 - lr]
        flags = {"model": "cnn", "lr": lr, "seed": seed}
        make_run(flags, curves, {"acc": 0.98 + lr}, tags=["baseline"])


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page, "python")])
def test_a_pages_python_runs_from_top_to_bottom(page, started_project):
    result = python(
        "-W", "error::UserWarning", script("".join(snippets(page, "python")), "page.py")
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page, "console")])
def test_a_pages_commands_run(page, started_project, spawn):
    lines = re.findall(r"^\$ tfruns (.*)", "".join(snippets(page, "console")), re.MULTILINE)
    assert lines
    for words in (shlex.split(line, comments=True) for line in lines):
        if words[0] == "tensorboard":
            with open("said", "w") as said:
                board = spawn(*TFRUNS, *words, stderr=said)
            wait_for(lambda b=board: b.poll() is not None or "Ctrl-C" in Path("said").read_text())
            assert board.poll() is None, Path("said").read_text()
        else:
            result = tfruns(*words)
            assert result.returncode == 0, result.stderr


def test_links_lead_to_files_and_the_readme_lists_every_page():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        for target in re.findall(r"\]\(([^)#]+)", text):
            assert (folder / target).exists(), f"{name}: {target}"
        assert name == "README.md" or f"docs/{name}" in PAGES["README.md"]


def test_every_command_and_option_is_documented():
    page = PAGES["command-line.md"]
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`tfruns {name}" in page
        for option in (word for p in command.params for word in p.opts if word.startswith("--")):
            assert re.search(rf"`{option}[` ]", page), f"{name} {option}"


@pytest.mark.parametrize("name", tfruns_py.__all__)
def test_every_public_name_is_documented(name):
    everything, thing = "".join(PAGES.values()), getattr(tfruns_py, name)
    assert re.search(rf"\b{name}\b", everything)
    if inspect.isfunction(thing):
        assert "Example:" in thing.__doc__
        for parameter in inspect.signature(thing).parameters.values():
            if parameter.kind is parameter.KEYWORD_ONLY:
                assert re.search(rf"[`( ]{parameter.name}[`=,)]", everything), parameter.name


def test_every_secret_name_is_documented():
    assert [
        name for name in (*SECRET_ENDINGS, *KEY_ENDINGS) if f"`{name}`" not in PAGES["recording.md"]
    ] == []


def test_type_checkers_see_the_names_that_load_lazily():
    tree = ast.parse(Path(tfruns_py.__file__).read_text())
    assert sorted(n.asname for n in ast.walk(tree) if getattr(n, "asname", "")) == tfruns_py.__all__
