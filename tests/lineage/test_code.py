"""What counts as a change of code."""

import pytest
from hypothesis import given, strategies as st

from tests.support import script
from tfruns_py import stale_runs, train
from tfruns_py.lineage.meaning import meaning_of

PARSER = (
    "import argparse; p = argparse.ArgumentParser(); p.add_argument('-r', '--lr', default={}); "
)
NAMED = "import sys, json, tomllib, yaml; {}(open(sys.argv[1], 'rb'))"


@pytest.mark.parametrize(
    ("ending", "one", "other"),
    [
        (
            ".py",
            "def f(x):\n    return x+1",
            '"Doc."\ndef f( x ):\n  """A."""\n  return (x + 1) # b',
        ),
        (".py", "x = 'a'\r\nclass A: pass", 'x = "a"\n\n\nclass A:\n    "Doc."'),
        (".yaml", "a: {b: [1, 2]}", "# c\na:\n  b:\n  - 1\n  - 2"),
        (".json", '{"a":1}', '{\n  "a": 1\n}\n'),
        (".toml", "a = {b = 1}", "[a] # c\nb = 1"),
        (".sh", "a\nb", "# c\na  \n\nb\n"),
    ],
)
def test_comments_and_layout_are_no_change(ending, one, other):
    assert meaning_of(ending, one.encode()) == meaning_of(ending, other.encode())


@pytest.mark.parametrize(
    ("ending", "one", "other"),
    [
        (".py", "x = 1", "x = 1.0"),
        (".py", "x = 'a'", "x = 'A'"),
        (".py", "if a:\n  b()\nc()", "if a:\n  b()\n  c()"),
        (".py", "x = {1, 2}", "x = {1, 3}"),
        (".py", "def broken(:", "def other(:"),
        (".yaml", "a: !new:Adam {b: 1}", "a: !new:SGD {b: 1}"),
        (".yaml", "a: &x [1]\nb: &y [2]\nc: *x", "a: &x [1]\nb: &y [2]\nc: *y"),
        (".json", "[1, 2]", "[2, 1]"),
    ],
)
def test_all_else_is(ending, one, other):
    assert (
        meaning_of(ending, one.encode()).without() != meaning_of(ending, other.encode()).without()
    )


@given(st.sampled_from([".py", ".yaml", ".json", ".toml", ".ini"]), st.text("a1:=-[]{}'\"\n &*!\0"))
def test_any_text_has_a_meaning(ending, text):
    assert meaning_of(ending, text.encode()).shape


@pytest.mark.parametrize(
    ("source", "name", "config", "is_a_flag"),
    [
        ("LR = {}\nprint(LR)", None, None, True),
        ("from tfruns_py import flags; flags(lr={})", None, None, True),
        (f"{PARSER}p.parse_args()", None, None, True),
        (NAMED.format("yaml.safe_load"), "c.yaml", "opt:\n  lr: {}", True),
        (NAMED.format("json.load"), "c.json", '{{"lr": {}}}', True),
        (NAMED.format("tomllib.load"), "c.toml", "lr = {}", True),
        (PARSER.format(0.1) + "p.parse_args(); dict(lr={})", None, None, False),
        (PARSER.format(9) + "p.parse_args(); WIDTH = {}", None, None, False),
        (PARSER.format(9) + "p.parse_args(); open('c.yaml').read()", "c.yaml", "lr: {}", False),
    ],
)
def test_the_value_of_a_recorded_flag_is_no_change(source, name, config, is_a_flag):
    runs = []
    for value in (0.1, 0.2):
        script(source.format(value)), config and script(config.format(value), name)
        runs.append(train("train.py", args=[name] if name and is_a_flag else []))
    assert (runs[0]["code_version"] == runs[1]["code_version"]) == is_a_flag
    assert list(stale_runs().id) == ([] if is_a_flag else [runs[0].id])
