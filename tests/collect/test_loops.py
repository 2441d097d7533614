"""The programs that a shell script or a driver starts: turns of a loop, or stages."""

import os
import shlex
import sys
from pathlib import Path

from tests.support import TFRUNS, given_properties, points, script, tfruns, wait_for
from tfruns_py import ls_runs, run_info, train

SCORES = """
    import argparse, os, signal, sys, tfruns_py
    parser = argparse.ArgumentParser()
    parser.add_argument("--acc", type=float), parser.add_argument("-k", "--api-key")
    parser.add_argument("password", nargs="?")
    acc = parser.parse_args().acc
    if acc == 2: raise SystemExit(3)
    if acc == 3: os.kill(os.getpid(), signal.SIGKILL)
    if acc == 4: 1 / 0
    for step in range(2):
        tfruns_py.log_metrics(loss=acc + step)
    tfruns_py.log_eval(acc=acc)
    print("scored", acc, flush=True)
    if acc == 0.75: os._exit(0)
"""
PRINTS = """
    import argparse, io, sys
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
    parser = argparse.ArgumentParser()
    parser.add_argument("--acc", type=float)
    print(f"Test accuracy: {parser.parse_args().acc}")
"""


def shell(text, **options):
    text = text.replace("python", shlex.quote(sys.executable))
    return train(["bash", script(text, "all.sh")], **options)


def children(parent):
    table = ls_runs()
    made = table[table.sweep == parent.id]
    return [run_info(run) for run in made.sort_values("start").id]


def test_each_turn_of_a_shell_loop_is_a_run_with_its_own_ending():
    script(SCORES, "t.py")
    script("import tfruns_py; tfruns_py.log_properties(rows=9)", "prepare.py")
    parent = shell("""
        python prepare.py
        for acc in 4 0.25 2 3 0.75; do python t.py --acc $acc -k hunter2 sesame; done
    """)
    assert (parent.flags, parent.metrics, parent.evaluation) == ({}, {}, {})
    assert given_properties(parent) == {"rows": 9}
    runs = children(parent)
    assert [run["flag_acc"] for run in runs] == [4, 0.25, 2, 3, 0.75]
    assert [run.status for run in runs] == ["failed", "completed", "failed", "killed", "completed"]
    assert (runs[0]["error_message"], runs[2].exit_code) == (
        "ZeroDivisionError: division by zero",
        3,
    )
    for run, acc in (runs[1], 0.25), (runs[4], 0.75):
        assert (run.evaluation, points(run, "loss")) == ({"acc": acc}, [(0, acc), (1, acc + 1)])
        assert (run.output, run["script"]) == (f"scored {acc}\n", "t.py")
        assert run.command[1:] == ["t.py", "--acc", str(acc), "-k", "***", "***"]
    assert not list(parent.run_dir.glob("tfruns.d/.[op]*"))


def test_turns_in_parallel_have_their_own_printed_numbers_and_stages():
    script(PRINTS, "t.py")
    script("import os, tfruns_py; tfruns_py.log_eval(f1=float(os.environ['ACC']))", "test.py")
    parent = shell("""
        for ACC in 0.25 0.5 0.75; do export ACC; (python t.py --acc $ACC; python test.py) & done
        wait
    """)
    assert (parent.flags, parent.metrics, parent.evaluation) == ({}, {}, {})
    found = {run["flag_acc"]: run.evaluation for run in children(parent)}
    assert found == {acc: {"accuracy": acc, "f1": acc} for acc in (0.25, 0.5, 0.75)}


def test_a_loop_of_tests_after_a_loop_of_trainings_joins_none_of_them():
    script(SCORES, "t.py")
    script("import sys, tfruns_py; tfruns_py.log_eval(f1=int(sys.argv[1]))", "test.py")
    parent = shell("python t.py --acc 0; python t.py --acc 1; python test.py 0; python test.py 1")
    found = [run.evaluation for run in children(parent)]
    assert found == [{"acc": 0}, {"acc": 1}, {"f1": 0}, {"f1": 1}]


def test_a_python_driver_holds_a_run_for_each_start_and_keeps_its_own_result():
    script(SCORES, "t.py")
    source = """
        import argparse, subprocess, sys, tfruns_py
        parser = argparse.ArgumentParser()
        parser.add_argument("--data", default="a")
        parser.parse_args()
        for acc in ("0.25", "0.75"):
            subprocess.run([sys.executable, "t.py", "--acc", acc], check=True)
        tfruns_py.log_metrics(mean=0.5)
    """
    parent = train(script(source), {"data": "b"})
    assert (parent.flags, parent.metrics, parent.evaluation) == ({"data": "b"}, {"mean": 0.5}, {})
    found = [(run["data"], run["flag_acc"], run.metrics) for run in children(parent)]
    assert found == [("b", 0.25, {"loss": 1.25}), ("b", 0.75, {"loss": 1.75})]


