"""No order of writers leaves a row older than its run.

A writer is held between reading its runs and taking the lock, while the runs change and others
query. Its thread has a connection of its own, as another process would.
"""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import make_run, script, write_events
from tfruns_py import clean_runs, import_runs, ls_runs, reindex, restore_runs, tag_runs, train
from tfruns_py.index import refresh


@pytest.fixture
def held(monkeypatch):
    """Starts a writer, and holds it before its first write until the block ends."""
    transaction, gates = refresh.transaction, threading.local()

    def wait_then_begin(connection, write=False):
        if write and (gate := vars(gates).pop("gate", None)):
            gate.wait(), gate.wait()
        return transaction(connection, write=write)

    @contextmanager
    def hold(writer):
        gate = threading.Barrier(2, timeout=60)
        with ThreadPoolExecutor(1, initializer=setattr, initargs=(gates, "gate", gate)) as thread:
            result = thread.submit(writer)
            gate.wait()
            try:
                yield result
            finally:
                gate.wait()
        result.result()

    monkeypatch.setattr(refresh, "transaction", wait_then_begin)
    make_run(name="bystander")
    ls_runs()
    return hold


def newest():
    return max(Path("tfruns").glob("2*"), key=lambda run: (run / "tfruns.d").stat().st_mtime_ns)


def tags_by_name():
    table = ls_runs()
    return dict(zip(table.name, table.tags, strict=True))


WRITERS = {
    "launcher": lambda: train(script("pass"), name="run", echo=False),
    "importer": lambda: import_runs(write_events("run", [("loss", 0, 1)]).parent),
    "query": lambda: (make_run(name="run"), ls_runs()),
    "reindex": lambda: (make_run(name="run"), reindex()),
}
CHANGES = {
    "tagged": (lambda run: tag_runs(run, add="best"), {"run": ["best"]}),
    "archived": (lambda run: clean_runs(run, force=True), {}),
    "removed by hand": (shutil.rmtree, {}),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_slow_writer_does_not_undo_what_another_has_indexed(writer, change, held):
    apply, expected = CHANGES[change]
    with held(WRITERS[writer]):
        apply(newest())
        assert tags_by_name() == {"bystander": [], **expected}
    assert tags_by_name() == {"bystander": [], **expected}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_three_queries_that_each_saw_another_state_may_write_in_any_order(order, held):
    run = make_run(name="run")
    ls_runs()
    changes = [
        lambda: tag_runs(run, add="a"),
        lambda: run.rename("tfruns/.aside"),
        lambda: Path("tfruns/.aside").rename(run),
    ]
    queries = [held(tags_by_name) for _ in changes]
    for change, query in zip(changes, queries, strict=True):
        change()
        query.__enter__()
    for index in order:
        queries[index].__exit__(None, None, None)
    assert tags_by_name() == {"bystander": [], "run": ["a"]}


def test_a_run_that_was_restored_is_not_dropped_by_a_query_that_saw_it_archived(held):
    run = make_run(name="run")
    clean_runs(run)
    restore_runs(ls_runs(archived=True))
    ls_runs()
    clean_runs(run)
    with held(tags_by_name) as slow:
        restore_runs(Path("tfruns/archive", run.name))
        assert "run" in tags_by_name()
    assert "run" in slow.result()
    assert "run" in tags_by_name()
