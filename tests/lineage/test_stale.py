"""Which runs a change touches, and which runs may be averaged."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import script, tfruns
from tfruns_py import (
    TfrunsError,
    compare_runs,
    latest_run,
    ls_runs,
    rerun,
    resume_run,
    run_info,
    stale_runs,
    summarize_runs,
    train,
    tune,
    view_run,
)
from tfruns_py.common import RunPaths
from tfruns_py.lineage import Hasher
from tfruns_py.rundir import load_record, logged_sizes, save_record

FIT = """
    import argparse, os
    import model
    from tfruns_py import log_eval, log_metrics

    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lr", type=int, default=1)
    parser.add_argument("--out", default="out")
    args = parser.parse_args()
    score = model.SCALE * args.lr * int(open("data/train.csv").read()) + args.seed
    log_metrics(loss=1, step=int(os.environ.get("STEP", 0)))
    os.makedirs(args.out, exist_ok=True)
    open(f"{args.out}/m.pt", "w").write(str(score))
    log_eval(score=score)
"""
CHANGES = {"data/train.csv": "20", "model.py": "SCALE = 2"}


@pytest.fixture(autouse=True)
def project_files():
    script(FIT), script("SCALE = 1", "model.py"), script("10", "data/train.csv")


def stale(runs=None):
    table = stale_runs(runs)
    return dict(zip(table.id, table.changed, strict=True))


def counts(**options):
    return list(summarize_runs(ls_runs(), **options)["count"])


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_shows_everywhere_and_a_rerun_mends_it(name, capsys):
    kind = "code_version" if name.endswith(".py") else "data_version"
    old = list(tune("train.py", {"seed": [0, 1]}).id)
    assert stale() == {}
    script(CHANGES[name], name)
    new = train("train.py", {"seed": 2})
    assert stale() == dict.fromkeys(old, [name])  # noqa: RUF024

    means = summarize_runs(ls_runs())
    assert (list(means["count"]), list(means.eval_score_mean)) == ([2, 1], [10.5, 22])
    assert list(means[f"prop_{kind}"]) == [run_info(old[0])[kind], new[kind]]
    said = capsys.readouterr().err
    assert f"differ in '{name}'" in said
    assert f"Runs of version '{run_info(old[0])[kind]}' are stale" in said
    assert (counts(over=f"seed, {kind}"), counts(by="lr")) == ([3], [2, 1])
    assert name in tfruns("compare", old[0], new.id).stdout
    assert name in compare_runs([old[0], new], to="c.html").html.partition("Did it help")[0]
    assert ">stale<" in view_run(old[0], to="a.html").html
    assert ">stale<" not in view_run(new, to="a.html").html
    assert f"'{name}'" in tfruns("show", old[0]).stdout.partition("Changed since it ran")[2]
    assert [line.split()[1] for line in tfruns("stale").stdout.splitlines()[1:]] == [name] * 2

    assert tfruns("rerun", "--stale").returncode == 0
    assert list(summarize_runs(ls_runs()).eval_score_mean) == [10.5, 21]
    assert "0 stale runs to redo" in tfruns("rerun", "--stale").stderr
    assert "None is left to redo" in tfruns("stale").stderr
    assert "Moved 2 runs" in tfruns("clean", "--stale").stderr


@pytest.mark.parametrize("name", CHANGES)
def test_a_resumed_sweep_skips_only_what_is_not_stale(name):
    tune("train.py", {"seed": [0]})
    script(CHANGES[name], name)
    assert list(tune("train.py", {"seed": [0, 1]}, resume=True).eval_score) == [20, 21]
    assert tune("train.py", {"seed": [0, 1]}, resume=True).empty
    assert "0 stale runs to redo" in tfruns("rerun", "--stale").stderr
    script("30", "data/train.csv")
    assert "To redo 2 runs on" in tfruns("stale").stderr


def test_a_rerun_names_changed_data_and_takes_todays_code_only_if_asked():
    first, second = train("train.py", {"lr": 3}), train("train.py", args=["--lr", "4"])
    script("20", "data/train.csv"), script("SCALE = 2", "model.py")
    with pytest.warns(UserWarning, match="'data/train.csv' changed"):
        assert rerun(first)["eval_score"] == 60
    assert rerun(first, current=True)["eval_score"] == 120
    assert tfruns("rerun", "--current", first.id, second.id).returncode == 0
    assert list(ls_runs(latest_n=2).eval_score) == [160, 120]
    assert tfruns("rerun", first.id, second.id).returncode == 2
    os.remove("train.py")
    with pytest.raises(TfrunsError, match=r"no train\.py"):
        rerun(first, current=True)


@pytest.mark.parametrize("name", ["data/hyp.yaml", "datasets/a/hyp.json", "data/x.toml"])
def test_a_rerun_has_the_saved_settings_though_they_lie_among_the_data(name):
    script("1", name)
    first = train(script(f"print(open({name!r}).read())"))
    script("2", name)
    assert (rerun(first).output, stale(first)) == ("1\n", {first.id: [name]})


def test_no_false_alarm():
    noise = """
    import json, random
    random.seed(args.seed)
    names = [f"data/many/{n}.txt" for n in range(40)]
    [open(name).read() for name in random.sample(names, 30)]
    open(f"data/split{args.seed}.txt").read()
    os.path.exists("log.txt") and open("log.txt").read()
    open("log.txt", "a").write("a line")
    results = json.load(open("all.json")) if os.path.exists("all.json") else []
    json.dump([*results, score], open("all.json", "w"))
    """
    cache = """
    os.path.exists("cache.bin") or open("cache.bin", "w").write("tokens")
    open("cache.bin").read()
    open("order.txt", "w").write(str(args.seed)), open("order.txt").read()
    score ="""
    source = FIT.replace("\n    score =", cache) + noise
    for n in range(40):
        script(str(n), f"data/many/{n}.txt"), script(str(n), f"data/split{n}.txt")
    for seed in range(4):
        script(f'\n    """Version {seed}."""\n    # {seed}' + source.replace("=0)", f"={seed}  )"))
        os.utime("data/train.csv"), os.utime("data/many/3.txt")
        if seed == 2:
            os.remove("cache.bin")
        train("train.py", {"out": f"runs/seed{seed}"})
    tune("train.py", {"seed": [4]}, args=["--out", os.path.abspath("elsewhere")])
    assert (stale(), counts(), ls_runs().prop_code_version.nunique()) == ({}, [5], 1)


def test_a_flag_that_also_names_a_folder_still_parts_runs():
    script(FIT.replace("--out", "--model").replace("args.out", "args.model"))
    for seed, model in enumerate(["small", "small", "large"]):
        train("train.py", {"seed": seed, "model": model})
    assert counts() == [1, 2]


def test_data_that_the_first_run_made_counts_for_it_too():
    made = 'os.path.exists("d.txt") or open("d.txt", "w").write("10")\n    score ='
    script(FIT.replace("score =", made).replace("data/train.csv", "d.txt"))
    old = [train("train.py", {"seed": seed}).id for seed in (0, 1)]
    script("20", "d.txt"), train("train.py", {"seed": 2})
    assert (stale(), counts()) == ({run_id: ["d.txt"] for run_id in old}, [2, 1])


def test_a_download_by_a_stale_run_makes_nothing_stale_but_a_cache_of_old_data_does():
    cache = """if not os.path.exists("cache.txt"):
        open("cache.txt", "w").write(open("data/train.csv").read())
    score ="""
    script(FIT.replace("data/train.csv", "cache.txt").replace("score =", cache))
    first = train("train.py")
    script("SCALE = 2", "model.py")
    second = train("train.py")
    assert stale() == {first.id: ["model.py"]}
    script("20", "data/train.csv")
    assert stale(second) == {second.id: ["data/train.csv"]}


def test_a_run_built_on_a_stale_run_is_stale_and_is_redone_on_the_redone_one():
    script("from tfruns_py import log_eval; log_eval(child=int(open('out/m.pt').read()))", "c.py")
    parent = train("train.py")
    child, reader = train("c.py", parent=parent), train("c.py")
    script("20", "data/train.csv")
    table = stale_runs([child, reader])
    assert (list(table.changed), list(table.through)) == (
        [["data/train.csv"]] * 2,
        [[parent.id]] * 2,
    )
    page = view_run(parent, to="page.html").html
    assert all(f'data-run="{run.id}"' in page for run in (child, reader))
    assert f'data-run="{parent.id}"' in view_run(child, to="page.html").html
    with pytest.warns(UserWarning, match=f"is stale too.*{parent.id}"):
        rerun(child, current=True)
    rerun(parent, current=True)
    assert "2 stale runs to redo" in tfruns("rerun", "--stale").stderr
    assert (list(ls_runs(latest_n=2).eval_child), stale(ls_runs(latest_n=3))) == ([20, 20], {})


@pytest.mark.parametrize("change", CHANGES)
def test_a_run_is_redone_with_a_new_cache_and_the_old_download(change):
    cache = """if not os.path.exists("download.bin"):
        open("download.bin", "w").write("1"), log_eval(downloads=1), time.sleep(0.1)
    if not os.path.exists("tokens.pkl"):
        open("tokens.pkl", "w").write(str(model.SCALE * int(open("data/train.csv").read())))
    score = int(open("tokens.pkl").read()) + 0 *"""
    script(FIT.replace("score =", cache).replace("argparse, os", "argparse, os, time"))
    _, second = train("train.py"), train("train.py")
    script(CHANGES[change], change)
    again = rerun(second, current=True)
    assert (again.evaluation, stale(again)) == ({"score": 20}, {})


def test_a_rerun_says_that_its_parents_file_has_changed(monkeypatch):
    script("open('out/m.pt').read()", "c.py")
    parent = train("train.py")
    child = train("c.py", parent=parent)
    monkeypatch.setenv("STEP", "1")
    assert resume_run(parent, {"lr": 2}).id == parent.id
    assert stale() == {child.id: ["out/m.pt"]}
    with pytest.warns(UserWarning, match=f"'out/m.pt' changed.*Run {parent.id}"):
        rerun(child)


def test_what_an_evaluation_read_counts_until_it_is_repeated():
    script(
        "from tfruns_py import *; open('out/m.pt'); log_eval(t=int(open('t.csv').read()))", "t.py"
    )
    first, second = (train("train.py", {"seed": seed}) for seed in (0, 1))
    script("1", "t.csv"), train("t.py", into=first)
    script("2", "t.csv"), train("t.py", into=second)
    assert (stale(), counts()) == ({first.id: ["t.csv"]}, [1, 1])
    assert summarize_runs(ls_runs()).prop_data_version.nunique() == 2
    train("t.py", into=first)
    assert (stale(), counts()) == ({}, [2])


def test_code_outside_the_project_counts(tmp_path, monkeypatch):
    script("def f(): return 1", tmp_path / "library/mine.py")
    script("", tmp_path / "target/theirs.py"), os.mkdir(tmp_path / "target/theirs-1.dist-info")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/library:{tmp_path}/target")
    run = train(script("import mine, theirs"))
    assert run["files_read"] == [str(tmp_path / "library/mine.py")]
    script("def f():  # the same\n    return 1", tmp_path / "library/mine.py")
    assert stale() == {}
    script("def f(): return 2", tmp_path / "library/mine.py")
    assert stale() == {run.id: [str(tmp_path / "library/mine.py")]}


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_project_that_has_moved_is_checked_where_it_is_now(carry, tmp_path, monkeypatch):
    run = train("train.py")
    monkeypatch.chdir(tmp_path), carry("project", "new"), monkeypatch.chdir("new")
    assert stale() == {}
    script("20", "data/train.csv")
    assert stale() == {run.id: ["data/train.csv"]}
    assert rerun(run.id, current=True)["eval_score"] == 20


def test_a_file_out_of_reach_is_unknown():
    train("train.py"), shutil.rmtree("data")
    with pytest.warns(UserWarning, match="not known whether 1 run may be stale.*data/train.csv"):
        assert stale() == {}
    assert "not known  'data/train.csv'" in tfruns("show").stdout


def test_each_file_is_looked_at_once(monkeypatch):
    tune("train.py", {"seed": [0, 1, 2]})
    looks, original = [], Hasher.of_file
    monkeypatch.setattr(Hasher, "of_file", lambda *args: looks.append(args[1]) or original(*args))
    assert (stale(), looks) == ({}, [Path("data/train.csv").absolute()])


def test_a_run_with_no_lineage_is_judged_by_its_code_alone():
    old = train("train.py")
    (paths := RunPaths(old.run_dir)).lineage(0).unlink(), os.remove("tfruns/.writers")
    save_record(paths, replace(load_record(paths), sizes=logged_sizes(paths)))
    script("20", "data/train.csv"), train("train.py", {"seed": 1})
    assert (stale(), counts(), old.inputs) == ({}, [2], [])
    assert "not recorded" in tfruns("compare").stdout
    script("SCALE = 2", "model.py"), train("train.py", {"seed": 2})
    assert (stale(old), counts()) == ({old.id: ["model.py"]}, [2, 1])


@pytest.mark.parametrize("curve", ["log_metrics(loss=1)", "pass"])
def test_a_table_of_results_that_each_run_adds_to_is_no_input(curve):
    source = f"""
        import json, os
        from tfruns_py import log_metrics
        rows = json.load(open("results.json")) if os.path.exists("results.json") else []
        {curve}
        json.dump([*rows, 1], open("results.json", "w"))
    """
    assert [train(script(source)).inputs for _ in range(2)] == [[], []]


def test_a_scripts_own_data_version_is_kept():
    source = (
        FIT + "    from tfruns_py import log_properties; log_properties(data_version=args.seed)"
    )
    runs = [train(script(source), {"seed": seed}) for seed in (7, 8)]
    assert (list(ls_runs().prop_data_version), counts()) == ([8, 7], [2])
    assert "data_version" in tfruns("compare", *(run.id for run in runs)).stdout


@pytest.mark.parametrize("flag", ["model", "model_name_or_path", "experiment"])
def test_a_models_name_in_the_output_path_still_parts_runs(flag):
    source = f"""
        import os
        from tfruns_py import flags, log_eval
        F = flags(seed=0, {flag}="")
        os.makedirs(folder := f"out/{{F.{flag}}}/{{F.seed}}"), open(f"{{folder}}/m.pt", "w")
    """
    tune(script(source), {flag: ["t5/small", "t5/large"], "seed": [0, 1]})
    assert counts() == [2, 2]


def test_an_output_folder_parts_no_runs_though_they_read_their_own_files_there():
    vocabulary = """os.makedirs(args.out), open(v := f"{args.out}/vocab", "w"), open(v)
    score ="""
    script(FIT.replace("score =", vocabulary))
    for seed in (0, 1):
        train("train.py", {"seed": seed, "out": f"runs/{seed}"})
    assert counts() == [2]


READS_A_FOLDER = """
    import glob, os
    from tfruns_py import flags, log_eval
    F = flags(seed=0)
    log_eval(sum=sum(int(open(name).read()) for name in sorted(glob.glob(os.environ["FILES"]))))
    open(f"data/predictions{F.seed}.csv", "w").write("1")
