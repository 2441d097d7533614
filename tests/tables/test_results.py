import json
from pathlib import Path

import pytest

from tests.support import make_run, tfruns
from tfruns_py import QueryError, StoreError, TfrunsWarning, compare_runs, set_better
from tfruns_py.tables import Better, best_indices

NAMES = {
    -1: """inaccuracy val_loss Loss/train loss_bbox dice_loss top1_error error_rate valLoss RMSE
        mean_absolute_percentage_error sparse_categorical_crossentropy cross_entropy test-mlogloss
        train_loss_epoch losses/value_loss MSELoss negative_log_likelihood wer val/box_loss""",
    1: """dice top1 mAP50 ndcg ndcg@10 metrics/mAP50-95(B) acc5 val_accuracy Accuracy/test mIoU
        MulticlassF1Score f1_macro roc_auc rougeLsum recall_at_5 rollout/ep_rew_mean pass@1 r2
        charts/episodic_return top_5_accuracy matthews_correlation val_MeanIoU success_rate
        acc/top1 reward/train/mean per_class_acc""",
    0: """terrain_level grad_accum_steps loss_scale reward_std policy_entropy std_reward score
        loss_weight Loss/learning_rate losses/entropy neg_log_loss feature_map map_size error_bar
        time_to_accuracy best_acc_epoch lossless_bits rewards/rejected top_k error_top1 acc_x
        accuracy_drop mixed_precision reward_clipping interrupts error_message f10 return_code
        reward/cost recall/fn precision/fp error/true_negatives reward/train/penalty
        cost_per_reward""",
}


@pytest.mark.parametrize("sign", NAMES)
def test_a_name_is_judged_by_its_whole_words(sign):
    names = [prefix + name for name in NAMES[sign].split() for prefix in ("", "eval_", "metric_")]
    assert [name for name in names if Better().sign(name) != sign] == []


def test_the_best_needs_a_direction_and_another_number_to_beat():
    assert best_indices(-1, [2, None, float("nan"), 1.5, "0", False, 1.5], None) == [3, 6]
    assert best_indices(1, [float("nan"), -float("inf")], None) == [1]
    assert best_indices(1, [1, 1], None) == best_indices(0, [1, 2], None) == []
    assert best_indices(1, [1, 2], ["completed", "running"]) == []
    assert Better().sign("flag_loss") == 0


def test_the_store_is_told_once_for_every_reader():
    for value in (1, 2):
        curves = dict.fromkeys(["val/energy", "energy_std", "loss_d", "loss"], (value,))
        make_run(curves=curves, evaluation={"energy": value, "accuracy": value})
    set_better(lower="energy, acc", neither=["loss_d"])
    Path("notebooks").mkdir()
    said = tfruns(
        "better", "--forget", "accuracy", "--higher", "typo", "--format", "json", cwd="notebooks"
    )
    assert {row["result"]: row["better"] for row in json.loads(said.stdout)} == {
        "eval_accuracy": "higher",
        "eval_energy": "lower",
        "metric_val/energy": "lower",
        "metric_energy_std": None,
        "metric_loss_d": None,
        "metric_loss": "lower",
    }
    assert "No result has 'typo'" in said.stderr
    assert "eval_energy 1 2 +1 worse" in " ".join(tfruns("compare").stdout.split())


def test_bad_input_changes_nothing_and_a_damaged_file_stops_no_comparison():
    make_run(evaluation={"acc": 1}), make_run(evaluation={"acc": 2})
    with pytest.raises(QueryError, match="given twice"):
        set_better(higher="eval_x", lower="x")
    with pytest.raises(QueryError, match="not the name of a result"):
        set_better(higher="x,")
    file = Path("tfruns/.better.json")
    assert not file.exists()
    file.write_text('{"x": "up"}')
    with pytest.raises(StoreError, match="is damaged"):
        set_better(higher="y")
    with pytest.warns(TfrunsWarning, match="is damaged"):
        assert "+1 better" in compare_runs(to="a.html").html


def test_an_expression_is_judged_by_what_it_measures():
    headings = {
        1: "at(test_acc, min(val_loss)); at(test_acc, min(val_loss))_mean; 100 * acc; -loss",
        -1: "1 - acc; 1-acc; min(metric_val_loss); mean(loss, last=5); (loss + val_loss) / 2",
        0: "val_loss - loss; val_acc-acc; argmax(acc); acc / duration; at(acc, 5)_std; -2 * acc",
    }
    for sign, texts in headings.items():
        assert [text for text in texts.split("; ") if Better().sign(text) != sign] == []
