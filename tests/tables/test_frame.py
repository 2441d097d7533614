import pickle
import re

import pandas as pd
from IPython.core.formatters import DisplayFormatter

from tests.support import make_run
from tfruns_py import ls_runs


def shown(frame):
    page = DisplayFormatter().format(frame)[0]["text/html"]
    return re.findall("<th>(.+?)</th>", page.partition("</thead>")[0]), page


def test_a_notebook_shows_the_telling_columns_of_a_whole_plain_frame():
    for lr, model in [(1e-7, "<b>"), (1.00000001e-7, "a")]:
        same = {f"same{n}": n for n in range(40)}
        make_run({**same, "lr": lr, "model": model}, {"loss": [lr], "eval_acc": [1]})
    table = ls_runs()
    headings, page = shown(table)
    assert headings == ["id", "status", "flag_lr", "flag_model", "eval_acc", "metric_loss"]
    assert all(text in page for text in ("&lt;b&gt;", ">1e-07<", ">1.00000001e-07<"))
    assert (type(table), table.flag_same39.tolist()) == (pd.DataFrame, [39, 39])
    assert b"_repr_html_" not in pickle.dumps(table)

    table["twice"] = 2 * table.eval_acc
    assert shown(table)[0][:3] == ["id", "status", "twice"]
    assert shown(table[["host", "flag_same0"]])[0] == ["host", "flag_same0"]
    assert shown(ls_runs(columns="same0"))[0] == ["id", "flag_same0"]
    assert "id" in shown(ls_runs("lr > 1"))[0]


def test_many_flags_leave_room_for_the_results():
    for seed in range(2):
        make_run({f"f{n}": seed for n in range(99)}, evaluation={"acc": seed})
    headings, _ = shown(ls_runs())
    assert (len(headings), headings[-1]) == (30, "eval_acc")
