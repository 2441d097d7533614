import math

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams import summary_v2 as hp
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from tests.boards import curve, hparams_rows, post, shown
from tests.support import make_run
from tfruns_py import history, ls_runs, tensorboard


def log_own_hparams(folder):
    writer = EventFileWriter(str(folder))
    config = hp.hparams_config_pb([hp.HParam("own")], [hp.Metric("hp_metric")])
    for summary in (config, hp.hparams_pb({"own": 1})):
        writer.add_event(Event(wall_time=1, summary=summary))
    writer.close()


def test_every_run_and_column_is_there_though_one_run_logged_its_own():
    make_run({"height": 1, "dropout": 0.1, "bn": True}, {"loss": [2, 1]}, {"acc": 0.5})
    make_run({"weight": 2, "dropout": None, "bn": False}, {"loss": [math.nan]}, status="failed")
    log_own_hparams(make_run({"dropout": "auto", "sizes": [1, 2]}) / "logs")
    make_run({"height": 1, "dropout": 0.1, "bn": True}, evaluation={"acc": 0.75})
    with tensorboard(ls_runs()) as board:
        experiment, rows = post(board, "hparams/experiment"), hparams_rows(board)
        assert {column["name"] for column in experiment["hparamInfos"]} == {
            "height",
            "weight",
            "dropout",
            "bn",
            "sizes",
        }
        assert [column["name"]["tag"] for column in experiment["metricInfos"]] == [
            "eval_acc",
            "loss",
        ]
        assert sorted(rows.values(), key=lambda row: sorted(map(str, row[1].items()))) == [
            ({"dropout": "auto", "sizes": "[1, 2]"}, {}),
            ({"height": 1, "dropout": "0.1", "bn": True}, {"eval_acc": 0.5, "loss": 1}),
            ({"height": 1, "dropout": "0.1", "bn": True}, {"eval_acc": 0.75}),
            ({"weight": 2, "dropout": "None", "bn": False}, {"loss": "NaN"}),
        ]
        name = next(name for name, (_, metrics) in rows.items() if len(metrics) == 2)
        chart = post(
            board, "hparams/metric_evals", {"sessionName": name, "metricName": {"tag": "loss"}}
        )
        assert [value for _, _, value in chart] == [2, 1]


def test_a_log_folder_keeps_its_own(project):
    log_own_hparams(project / "logs")
    with tensorboard("logs") as board:
        assert [flags for flags, _ in hparams_rows(board).values()] == [{"own": 1}]


def test_rs_runs_get_curves_from_their_history(r_runs):
    best = ls_runs("metric_loss is not None", order="eval_acc", limit=1)
    with tensorboard(best) as board:
        [name] = shown(board)
        assert curve(board, name) == list(history(best, "metric_loss").value)
        assert hparams_rows(board)[name][1]["eval_acc"] == best.eval_acc[0]
