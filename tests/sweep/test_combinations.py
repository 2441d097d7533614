from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from tests.support import make_run, script, tfruns
from tfruns_py import FlagError, ls_runs, tune
from tfruns_py.sweep.combinations import Space

CHOSEN = [{"lr": 0.001, "opt": "adam"}, {"lr": 1.5, "opt": "sgd"}]


def planned(flags, **options):
    table = tune(script(""), flags, dry_run=True, **options)
    return table.rename(columns=lambda name: name.removeprefix("flag_")).to_dict("records")


def test_a_grid_varies_its_last_flag_fastest_and_a_dry_run_makes_no_store():
    grid = {"layers": [[64, 32], [8]], "data": {"seed": np.arange(2)}, "opt": "adam"}
    assert planned(grid) == [
        {"layers": layers, "data.seed": seed, "opt": "adam"}
        for layers in ([64, 32], [8])
        for seed in (0, 1)
    ]
    assert not Path("tfruns").exists()


def test_a_table_is_its_rows_and_not_their_product():
    assert planned(CHOSEN) == planned(pd.DataFrame(CHOSEN)) == CHOSEN
    for flags in CHOSEN[::-1]:
        make_run(flags, evaluation={"acc": 1})
    assert planned(ls_runs()) == CHOSEN


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yml", "- {lr: 1e-3, opt: adam}\n- {lr: 1.5, opt: sgd}"),
        ("a.json", '[{"lr": 1e-3, "opt": "adam"}, {"lr": 1.5, "opt": "sgd"}]'),
        ("a.csv", "lr,opt\n1e-3,adam\n1.5,sgd"),
        ("A.CSV", "\ufeffMy sweep, take two!\r\n\r\nlr;opt;\r\n0,001;adam;\r\n;;\r\n1,5;sgd;\r\n"),
        ("a.csv", 'Sweep,,\n,lr,opt\n0, 0.001 ,adam\n1,1.5, "sgd"\n'),
        ("a.tsv", "# by hand\nlr\topt\n0.001\tadam\n1.5\tsgd"),
    ],
)
def test_files(name, text):
    Path(name).write_text(text, "utf-8")
    assert planned(name) == CHOSEN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr,opt\n0,001,adam", "line 2 has 'adam' under no name"),
        ("lr,opt\n0.1", "line 2 has fewer cells"),
        ("lr;size\n0,1;1.024", "line 2 has '1.024' under 'size'. Write a number with no thou"),
        ('lr,steps\n0.1,500\n0.2,"2,000"', "line 3 has '2,000' under 'steps'"),
        ("lr;steps\n0,1;2,000", "line 2 has '2,000' under 'steps'"),
        *((f"n\n5\n{n}", f"line 3 has .{n}.") for n in ("2 000", "1.000.000", "2'000.5")),
        ('n\n"1,00,000"', "line 2 has '1,00,000' under 'n'"),
        ("opt,lr,wait\n,,s\nsgd,0.1,30\nsgd,0.2,60", "line 2 has 's' under 'wait'.*units"),
        ("opt;lr\n(name);[1/step]\nsgd;0,1", r"line 2 has '\[1/step\]' under 'lr'"),
        ("opt,lr\nsgd,1\nadam,2\nTotal,3", "line 4 begins with 'Total'"),
        ("lr\nlr", "no line for a run"),
        ("lr,lr\n1,2", "'lr' heads two columns"),
        ("0.1,2\n0.2,3", "line 1 should be the flags' names"),
        ("lr,opt", "a line for each run"),
    ],
)
def test_an_unclear_table_is_refused(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(FlagError, match=message):
        planned("a.csv")


def test_a_spreadsheets_error_and_a_list_are_left_for_the_flag_to_judge():
    Path("a.csv").write_text("lr;layers\n0,1;64,32\n#N/A;8")
    assert planned("a.csv") == [{"lr": 0.1, "layers": "64,32"}, {"lr": "#N/A", "layers": 8}]


def test_what_only_looks_like_units_or_thousands_is_a_run():
    Path("a.csv").write_text("ข้าว\nNone\n5", "utf-8")
    Path("b.csv").write_text("size;opt;layers\nauto;sgd;64,128\n8;sgd;64,32")
    Path("c.csv").write_text("lr\tmomentum\n0,5\t1\n1,125\t1")
    assert len(planned("a.csv")) == 2
    assert planned("b.csv")[0] == {"size": "auto", "opt": "sgd", "layers": "64,128"}
    assert planned("c.csv")[1]["lr"] == 1.125


def test_a_huge_grid_is_refused_or_sampled_without_being_built():
    grid = {name: range(10**6) for name in "abcde"}
    with pytest.raises(FlagError, match="a sweep may have 10,000"):
        planned(grid)
    assert planned(grid, sample=3) == planned(grid, sample=3) != planned(grid, sample=3, seed=1)


@pytest.mark.parametrize(
    ("sample", "count"), [(0.07, 7), (0.001, 1), (1.0, 100), (1, 1), (500, 100)]
)
def test_a_float_is_a_fraction_and_an_int_a_count(sample, count):
    assert len(planned({"a": range(100)}, sample=sample)) == count


@pytest.mark.parametrize("options", [{"sample": 0}, {"sample": 1.5}, {"flags": {"a": []}}])
def test_a_sweep_of_nothing_is_an_error(options):
    with pytest.raises(FlagError):
        planned(**{"flags": {"a": [1]}, **options})


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(1, 50), st.integers())
def test_a_sample_is_part_of_the_grid_with_no_repeats(sizes, count, seed):
    grid = {f"f{n}": range(size) for n, size in enumerate(sizes)}
    whole, sample = Space([grid]).choose(None, None, None), Space([grid]).choose(count, None, seed)
    assert [row for row in whole if row in sample] == sample
    assert len(sample) == min(count, len(whole))


def test_the_command_line_splits_values_outside_brackets_and_quotes():
    words = ["--grid", "layers=[64,32],[8]", "--grid", "text='a,b',c", "--flag", "lr=1e-3"]
    result = tfruns("tune", *words, "--dry-run", "--format", "csv", script(""))
    assert result.stdout.splitlines() == [
        "flag_layers,flag_text,flag_lr",
        '"[64,32]","a,b",0.001',
        '"[64,32]",c,0.001',
        '[8],"a,b",0.001',
        "[8],c,0.001",
    ]
