import json
import math
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st

from tests.rundir.writers import Writer
from tests.support import DATA, make_run, write_events
from tfruns_py import TfrunsWarning, col, history, import_runs, ls_runs, run_info, start_run
from tfruns_py.rundir.curves.names import Origin, name_curves
from tfruns_py.rundir.curves.points import as_meant
from tfruns_py.rundir.curves.rewinding import read_event_file

KERAS = {
    ("train", "epoch_accuracy"): "accuracy",
    ("train", "epoch_learning_rate"): "learning_rate",
    ("train", "epoch_loss"): "loss",
    ("validation", "epoch_accuracy"): "val_accuracy",
    ("validation", "epoch_loss"): "val_loss",
}
PREFIXES = {
    "validation": "validation/",
    "train": "train/",
    "test": "test/",
    "acc_both_train": "acc_both_train/",
    "acc_both_val": "acc_both_val/",
    "acc/both/train": "train/",
    "acc/both/val": "val/",
}


def metrics_of(folders):
    run_dir = make_run()
    for folder, points in folders:
        write_events(run_dir / folder, points)
    return run_info(run_dir).metrics


@pytest.mark.parametrize("writer", sorted(path.name for path in (DATA / "events").iterdir()))
def test_each_writers_files_give_the_values_that_tensorboard_reads(writer):
    run_dir = make_run()
    shutil.copytree(DATA / "events" / writer, run_dir / "logs")
    expected = json.loads((run_dir / "logs" / "expected.json").read_text())
    last, steps = {}, {}
    for folder, content in expected["dirs"].items():
        for tag, curve in content["tags"].items():
            if curve["kind"] == "scalars" and curve["count"] and tag != "hp_metric":
                name = KERAS.get((folder, tag), PREFIXES.get(folder, "") + tag)
                last[name] = float(str(np.float32(curve["last_value"])))
                steps[name] = curve["steps"]
    [row] = ls_runs(columns="metric_*").to_dict("records")
    found = {name.removeprefix("metric_"): value for name, value in row.items() if name != "id"}
    assert found == pytest.approx(last, rel=0, abs=0, nan_ok=True)
    assert history(run_dir).groupby("name").step.apply(list).to_dict() == steps


def test_a_later_file_rewinds_the_last_value_and_the_best():
    run_dir = make_run()
    write_events(run_dir / "logs", [("loss", step, 200 - step) for step in range(151)])
    write_events(run_dir / "logs", [("loss", step, 500 - step) for step in range(100, 121)])
    run = run_info(run_dir)
    assert (run["loss"], run[col("loss").min()], run[col("loss").max()]) == (380, 101, 400)


@pytest.fixture(params=["tracked", "imported"])
def run_of_logs(request):
    """Makes a run of what the test has written in `logs`."""

    def make():
        if request.param == "imported":
            return run_info(import_runs("logs").id.item())
        return run_info(shutil.copytree("logs", make_run() / "logs").parent)

    return make


def test_two_writers_that_take_turns_make_one_curve_in_order(run_of_logs):
    writers = Writer("logs"), Writer("logs")
    for step in range(7):
        writers[step % 2].scalar("loss", 9 - step, step)
    run = run_of_logs()
    assert (run["loss"], list(history(run).step)) == (3, list(range(7)))


def test_turns_within_one_tick_of_the_clock_go_by_step(run_of_logs):
    writers = Writer("logs"), Writer("logs")
    for step in range(7):
        writers[step % 2].scalar("loss", 9 - step, step, time=2e9)
    run = run_of_logs()
    assert (run["loss"], list(history(run).step)) == (3, list(range(7)))


def test_a_later_file_comes_later_whatever_times_the_script_gives_its_points(run_of_logs):
    Writer("logs").scalar("loss", 2, 0, time=50)
    Writer("logs").scalar("loss", 1, 1, time=5)
    run = run_of_logs()
    assert (run["loss"], list(history(run).value)) == (1, [2, 1])


