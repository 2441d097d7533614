import json
import shlex
from dataclasses import replace

import pytest

from tests.support import make_run, points, script, tfruns
from tfruns_py import TfrunsError, log_eval, ls_runs, start_run, train
from tfruns_py.collect.evaluation_labels import Taken, label_for
from tfruns_py.rundir import Evaluation, labelled_column


def evaluation(command, prefix=None, names=("eval_acc",), **flags):
    words = ["python", *shlex.split(command)]
    results = {name: [0, 0, 0] for name in names}
    return Evaluation("", 0, words, results, script=words[1], flags=flags, prefix=prefix)


def of_file(folder):
    return evaluation(f"t.py --split {folder}/x.csv", split=f"{folder}/x.csv")


def labels(evaluations, own=()):
    done = []
    for new in evaluations:
        label = label_for(new, Taken(done, results=own, flags={"data": "here"}))
        results = {labelled_column(label, name): ends for name, ends in new.results.items()}
        done.append(replace(new, label=label, results=results))
    return [each.label for each in done]


TEST = evaluation("t.py", split="test", batch=8)
OOD = evaluation("t.py --split ood", split="ood", batch=8)


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([TEST, OOD, OOD, TEST], ["", "split_ood", "split_ood", ""]),
        ([evaluation("./t.py --split=test", split="test", batch=8)], [""]),
        ([evaluation("t.py", split="test", batch=8, new_option=1)], [""]),
        ([evaluation("t.py", split="edited", batch=8)], ["split_edited"]),
        ([evaluation("t.py -s ood", split="ood", batch=16)], ["split_ood"]),
        ([evaluation("t.py --tta", split="test", batch=8, tta=True)], ["tta"]),
        ([evaluation("t.py --batch -1", split="test", batch=-1)], ["batch_minus_1"]),
        ([evaluation("t.py rotated", split="test", batch=8)], ["rotated"]),
        ([evaluation("robust.py", split="test", batch=8)], ["robust"]),
        ([evaluation("robust.py", names=["eval_ece"])], [""]),
        ([*map(of_file, "aba")], ["split_a_x", "split_b_x", "split_a_x"]),
        ([*map(of_file, ["c/v", "d/v"])], ["split_v_x", "split_v_x_2"]),
        ([evaluation("t.py --key ***", split="test", batch=8, key="***")], [""]),
        ([replace(OOD, prefix="a"), replace(TEST, prefix="a"), OOD], ["a", "a", "split_ood"]),
        ([replace(OOD, prefix=""), TEST, OOD], ["", "split_test", ""]),
    ],
)
def test_only_a_repeat_has_an_earlier_evaluations_names(later, expected):
    assert labels([TEST, *later]) == ["", *expected]


def test_a_time_in_a_value_counts_only_if_the_user_gave_it():
    days = ["2026-01-15", "2026-06-01"]
    assert labels([of_file(f"data/{day}") for day in days]) == ["", "split_2026_06_01"]
    assert labels([evaluation("t.py", name=f"eval_{day}") for day in days]) == ["", ""]


def test_an_evaluation_leaves_any_name_to_the_evaluation_that_has_it_in_another_run():
    assert label_for(OOD, Taken([], [TEST])) == "split_ood"
    from_its_files = evaluation("t.py --split=test", split="test", batch=64)
    assert label_for(from_its_files, Taken([], [TEST])) == ""
    theirs = replace(of_file("c/v"), label="split_v_x", results={"eval_split_v_x_acc": [0] * 3})
    assert label_for(of_file("d/v"), Taken([TEST], [theirs])) == "split_v_x_2"


def test_a_column_has_one_split_in_all_runs_though_each_names_its_own_checkpoint():
    training = """
        from tfruns_py import flags
        F = flags(model="", seed=0)
        open(f"model_{F.model}_{F.seed}.pt", "w").write(str(F.seed))
    """
    testing = """
        from tfruns_py import flags, log_eval
        F = flags(model="", checkpoint="", split="test")
        log_eval(acc=int(open(F.checkpoint).read()) + (F.split == "ood") / 2)
    """
    script(training), script(testing, "test.py")
    for seed, model, split in [(1, "cnn", "test"), (2, "vit", "ood"), (3, "mlp", "test")]:
        given = {"model": model, "checkpoint": f"model_{model}_{seed}.pt", "split": split}
        train("test.py", given, into=train(flags={"model": model, "seed": seed}))
    assert ls_runs().filter(like="eval_").fillna(0).to_dict("list") == {
        "eval_acc": [3, 0, 1],
        "eval_split_ood_acc": [0, 2.5, 0],
    }


