import json
import subprocess
from types import SimpleNamespace

import pytest

from tests.boards import fetch, post, status
from tests.support import TFRUNS, make_run
from tfruns_py import ls_runs, run_info, start_run, tensorboard


def test_an_action_changes_only_the_runs_that_it_names_and_only_from_our_own_page():
    first, second = make_run(tags=["old"]), make_run()
    with tensorboard() as board, start_run() as live:

        def act(action, *runs, **rest):
            return post(board, "runs/act", {"action": action, "runs": runs, **rest})

        act("tag", first.name, add=["a, b"], remove=["old"], where="completed")
        assert (run_info(first).tags, run_info(second).tags) == (["a, b"], [])
        done = act("archive", first.name, live.id)
        assert done["message"] == "Archived 1 run. Left 1 run alone: live or gone."
        assert act("restore", *done["ids"])["ids"] == [first.name]

        assert act("archive", where="completed")["error"] == "Name some runs."
        assert "None of these" in act("archive", str(second), f"../tfruns/{second.name}")["error"]
        assert "No action 'purge'" in act("purge", second.name)["error"]
        assert "must be a text" in act("note", second.name, note={"a": 1})["error"]

        url = f"{board.url}data/plugin/runs/act"
        body = json.dumps({"action": "archive", "runs": second.name}).encode()
        assert status(f"{url}?action=archive&runs={second.name}") == 400
        assert status(url, {"Content-Type": "text/plain"}, body) == 400
        other_site = {"Content-Type": "application/json", "Sec-Fetch-Site": "same-site"}
        assert status(url, other_site, body) == 403
    assert len(ls_runs()) == 3


@pytest.mark.parametrize(
    ("words", "is_allowed"),
    [("serve", False), ("serve --actions", True), ("tensorboard --no-token", False)],
)
def test_a_board_for_others_only_reads_unless_it_is_told(words, is_allowed, spawn):
    run = make_run()
    server = spawn(*TFRUNS, *words.split(), "--port", 0, stderr=subprocess.PIPE, text=True)
    said = "".join(iter(server.stderr.readline, "tfruns: Press Ctrl-C to stop.\n"))
    board = SimpleNamespace(url=said.split()[-1])
    answer = post(board, "runs/act", {"action": "note", "runs": run.name, "note": "seen"})
    assert ("pass --actions" not in answer.get("error", "")) == is_allowed
    assert (run_info(run)["note"] == "seen") == is_allowed
    assert json.loads(fetch(f"{board.url}data/plugin/runs/state")[1])["hasActions"] == is_allowed