def test_lightnings_placeholder_is_no_point_and_rewinds_nothing(run_of_logs):
    fit = Writer("logs")
    fit.declare({"hp_metric": -1})
    for step, value in enumerate([0.5, 0.6, 0.7]):
        fit.scalar("hp_metric", value, step)
    Writer("logs").declare({"hp_metric": -1})
    run = run_of_logs()
    assert list(history(run).value) == [0.5, 0.6, 0.7]
    assert (run["hp_metric"], run[col("hp_metric").min()]) == (0.7, 0.5)


def test_a_declared_value_counts_only_if_it_is_no_blank_and_all_that_there_is(run_of_logs):
    fit = Writer("logs")
    fit.declare({"hp_metric": -1, "never": 0, "nor_this": math.inf, "loss": 999, "best": 0})
    fit.scalar("loss", 2, 0), fit.scalar("loss", 1, 1), fit.scalar("reward", -1, 0)
    Writer("logs").declare({"loss": 1.5, "best": 0.75})
    run = run_of_logs()
    assert run.metrics == {"loss": 1, "reward": -1, "best": 0.75}
    assert list(history(run, "loss, best").value) == [2, 1, 0.75]


@pytest.mark.parametrize(
    "keys",
    [
        ["train", "val/clean"],
        ["val", "val/clean", "test/clean", "a/b/c"],
        ["alone"],
        ["version_1", "version_2"],
        ["x/rank_0", "x/rank_1"],
        ["2026-01-01", "2026-01-02", "lr=0.1 (best)", "a", "a_"],
    ],
)
@pytest.mark.parametrize(
    ("folder", "tag", "name"),
    [
        ("Loss_all_{}", "Loss/all", "Loss_all_{}/Loss/all"),
        ("Loss/all (%)/{}", "Loss/all____", "{}/Loss/all____"),
    ],
    ids=["PyTorch", "tensorboardX"],
)
def test_the_whole_key_of_add_scalars_is_in_the_name(keys, folder, tag, name, run_of_logs):
    Writer("logs/20260301-140211")
    for value, key in enumerate(keys):
        Writer(Path("logs/20260301-140211", folder.format(key))).scalar(tag, value, 0)
    assert run_of_logs().metrics == {name.format(key): value for value, key in enumerate(keys)}


def test_a_folder_that_is_merely_named_like_its_tag_is_no_key():
    run_dir = make_run(curves={"acc": [1]})
    write_events(run_dir / "logs/loss_20260301-140211", [("loss", 0, 2)])
    assert run_info(run_dir).metrics == {"acc": 1, "loss": 2}


def test_a_resumed_curve_rewinds_only_its_own_folder():
    run_dir = make_run()
    write_events(run_dir / "logs/version_0", [("loss", 0, 1), ("loss", 1, 0)])
    write_events(run_dir / "logs/version_1", [("loss", 0, 5)], purge_step=0)
    assert list(history(run_dir, "loss").value) == [1, 0, 5]


@pytest.mark.parametrize(
    "folder",
    [
        "logs/20260301-140211",
        "logs/run_2026-03-01_14-02-11",
        "runs/Mar01_14-02-11_node7",
        "logs/1798216367.8585148",
        "lightning_logs/version_12",
        "outputs/2026-03-01/14-02-11",
    ],
)
def test_folders_that_change_from_run_to_run_never_enter_a_name(folder):
    found = metrics_of(
        [(f"{folder}/a", [("x", 0, 1), ("y", 0, 1)]), (f"{folder}/b", [("x", 0, 2)])]
    )
    assert found == {"a/x": 1, "b/x": 2, "y": 1}
    assert metrics_of([(f"train/{folder.split('/')[-1]}", [("x", 0, 1)])]).keys() <= {
        "train/x",
        "x",
    }


