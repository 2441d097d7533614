"""The manual's links lead somewhere, and it matches the public interface."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import typer

import tfruns_py
from tests.manual import PAGES
from tests.support import DATA, ROOT
from tfruns_py.cli.app import make_app
from tfruns_py.common.secrets import KEY_ENDINGS, SECRET_ENDINGS
from tfruns_py.rundir import FIXED_COLUMNS
from tfruns_py.rundir.record import STATUSES
from tools import reference

COMMANDS = typer.main.get_command(make_app()).commands
DOCUMENTED = (DATA / "documented.txt").read_text().splitlines()
FENCED = r"(?ms)^```.*?^```"


def code_in(text):
    """The words in the snippets and inline code of some Markdown."""
    prose, fenced = re.sub(FENCED, "", text), re.findall(FENCED, text)
    inline = [code for lines in prose.split("\n\n") for code in re.findall("`([^`]+)`", lines)]
    return set(re.findall(r"--[\w-]+|\w+", " ".join(fenced + inline)))


def section(page, title):
    return re.search(rf"(?ms)^## {title}\n(.*?)(?=^## |\Z)", PAGES[f"docs/reference/{page}"])[1]


def anchors(text):
    titles = re.findall(r"(?m)^#+ (.*)", re.sub(FENCED, "", text))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_a_pages_links_lead_to_files_and_headings_and_the_readme_lists_it(page):
    path = ROOT / page
    for file, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not heading or heading in anchors(target.read_text()), f"{file}#{heading}"
    assert page == "README.md" or f"]({page})" in PAGES["README.md"]


@pytest.mark.parametrize("file", reference.PAGES)
def test_a_generated_page_is_up_to_date(file):
    assert PAGES[f"docs/reference/{file}"] == reference.PAGES[file](), "Run `make docs`."


@pytest.mark.parametrize("name", tfruns_py.__all__)
def test_a_public_name_is_in_the_reference_and_a_function_names_its_arguments(name):
    assert re.search(rf"(?m)^(###|-) `{name}`", PAGES["docs/reference/api.md"])
    if inspect.isfunction(thing := getattr(tfruns_py, name)):
        text, _, example = inspect.getdoc(thing).partition("Example:")
        assert f"{name}(" in example
        ast.parse(inspect.cleandoc(example))
        entries = re.findall(r"(?m)^    ([\w,\s]+):", text)
        named = code_in(text) | set(re.findall(r"\w+", " ".join(entries)))
        assert set(inspect.signature(thing).parameters) - named == set()


def test_the_docs_list_every_name_that_marks_a_secret():
    listed = code_in(section("secrets.md", "What counts as a secret"))
    assert {*SECRET_ENDINGS, *KEY_ENDINGS} - listed == set()


def test_the_docs_list_exactly_the_fixed_columns_and_the_statuses():
    def first_cells(text):
        return " ".join(re.findall(r"(?m)^\| (`[^|<]*)\|", text))

    assert code_in(first_cells(section("queries.md", "The runs table"))) == set(FIXED_COLUMNS)
    assert code_in(first_cells(section("runs.md", "Statuses"))) == set(STATUSES)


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
