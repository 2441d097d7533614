"""A number that reached a run in several ways is one curve."""

import pytest

from tests.support import make_run, write_events
from tfruns_py import history, run_info
from tfruns_py.common import RunPaths
from tfruns_py.tracking import Recorder

FALLING = [1 / n for n in range(1, 101)]


def curves_of(logged, **reported):
    root = make_run()
    write_events(root / "logs/runs", [(n, s, v) for n in logged for s, v in enumerate(logged[n])])
    recorder = Recorder(RunPaths(root))
    for library, curves in reported.items():
        for name, values in curves.items():
            for value in values:
                recorder.scalar(name, value, None, library)
    recorder.close()
    run = run_info(root.name)
    lengths = history(run).groupby("name").size().to_dict()
    assert set(lengths) == set(run.metrics)
    return lengths


@pytest.mark.parametrize("name", ["train/loss", "loss", "Loss/train", "train_loss", "epoch/loss"])
def test_the_same_values_under_a_like_name_are_one_curve(name):
    found = curves_of({"train/loss": FALLING}, wandb={name: FALLING}, mlflow={name: FALLING})
    assert found == {"train/loss": 100}


def test_a_trainer_stands_for_the_trackers_that_it_reports_to():
    found = curves_of({}, mlflow={"eval_loss": FALLING}, transformers={"eval/loss": FALLING})
    assert found == {"eval/loss": 100}


def test_a_writer_that_lags_behind_makes_no_second_column():
    assert curves_of({"loss": FALLING[:40]}, lightning={"loss": FALLING}) == {"loss": 40}


def test_a_final_value_does_not_hide_the_curve():
    assert curves_of({"loss": FALLING[-1:]}, wandb={"loss": FALLING}) == {"loss": 100}


def test_other_numbers_under_the_same_name_are_kept():
    assert curves_of({"loss": [1, 2]}, wandb={"loss": [3, 4, 5]}) == {"loss": 2, "wandb/loss": 3}


def test_equal_values_under_other_names_or_from_one_library_are_kept():
    found = curves_of({"val_acc": [1]}, wandb={"best_val_acc": [1], "acc": [1], "train_acc": [1]})
    assert set(found) == {"val_acc", "best_val_acc", "acc", "train_acc"}
