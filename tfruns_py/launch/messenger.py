"""One message when a run or a sweep has ended, by way of Apprise.

A process of its own sends it, so it also comes when the launcher is killed, and when the runs are
on Slurm's nodes, which may have no network. That process sleeps until the launcher is done or gone,
and then waits for whichever runs are left. It gets the URL on stdin, since that is a secret.
"""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tfruns_py.collect import last_attempt
from tfruns_py.common import NOTIFY_VARIABLE, RunPaths, learn
from tfruns_py.display import counted, warn
from tfruns_py.errors import TfrunsError, require
from tfruns_py.launch.control import still_under_way
from tfruns_py.lineage import find_run, record_of
from tfruns_py.query import Run, read_run
from tfruns_py.rundir import UNSUCCESSFUL, is_run
from tfruns_py.store import store_of
from tfruns_py.tables import better_in, brief, differences, span

_PATIENCE_SECONDS = 30
_MOST_RUNS, _MOST_RESULTS = 5, 4
_NOT_SENT = "The message could not be sent. To see why, try its URL with: apprise -vv -b test URL"
# It loads nothing while it sleeps. Slurm signals each process of a job, and this one must go last.
_SLEEP = f"""
import itertools, signal, sys
signal.signal({signal.SIGTERM:d}, signal.SIG_IGN)
orders = list(itertools.takewhile(str.strip, sys.stdin))
signal.signal({signal.SIGTERM:d}, signal.SIG_DFL)
from {__name__} import deliver
deliver(orders)
"""


def checked_url(given: str | bool | None) -> str:
    """The URL to send to, or an empty text. One that cannot work costs a warning, and no run."""
    url = os.environ.get(NOTIFY_VARIABLE, "") if given in (None, True) else str(given or "")
    if not url.strip():
        return ""
    learn("notify", url)
    try:
        require("apprise", "notify", "A message")
    except TfrunsError as error:
        warn(f"No message will be sent. {error}")
        return ""
    import apprise

    if not apprise.Apprise().add(url):
        warn("No message will be sent, since Apprise does not know this kind of URL.")
        return ""
    return url


@contextlib.contextmanager
def message_about(url: str, first: Sequence[Path] = ()) -> Iterator[Callable[[Path], None]]:
    """Send one message on the runs that are given here, and to the function that this yields.

    If they have ended with the block, it waits until the message has gone.
    """
    if not url:
        yield lambda _: None
        return
    process = subprocess.Popen(
        [sys.executable, "-c", _SLEEP],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    run_dirs: list[Path] = []

    def tell(line: str) -> None:
        with contextlib.suppress(OSError):
            assert process.stdin
            process.stdin.write(f"{line}\n".encode())

    def add(run_dir: Path) -> None:
        run_dirs.append(run_dir)
        tell(json.dumps([str(run_dir), record_of(run_dir).parent]))

    tell(json.dumps(url))
    for run_dir in first:
        add(run_dir)
    try:
        yield add
    finally:
        tell("")  # which a fork of ours could not hold back, as it could the end of the pipe
        waiter = threading.Thread(target=process.communicate, daemon=True)
        waiter.start()
        if run_dirs and not still_under_way(run_dirs, deadline=0):
            waiter.join(_PATIENCE_SECONDS)
            if process.poll() != 0:
                warn(_NOT_SENT)


def deliver(orders: Sequence[str]) -> None:
    """What that process does once it wakes. It exits with 1 if the message did not go."""
    import apprise

    url, *given = map(json.loads, orders)
    still_under_way([Path(run_dir) for run_dir, _ in given], math.inf, slowest=30)
    found = (_as_ended(RunPaths(Path(run_dir)), parent) for run_dir, parent in given)
    if not (runs := [read_run(run_dir) for run_dir in dict.fromkeys(found) if is_run(run_dir)]):
        return
    title, body = _of_a_sweep(runs) if runs[1:] else _of_a_run(runs[0])
    kind = "failure" if any(run.status in (*UNSUCCESSFUL, "unknown") for run in runs) else "success"
    if not apprise.Apprise(url).notify(body, title, kind, body_format="text"):
        with RunPaths(runs[0].run_dir).launcher_log.open("a") as log:  # in case nobody waits for us
            log.write(f"tfruns: {_NOT_SENT}\n")
        sys.exit(1)


def _as_ended(paths: RunPaths, parent: str | None) -> Path:
    """A completed evaluation has moved into its run, and an attempt may have left its own."""
    store = store_of(paths.root)
    if paths.is_hidden and not is_run(paths.root) and (run := find_run(store, str(parent))):
        return run.evaluations / paths.id.lstrip(".")
    return last_attempt(find_run(store, paths.id) or paths).root


def _of_a_run(run: Run) -> tuple[str, str]:
    subject = f"Run {run.name or run.id[-4:]} of {run['script']}"
    if record_of(run.run_dir).kind == "evaluation":
        subject = f"The evaluation of run {run['prop_parent'][-4:]} with {run['script']}"
    where = f" on {run['host']}" if run["host"] else ""
    lines = [f"{run.id} {run.status} after {span(run['duration'] or 0)}{where}."]
    lines += [brief(run["error_message"]), _results(run)]
    return brief(f"{subject} {run.status}"), "\n".join(filter(None, lines))


def _of_a_sweep(runs: Sequence[Run]) -> tuple[str, str]:
    """The best runs come first, if it is known which way is better, and then a few failures."""
    first, is_evaluation = runs[0], record_of(runs[0].run_dir).kind == "evaluation"
    counts = ", ".join(f"{n} {s}" for s, n in Counter(run.status for run in runs).most_common())
    labels = dict(zip(runs, differences([run.flags for run in runs]), strict=True))
    done = [run for run in runs if run.status == "completed"]
    better, names = better_in(store_of(first.run_dir)), (n for run in done for n in _named(run))
    if judged := next((name for name in names if better.sign(name)), None):
        values = {run: _named(run).get(judged, math.nan) * better.sign(judged) for run in done}
        done.sort(key=lambda run: math.inf if math.isnan(values[run]) else -values[run])
    lines = [f"{first['sweep']}: {counted(len(runs), 'run')}, {counts}."]
    for run in [*done[:_MOST_RUNS], *[r for r in runs if r.status in UNSUCCESSFUL][:_MOST_RUNS]]:
        name = (run["prop_parent"] if is_evaluation else run.id)[-4:]
        outcome = f"{run.status}: {brief(run['error_message'] or _results(run))}"
        lines.append(" ".join(filter(None, [name, labels[run], outcome.removesuffix(": ")])))
    subject = (
        "Evaluations with" if is_evaluation else f"Sweep {first.name or first['sweep'][-4:]} of"
    )
    return brief(f"{subject} {first['script']} ended: {counts}"), "\n".join(lines)


def _named(run: Run) -> dict[str, float]:
    finals = {f"eval_{name}": value for name, value in run.evaluation.items()}
    curves = sorted(run.metrics.items(), key=lambda item: "val" not in item[0])
    return finals | {name: value for name, value in curves if not name.startswith("eval")}


def _results(run: Run) -> str:
    shown = list(_named(run).items())[:_MOST_RESULTS]
    return ", ".join(f"{brief(name)}={brief(value, 4)}" for name, value in shown)
