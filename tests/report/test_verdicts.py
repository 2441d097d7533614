"""Only a completed run is best, and NaN is worst, wherever a best or a verdict is marked."""

import math
import re
from pathlib import Path

import pytest

from tests.support import make_run, tfruns
from tfruns_py import compare_runs, export_runs, ls_runs, run_info
from tfruns_py.tables import make_comparison


@pytest.fixture
def runs():
    """The third is the best. The second stopped early at a lower loss, and the last ties."""
    ends = [(0.5, "completed"), (0.1, "failed"), (0.3, "completed"), (math.nan, "completed")]
    return [
        make_run({"n": n}, {"loss": [1, loss]}, status=status)
        for n, (loss, status) in enumerate([*ends, (0.3, "interrupted")])
    ]


def test_a_comparison_and_its_charts(runs):
    def verdicts(*places):
        found = make_comparison([run_info(runs[place]) for place in places])
        return [value.verdict + "*" * value.is_best for value in found.results.differing["loss"]]

    assert verdicts(0, 1, 2, 3, 4) == ["", "", "better*", "worse", ""]
    assert verdicts(3, 0, 1) == ["", "better*", ""]
    assert verdicts(1, 0) == ["", ""]
    best, page = runs[2].name[-4:], compare_runs(runs, to="a.html").html
    assert re.findall(r"(\w+) <b>[\d.]+ ★", page) == [best]
    assert re.search(r">nan</span>\s*<small[^>]*> worse", page)


def test_an_export_even_of_columns_without_the_status(runs):
    export_runs(ls_runs(), "whole.md", mark_best=True)
    export_runs(ls_runs(columns="loss"), "some.md", mark_best=True)
    tfruns("export", "typed.md", "--columns", "loss", "--mark-best")
    for file in ("whole.md", "some.md", "typed.md"):
        [line] = [line for line in Path(file).read_text().splitlines() if "**" in line]
        assert runs[2].name in line
