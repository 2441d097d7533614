import json
import math

import pandas as pd
import pytest

from tests.support import DATA, ids, script
from tfruns_py import history, latest_run, ls_runs, run_info, train

OURS = {
    "ls_runs()": ([], {}),
    "ls_runs(latest_n = 3)": ([], {"latest_n": 3}),
    "ls_runs(latest_n = 100)": ([], {"latest_n": 100}),
    "ls_runs(completed == TRUE)": (["completed == TRUE"], {}),
    "ls_runs(eval_acc > 0.9)": (["eval_acc > 0.9"], {}),
    "ls_runs(!is.na(eval_acc) & eval_acc > 0.9)": (["eval_acc is not None & eval_acc > 0.9"], {}),
    "ls_runs(order = eval_acc)": ([], {"order": "eval_acc"}),
    "ls_runs(order = eval_loss, decreasing = FALSE)": (
        [],
        {"order": "eval_loss", "decreasing": False},
    ),
    "ls_runs(flag_init == 'zeros', latest_n = 3)": (["flag_init == 'zeros'"], {"latest_n": 3}),
    "ls_runs(order = eval_acc, latest_n = 4)": ([], {"order": "eval_acc", "latest_n": 4}),
    "ls_runs(flag_learning_rate >= 0.2 & flag_evaluate, order = metric_val_loss, decreasing = FALSE)": (  # noqa: E501
        ["flag_learning_rate >= 0.2 & flag_evaluate"],
        {"order": "metric_val_loss", "decreasing": False},
    ),
    "ls_runs(order = c(flag_init, flag_learning_rate))": (
        [],
        {"order": "flag_init, flag_learning_rate"},
    ),
}
QUERIES = json.loads((DATA / "r_tfruns" / "queries.json").read_text())["queries"]


@pytest.mark.parametrize("query", QUERIES, ids=lambda query: query["expr"])
def test_queries_give_rs_answers(r_runs, query):
    where, options = OURS[query["expr"]]
    assert ids(ls_runs(*where, **options)) == [name for name in query["run_dirs"] if name]


def test_the_table_has_rs_values(r_runs):
    theirs = pd.read_csv(DATA / "r_tfruns" / "ls_runs.csv")
    ours = ls_runs()
    same = [c for c in theirs if c.startswith(("eval_", "metric_", "flag_"))]
    same += ["script", "completed", "error_message"]
    properties = ["samples", "batch_size", "epochs", "epochs_completed", "model", "learning_rate"]
    for name, column in [*zip(same, same, strict=True), *((p, f"prop_{p}") for p in properties)]:
        assert ours[column].dropna().to_dict() == theirs[name].dropna().to_dict(), name
    assert [time.timestamp() for time in ours.start] == pytest.approx(list(theirs.start), abs=1e-6)


def test_a_failed_run_has_its_error_and_a_finished_one_its_output(r_runs):
    failed = run_info("status == 'failed'")
    assert failed["error_message"] == "unknown init: xavier"
    assert failed.traceback.startswith('stop("unknown init: "')
    assert latest_run().output.startswith("Epoch 1/20")


def test_padding_and_text_for_nan_are_understood(r_runs):
    meta = r_runs / "2026-12-25T16-26-44Z" / "tfruns.d"
    (meta / "metrics.json").write_text('{"loss": [0.5, 0.25, null, null], "acc": [1, "NaN"]}')
    (meta / "evaluation.json").write_text('{"loss": "NaN", "acc": "NA"}')
    run = latest_run()
    assert (run["metric_loss"], run["epochs_completed"]) == (0.25, 2)
    assert all(map(math.isnan, [run["metric_acc"], run["eval_loss"], run["eval_acc"]]))
    assert history(run, "loss")[["step", "value"]].values.tolist() == [[0, 0.5], [1, 0.25]]


def test_a_run_that_r_is_still_writing_is_followed(r_runs):
    end = r_runs / "2026-12-25T16-26-44Z" / "tfruns.d" / "properties" / "end"
    text = end.read_text()
    end.unlink()
    assert latest_run().status == "unknown"
    end.write_text(text)
    assert latest_run().status == "completed"


def test_new_runs_join_rs_and_leave_its_files_alone(r_runs, project):
    before = {file: file.read_bytes() for file in r_runs.rglob("*") if file.is_file()}
    assert train(script("pass")).run_dir.parent == r_runs
    assert len(ls_runs()) == 8
    assert {file: file.read_bytes() for file in before} == before
    assert not (project / "tfruns").exists()
