import pytest

from tests.boards import curve, hparams_rows, shown
from tests.support import board_data, make_run, wait_for, write_events
from tfruns_py import BoardError, ColumnError, ls_runs, tensorboard


def test_a_mean_for_each_configuration_with_its_spread_and_count(capsys):
    make_run({"lr": 1, "seed": 0}, {"loss": [4, 2, 1]}, {"acc": 0.5})
    make_run({"lr": 1, "seed": 1}, {"loss": [6, 6]}, {"acc": 1.0})
    make_run({"lr": 1, "seed": 2}, {"loss": [99]}, status="failed")
    make_run({"lr": 2, "seed": 0}, {"loss": [3]})
    with tensorboard(average_over="seed") as board:
        said = capsys.readouterr().err
        assert "2 means of 3 runs" in said
        assert "Left out 1 failed run" in said
        assert "over the runs that reach that step" in said
        assert shown(board) == ["mean lr=1", "mean lr=2"]
        assert curve(board, "mean lr=1") == [5, 4, 1]
        assert curve(board, "mean lr=1", "~count/loss") == [2, 2, 1]
        assert curve(board, "mean lr=1", "~sd/loss") == pytest.approx([2**0.5, 8**0.5, 0])
        assert hparams_rows(board)["mean lr=1"][1] == {"eval_acc": 0.75, "loss": 3.5, "count": 2}
        [chart] = board_data(board.url, "plugin/custom_scalars/layout")["category"][0]["chart"]
        upper = chart["margin"]["series"][0]["upper"]
        assert curve(board, "mean lr=1", upper) == pytest.approx([5 + 2**0.5, 4 + 8**0.5, 1])

        make_run({"lr": 2, "seed": 1}, {"loss": [5]})
        wait_for(lambda: curve(board, "mean lr=2") == [4], seconds=10)


def test_by_names_the_configuration_and_unlike_steps_are_interpolated(capsys):
    for seed, points in enumerate([[(0, 0), (10, 10)], [(0, 2), (5, 1), (10, 0)]]):
        run = make_run({"lr": 1, "seed": seed, "out": f"out/{seed}"}, sizes=None)
        write_events(run / "logs", [("loss", step, value) for step, value in points])
    with tensorboard(ls_runs(), average_over="seed") as board:
        assert len(shown(board)) == 2
        assert "No two runs have the same 'flag_out'" in capsys.readouterr().err
    with tensorboard(ls_runs(), average_over="seed", by="lr") as board:
        assert curve(board, "mean") == [1, 3, 5]


def test_what_cannot_be_averaged_is_named():
    make_run({"seed": 0})
    with pytest.raises(ColumnError, match="Did you mean 'flag_seed'"):
        tensorboard(ls_runs(), average_over="sead")
    with pytest.raises(BoardError, match="logs is not a run"):
        tensorboard("logs/", average_over="seed")
