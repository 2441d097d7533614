import json
from pathlib import Path
from urllib.parse import urlencode

from tests.boards import fetch, label, post, shown, status
from tests.support import board_data, make_run, wait_for
from tfruns_py import tensorboard


def test_the_table_is_paged_exported_and_shown_and_no_run_is_written_to():
    made = [make_run({"n": n}, {"loss": [n]}) for n in range(130)]
    files = {file: file.stat().st_mtime_ns for file in Path("tfruns").glob("2*/**/*")}
    with tensorboard() as board:
        page = board_data(board.url, "plugin/runs/table", where="n >= 5", order="n asc", first=100)
        assert (page["total"], page["columns"][1]["name"]) == (125, "flag_n")
        assert [row[1] for row in page["rows"]] == [str(n) for n in range(105, 130)]
        assert page["onBoard"] == [False] * 24 + [True]

        _, body = fetch(f"{board.url}data/plugin/runs/export?format=.json&where=n%3C120")
        assert len(json.loads(body)) == 120

        state = post(board, "runs/show?" + urlencode({"order": "loss asc", "limit": 2}))
        assert (state["runs"], state["isLive"], state["order"]) == (2, True, "loss asc")
        wait_for(lambda: shown(board) == sorted(label(made[n], f"n={n}") for n in (0, 1)), 10)
    assert {file: file.stat().st_mtime_ns for file in Path("tfruns").glob("2*/**/*")} == files


def test_a_bad_request_is_explained_and_leaves_the_board_as_it_is():
    run = make_run(curves={"loss": [1]})
    with tensorboard() as board:
        for query, message in [
            ({"where": "los > 1"}, "Did you mean 'metric_loss'?"),
            ({"where": "loss = 1"}, "Write == to compare."),
            ({"limit": "-1"}, "must be a whole number"),
        ]:
            assert message in post(board, f"runs/show?{urlencode(query)}")["error"]
        assert status(f"{board.url}data/plugin/runs/show?limit=0", data=b"a=form") == 400
        assert status(f"{board.url}data/plugin/runs/export?format=/../x.csv") == 400
        assert shown(board) == [label(run)]
