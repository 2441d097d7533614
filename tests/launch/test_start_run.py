import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import python, script
from tfruns_py import is_run_active, latest_run, log_eval, ls_runs, run_dir, run_info, start_run


def test_a_block_is_a_run(capsys):
    with start_run({"lr": 0.1}, name="probe", tags=["a"]) as run:
        assert (run.status, run.flags, run_dir()) == ("running", {"lr": 0.1}, run.run_dir)
        print("out")
        print("err", file=sys.stderr)
        log_eval(acc=1)
    assert not is_run_active()
    assert (run.status, run["eval_acc"], run.output) == ("completed", 1, "out\nerr\n")
    assert capsys.readouterr() == ("out\n", "err\n")
    assert run_info("probe").to_dict() == run.to_dict()


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ValueError("x"), "failed"),
        (KeyboardInterrupt(), "interrupted"),
        (SystemExit(0), "completed"),
        (SystemExit(2), "failed"),
    ],
)
def test_an_exception_is_recorded_and_passes_through(error, status):
    with pytest.raises(type(error)), start_run():
        raise error
    run = latest_run()
    assert run.status == status
    assert status == "completed" or (
        "raise error" in run.traceback and "tfruns_py/" not in run.traceback
    )


def test_an_inner_block_is_a_run_of_its_own():
    with start_run() as outer:
        with start_run() as inner:
            log_eval(a=1)
        log_eval(b=2)
    assert (inner.evaluation, outer.evaluation) == ({"a": 1}, {"b": 2})


def test_a_process_that_dies_in_the_block_is_killed():
    python(script("import os, tfruns_py as t\nwith t.start_run(): t.log_eval(a=1); os._exit(0)"))
    assert (latest_run().status, latest_run().evaluation) == ("killed", {"a": 1})


def test_in_a_real_notebook():
    script("print('from the script')")
    cells = [
        "from tfruns_py import *",
        "with start_run({'lr': 0.5}, name='cell'):\n    print(flags(lr=0.1, n=1).lr)",
        "train('train.py', name='script');",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(
        notebook, timeout=120, extra_arguments=["--HistoryManager.enabled=False"]
    ).execute()
    printed = [
        "".join(o.text for o in c.outputs if o.get("name") == "stdout") for c in notebook.cells
    ]
    assert printed == ["", "0.5\n", "from the script\n"]
    assert (run_info("cell").flags, run_info("cell").output) == ({"lr": 0.5, "n": 1}, "0.5\n")
    assert list(ls_runs().status) == ["completed"] * 2


def test_a_call_with_no_block_says_so(capsys):
    start_run()
    assert "only in a `with` block" in capsys.readouterr().err
    with start_run():
        pass
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "use",
    [
        "joblib.Parallel(2)(joblib.delayed(work)(n) for _ in range(2))",
        "pool('fork').map(work, [n])",
        "pool('spawn').map(work, [n])",
        "pool('forkserver').map(work, [n])",
        "p = get_context('forkserver').Process(target=work, args=[n]); p.start(); p.join()",
    ],
)
def test_workers_log_to_the_block_that_is_open_now(use):
    source = f"""
        import functools, joblib, tfruns_py
        from multiprocessing import get_context
        pool = functools.cache(lambda method: get_context(method).Pool(1))
        def work(n):
            tfruns_py.log_eval({{f"n{{n}}": n}})
        def use(n):
            {use}
        if __name__ == "__main__":
            for n in (1, 2):
                with tfruns_py.start_run():
                    use(n)
            use(3)
    """
    result = python(script(source))
    assert result.returncode == 0, result.stderr
    assert [run_info(run).evaluation for run in ls_runs().id] == [{"n2": 2}, {"n1": 1}]


def test_a_process_with_one_task_stays_with_the_block_that_started_it():
    source = """
        import multiprocessing, tfruns_py
        forks = multiprocessing.get_context("fork")
        go = forks.Event()
        with tfruns_py.start_run(name="first"):
            late = forks.Process(target=lambda: go.wait() and tfruns_py.log_eval(late=1))
            late.start()
        with tfruns_py.start_run(name="second"):
            go.set(), late.join()
    """
    python(script(source))
    first = run_info("first").run_dir
    assert (run_info(first).evaluation, run_info("second").evaluation) == ({"late": 1}, {})
