"""The examples in the manual run, and print what it shows."""

import shlex
import shutil

import pytest
import typer

from tests.manual import PAGES, TUTORIAL, blocks, copy_example, follow, make_tutorial_runs
from tfruns_py.cli.app import make_app

#: The integration tests have the servers and the LaTeX that these pages need.
ELSEWHERE = [f"docs/guides/{name}.md" for name in ("slurm", "team", "paper")]
GENERATED = ["docs/reference/api.md", "docs/reference/cli.md"]
FROM_R = "docs/guides/from-r.md"
WITH_EXAMPLES = [
    page
    for page in PAGES
    if blocks(page, "console", "python", "pycon") and page not in (*ELSEWHERE, *GENERATED, FROM_R)
]


def enter_tutorial_project(base, monkeypatch):
    """The tutorial's runs are made once. Each test gets a copy, at the path that they recorded."""
    project, saved = base / "spirals", base / "spirals-saved"
    shutil.rmtree(project, ignore_errors=True)
    project.mkdir()
    monkeypatch.chdir(project)
    if saved.exists():
        shutil.copytree(saved, project, dirs_exist_ok=True)
    else:
        copy_example()
        make_tutorial_runs()
        shutil.copytree(project, saved)


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_in_the_manual_print_what_it_shows(page, tmp_path_factory, monkeypatch):
    if page != TUTORIAL and "[the tutorial's runs]" in PAGES[page]:
        enter_tutorial_project(tmp_path_factory.getbasetemp(), monkeypatch)
    else:
        copy_example()
    follow(page)


def test_the_example_for_r_users_in_the_manual_lists_their_runs(r_runs):
    follow(FROM_R)


def test_the_commands_that_are_shown_without_output_can_be_parsed():
    commands = typer.main.get_command(make_app()).commands
    lines = [
        line.partition("tfruns ")[2].partition(" > ")[0]
        for page in PAGES
        for code in blocks(page, "sh")
        for line in code.splitlines()
        if "tfruns " in line.partition("#")[0]
    ]
    assert len(lines) > 20
    for name, *words in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, words)
