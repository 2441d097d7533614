"""The docs' snippets run, their links lead somewhere, and they match the public interface."""

import ast
import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import tfruns_py
from tests.support import DATA, ROOT, TFRUNS, make_run, python, script, tfruns, wait_for
from tfruns_py.cli.app import make_app
from tfruns_py.common.secrets import KEY_ENDINGS, SECRET_ENDINGS
from tfruns_py.rundir import FIXED_COLUMNS
from tfruns_py.rundir.record import STATUSES

PAGES = {
    page.name: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
USER_PAGES = [text for name, text in PAGES.items() if name != "architecture.md"]
COMMANDS = typer.main.get_command(make_app()).commands
DOCUMENTED = (DATA / "documented.txt").read_text().splitlines()
FENCED = r"(?ms)^```.*?^```"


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


# The integration tests run the page about a paper, and compile its LaTeX.
@pytest.mark.parametrize("page", [p for p in PAGES if snippets(p, "console") and p != "paper.md"])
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


def code_in(text):
    """The words in the snippets and inline code of some Markdown."""
    prose, fenced = re.sub(FENCED, "", text), re.findall(FENCED, text)
    inline = [code for lines in prose.split("\n\n") for code in re.findall("`([^`]+)`", lines)]
    return set(re.findall(r"--[\w-]+|\w+", " ".join(fenced + inline)))


def section(page, title):
    return re.search(rf"(?ms)^## {title}\n(.*?)(?=^## |\Z)", PAGES[page])[1]


def anchors(text):
    titles = re.findall(r"(?m)^#+ (.*)", re.sub(FENCED, "", text))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_to_files_and_headings_and_the_readme_lists_it(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for file, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = folder / (file or page)
        assert target.exists(), file
        assert not heading or heading in anchors(target.read_text()), f"{file}#{heading}"
    assert page == "README.md" or f"](docs/{page})" in PAGES["README.md"]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_options_are_in_its_row_or_in_a_section_that_applies_to_it(name):
    page = "command-line.md"
    [row] = re.findall(rf"(?m)^\| `tfruns {name}\b.*", PAGES[page])
    documented = code_in(row) | {"--runs-dir", "--format"}
    if name in ("train", "tune", "evaluate"):
        documented |= code_in(section(page, "Options of train, tune and evaluate"))
    if re.match(r"[^|]*\|[^|]*RUN", row):
        documented |= code_in(section(page, "Selecting runs"))
    options = {word for part in COMMANDS[name].params for word in part.opts if word[:2] == "--"}
    assert options - documented == set()


@pytest.mark.parametrize("name", tfruns_py.__all__)
def test_a_public_name_is_documented_on_the_same_pages_as_its_parameters(name):
    pages = [code for code in map(code_in, USER_PAGES) if name in code]
    assert pages
    if inspect.isfunction(thing := getattr(tfruns_py, name)):
        assert f"{name}(" in thing.__doc__.partition("Example:")[2]
        parameters = inspect.signature(thing).parameters.values()
        by_name = {part.name for part in parameters if part.kind is part.KEYWORD_ONLY}
        assert by_name.difference({"runs_dir"}, *pages) == set()


def test_the_docs_list_every_name_that_marks_a_secret():
    assert {*SECRET_ENDINGS, *KEY_ENDINGS} - code_in(section("recording.md", "Secrets")) == set()


def test_the_docs_list_exactly_the_fixed_columns_and_the_statuses():
    def first_cells(text):
        return " ".join(re.findall(r"(?m)^\| (`[^|<]*)\|", text))

    assert code_in(first_cells(section("queries.md", "The runs table"))) == set(FIXED_COLUMNS)
    assert code_in(first_cells(section("recording.md", "Statuses"))) == set(STATUSES)


def test_every_documented_name_and_parameter_is_still_there():
    public = {name: getattr(tfruns_py, name) for name in tfruns_py.__all__}
    public["Column"] = type(tfruns_py.col("any"))
    for line in (line for line in DOCUMENTED if not line.startswith("tfruns ")):
        name, member, by_place, by_name = re.fullmatch(
            r"(\w+)\.?(\w*)(?:\((.*)\))?(.*)", line
        ).groups()
        thing = public[name]
        assert not member or member in {*dir(thing), *inspect.get_annotations(thing)}, line
        if by_place is not None:
            signature = inspect.signature(getattr(thing, member) if member else thing)
            leading = ["self"] * bool(member) + re.findall(r"\w+", by_place)
            assert list(signature.parameters)[: len(leading)] == leading, line
            signature.bind(*leading, **dict.fromkeys(by_name.split()))


def test_every_documented_command_and_option_is_still_there():
    for _, name, *options in (line.split() for line in DOCUMENTED if line.startswith("tfruns ")):
        parts = COMMANDS[name].params
        offered = {word for part in parts for word in (*part.opts, *part.secondary_opts)}
        assert set(options) - offered == set(), name


def test_type_checkers_see_the_names_that_load_lazily():
    tree = ast.parse(Path(tfruns_py.__file__).read_text())
    assert sorted(n.asname for n in ast.walk(tree) if getattr(n, "asname", "")) == tfruns_py.__all__
