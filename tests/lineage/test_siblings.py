"""No run reports the numbers of another run's checkpoint."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import TFRUNS, script, tfruns
from tfruns_py import (
    RunFailed,
    TfrunsError,
    clean_runs,
    ls_runs,
    purge_runs,
    rerun,
    resume_run,
    run_info,
    train,
    tune,
)

#: It saves its weight as `out`, and goes on from there or from `init`.
FIT = """
    import os
    from tfruns_py import flags, log_eval, log_metrics

    F = flags(weight=1, out="last.json", init="", fresh=False)
    start = F.init or (os.path.exists(F.out) and not F.fresh and F.out)
    weight = F.weight + (int(open(start).read()) if start else 0)
    log_metrics(loss=1, step=weight)
    os.makedirs(os.path.dirname(F.out) or ".", exist_ok=True)
    open(F.out, "w").write(str(weight))
    log_eval(weight=weight)
"""
#: It scores the last file that fits a pattern, and an untrained model if there is none.
TEST = """
    import glob, sys
    from tfruns_py import log_eval
    found = sorted(glob.glob(sys.argv[1]))
    log_eval(tested=int(open(found[-1]).read()) if found else 0)
"""

pytestmark = pytest.mark.filterwarnings("ignore:.*did not keep")


@pytest.fixture(autouse=True)
def scripts():
    script(FIT), script(TEST, "test.py")


def fit(weight, out="last.json", **options):
    return train("train.py", {"weight": weight, "out": str(out), "fresh": True}, **options)


def score(run, pattern):
    return train("test.py", args=[pattern], into=run, prefix="")["eval_tested"]


def test_an_evaluation_finds_neither_an_earlier_nor_a_later_runs_checkpoint():
    first, second, _ = fit(9, "out/epoch9.pt"), fit(3, "out/epoch3.pt"), fit(5, "out/epoch95.pt")
    assert [score(run, "out/*.pt") for run in (first, second)] == [9, 3]
    assert len(os.listdir("out")) == 3


@pytest.mark.parametrize("out", ["../ckpt/m.pt", "{far}/m.pt", ".ckpt/m.pt"])
def test_an_evaluation_fails_with_both_ids_if_the_checkpoint_was_written_over(out, tmp_path):
    out = out.format(far=tmp_path / "scratch")
    first = fit(1, out)
    assert score(first, out) == 1
    second = fit(2, out)
    with pytest.raises(RunFailed) as failure:
        train("test.py", args=[out, "again"], into=first)
    assert all(run.id in str(failure.value) for run in (first, second))
    assert (run_info(first)["eval_tested"], score(second, out)) == (1, 2)
    result = tfruns("train", "--quiet", "--into", first.id, "test.py", out)
    assert (result.returncode, second.id in result.stderr) == (1, True)


def test_nor_does_it_take_a_siblings_checkpoint_from_a_copy_or_from_the_store():
    first, second = fit(1), fit(2)
    os.mkdir("saved"), shutil.copy("last.json", "saved")
    for path in ("saved/last.json", second.run_dir / "last.json"):
        with pytest.raises(RunFailed, match=second.id):
            score(first, path)
    assert score(first, first.run_dir / "last.json") == 1


@pytest.mark.parametrize("name", ['"best.pt"', 'f"{trial.number}.pt"'])
def test_a_trial_is_evaluated_on_its_own_checkpoint_or_not_at_all(name):
    source = f"""
        import optuna
        def objective(trial):
            open({name}, "w").write(str(trial.number + 1))
            return trial.number
        optuna.create_study().optimize(objective, 2)
    """
    whole = train(script(source, "study.py"))
    first, last = ls_runs(f"sweep == '{whole.id}'", order="start asc").id
    assert (score(last, "*.pt"), score(whole, "*.pt")) == (2, 2)
    if "best" in name:
        with pytest.raises(RunFailed, match=f"{first}.*{last}"):
            score(first, "*.pt")
    else:
        assert score(first, "*.pt") == 1
    clean_runs(whole)
    with pytest.warns(UserWarning, match="which others build on"):
        assert purge_runs(confirm=True) == []
    assert score(last, "*.pt") == 2


def test_train_sees_all_and_says_so_while_a_sweep_and_a_rerun_start_afresh(capsys):
    first = train("train.py")
    second = train("train.py")
    assert (second["eval_weight"], second.inputs[0].written_by) == (2, first.id)
    assert f"It read 'last.json' from run {first.id}." in capsys.readouterr().err
    assert list(tune("train.py", {"weight": [10, 20]}).eval_weight) == [10, 20]
    assert rerun(first)["eval_weight"] == rerun(first, current=True)["eval_weight"] == 1
    with pytest.warns(UserWarning, match=f"went on from run {first.id}"):
        assert rerun(second)["eval_weight"] == 1
    os.utime("last.json")
    assert tune("train.py", {"weight": [10]}).eval_weight.item() == 10
    assert Path("last.json").read_text() == "2"


def test_a_sweep_finds_a_checkpoint_that_is_named_or_its_parents(capsys):
    base = fit(100, "base.json")
    [named] = tune("train.py", {"init": ["base.json"]}).id
    assert f"(with 'base.json' of {base.id[-4:]})" in capsys.readouterr().err
    assert run_info(named)["eval_weight"] == rerun(named)["eval_weight"] == 101
    parent, _ = fit(7), fit(50)
    table = tune("train.py", {"weight": [1, 2]}, parent=parent)
    assert (list(table.eval_weight), set(table.prop_parent)) == ([8, 9], {parent.id})
    assert len(tune("train.py", {"weight": [1, 2]}, parent=parent, resume=True)) == 0
    assert len(tune("train.py", {"weight": [1, 2]}, parent=base, resume=True)) == 2
    with pytest.raises(TfrunsError, match="must be isolated"):
        tune("train.py", {}, parent=parent, isolate=False)


def test_data_that_a_sibling_made_is_not_hidden_nor_is_a_folder_that_the_script_counts_on():
    source = """
        import os
        from tfruns_py import log_eval, log_metrics
        log_eval(had_cache=os.path.exists("cache.bin"), had_own=os.path.exists("own"))
        if not os.path.exists("cache.bin"):
            open("cache.bin", "w").write("tokens")
        log_metrics(loss=1)
        os.makedirs("own/deep", exist_ok=True)
        open("given/m.pt", "w").write("1"), open("own/deep/m.pt", "w").write("1")
    """
    os.mkdir("given"), train(script(source))
    table = tune("train.py", {}, check=True)
    assert (table.eval_had_cache.item(), table.eval_had_own.item()) == (1, 0)


def test_a_script_that_misses_a_hidden_file_is_told_whose_it_is():
    first = fit(1, "base.pt")
    script(FIT.replace('init=""', 'init="base.pt"'))
    [message] = tune("train.py", {}).error_message
    assert f"It did not find 'base.pt' of run {first.id}, since another run's" in message


def test_a_trial_that_goes_on_from_a_sibling_outside_the_project_fails(tmp_path):
    script(FIT.replace("last.json", str(tmp_path / "data/last.json")))
    table = tune("train.py", {"weight": [1, 2]})
    assert list(table.status) == ["completed", "failed"]
    assert table.id[0] in table.error_message[1]


@pytest.mark.parametrize("curve", ["log_metrics(loss=1)", "pass"])
def test_a_trial_that_loads_its_model_after_another_wrote_over_it_fails(curve, tmp_path):
    source = f"""
        import os, time
        from tfruns_py import flags, log_eval, log_metrics
        F, out = flags(weight=1), {str(tmp_path / "best.pt")!r}
        {curve}
        def wait(weight):
            while not os.path.exists(f"{{out}}{{weight}}"):
                time.sleep(0.02)
        F.weight == 2 and wait(1)
        open(out, "w").write(str(F.weight)), os.mkdir(f"{{out}}{{F.weight}}"), wait(2)
        log_eval(weight=int(open(out).read()))
    """
    table = tune(script(source), {"weight": [1, 2]}, workers=2)
    assert list(table.status) == ["failed", "completed"]
    assert table.id[1] in table.error_message[0]


def test_so_does_one_with_nothing_left_to_do_but_not_one_that_shares_a_cache_or_a_teacher(tmp_path):
    source = f"""
        import glob, os
        from tfruns_py import flags, log_metrics
        os.chdir({str(tmp_path)!r})
        F = flags(seed=0, find="none", teacher={str(tmp_path / "0/m.pt")!r})
        [open(name).read() for name in glob.glob(F.find) + glob.glob(F.teacher)]
        log_metrics(loss=1)
        os.path.exists("val_cache.npy") or open("val_cache.npy", "w").write("1")
        open("val_cache.npy").read()
        if F.find == "none":
            os.mkdir(str(F.seed)), open(f"{{F.seed}}/m.pt", "w").write(str(F.seed))
    """
    assert set(tune(script(source), {"seed": [0, 1]}).status) == {"completed"}
    assert tune("train.py", {"find": ["*/m.pt"]}).status.item() == "failed"


SAVES = {
    "no curve": "save('model.pkl')",
    "a late curve": "save('best.pt'), log_metrics(loss=1)",
    "many files": "log_metrics(loss=1), [save(f'ck/{n}.pt') for n in range(1100)]",
    "a folder that a flag names": "log_metrics(loss=1), save(f'{F.base_dir}/m.pt')",
}


@pytest.mark.parametrize("saving", SAVES)
def test_a_sweep_finds_no_model_however_it_was_saved_or_started(saving):
    source = f"""
        import os
        from tfruns_py import flags, log_eval, log_metrics
        F, found = flags(weight=1, base_dir="ck"), set()
        def save(name):
            os.path.exists(name) or open(name, "w").write(str(F.weight))
            found.add(open(name).read())
        {SAVES[saving]}
        log_eval(least=int(min(found)))
    """
    os.mkdir("ck"), script(source), script(f"{sys.executable} ./train.py", "run.sh")
    train(["sh", "run.sh"])
    assert tune("train.py", {"weight": [2], "base_dir": ["ck"]}).eval_least.item() == 2


@pytest.mark.parametrize(("folder", "count"), [("images", 30), ("images", 1100), ("data", 5)])
def test_a_data_set_that_a_script_with_no_curve_has_unpacked_stays_whole(folder, count):
    source = f"""
        import os
        from tfruns_py import log_eval
        if not os.path.exists("{folder}"):
            os.mkdir("{folder}"), [open(f"{folder}/{{n}}.x", "w").close() for n in range({count})]
        [open(f"{folder}/{{n}}.x") for n in range({count} - 3)]
        log_eval(count=len(os.listdir("{folder}")))
    """
    assert train(script(source))["eval_count"] == tune("train.py", {}).eval_count.item() == count


def test_a_resume_that_goes_on_from_a_sibling_is_another_run(tmp_path):
    out = str(tmp_path / "scratch/m.pt")
    first, second = train("train.py", {"out": out}), fit(50, out)
    attempt = resume_run(first)
    assert (attempt.id != first.id, attempt["read_from"]) == (True, [second.id])
    assert run_info(first).to_dict() == first.to_dict()


GOES_ON = """
    import os
    from tfruns_py import flags, log_eval, log_metrics
    F = flags(weight=1, out="")
    weight = F.weight + (int(open(F.out).read()) if os.path.exists(F.out) else 0)
    os.makedirs("out", exist_ok=True), open(F.out, "w").write(str(weight))
    log_metrics(loss=1), log_eval(weight=weight)