def test_the_stages_of_a_pipeline_are_one_run_with_the_flags_of_its_training():
    source = """
        import argparse, tfruns_py
        parser = argparse.ArgumentParser()
        parser.add_argument("--mode"), parser.add_argument("--batch", type=int, default=256)
        args = parser.parse_args()
        if args.mode == "train": tfruns_py.log_metrics(loss=1)
        if args.mode == "test": tfruns_py.log_eval(acc=0.5)
    """
    script(source, "main.py"), script("", "prepare.py")
    run = shell("""
        python prepare.py train; python prepare.py val
        python main.py --mode train --batch 32; python main.py --mode test
    """)
    assert (len(ls_runs()), run.metrics, run.evaluation) == (1, {"loss": 1}, {"acc": 0.5})
    assert (run.flags["batch"], run.properties["batch"]) == (32, [32, 256])


def test_two_scripts_with_one_result_are_two_runs_unless_one_takes_up_the_others_file():
    script(f"{SCORES}    open('model', 'w').close()", "mlp.py"), script(SCORES, "svm.py")
    script("import tfruns_py; open('model').read(); tfruns_py.log_eval(acc=0.5)", "test.py")
    run = shell("python mlp.py --acc 0.25; python test.py")
    assert (len(ls_runs()), run.evaluation) == (1, {"acc": 0.5})
    parent = shell("python mlp.py --acc 0.25; python test.py; python svm.py --acc 1")
    assert (parent.flags, parent.metrics, parent.evaluation) == ({}, {}, {})
    found = [(run["script"], run["flag_acc"], run["eval_acc"]) for run in children(parent)]
    assert found == [("mlp.py", 0.25, 0.5), ("svm.py", 1, 1)]


def test_scripts_with_no_flags_and_one_curve_are_a_run_each_and_so_is_an_edited_one():
    script("import tfruns_py; tfruns_py.log_metrics(loss=1)", "a.py")
    script("import tfruns_py; tfruns_py.log_metrics(loss=2)", "b.py")
    for between in ("python b.py", "cat b.py > a.py; python a.py"):
        runs = children(shell(f"python a.py; {between}"))
        assert [run.metrics for run in runs] == [{"loss": 1}, {"loss": 2}]


def test_a_script_and_the_helper_that_it_starts_each_keep_their_own_numbers_and_result_files():
    helper = """
        import json, sys
        print("Test accuracy:", sys.argv[1])
        json.dump({"f1": float(sys.argv[1])}, open("metrics.json", "w"))
    """
    script(helper, "helper.py")
    source = """
        import json, subprocess, sys
        for epoch in (1, 2):
            print(f"Epoch {epoch} loss {1 / epoch}")
            subprocess.run([sys.executable, "helper.py", str(epoch / 4)])
        json.dump({"best": 2}, open("final_results.json", "w"))
    """
    parent = train(script(source))
    assert (points(parent, "loss"), parent.evaluation) == ([(1, 1), (2, 0.5)], {"best": 2})
    assert [run["eval_f1"] for run in children(parent)] == [0.25, 0.5]


def test_a_script_that_relaunches_itself_is_one_run():
    script("""
        import os, sys, tfruns_py
        if "AGAIN" not in os.environ:
            os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, "AGAIN": "1"})
        tfruns_py.log_eval(acc=1)
    """)
    run = shell("python train.py; true")
    assert (len(ls_runs()), run.evaluation) == (1, {"acc": 1})


def test_a_start_that_is_tried_again_after_a_crash_resumes():
    script("""
        import os, tfruns_py
        first = 1 if os.path.exists("checkpoint") else 0
        open("checkpoint", "w").close()
        for step in range(first, 3):
            tfruns_py.log_metrics(loss=first, step=step)
        assert first
    """)
    run = shell("until python train.py; do :; done")
    assert (len(ls_runs()), points(run, "loss")) == (1, [(0, 0), (1, 1), (2, 1)])


def test_turns_show_while_the_loop_runs_and_their_raw_output_is_private(spawn):
    script(SCORES, "t.py")
    os.mkfifo("gate")
    loop = f"for acc in 0 1; do {shlex.quote(sys.executable)} t.py --acc $acc; done; cat gate"
    launcher = spawn(*TFRUNS, "train", "bash", script(loop, "all.sh"))
    wait_for(lambda: list(ls_runs().status) == ["completed", "completed", "running"])
    parent = run_info(ls_runs().id[2])
    assert [run.metrics for run in children(parent)] == [{"loss": 1}, {"loss": 2}]
    assert (parent.flags, parent.metrics, parent.evaluation) == ({}, {}, {})
    assert [file.stat().st_mode & 0o077 for file in parent.run_dir.glob("*/.output/*")] == [0, 0]
    Path("gate").write_text("")
    assert launcher.wait() == 0


def test_a_result_of_each_fold_is_shown_and_the_last_is_the_column():
    run = train(script("import tfruns_py\nfor acc in (.91, .72, .55): tfruns_py.log_eval(acc=acc)"))
    assert run["eval_acc"] == 0.55
    assert "0.91, 0.72, 0.55" in tfruns("show", run.id).stdout


def test_a_rank_that_exits_is_named_in_place_of_its_launchers_error():
    script("import os, sys; sys.exit(3 * int(os.environ['RANK']))", "rank.py")
    source = """
        import os, subprocess, sys
        for rank in "01":
            variables = {**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
            subprocess.run([sys.executable, "rank.py"], env=variables, check=True)
    """
    assert train(script(source), check=False)["error_message"] == "Rank 1 exited with code 3."
