import math
import os
import sys
import threading
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from tests.support import python, script
from tfruns_py import (
    col,
    history,
    is_run_active,
    log_eval,
    log_metrics,
    log_properties,
    run_dir,
    start_run,
    train,
)
from tfruns_py.tracking.event_writer import EventWriter


def test_outside_a_run_nothing_is_written(project):
    log_metrics(loss=1)
    log_eval(acc=1)
    log_properties(a=1)
    assert (run_dir(), is_run_active(), os.listdir()) == (project, False, [])


def test_numpy_values_are_taken_at_full_precision():
    with start_run() as run:
        log_metrics(a=0.1 + 0.2, b=np.float64(1 / 3), c=np.array([2]), d=1e300, e=Decimal("0.1"))
        log_eval({"n": np.int64(2**62 + 1)}, ok=np.bool_(True), acc=np.float32(0.98))
        log_properties({"data": {"shape": np.array([2, 3])}}, path=Path("a"), nothing=None)
    assert run.metrics == {"a": 0.1 + 0.2, "b": 1 / 3, "c": 2, "d": 1e300, "e": 0.1}
    assert run.evaluation == {"n": 2**62 + 1, "ok": 1, "acc": 0.98}
    assert run.properties == {"data.shape": [2, 3], "path": "a", "nothing": None}


def test_an_omitted_step_counts_up_for_each_name():
    with start_run() as run:
        log_metrics(a=1)
        log_metrics(a=2, b=1)
        log_metrics(a=3, step=np.int64(10))
        log_metrics(a=4, b=2)
    assert history(run).groupby("name").step.apply(list).to_dict() == {
        "a": [0, 1, 10, 11],
        "b": [0, 1],
    }


def test_a_bad_value_costs_one_message_and_nothing_else(capsys):
    with start_run() as run:
        for _ in range(3):
            log_metrics(word="high", many=[1, 2], loss=0.5)
            log_metrics(late=1, step=0.5)
            log_metrics("loss")
    said = capsys.readouterr().err.splitlines()
    assert run.metrics == {"loss": 0.5}
    assert len(said) == 4
    assert said[0] == "tfruns: Could not record 'word': 'high' is not a single number."


def test_all_that_was_logged_survives_kill_9():
    script("""
        import os
        from tfruns_py import log_eval, log_metrics, log_properties
        for step in range(1000):
            log_metrics(loss=step)
        log_eval(acc=0.5)
        log_properties(note="x")
        os.kill(os.getpid(), 9)
    """)
    run = train(check=False)
    assert (run.status, run["eval_acc"], run["prop_note"]) == ("killed", 0.5, "x")
    assert list(history(run).value) == list(range(1000))


def test_threads_and_spawned_workers_log_to_the_run():
    script("""
        import multiprocessing, threading
        from tfruns_py import log_metrics
        if __name__ == "__main__":
            kinds = {way: multiprocessing.get_context(way).Process for way in ("spawn", "fork")}
            for way, kind in {**kinds, "thread": threading.Thread}.items():
                worker = kind(target=log_metrics, args=[{way: 1}])
                worker.start()
                worker.join()
    """)
    assert train().metrics == {"spawn": 1, "fork": 1, "thread": 1}


def test_where_ranks_log_one_name_rank_0_counts():
    script("""
        import os
        from tfruns_py import log_eval, log_metrics
        rank = int(os.environ["RANK"])
        log_metrics({"loss": rank, f"own{rank}": rank})
        log_eval(acc=rank)
    """)
    run = train(["sh", "-c", f"for r in 1 0 2; do RANK=$r {sys.executable} train.py; done"])
    assert run.metrics == {"loss": 0, "own0": 0, "own1": 1, "own2": 2}
    assert run.evaluation == {"acc": 0}


def test_threads_that_start_their_own_runs_stay_apart():
    together, finished = threading.Barrier(3), []

    def work(number):
        with start_run({"n": number}) as run:
            together.wait()
            log_eval(n=number)
            together.wait()
        finished.append(run)

    threads = [threading.Thread(target=work, args=[number]) for number in range(3)]
    before = sys.stdout, dict(os.environ)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted((run["flag_n"], run["eval_n"]) for run in finished) == [(0, 0), (1, 1), (2, 2)]
    assert (sys.stdout, dict(os.environ)) == before


@given(st.text(max_size=200), st.floats(), st.integers(-(2**63), 2**63 - 1))
def test_tensorboard_reads_what_we_write(tmp_path_factory, tag, value, step):
    folder = tmp_path_factory.mktemp("events")
    writer = EventWriter(folder)
    writer.write(tag, value, step)
    writer.close()
    version, event = LegacyEventFileLoader(str(next(folder.iterdir()))).Load()
    [read] = event.summary.value
    assert (version.file_version, read.tag, event.step) == ("brain.Event:2", tag, step)
    assert read.tensor.double_val[0] == value or math.isnan(value)
    with np.errstate(over="ignore"):
        assert read.tensor.float_val[0] == pytest.approx(np.float32(value), nan_ok=True)


def test_a_script_imports_nothing_outside_the_standard_library():
    result = python(
        "-c",
        "import sys; before = set(sys.modules);"
        "from tfruns_py import flags, log_metrics; flags(a=1); log_metrics(a=1);"
        "print({m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)",
    )
    assert result.stdout == "{'tfruns_py'}\n"


def test_a_later_process_counts_on_from_an_earlier_one():
    script("import tfruns_py\nfor n in range(200): tfruns_py.log_metrics(loss=n)")
    run = train(["sh", "-c", '"$0" train.py && "$0" train.py', sys.executable])
    assert list(history(run).step) == list(range(400))


def test_workers_that_log_one_name_at_once_keep_every_point():
    source = """
        import multiprocessing, tfruns_py
        def work(number, together):
            for step in range(20):
                tfruns_py.log_metrics(loss=number + step / 100)
                together.wait()
        fork = multiprocessing.get_context("fork")
        together = fork.Barrier(2)
        for number in range(2):
            fork.Process(target=work, args=(number, together)).start()
    """
    run = train(script(source))
    assert len(history(run)) == 40
    assert (run[col("loss").min()], run[col("loss").max()]) == (0, 1.19)


@pytest.mark.parametrize("length", [1, 5000], ids=["read one by one", "read in bulk"])
def test_a_point_that_is_on_its_way_as_another_process_begins_is_kept(length):
    source = f"""
        import subprocess, sys, time, tfruns_py
        clock, other = time.time, [sys.executable, __file__, "other"]
        def held_up():  # between taking the point's time and writing it
            time.time, now = clock, clock()
            subprocess.run(other, check=True)
            return now
        if sys.argv[1:]:
            for _ in range({length}):
                tfruns_py.log_metrics(loss=2)
        else:
            tfruns_py.log_metrics(loss=0)
            time.time = held_up
            tfruns_py.log_metrics(loss=-1)
    """
    run = train(script(source))
    assert list(history(run, "loss").value) == [0, -1, *[2] * length]
    assert run[col("loss").min()] == -1


def test_a_result_may_have_its_prefix_already_and_must_fit_a_float(capsys):
    with start_run() as run:
        log_eval({"eval/acc": 1}, eval_loss=2, huge=10**400)
    assert run.evaluation == {"acc": 1, "loss": 2}
    assert "Could not record 'huge'" in capsys.readouterr().err
