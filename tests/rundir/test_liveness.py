import os
import platform
import time

import psutil
import pytest

from tests.support import make_run
from tfruns_py import ls_runs, run_info
from tfruns_py.common.paths import RunPaths
from tfruns_py.rundir.liveness import current_record, pid_scope, process_identity, save_heartbeat


def unfinished(**record):
    here = {"host": platform.node(), "pid_scope": pid_scope()}
    return make_run(status="running", end=None, sizes=None, **here | record)


def test_a_run_lives_while_any_of_its_processes_does(spawn):
    first, second = spawn("sleep", 100), spawn("sleep", 100)
    unfinished(processes=[process_identity(first.pid), process_identity(second.pid)])
    for process, status in [(first, "running"), (second, "killed")]:
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # it stays, as a zombie
        assert list(ls_runs().status) == [status]


def test_a_later_process_with_the_same_id_is_not_the_run():
    pid, birth = process_identity(os.getpid())
    assert run_info(unfinished(processes=[[pid, birth - 60]])).status == "killed"


def test_a_run_on_macos_lives_on_when_the_clock_is_set(monkeypatch):
    """There psutil adds the clock's move to `create_time`, in a process that saw it move."""
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "darwin")
        pid, birth = process_identity(os.getpid())
    live, gone = (RunPaths(unfinished(processes=[[pid, birth - early]])) for early in (0, 60))
    create_time = psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda self: create_time(self) + 3600)
    monkeypatch.setattr("sys.platform", "darwin")
    assert [current_record(paths).status for paths in (live, gone)] == ["running", "killed"]


@pytest.mark.parametrize("host", ["elsewhere", platform.node()], ids=["other host", "container"])
def test_a_run_that_we_cannot_see_is_unknown_while_silent_and_may_come_back(host, monkeypatch):
    monkeypatch.setattr(psutil, "boot_time", lambda: 0)
    run_dir = unfinished(host=host, pid_scope="another", start=time.time() - 400)
    assert list(ls_runs().status) == ["unknown"]
    save_heartbeat(RunPaths(run_dir))
    assert list(ls_runs().status) == ["running"]


def test_a_run_from_before_this_host_rebooted_is_killed():
    run_dir = unfinished(pid_scope="earlier boot", start=psutil.boot_time() - 1000)
    assert run_info(run_dir).status == "killed"