def test_curves_that_would_share_a_name_stay_apart():
    found = metrics_of(
        [
            ("logs", [("loss", 0, 1), ("val/acc", 0, 2)]),
            ("logs/train", [("epoch_loss", 0, 3)]),
            ("logs/val", [("acc", 0, 4)]),
            ("logs/a_20260301-140211", [("x", 0, 5)]),
            ("logs/b_20260301-140211", [("x", 0, 6)]),
        ]
    )
    assert found == {
        "loss": 1,
        "val/acc": 2,
        "train/epoch_loss": 3,
        "logs/val/acc": 4,
        "a/x": 5,
        "b/x": 6,
    }


@given(
    st.sets(
        st.builds(
            Origin,
            st.lists(st.sampled_from(["logs", "train", "validation", "a"]), max_size=3).map(tuple),
            st.sampled_from(["loss", "epoch_loss", "val_loss", "a/loss", "train/loss"]),
        )
    )
)
def test_no_two_curves_get_one_name(sources):
    assert len(set(name_curves(sources).values())) == len(sources)


def test_a_curve_named_eval_is_also_a_final_result_unless_one_was_logged():
    run = run_info(
        make_run(curves={"eval/acc": [0.9, 0.7], "eval_f1": [1]}, evaluation={"f1": 0.5})
    )
    assert run.evaluation == {"acc": 0.7, "f1": 0.5}
    assert run[col("eval_acc").max()] == 0.9


@given(st.floats(width=32, allow_nan=False))
def test_a_float32_reads_as_its_shortest_decimal(value):
    assert np.float32(as_meant(value, is_float32=True)) == value
    assert as_meant(value, is_float32=True) == float(str(np.float32(value)))


@pytest.mark.parametrize("value", [0.1 + 0.2, 123456792.0, 1e300, 1e-300, math.inf])
def test_other_doubles_are_left_alone(value):
    assert as_meant(value) == value


def test_good_records_are_kept_and_damaged_files_are_named():
    run_dir = make_run()
    files = {
        name: write_events(run_dir / name, [(name, s, s) for s in range(10)]) for name in "abc"
    }
    files["a"].write_bytes(files["a"].read_bytes()[:-5])
    flipped = bytearray(files["b"].read_bytes())
    flipped[len(flipped) // 2] ^= 0xFF
    files["b"].write_bytes(flipped)
    files["c"].write_bytes(b"")
    with pytest.warns(TfrunsWarning) as warned:
        assert ls_runs(columns="a, b").iloc[0].tolist()[1:] == [8, 9]
    assert len(warned) == 2
    assert run_info(run_dir).problems == [
        f"a/{files['a'].name} is cut short; its sound records were kept.",
        f"b/{files['b'].name} is damaged; its sound records were kept.",
    ]


def test_a_file_that_is_still_being_written_is_not_called_damaged():
    with start_run() as run:
        file = write_events(run.run_dir, [("a", 0, 1), ("a", 1, 2)])
        whole = file.read_bytes()
        file.write_bytes(whole[:-5])
        assert (run_info(run).metrics, run_info(run).problems) == ({"a": 1}, [])
        file.write_bytes(whole)
        assert run_info(run).metrics == {"a": 2}


def test_any_one_flipped_byte_costs_at_most_one_point(project):
    file = write_events(project, [("a", step, step) for step in range(8)])
    whole = file.read_bytes()
    for position in range(len(whole)):
        file.write_bytes(whole[:position] + bytes([whole[position] ^ 0x40]) + whole[position + 1 :])
        found = read_event_file(file)
        assert found.is_damaged
        assert len(found.curves["a"].steps) >= 7
        assert list(found.curves["a"].values) == list(found.curves["a"].steps)


def test_a_record_that_claims_a_huge_length_is_not_believed(project):
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    file = write_events(project, [("a", 0, 1)])
    length = struct.pack("<Q", 2**60)
    file.write_bytes(file.read_bytes() + length + struct.pack("<I", masked_crc32c(length)))
    found = read_event_file(file)
    assert (found.is_cut_short, list(found.curves["a"].values)) == (True, [1])


def test_log_folders_of_one_name_are_told_apart(project):
    folders = [write_events(project / name / "logs", [("a", 0, 1)]).parent for name in "xy"]
    assert list(history(folders).id) == list(map(str, folders))
