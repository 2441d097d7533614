"""The numbers in a `metrics.json` or `*_results.json` that a run wrote are its results."""

import json
import os

from tests.support import script
from tfruns_py import run_info, train, tune


def writing(files, before=""):
    texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in files.items()}
    script(json.dumps(texts), "texts")
    source = f"""
        import json, pathlib
        {before}
        for name, text in json.load(open("texts")).items():
            pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
            pathlib.Path(name).write_text(text)
    """
    return script(source)


def test_numbers_are_results_and_nothing_else_is():
    content = {"acc": 0.9, "eval_f1": 0.5, "val": {"n": 3}, "ok": True, "of": "1", "all": [1, 2]}
    script('{"stale": 1}', "old_results.json")
    files = {"out/metrics.json": content, "train_results.json": {"acc": 1, "train_loss": 0.1}}
    run = train(writing(files | {"config.json": {"lr": 1}}, "open('old_results.json').read()"))
    expected = {"acc": 0.9, "f1": 0.5, "val.n": 3, "train_acc": 1, "train_loss": 0.1}
    assert run.evaluation == expected
    assert train("train.py", capture={"metrics": False}).evaluation == {}


def test_files_that_share_a_name_are_told_apart():
    files = {f"out/fold{n}/metrics.json": {"acc": n} for n in (1, 2)}
    files |= {"eval_results.json": {"f1": 3}, "test_results.json": {"f1": 4}}
    files |= {"mlruns/1/artifacts/eval_results.json": {"f1": 3}}
    found = train(writing(files)).evaluation
    assert found == {"fold1/acc": 1, "fold2/acc": 2, "eval/f1": 3, "test/f1": 4}


def test_a_logged_result_wins_and_hugging_faces_file_of_all_runs_is_passed_over():
    files = {"eval_results.json": {"a": 1, "b": 2}, "all_results.json": {"a": 1, "stale": 3}}
    run = train(writing(files, "import tfruns_py; tfruns_py.log_eval(a=5)"))
    assert run.evaluation == {"a": 5, "b": 2}


def test_a_bad_or_huge_file_gives_a_notice_and_costs_nothing_else(capfd):
    bad = {
        "cut_results.json": '{"acc": 0.',
        "list_results.json": [{"score": 1}],
        "deep_results.json": '{"a":' * 100_000,
        "wide_results.json": dict.fromkeys(range(501), 1),
        "huge_results.json": {"acc": 1, "text": "x" * 10**6},
        "large_results.json": {"acc": 10**400},
    }
    run = train(writing({**bad, "metrics.json": {"acc": 0.5}}))
    assert (run.status, run.evaluation) == ("completed", {"acc": 0.5})
    said = capfd.readouterr().err
    assert [name for name in bad if f"from {name}: " not in said] == []


def test_each_isolated_run_of_a_sweep_has_its_own():
    source = """
        import json
        LR = 1
        json.dump({"acc": LR / 10}, open("metrics.json", "w"))
    """
    runs = map(run_info, tune(script(source), {"LR": [1, 2]}, workers=2).id)
    assert {run.flags["LR"]: run["eval_acc"] for run in runs} == {1: 0.1, 2: 0.2}
    assert not os.path.exists("metrics.json")
