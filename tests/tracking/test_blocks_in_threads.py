"""The first blocks of a process may begin in several threads at once."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support import script
from tfruns_py import train
from tfruns_py.common import RunPaths, receive_request
from tfruns_py.tracking import recorder


def test_the_hooks_are_installed_once():
    source = """
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        from tfruns_py import start_run
        from tfruns_py.tracking.capture import start

        together, install = threading.Barrier(2, timeout=1), start.install_hooks

        def wait_and_install():
            try:
                together.wait()
            except threading.BrokenBarrierError:
                pass  # the other thread is kept out
            install()

        def work(number):
            with start_run({"n": number}):
                import yaml

        start.install_hooks = wait_and_install
        list(ThreadPoolExecutor().map(work, range(2)))
        assert sum(type(finder).__module__.startswith("tfruns_py") for finder in sys.meta_path) == 1
    """
    subprocess.run([sys.executable, script(source)], check=True)


def test_a_thread_that_reads_the_request_holds_up_no_other(monkeypatch):
    paths = RunPaths(train(script("pass")).run_dir)
    run, both, read = recorder.Recorder(paths), threading.Barrier(2, timeout=20), receive_request

    def read_together(paths):
        both.wait()
        return read(paths)

    monkeypatch.setattr(recorder, "receive_request", read_together)
    with ThreadPoolExecutor(2) as threads:
        request, workspace = threads.map(run.__getattribute__, ["request", "workspace"])
    assert (request, workspace) == (read(paths), None)
