import sys

import pandas as pd
import pexpect

from tests.support import ROOT, board_data, wait_for
from tfruns_py import history, ls_runs


def test_the_demo_shows_exactly_the_good_runs_and_their_curves():
    demo = [str(ROOT / "examples" / "demo.py")]
    with pexpect.spawn(sys.executable, demo, encoding="utf-8", timeout=240) as session:
        session.expect(r"Still serving (\S+)\. Press Ctrl-C")
        url, table = session.match[1], ls_runs()
        good = list(table[table.eval_acc > 0.98].id)
        assert 0 < len(good) < len(table)
        assert all(run_id in session.before for run_id in table.id)
        assert sorted(pd.read_csv("runs.csv").id) == sorted(table.id)

        wait_for(lambda: len(board_data(url, "plugin/scalars/tags")) == len(good))
        shown = board_data(url, "runs")
        assert len(shown) == len(good)
        for run_id in good:
            [label] = [label for label in shown if run_id[-4:] in label]
            points = board_data(url, "plugin/scalars/scalars", run=label, tag="val_acc")
            logged = history(run_id, "val_acc").value
            assert [round(value, 5) for _, _, value in points] == list(logged.round(5))
        session.sendintr()
        session.expect(pexpect.EOF)
    assert session.exitstatus == 0
