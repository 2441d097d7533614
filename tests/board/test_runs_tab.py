import json
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.boards import fetch, label, post, shown, status
from tests.support import board_data, make_run
from tfruns_py import ls_runs, summarize_runs, tensorboard
from tfruns_py.common import RunPaths


def test_the_table_is_paged_and_exported_and_no_run_is_written_to():
    for n in range(130):
        make_run({"n": n}, {"loss": [n]})
    files = {file: file.stat().st_mtime_ns for file in Path("tfruns").glob("2*/**/*")}
    with tensorboard() as board:
        page = board_data(board.url, "plugin/runs/table", where="n >= 5", order="n asc", first=100)
        assert (page["total"], page["columns"][1]["name"]) == (125, "flag_n")
        assert [row[1] for row in page["rows"]] == [str(n) for n in range(105, 130)]
        assert page["onBoard"] == [False] * 24 + [True]

        _, body = fetch(f"{board.url}data/plugin/runs/export?format=.json&where=n%3C120")
        assert len(json.loads(body)) == 120
    assert {file: file.stat().st_mtime_ns for file in Path("tfruns").glob("2*/**/*")} == files


def test_a_bad_request_is_explained_and_leaves_the_board_as_it_is():
    run = make_run(curves={"loss": [1]})
    with tensorboard() as board:
        for query, message in [
            ({"where": "los > 1"}, "Did you mean 'metric_loss'?"),
            ({"where": "loss = 1"}, "Write == to compare."),
            ({"limit": "-1"}, "must be a whole number"),
        ]:
            assert message in post(board, f"runs/table?{urlencode(query)}")["error"]
        assert status(f"{board.url}data/plugin/runs/export?format=/../x.csv") == 400
        assert shown(board) == [label(run)]


def test_groups_points_and_the_best_agree_with_the_library():
    for n in range(12):
        flags = {"lr": [0.1, "0.1", [64]][n % 3], "seed": n // 3, "epochs": 2}
        curves = {"loss": [9, n], "val_loss": [n % 5, 3]}
        ending = "failed" if n == 11 else "completed"
        last = make_run(flags, curves, {"acc": n**2 / 200}, sweep=f"s{n % 2}", status=ending)
    child = make_run(properties={"parent": last.name}, status="failed")
    with tensorboard() as board:

        def ask(route, **parameters):
            return post(board, f"runs/{route}", parameters)

        overview = ask("overview", columns="early = at(loss, argmin(val_loss)), acc = argmax(loss)")
        assert overview["defaultColumns"][:4] == ["status", "eval_acc", "flag_lr", "flag_seed"]
        assert "flag_epochs" not in overview["defaultColumns"]
        assert overview["best"]["eval_acc"] == "0.5"  # the one with 0.605 failed

        page = ask("table", columns="lr, gap = val_loss - loss", where="gap > 0", order="gap")
        assert (page["chosen"], page["sorted"]) == (["flag_lr", "gap"], {"gap": True})
        assert [row[1:3] for row in page["rows"]] == [["0.1", "3"], ['"0.1"', "2"], ["[64]", "1"]]
        assert "at(" in page["functions"]

        means = summarize_runs(ls_runs()).sort_values("eval_acc_mean", ascending=False)
        seeds = ask("groups", average_over="seed", order="eval_acc")
        cells = [group["cells"]["eval_acc"] for group in seeds["groups"]]
        assert [float(c["text"]) for c in cells] == pytest.approx(list(means.eval_acc_mean), 1e-3)
        assert [c["aside"] for c in cells] == [f"± {sd:.2g}" for sd in means.eval_acc_std]
        assert [c["isBest"] for c in cells] == [True, False, False]
        assert seeds["notes"] == ["Left out 2 runs that did not complete."]

        sweeps = ask("groups", group="sweep", order="eval_acc")["groups"]
        assert [(g["label"], len(g["ids"])) for g in sweeps] == [
            ("s1", 6),
            ("s0", 6),
            ("(none)", 1),
        ]
        assert sweeps[0]["cells"]["metric_loss"] == {"text": "1", "aside": "best"}
        assert ask("groups", group="prop_parent")["groups"][0]["ids"] == [child.name, last.name]

        x, y = ask("points", axes=["lr", "loss * 2"], order="start asc")["axes"]
        assert (x["labels"], x["values"][:3]) == (["0.1", '"0.1"', "[64]"], [0, 1, 2])
        assert y["values"] == [*range(0, 24, 2), None]


def test_output_comes_in_pieces_with_no_character_cut_and_no_link_followed():
    run, linked = make_run(), make_run()
    file = RunPaths(run).output
    file.write_bytes(b"x" * 300_000 + "é".encode()[:1])
    RunPaths(linked).output.symlink_to(file)
    with tensorboard() as board:
        first = post(board, "runs/output", {"runs": run.name})
        assert (first["skipped"], set(first["text"]), first["next"]) == (100_001, {"x"}, 300_000)
        file.write_bytes(b"x" * 300_000 + "é\n".encode())
        assert post(board, "runs/output", {"runs": run.name, "first": 300_000})["text"] == "é\n"
        assert post(board, "runs/output", {"runs": linked.name})["text"] == ""
        assert "No run '../x'" in post(board, "runs/page", {"runs": "../x"})["error"]