def test_nothing_is_left_of_an_evaluation_that_is_replaced():
    base = make_run()
    for flags, results in [({"split": "ood"}, {"acc": 1, "f1": 2}), ({"split": "val"}, {"acc": 3})]:
        with start_run(flags, into=base, prefix="p") as run:
            log_eval(results)
    assert run.evaluation == {"p_acc": 3}


def test_an_earlier_releases_evaluation_is_known_by_its_own_directory():
    with start_run({"split": "ood"}, into=(base := make_run())):
        log_eval(acc=1)
    [file] = base.glob("tfruns.d/evaluation.*.json")
    saved = json.loads(file.read_text())
    released = ("id", "start", "command", "results", "properties", "files")
    file.write_text(json.dumps({name: saved[name] for name in released}))
    for split in ("test", "ood"):
        with start_run({"split": split}, into=base) as run:
            log_eval(acc=len(split))
    assert run.evaluation == {"acc": 3, "split_test_acc": 4}


def test_the_runs_own_result_gives_way_only_to_an_evaluation_with_no_flags_of_its_own():
    as_trained = evaluation("t.py --data here", data="here")
    assert [labels([each], own=["eval_acc"]) for each in (OOD, TEST, as_trained)] == [
        ["split_ood"],
        [""],
        [""],
    ]
    assert labels([OOD], own=["eval_loss"]) == [""]


def test_a_second_split_keeps_all_that_the_first_gave_and_has_one_name_in_every_run():
    source = """
        from tfruns_py import flags, log_eval, log_metrics, log_properties
        F = flags(split="test", out="results")
        size = len(F.split)
        log_eval(acc=size), log_metrics({"noise": size, "eval/f1": size}), log_properties(n=size)
        open("predictions.txt", "w").write(F.split)
    """
    first, second = (make_run(script="train.py") for _ in range(2))
    train(script(source, "test.py"), into=first)
    said = tfruns("train", "--into", first.name, "test.py", "--split", "ood").stderr
    assert "eval_split_ood_acc=3" in said
    run = train("test.py", {"split": "nearby"}, into=first, prefix="near")
    assert run.evaluation == {
        f"{label}{name}": size
        for label, size in {"": 4, "split_ood_": 3, "near_": 6}.items()
        for name in ("acc", "f1")
    }
    assert (points(run, "noise"), points(run, "split_ood_noise")) == ([(0, 4)], [(0, 3)])
    assert (run["prop_n"], run["prop_near_n"], points(run, "eval/near_f1")) == (4, 6, [(0, 6)])
    assert (first / "predictions.txt").read_text() == "test"
    assert sorted(f.read_text() for f in first.rglob("predictions.txt")) == [
        "nearby",
        "ood",
        "test",
    ]
    assert "test.py, with split=nearby: " in tfruns("show", first.name).stdout

    train("test.py", args=["--split", "ood"], into=second)
    assert (list(ls_runs().eval_split_ood_acc), ls_runs().eval_acc.count()) == ([3, 3], 1)


def test_blocks_are_told_apart_too_and_a_replaced_result_stays_in_sight(capsys):
    base = make_run(evaluation={"acc": 1})
    for flags, prefix, acc in [({}, None, 2), ({"tta": True}, None, 3), ({}, "ema", 4)]:
        with start_run(flags, into=base, prefix=prefix) as run:
            log_eval(acc=acc)
    assert run.evaluation == {"acc": 2, "tta_acc": 3, "ema_acc": 4}
    assert "that evaluations have replaced\n  eval_acc  1\n" in tfruns("show").stdout
    with pytest.raises(TfrunsError, match="cannot be part of a column's name"):
        start_run(into=base, prefix="a b")
    with pytest.raises(TfrunsError, match="Name its run with into"):
        start_run(prefix="ood")
