"""After any sequence of operations, the index equals one rebuilt from the directories."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import tfruns_py as runs
from tests.faults.campaign import IS_LONG, assert_index_is_as_rebuilt
from tests.support import make_run, wait_for, write_events

NAMES = st.sampled_from("abc")
NUMBERS = st.sampled_from([0, 1, 0.5, -2.5, float("nan"), float("inf")])
VALUES = NUMBERS | st.sampled_from([None, True, "x", [1, 2]])
PICK = st.integers(0, 9)


def picked(number, folder="tfruns"):
    found = sorted(meta.parent for meta in Path(folder).glob("*/tfruns.d"))
    return [found[number % len(found)]] if found else []


class AnyUse(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ending = contextlib.ExitStack()
        self.ending.enter_context(contextlib.chdir(tempfile.mkdtemp()))
        self.live_run, self.live = contextlib.ExitStack(), None
        make_run({"a": 1})

    def finished(self, number):
        return [path for path in picked(number) if path.name != self.live]

    @rule(flags=st.dictionaries(NAMES, VALUES), curves=st.dictionaries(NAMES, st.lists(NUMBERS)))
    def finish_a_run(self, flags, curves):
        make_run(flags, curves)

    @rule()
    def start_or_end_a_run(self):
        self.live_run.close()
        started = None if self.live else self.live_run.enter_context(runs.start_run(capture=False))
        self.live = started and started.id

    @rule(name=NAMES, value=NUMBERS, step=st.none() | PICK)
    def log(self, name, value, step):
        runs.log_metrics({name: value}, step=step)
        runs.log_eval({name: value})

    @rule(number=PICK, add=NAMES, remove=NAMES, note=st.none() | NAMES)
    def tag(self, number, add, remove, note):
        runs.tag_runs(picked(number), add=add, remove=remove, note=note)

    @rule(number=PICK)
    def clean(self, number):
        runs.clean_runs(picked(number))

    @rule(number=PICK)
    def restore(self, number):
        runs.restore_runs(picked(number, "tfruns/archive"))

    @rule()
    def purge(self):
        runs.purge_runs(confirm=True)

    @rule(name=NAMES, value=NUMBERS)
    def import_logs(self, name, value):
        runs.import_runs(write_events(f"logs/{name}", [(name, 0, value)]).parent)

    @rule(number=PICK)
    def remove_by_hand(self, number):
        for path in self.finished(number):
            shutil.rmtree(path)

    @rule(number=PICK, name=NAMES, move=st.sampled_from([shutil.copytree, shutil.move]))
    def copy_or_rename_by_hand(self, number, name, move):
        for path in self.finished(number):
            if path.name != name:
                shutil.rmtree(path.with_name(name), ignore_errors=True)
                move(path, path.with_name(name))

    @rule(content=st.sampled_from([None, b"", b"garbled" * 1000]))
    def lose_the_index(self, content):
        database = Path("tfruns/runs.db")
        database.unlink(missing_ok=True) if content is None else database.write_bytes(content)

    @rule()
    def lose_the_change_log(self):
        runs.ls_runs(), runs.ls_runs(archived=True)
        Path("tfruns/.changes").unlink(missing_ok=True)

    @rule()
    def reindex(self):
        runs.reindex()

    @rule(archived=st.booleans())
    def query_once_the_folder_is_trusted(self, archived):
        wait_for(lambda: all(time.time() > f.stat().st_mtime + 0.06 for f in Path().glob("tfruns")))
        runs.ls_runs(archived=archived)

    @rule()
    def compare(self):
        assert_index_is_as_rebuilt(["'a' in tags"])

    def teardown(self):
        with self.ending, self.live_run:
            self.compare()


@pytest.mark.filterwarnings("ignore:Left ")
def test_the_index_is_always_as_rebuilt():
    sizes = settings(max_examples=300 if IS_LONG else 6, stateful_step_count=40)
    run_state_machine_as_test(AnyUse, settings=sizes)
