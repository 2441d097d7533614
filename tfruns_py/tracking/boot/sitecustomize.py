"""Joins a Python process to the run that started it.

The launcher puts this folder on PYTHONPATH, which reaches spawned workers and torchrun's ranks.
It also reaches any other Python program that the script starts, so this file must parse, and
do no harm, in every version.
"""

import os
import sys


def _join_run(package):  # type: (str) -> None
    """Load the launcher's own tfruns_py, which this environment need not have installed."""
    import atexit
    from importlib import util

    spec = util.spec_from_file_location("tfruns_py", os.path.join(package, "__init__.py"))
    if spec and spec.loader:
        sys.modules["tfruns_py"] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)

    from tfruns_py.tracking.capture.inner_runs import join_program
    from tfruns_py.tracking.capture.start import start_capture
    from tfruns_py.tracking.recorder import current, record_uncaught

    atexit.register(record_uncaught)
    run = current()
    if run:
        with run.guard("the saved source"):
            if run.workspace and not run.request.is_block:
                run.workspace.enter()
        with run.guard("which program this is"):
            join_program(run)
        with run.guard("what the script does"):
            start_capture(run)


def _run_hidden_sitecustomize():  # type: () -> None
    """Import the `sitecustomize` that this file shadows. Debian has one, for example."""
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        pass
    finally:
        sys.modules.setdefault("sitecustomize", ours)


def _boot():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    try:
        _run_hidden_sitecustomize()
    finally:
        if os.environ.get("TFRUNS_RUN_DIR") and sys.hexversion >= 0x03090000:
            _join_run(os.path.dirname(os.path.dirname(here)))


_boot()