"""


def test_what_runs_write_among_their_data_is_no_part_of_it(monkeypatch):
    monkeypatch.setenv("FILES", "data/s*.csv"), script(READS_A_FOLDER)
    names = [script("1", f"data/s{n:02}.csv") for n in range(30)]
    old = [train("train.py", {"seed": seed}).id for seed in (0, 1)]
    assert (stale(), counts()) == ({}, [2])
    script("2", names[-1]), train("train.py", {"seed": 2})
    assert (stale(), counts()) == ({run_id: ["data"] for run_id in old}, [2, 1])


@pytest.mark.parametrize(("count", "spell"), [(25, str), (15, os.path.abspath)])
def test_the_same_data_is_compared_in_a_larger_folder_or_by_another_path(count, spell, monkeypatch):
    script(READS_A_FOLDER), monkeypatch.setenv("FILES", "../far/*")
    for seed, (value, number) in enumerate([("1", 15), ("2", count)]):
        for n in range(number):
            script(value, f"../far/{n:02}.csv")
        train("train.py", {"seed": seed}), monkeypatch.setenv("FILES", spell("../far/*"))
    assert counts() == [1, 1]


def test_a_pipeline_is_redone_stage_by_stage_and_repeats_one_by_one():
    script("1", "raw.txt")
    train(script("open('data/train.csv', 'w').write(open('raw.txt').read())", "prepare.py"))
    first, _ = train("train.py"), train("train.py")
    train(script("print('Test accuracy: 0.5')", "t.py"), into=first)
    script("2", "raw.txt")
    assert tfruns("rerun", "--stale", "--current", "script == 'prepare.py'").returncode == 0
    assert rerun(first, current=True)["eval_score"] == 2
    assert "1 stale run to redo" in tfruns("rerun", "--stale").stderr
    assert (latest_run()["eval_score"], stale(ls_runs(latest_n=3))) == (2, {})
    assert "To repeat that: tfruns evaluate --runs" in tfruns("rerun", "--current", first.id).stderr


@pytest.mark.parametrize("builds_on", [True, False])
def test_two_stages_for_each_seed_are_averaged_and_redone_by_their_seeds(builds_on):
    source = "from tfruns_py import *; flags(seed=0); log_eval(got=int(open('out/m.pt').read()))"
    script(source, "c.py")
    for seed in range(3):
        script("20" if seed == 2 else "10", "data/train.csv")
        parent = train("train.py", {"seed": seed})
        child = train("c.py", {"seed": seed}, parent=parent if builds_on else None)
    assert list(summarize_runs("script == 'c.py'").eval_got_mean) == [10.5, 22]
    train("train.py", {"seed": 3})
    assert rerun(child, current=True)["eval_got"] == 22


def test_json_that_is_named_like_data_is_an_input_and_a_configs_order_is_layout():
    script("[1]", "labels.json"), script("a: 1\nb: 2", "c.yaml")
    run = train(script("open('labels.json'), open('c.yaml')"))
    script("b: 2\na: 1", "c.yaml")
    assert (run["files_read"], stale()) == (["labels.json"], {})


def test_a_run_is_redone_even_if_the_new_code_makes_another_value_of_a_flag():
    source = FIT.replace("    score = ", "    args.seed = model.SCALE\n    score = ")
    script(source.replace('"--lr",', '"--lr", "--learning-rate",'))
    first = train("train.py", {"learning_rate": 3})
    script("SCALE = 2", "model.py")
    assert tfruns("rerun", "--flag", "lr=4", "--stale").returncode == 0
    assert "1 stale run to redo" in tfruns("rerun", "--stale").stderr
    assert (first.flags["seed"], latest_run().flags["seed"]) == (1, 2)
    assert "0 stale runs to redo" in tfruns("rerun", "--stale").stderr


@pytest.mark.parametrize(("old", "new"), [("40", "80"), ("5 * 8", "5 * 16")])
def test_an_edited_constant_makes_nothing_stale_and_a_redo_keeps_the_old_value(old, new):
    first = train(script(f"STEPS = {old}\nprint(STEPS)"))
    script(f"STEPS = {new}\nprint(STEPS)")
    assert stale() == {}
    script(f"STEPS = {new}\nprint(STEPS + 1)")
    again = rerun(first, current=True)
    assert (again.flags, again.output) == ({"STEPS": 40}, "41\n")
    assert "None is left to redo" in tfruns("stale").stderr


def test_a_run_that_was_resumed_by_a_flags_value_is_redone_from_the_start():
    source = """
        import argparse
        from tfruns_py import log_metrics

        parser = argparse.ArgumentParser()
        parser.add_argument("--init_from", default="scratch")
        start = int(open("ckpt.pt").read()) if parser.parse_args().init_from == "resume" else 0
        for step in range(start, start + 3):
            log_metrics(loss=1, step=step)
            open("ckpt.pt", "w").write(str(step + 1))
    """
    run = resume_run(train(script(source)), args=["--init_from=resume"])
    assert (run.flags, run["argmax(loss)"], run["at(loss, 5)"]) == ({"init_from": "scratch"}, 0, 1)
    again = rerun(run, current=True)
    assert (again.status, again.command[1:]) == ("completed", ["train.py"])


def reads_all(finding, then=""):
    script(f"""
        import argparse, glob, os, pathlib
        from tfruns_py import log_eval

        parser = argparse.ArgumentParser()
        parser.add_argument("--seed", type=int, default=0)
        args = parser.parse_args()
        log_eval(score=sum(int(open(name).read()) for name in {finding}))
        {then}
    """)


WALK = "[f'{top}/{name}' for top, _, names in os.walk('sets') for name in names]"
LISTDIR = "[f'sets/{name}' for name in os.listdir('sets') if name.endswith('.csv')]"


@pytest.mark.parametrize(
    ("finding", "there", "added", "unrelated"),
    [
        ("glob.glob('sets/*.csv')", ["sets/a.csv", "sets/b.csv"], "sets/c.csv", "sets/c.md"),
        ("glob.glob('*.csv')", ["a.csv"], "b.csv", "sets/b.csv"),
        ("glob.glob('../sets/*.csv')", ["../sets/a.csv"], "../sets/b.csv", "sets/b.csv"),
        (
            LISTDIR,
            ["sets/a.csv", "sets/._a.csv", "sets/a.md", "sets/c.csv"],
            "sets/b.csv",
            "sets/b.md",
        ),
        ("pathlib.Path('sets').rglob('*.csv')", ["sets/a.csv"], "sets/b/c/d.csv", "b.csv"),
        ("glob.glob('sets/*/x.csv')", ["sets/a/x.csv"], "sets/b/x.csv", "sets/a/y.csv"),
        (WALK, ["sets/a.rec-0-of-2", "sets/a.rec-1-of-2"], "sets/b.rec-0-of-1", "data/b.rec-0"),
        (WALK, ["sets/cat/a.png", "sets/dog/a.png"], "sets/fox/a.png", "data/a.png"),
        ("pathlib.Path('s [1]').iterdir()", ["s [1]/p.00", "s [1]/p.01"], "s [1]/p.02", "s 1/p.02"),
        (
            "pathlib.Path('sets').absolute().glob('train_*')",
            ["sets/train_1.h5", "sets/test_1.h5"],
            "sets/train_2.h5",
            "sets/test_2.h5",
        ),
    ],
)
def test_a_new_file_counts_in_a_folder_that_was_listed_and_read(finding, there, added, unrelated):
    reads_all(finding)
    for name in there:
        script("1", name)
    plain, [swept] = train("train.py"), tune("train.py", {"seed": [1]}).id
    script("1", unrelated)
    assert stale() == {}
    script("1", added)
    assert stale() == {plain.id: [added], swept: [added]}
    new = train("train.py", {"seed": 2})
    assert counts() == [2, 1]
    os.remove(added)
    assert stale() == {new.id: [added]}
    train("train.py", {"seed": 3})
    assert sorted(counts()) == [1, 3]


@pytest.mark.parametrize(
    ("finding", "then"),
    [
        ("['sets/a_1.csv', 'sets/a_2.csv']", ""),
        ("sorted(glob.glob('sets/*.csv'))[:1]", ""),
        ("['sets/a_1.csv', 'sets/a_2.csv']", "glob.glob('**/*.py', recursive=True)"),
        ("['sets/a_1.csv', 'sets/a_2.csv']", "import sets.loader"),
        ("['a_1.csv']", "import importlib.metadata as m; list(m.distributions())"),
        ("glob.glob('cache/*.csv')", ""),
        ("['a_1.csv']", "glob.glob('*.pt')"),
        ("['sets/a_1.csv', 'sets/a_2.csv']", "print(os.listdir('sets'))"),
        ("[f'sets/{name}.csv' for name in ['a_1', 'a_2']]", "print(list(os.walk('sets')))"),
        ("['sets/a_1.csv', f'sets/a_{args.seed + 2}.csv']", "os.listdir('sets')"),
        ("pathlib.Path('sets').glob('a_[12].csv')", ""),
        ("[f'sets/a_{n}.csv' for n in (1, 2)]", "list(pathlib.Path().rglob('*.py'))"),
    ],
)
def test_a_new_file_that_the_run_was_not_looking_for_makes_nothing_stale(finding, then):
    reads_all(finding, then), script("", "sets/loader.py")
    for name in ("a_1.csv", "sets/a_1.csv", "sets/a_2.csv", "cache/a_1.csv"):
        script("1", name)
    assert train("train.py")["eval_score"]
    for folder in (".", "sets", "cache"):
        script("1", f"{folder}/a_3.csv")
    assert stale() == {}


@pytest.mark.parametrize("mode", ["w", "x"])
@pytest.mark.parametrize(
    "finding", ["glob.glob('sets/a*')", "['sets/' + n for n in os.listdir('sets') if n < 'b']"]
)
def test_what_runs_write_into_a_listed_folder_is_no_new_data(finding, mode):
    reads_all(finding, f"open(f'sets/scores_{{args.seed}}.csv', '{mode}').write('1')")
    script("1", "sets/a0.csv"), script("1", "sets/a1.csv")
    tune("train.py", {"seed": [0]}), train("train.py", {"seed": 1}), train("train.py", {"seed": 2})
    assert (stale(), counts()) == ({}, [3])


def test_runs_are_parted_when_a_listed_folder_has_grown_large():
    reads_all("glob.glob('sets/*.csv')")
    for seed, count in enumerate([3, 40]):
        for number in range(count):
            script("1", f"sets/{number}.csv")
        train("train.py", {"seed": seed})
    assert (len(stale()), counts()) == (1, [1, 1])
    assert "1 stale run to redo" in tfruns("rerun", "--stale").stderr
    assert counts() == [1, 2]


def test_a_large_folder_is_checked_though_the_script_makes_sure_that_it_exists():
    reads_all("os.makedirs('sets', exist_ok=True) or glob.glob('sets/*.csv')")
    for number in range(40):
        script("1", f"sets/{number}.csv")
    run = train("train.py")
    assert stale() == {}
    script("2", "sets/0.csv")
    assert stale() == {run.id: ["sets"]}


def test_a_folder_that_has_grown_very_large_is_named_by_its_glob():
    reads_all("glob.glob('sets/*.csv')"), script("1", "sets/0.csv")
    run = train("train.py")
    for number in range(300):
        script("1", f"sets/{number}.csv")
    assert stale() == {run.id: ["sets/*.csv"]}


def test_a_file_that_is_added_while_the_run_trains_counts():
    script("1", "sets/a.csv"), script("sleep 0.1; echo 1 > sets/b.csv", "colleague.sh")
    reads_all("glob.glob('sets/*')", "os.system('sh colleague.sh')")
    run = train("train.py")
    assert stale() == {run.id: ["sets/b.csv"]}


def test_a_skipped_file_with_a_time_in_the_future_is_not_new():
    script("1", "sets/a.csv"), script("1", "sets/b.csv")
    os.utime("sets/b.csv", (2**32, 2**32))
    reads_all("sorted(glob.glob('sets/*'))[:1]")
    assert (train("train.py")["eval_score"], stale()) == (1, {})


def test_odd_listings_go_unremarked(capsys):
    script("""
        import glob, os, tempfile
        os.listdir(), os.listdir(b"data"), os.listdir(os.open("data", os.O_RDONLY))
        glob.glob(b"data/*"), glob.glob("*", root_dir="data"), glob.glob("no/magic")
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
        glob.glob("*.pt")
    """)
    run = train("train.py")
    assert (run.status, run.output) == ("completed", "")
    assert "Could not" not in capsys.readouterr().err


def test_a_block_notices_a_new_file_only_where_it_looked():
    script("1", "a.csv"), script("1", "sets/a.csv")
    script("""
        import glob, tfruns_py
        with tfruns_py.start_run():
            [open(name).read() for name in ["a.csv", *glob.glob("sets/*")]]
    """)
    subprocess.run([sys.executable, "train.py"], check=True)
    script("1", "b.csv"), script("1", "sets/b.csv")
    assert list(stale().values()) == [["sets/b.csv"]]
