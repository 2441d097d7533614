import csv
import json
import math
import os
import re
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import markdown_it
import openpyxl
import pandas as pd
import pytest

from tests.support import make_run
from tfruns_py import ExportError, export_runs, ls_runs

AWKWARD = ["=1+1", "@x", "-a", "<b>x</b> & | *y* `z` [a](b) \\ _u_", 'é,"\t\n\x1b[1m', "#N/A"]


@pytest.fixture
def table():
    make_run(
        {"lr": 1e-7, "n": 2**53 + 1, "on": True, "mix": "auto"}, {"loss": [math.inf]}, tags=["a"]
    )
    make_run({"lr": -(0.1 + 0.2), "mix": 0.1}, {"loss": [math.nan]})
    return ls_runs()


@pytest.fixture
def awkward():
    return pd.DataFrame({"=text": AWKWARD})


class Cells(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(page[page.index("<tbody>") :])

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts += [text] if text.strip() else []


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("deep/a.TSV", "\t")])
def test_delimited_text_keeps_every_digit(table, name, separator):
    read = pd.read_csv(
        export_runs(table, name),
        sep=separator,
        dtype={"flag_n": "Int64"},
    )
    assert list(read) == list(table)
    for column in ("id", "flag_lr", "flag_n", "metric_loss", "completed"):
        assert read[column].equals(table[column]), column
    assert list(pd.to_datetime(read.start)) == list(table.start)
    assert list(read.tags.map(json.loads)) == [[], ["a"]]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_is_strict_and_keeps_types(table, name):
    text = export_runs(table, name).read_text()
    text = text if name == "a.json" else f"[{','.join(text.splitlines())}]"
    new, old = json.loads(text, parse_constant=pytest.fail)
    names = ["flag_lr", "flag_n", "flag_on", "flag_mix", "metric_loss", "tags"]
    assert [old[name] for name in names] == [1e-7, 2**53 + 1, True, "auto", "Infinity", ["a"]]
    assert [new[name] for name in names] == [-(0.1 + 0.2), None, None, 0.1, None, []]


def test_parquet_keeps_dtypes_and_spells_a_mixed_column_as_json(table):
    read = pd.read_parquet(export_runs(table, "a.parquet"))
    special = ["flag_mix", "tags"]
    pd.testing.assert_frame_equal(read.drop(columns=special), table.drop(columns=special))
    assert list(read.flag_mix.map(json.loads)) == [0.1, "auto"]
    assert list(read.tags.map(list)) == [[], ["a"]]


def test_xlsx_keeps_types_and_every_digit(table):
    head, new, old = openpyxl.load_workbook(export_runs(table, "a.xlsx")).active.values
    new, old = dict(zip(head, new, strict=True)), dict(zip(head, old, strict=True))
    assert (new["flag_lr"], old["flag_on"], old["flag_n"]) == (-(0.1 + 0.2), True, str(2**53 + 1))
    assert new["start"] == table.start[0].tz_localize(None)


def test_text_is_never_a_formula(awkward):
    cells = [cell for [cell] in openpyxl.load_workbook(export_runs(awkward, "a.xlsx")).active]
    assert {cell.data_type for cell in cells} == {"s"}
    assert [cell.value for cell in cells[:5]] == ["=text", *AWKWARD[:4]]
    with export_runs(awkward, "a.csv").open(newline="", encoding="utf-8") as file:
        assert [text for [text] in csv.reader(file)] == [
            "'=text",
            "'=1+1",
            "'@x",
            "'-a",
            *AWKWARD[3:],
        ]


@pytest.mark.parametrize("name", ["a.html", "a.md"])
def test_text_is_never_markup(awkward, name):
    page = export_runs(awkward, name).read_text(encoding="utf-8")
    cells = Cells(markdown_it.MarkdownIt().enable("table").render(page) if name == "a.md" else page)
    assert cells.tags == {"tbody", "tr", "td"}
    assert cells.texts == [*AWKWARD[:4], 'é,"  \\x1b[1m', "#N/A"]


def test_latex_is_escaped():
    frame = pd.DataFrame({"a_b": [r"[\input{x} 5% & $#~^"], "lr": [1e-7]})
    assert export_runs(frame, "a.tex").read_text().splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"a\_b & lr \\",
        r"\midrule",
        r"{[}\textbackslash{}input\{x\} 5\% \& \$\#\textasciitilde{}\textasciicircum{} & 1e-07 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize("extension", "csv tsv json jsonl parquet xlsx md html tex".split())  # noqa: SIM905
def test_an_empty_table_is_written(extension):
    assert export_runs(ls_runs(), f"a.{extension}").is_file()


def test_any_selection_and_any_frame_can_be_exported(table):
    assert list(pd.read_csv(export_runs("lr > 0", "a.csv")).flag_lr) == [1e-7]
    counts = table.groupby("status")[["duration"]].agg(["count"])
    assert export_runs(counts, "b.csv").read_text() == "status,duration count\ncompleted,2\n"


def test_a_failed_export_names_the_cause_and_keeps_the_old_file(table, monkeypatch):
    Path("a.xlsx").write_text("old")
    with pytest.raises(ExportError, match="too long for an Excel cell"):
        export_runs(table.assign(note="x" * 40_000), "a.xlsx")
    with pytest.raises(ExportError, match=re.escape(".csv .tsv")):
        export_runs(table, "a.xls")
    with pytest.raises(ExportError, match="Cannot write"):
        export_runs(table, "a.xlsx/b.csv")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ExportError, match="pip install openpyxl"):
        export_runs(table, "a.xlsx")
    assert (Path("a.xlsx").read_text(), sorted(os.listdir())) == ("old", ["a.xlsx", "tfruns"])


@pytest.fixture
def in_tokyo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


def test_every_format_has_utc_and_says_so(in_tokyo):
    moment = pd.Timestamp("2026-01-31 23:30:00Z")
    make_run(start=moment.timestamp())
    table = ls_runs(columns="start").assign(
        zoned=moment.tz_convert("-05:00"), local=pd.Timestamp("2026-02-01 08:30:00")
    )
    for ending in ("csv", "tsv", "json", "jsonl", "md", "html", "tex"):
        text = export_runs(table, f"a.{ending}").read_text()
        assert len(re.findall(r"2026-01-31.23:30:00( UTC|\.0+\+00:00)", text)) == 3, ending
    assert list(pd.read_parquet(export_runs(table, "a.parquet")).iloc[0, 1:]) == [moment] * 3
    _, *cells = openpyxl.load_workbook(export_runs(table, "a.xlsx")).active[2]
    assert [(c.value, "UTC" in c.number_format) for c in cells] == [
        (moment.tz_localize(None), True)
    ] * 3
