import math
import random
from pathlib import Path

import pytest
from scipy import stats

from tests.support import make_run, tfruns
from tfruns_py import QueryError, col, export_runs, ls_runs, summarize_runs
from tfruns_py.tables.statistics import Difference, difference, mean_texts

SCORES = {
    "sgd": [0.900, 0.906, 0.912, 0.906],
    "adam": [0.921, 0.927, 0.933],
    "lion": [0.88, 0.91, 0.94],
    "lone": [0.95],
}


@pytest.fixture
def study():
    for optimizer, scores in SCORES.items():
        for seed, acc in enumerate(scores):
            flags = {"optimizer": optimizer, "weight_decay": 0, "seed": seed}
            make_run(flags, evaluation={"acc": acc, "loss": acc, "width": -acc})


def welch(sample, baseline):
    return stats.ttest_ind(sample, baseline, equal_var=False).confidence_interval(0.95)


def lines(*words):
    return [" ".join(line.split()) for line in tfruns(*words).stdout.splitlines()]


def test_any_interval_is_scipys():
    rng = random.Random(0)
    for _ in range(200):
        scale = 10 ** rng.uniform(-8, 8)
        one, other = (
            [rng.gauss(0, spread * scale) for _ in range(rng.randint(2, 12))]
            for spread in (1, rng.choice([0.01, 1, 30]))
        )
        found = difference([*enumerate(one)], [*enumerate(other)])
        assert found[1:] == pytest.approx(tuple(welch(one, other)), rel=1e-7, abs=0)


@pytest.mark.parametrize("baseline", ["optimizer == 'sgd'", col("eval_acc") == 0.9])
def test_each_result_gets_a_difference_and_an_interval(study, baseline, capsys):
    table = summarize_runs(ls_runs(), baseline=baseline).set_index("flag_optimizer")
    table = table[["eval_acc_diff", "eval_acc_low", "eval_acc_high"]].T.to_dict("list")
    assert table["adam"] == pytest.approx([0.021, *welch(SCORES["adam"], SCORES["sgd"])])
    assert table["sgd"] == pytest.approx([0, math.nan, math.nan], nan_ok=True)
    assert table["lone"] == pytest.approx([0.044, math.nan, math.nan], nan_ok=True)
    assert "one seed for 1 configuration, we cannot tell" in capsys.readouterr().err


def test_a_repeated_seed_or_a_run_that_diverged_gives_no_false_certainty():
    for lr, seeds, value in [(0, [0, 1], 1), (1, [7, 7, 7], 2), (2, [0, 1], math.nan)]:
        for place, seed in enumerate(seeds):
            make_run({"lr": lr, "seed": seed}, evaluation={"acc": value + place / 100})
    for options in ({}, {"by": "lr"}):
        assert summarize_runs(ls_runs(), baseline="lr == 0", **options).eval_acc_low.isna().all()
    assert [line.partition("runs ")[2] for line in lines("compare", "--over", "seed")[1:]] == [
        "baseline",
        "+1.005, cannot tell",
        "nan, cannot tell",
    ]


def test_a_comparison_reads_as_sentences(study):
    said = lines("compare", "--over", "seed")
    assert said[:5] == [
        "eval_acc, against optimizer=sgd",
        "optimizer=adam 0.9270 ± 0.0060 3 runs +0.021 (95%: 0.009 to 0.033), better",
        "optimizer=lion 0.9100 ± 0.0300 3 runs +0.004 (95%: -0.069 to 0.077), no clear difference",
        "optimizer=lone 0.9500 1 run +0.044, cannot tell with one seed",
        "optimizer=sgd 0.9060 ± 0.0049 4 runs baseline",
    ]
    assert [line.split()[-1] for line in said if "=adam" in line] == ["better", "worse", "lower"]
    words = ["--baseline", "optimizer == 'adam'", "--columns", "eval_acc"]
    assert lines("ls", *words)[-1].endswith("-0.021 (95%: -0.033 to -0.009), worse")
    assert "two configurations" in tfruns("compare", "--over", "seed", "eval_acc > 0.945").stderr


def test_rounding_never_moves_an_end_to_zero():
    assert Difference(0.0201, 0.0001, 0.0401).sentence(1) == "+0.020 (95%: 0.0001 to 0.040), better"


def test_a_seed_that_was_run_often_weighs_no_more_and_ties_tell_nothing():
    baseline, others = [*enumerate([0.80, 0.81, 0.79])], [(1, 0.78), (2, 0.79)]
    assert difference([(0, 0.84)] * 8 + others, baseline) == difference(
        [(0, 0.84), *others], baseline
    )
    assert difference([(0, 2), (1, 2)], [(0, 1), (1, 1)]) == Difference(1)
    assert difference([(0, 0.1 + 0.2), (1, 0.3)], [(0, 0.2), (1, 0.2)]).low is None


def test_a_row_with_a_small_spread_keeps_its_digits():
    assert mean_texts([0.0122, 900, 5000, 700, 0.99999992], [3e-4, 200, 900, 300, 1e-8]) == [
        *("0.0122 ± 0.0003", "900 ± 200", "5000 ± 900", "700 ± 300", "0.99999992 ± 1e-08")
    ]


def test_means_are_of_a_frame_as_it_has_been_edited(study):
    make_run({"optimizer": "lone", "weight_decay": 0, "seed": 1}, evaluation={"acc": math.nan})
    table = ls_runs()
    table["eval_acc"] *= 100
    means = list(summarize_runs(table).eval_acc_mean)
    assert means == pytest.approx([92.7, 91, math.nan, 90.6], nan_ok=True)


def test_a_table_for_a_paper_has_the_intervals_and_plain_headings(study):
    words = ["--baseline", "optimizer == 'sgd'", "--columns", "eval_acc", "--mark-best"]
    tfruns("export", "a.md", "--over", "seed", "--plus-minus", *words)
    assert Path("a.md").read_text().replace("\\", "").splitlines()[::2] == [
        "| optimizer | count | eval acc | Δ eval acc [95% CI] |",
        "| adam | 3 | 0.9270 ± 0.0060 | +0.021 [0.009, 0.033] |",
        "| lone | 1 | **0.9500** | +0.044 [cannot tell] |",
    ]
    means = summarize_runs(ls_runs(), by="optimizer, weight_decay", baseline="optimizer == 'adam'")
    text = export_runs(means, "a.tex").read_text()
    assert r"optimizer & weight decay & count & eval acc mean & eval acc std & $\Delta$" in text
    assert ("baseline" in text, "$-$0.021 {[}$-$0.033, $-$0.009{]}" in text) == (True, True)
    assert "eval_acc_low" in export_runs(means, "a.csv").read_text()


def test_a_flag_has_the_plain_heading_before_a_curve_of_its_name():
    make_run({"lr": 1}, {"lr": [2], "val_loss": [3]})
    text = export_runs(ls_runs(columns="metric_lr, flag_lr, val_loss"), "a.tex").read_text()
    assert "id & metric lr & lr & val loss" in text


def test_a_baseline_must_be_one_of_the_configurations(study):
    with pytest.raises(QueryError, match=r"matches none .* 'optimizer=adam', 'optimizer=lion'"):
        summarize_runs(ls_runs(), baseline="optimizer == 'rms'")
    with pytest.raises(QueryError, match="Narrow it to one of 'optimizer=lion', 'optimizer=lone'"):
        summarize_runs(ls_runs(), baseline="eval_acc > 0.935")
