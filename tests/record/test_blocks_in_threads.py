"""The first blocks of a process may begin in several threads at once."""

import subprocess
import sys

from tests.support import script


def test_the_hooks_are_installed_once():
    source = """
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        from tfruns_py import start_run
        from tfruns_py.record.capture import start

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
