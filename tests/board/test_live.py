import shutil
import subprocess
from pathlib import Path

import pytest

from tests.boards import curve, label, shown
from tests.support import TFRUNS, board_data, make_run, script, wait_for, write_events
from tfruns_py import QueryError, flags, log_metrics, ls_runs, start_run, tensorboard
from tfruns_py.columns import eval_acc


def scored(acc, **flags):
    return make_run(flags, {"loss": [1 - acc]}, {"acc": acc})


def test_runs_come_and_go_within_ten_seconds_and_keep_their_names():
    first, second = scored(0.5, lr=1, depth=2), scored(0.75, lr=2, depth=2)
    with tensorboard(order=eval_acc, limit=2) as live, tensorboard(ls_runs()) as fixed:
        before = sorted([label(first, "lr=1"), label(second, "lr=2")])
        assert shown(live) == before
        third = scored(0.875, lr=2, depth=3)
        after = sorted([label(second, "lr=2"), label(third, "depth=3")])
        wait_for(lambda: shown(live) == after, seconds=10)
        assert curve(live, label(third, "depth=3")) == [0.125]
        assert shown(fixed) == before
        shutil.rmtree(third)
        wait_for(lambda: shown(live) == before, seconds=10)
        assert curve(live, label(first, "lr=1")) == [0.5]


def test_a_board_waits_for_a_store_and_for_a_column(capsys):
    with tensorboard(eval_acc > 0.5) as early:
        assert not Path("tfruns").exists()
        make_run(curves={"loss": [1]})
        with tensorboard("eval_acc > 0.5") as later:
            assert "No column 'eval_acc'" in capsys.readouterr().err
            good = scored(0.75)
            wait_for(lambda: shown(early) == shown(later) == [label(good)], seconds=10)


def test_a_query_that_can_never_work_is_an_error():
    scored(0.5)
    with pytest.raises(QueryError, match="not a date"):
        tensorboard("start > 'yesterday'")


def test_a_run_that_starts_is_named_once_its_flags_are_known_and_its_curve_grows():
    old = scored(0.5, lr=1, depth=2)
    with tensorboard(latest_n=5) as board, start_run() as run:
        wait_for(lambda: board_data(board.url, "plugin/runs/state")["runs"] == 2)
        assert shown(board) == [label(old)]
        flags(lr=3, depth=2)
        for count in (1, 2):
            log_metrics(loss=1)
            wait_for(lambda n=count: curve(board, label(run, "lr=3")) == [1] * n, seconds=10)


def test_of_twenty_flags_the_legend_has_the_two_that_differ():
    same = {f"flag{n}": n for n in range(18)}
    made = {
        make_run({**same, "lr": lr, "model": model}, {"loss": [1]}): f"lr={lr} model={model}"
        for lr in (0.1, 1e-7)
        for model in ("org/a", "<b>")
    }
    died_early = make_run(curves={"loss": [1]}, status="failed")
    with tensorboard(ls_runs()) as board:
        assert shown(board) == sorted([label(died_early), *map(label, made, made.values())])


def test_folder_names_stay_out_of_the_legend_unless_they_tell_curves_apart():
    folders = {
        "torch": ["runs/Dec25_10-00-00_host"],
        "keras": ["", "fit/20261225-100000/train", "fit/20261225-100000/validation"],
        "gan": ["20261225-100000/generator", "20261225-100000/critic"],
    }
    runs = {name: make_run() for name in folders}
    for name, run in runs.items():
        for folder in folders[name]:
            write_events(run / "logs" / folder, [("loss", 0, 1)])
    torch, keras, gan = map(label, runs.values())
    with tensorboard(list(runs.values())) as board:
        expected = {torch, keras, f"{keras}/train", f"{keras}/validation"}
        wait_for(lambda: set(shown(board)) == expected | {f"{gan}/generator", f"{gan}/critic"})


def test_train_opens_the_board_before_the_first_step(spawn):
    source = """
        import os, time
        from tfruns_py import log_metrics
        print("first step", flush=True)
        log_metrics(loss=0.5)
        while not os.path.exists("seen"):
            time.sleep(0.05)
    """
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = spawn(*TFRUNS, "train", "--tensorboard", script(source), **output)
    before = "".join(iter(process.stdout.readline, "first step\n"))
    url = before.partition("TensorBoard is at ")[2].split()[0]
    wait_for(lambda: board_data(url, "plugin/scalars/tags"))
    Path("seen").touch()
    assert process.wait() == 0
