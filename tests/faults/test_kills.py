"""`kill -9` at a random moment of the work, whose length is measured first."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.faults.campaign import (
    IS_LONG,
    assert_index_is_as_rebuilt,
    quiet_table,
    wait_for_processes,
)
from tests.support import ids, index_at, make_run, script, wait_for_text
from tfruns_py import history, ls_runs, restore_runs

KILLS = 40 if IS_LONG else 3
LOADED = """
import alembic.command, sys, tfruns_py as runs
runs.train, runs.reindex, runs.clean_runs
print(flush=True)
{}
print(flush=True)
sys.stdin.read()
"""
TRAINING = """
import os, sys, time
from tfruns_py import log_eval, log_metrics

with open(f"{sys.argv[1]}.returned", "ab", buffering=0) as returned:
    with open(f"{sys.argv[1]}.pid", "w") as pid:
        pid.write(str(os.getpid()))
    for step in range(int(sys.argv[2])):
        log_metrics(loss=step / 7)
        log_eval(last=step)
        returned.write(b".")
"""


@pytest.fixture
def begin(spawn):
    """Returns once the process has loaded, and is about to do the work."""

    def start(work):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = spawn(sys.executable, "-c", LOADED.format(work), **pipes)
        assert process.stdout.readline()
        return process

    return start


@pytest.fixture
def kill_during(begin):
    """Yields after each kill that cut the work short. `work` makes the code for each try."""

    def kills(work):
        process, began = begin(work()), time.monotonic()
        assert process.stdout.readline()
        seconds, chance, landed = time.monotonic() - began, random.Random(0), 0
        process.communicate()
        while landed < KILLS:
            process = begin(work())
            time.sleep(chance.uniform(0, seconds))
            process.kill()
            if process.communicate()[0]:
                seconds *= 0.9
            else:
                landed += 1
                yield

    return kills


def assert_returned_values_are_there(name):
    returned = Path(f"{name}.returned")
    count = returned.stat().st_size if returned.exists() else 0
    if count:
        run = quiet_table(f"name == '{name}'")
        assert count - 1 <= run.eval_last.item() <= count
        assert list(history(run).value)[:count] == [step / 7 for step in range(count)]
    return count


@pytest.mark.filterwarnings("ignore:.*(cut short|is damaged)")
def test_killing_the_script(begin):
    script(TRAINING)
    chance, values = random.Random(0), 0
    for name in (f"run{number}" for number in range(KILLS)):
        launcher = begin(f"runs.train(args=['{name}', 10**9], name='{name}', check=False)")
        pid = int(wait_for_text(f"{name}.pid"))
        time.sleep(chance.uniform(0, 0.2))
        os.kill(pid, signal.SIGKILL)
        launcher.communicate()
        values += assert_returned_values_are_there(name)
    assert list(quiet_table().status) == ["killed"] * KILLS
    assert values
    assert_index_is_as_rebuilt()
    print(f"\n{KILLS} kills of the script: all {2 * values:,} returned values are there")


@pytest.mark.filterwarnings("ignore:.*(cut short|is damaged)")
def test_killing_the_launcher(kill_during):
    script(TRAINING)
    names, values = [], 0

    def work():
        names.append(f"run{len(names)}")
        return f"runs.train(args=['{names[-1]}', 5000], name='{names[-1]}', echo=False)"

    for _ in kill_during(work):
        wait_for_processes(lambda p: names[-1] in p.cmdline() and p.cwd() == os.getcwd())
        assert set(quiet_table().status) <= {"completed", "killed"}
        values += assert_returned_values_are_there(names[-1])
    assert "killed" in set(quiet_table().status)
    assert_index_is_as_rebuilt()
    print(f"\n{KILLS} kills of the launcher: all {2 * values:,} returned values are there")


def without_an_index():
    for file in Path("tfruns").glob("runs.db*"):
        file.unlink()
    return "runs.reindex()"


def with_an_old_index():
    index_at("0001")
    return "runs.reindex()"


def restored():
    restore_runs(ls_runs(archived=True))
    return "runs.clean_runs('completed')"


@pytest.mark.parametrize(
    ("work", "count"),
    [
        (without_an_index, 1),
        (with_an_old_index, 1),
        (lambda: "runs.reindex()", 150),
        (restored, 150),
    ],
    ids=["a new index", "a migration", "a reindex", "a clean"],
)
def test_killing(work, count, kill_during, capsys):
    made = [make_run({"n": n}, {"loss": [n, n / 2]}) for n in range(count)]
    ls_runs()
    for _ in kill_during(work):
        tables = [ls_runs(archived=archived) for archived in (False, True)]
        found = [(r.id, r.flag_n, r.metric_loss) for t in tables for r in t.itertuples()]
        assert sorted(found) == [(run_id, n, n / 2) for n, run_id in enumerate(ids(made))]
        assert_index_is_as_rebuilt()
    assert "damaged" not in capsys.readouterr().err
