"""Disks with no locks, which are stood in for: `fcntl` fails for the files below one folder."""

import errno
import fcntl
import os
import tempfile
import threading
from pathlib import Path

import pytest

from tests.support import script, wait_for
from tfruns_py import StoreError, ls_runs, resume_run, train
from tfruns_py.rundir import Launcher
from tfruns_py.runners.slots import QueuedSlots
from tfruns_py.store import locked, locks


@pytest.fixture
def take_locks_away(monkeypatch):
    def take(folder, code):
        def failing(lock):
            def call(file, *rest):
                descriptor = file if isinstance(file, int) else file.fileno()
                if Path(os.readlink(f"/proc/self/fd/{descriptor}")).is_relative_to(folder):
                    raise OSError(code, os.strerror(code))
                return lock(file, *rest)

            return call

        for name in ("flock", "lockf"):
            monkeypatch.setattr(fcntl, name, failing(getattr(fcntl, name)))

    return take


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, 524])
def test_a_store_and_a_cache_with_no_locks_work(code, take_locks_away, tmp_path):
    take_locks_away(tmp_path, code)
    run = train(script("import sys, tfruns_py; tfruns_py.log_eval(words=len(sys.argv))"))
    resume_run(run, args=["more"])
    assert list(ls_runs().eval_words) == [2, 1]
    assert not list(tmp_path.rglob("*.db"))
    assert list(Path(tempfile.gettempdir()).rglob("*.db"))
    assert QueuedSlots([{}], Launcher.of(os.getpid()), 1).take_if_free() == {}


def test_with_no_locks_anywhere_training_goes_on_and_a_query_says_why_it_cannot(take_locks_away):
    take_locks_away("/", errno.ENOLCK)
    assert train(script("")).status == "completed"
    with pytest.raises(StoreError, match=r"needs file locks.* Set TMPDIR"):
        ls_runs()


def test_a_second_holder_waits_and_says_for_what(take_locks_away, project, monkeypatch):
    take_locks_away(project, 524)
    happened = []
    monkeypatch.setattr(locks, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(locks, "notice", happened.append)

    def second():
        with locked(project / "lock"):
            happened.append("second")

    with locked(project / "lock"):
        (thread := threading.Thread(target=second)).start()
        wait_for(lambda: happened)
        happened.append("first")
    thread.join()
    assert happened[1:] == ["first", "second"]
    assert str(project / "lock.held") in happened[0]