"""


@pytest.mark.parametrize("out", ["ckpt.bin", "out/w.txt", "w.txt"])
def test_a_checkpoint_from_before_the_first_point_is_known_by_its_name_or_by_its_use(out):
    script(GOES_ON.replace('out=""', f"out={out!r}")), train([sys.executable, "-m", "train"])
    table = tune("train.py", {"weight": [10, 20]})
    assert list(table[table.completed].eval_weight) == ([20] if out == "w.txt" else [10, 20])


def test_a_run_on_saved_source_says_whose_state_it_went_on_from():
    first = train("train.py")
    assert tune("train.py", {}, isolate=False).prop_read_from.item() == [first.id]


def test_a_live_runs_checkpoint_is_hidden_too(spawn):
    script(f"{FIT}    F.fresh and (print('saved', flush=True), input())")
    launcher = spawn(*TFRUNS, "train", "--flag", "fresh=true", stdin=-1, stdout=-1)
    assert launcher.stdout.readline() == b"saved\n"
    assert tune("train.py", {"weight": [10]}).eval_weight.item() == 10


@pytest.mark.parametrize("way", ["flag", "argument", "link", "home", "variable", "source"])
def test_a_path_into_the_project_is_private_however_it_is_spelled(way, tmp_path, monkeypatch):
    real = os.path.abspath("out")
    (tmp_path / "link").symlink_to(Path.cwd())
    monkeypatch.setenv("HOME", str(tmp_path)), monkeypatch.setenv("OUT_DIR", real)
    out = {"variable": "os.environ['OUT_DIR']", "source": repr(real)}.get(way, "args.out")
    source = f"""
        import argparse, os
        parser = argparse.ArgumentParser()
        parser.add_argument("--out")
        args = parser.parse_args()
        out = os.path.expanduser({out})
        os.makedirs(out)
        open(f"{{out}}/m.pt", "w").write("1")
    """
    given = {"link": f"{tmp_path}/link/out", "home": "~/project/out"}.get(way, real)
    flags, args = ({"out": [real]}, []) if way == "flag" else ({}, [f"--out={given}"])
    run = run_info(tune(script(source), flags, args=args, check=True).id[0])
    assert (os.path.exists(real), list(run.provenance.files)) == (False, ["out/m.pt"])
    assert run.provenance.source["train.py"].read_text() == Path("train.py").read_text()
    assert (run.flags["out"], list(rerun(run).provenance.files)) == (real, ["out/m.pt"])


@pytest.mark.parametrize(("folder", "store"), [("my project (2)", "tfruns"), ("plain", "my runs")])
def test_also_if_its_name_or_the_stores_has_a_space(folder, store, monkeypatch):
    os.mkdir(folder), monkeypatch.chdir(folder), monkeypatch.setenv("TFRUNS_DIR", store)
    script(f"import sys; open({os.path.abspath('a')!r}, 'w'), open(sys.argv[1], 'w')")
    run = run_info(tune("train.py", {}, args=[os.path.abspath("b")], check=True).id[0])
    assert (sorted(run.provenance.files), list(run.provenance.source)) == (["a", "b"], ["train.py"])
    assert sorted(os.listdir()) == [store, "train.py"]


def test_a_parent_is_found_in_the_archive_and_purged_only_with_its_child_or_by_force():
    parent = fit(7, "base.pt")
    child = train("train.py", {"init": "base.pt"}, parent=parent)
    os.remove("base.pt"), clean_runs(parent)
    with pytest.warns(UserWarning, match=f"{parent.id} .for {child.id}"):
        assert purge_runs(confirm=True) == []
    assert (score(child, "base.pt"), score(child, "last.json")) == (7, 8)
    assert tfruns("purge", "--yes", "--force").stderr.endswith("Deleted 1 run.\n")

    other = train("train.py", parent=(last := fit(1)))
    clean_runs([last, other])
    assert sorted(purge_runs(confirm=True)) == sorted([last.id, other.id])
