"""Sends one notification through Apprise when a run or a sweep has ended.

A separate process sends it, so it also arrives if the launcher is killed, or if the runs are on
Slurm nodes with no network. That process sleeps until the launcher finishes or dies, and then waits
for the remaining runs. It gets the URL on stdin, since the URL is a secret.
"""

import contextlib
import json
import math
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.collect import places_of_attempt
from tfruns_py.common import NOTIFY_VARIABLE, RunPaths, learn
from tfruns_py.display import warn
from tfruns_py.errors import TfrunsError, require
from tfruns_py.launch.control import still_under_way
from tfruns_py.launch.ending import results_of
from tfruns_py.lineage import find_run, record_of
from tfruns_py.query import Run, read_run
from tfruns_py.rundir import UNSUCCESSFUL, is_run
from tfruns_py.runners import start_detached
from tfruns_py.store import store_of
from tfruns_py.text import brief, differences, span

_PATIENCE_SECONDS = 30
_MOST_RUNS, _MOST_RESULTS = 5, 4
_NOT_SENT = "The message could not be sent. To see why, try its URL with: apprise -vv -b test URL"
# The sending process. It imports nothing heavy while it sleeps. It ignores SIGTERM until then,
# since Slurm signals every process of a job, and this one must outlive the launcher.
_SLEEP = f"""
import itertools, signal, sys
signal.signal({signal.SIGTERM:d}, signal.SIG_IGN)
orders = list(itertools.takewhile(str.strip, sys.stdin))
signal.signal({signal.SIGTERM:d}, signal.SIG_DFL)
from {__name__} import deliver
deliver(orders)
"""


def checked_url(given: str | bool | None) -> str:
    """The URL to notify, or "" for none. An unusable URL gives a warning, and not an error."""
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


class SweepFacts(NamedTuple):
    size: int = 0
    #: A search's objective, and 1 if higher is better or else -1.
    goal: Sequence[Any] = ()


@contextlib.contextmanager
def message_about(
    url: str, first: Sequence[Path], sweep: SweepFacts | None = None
) -> Iterator[Callable[[Path], None]]:
    """Send one message about the runs in `first` and those passed to the yielded function.

    If all the runs have ended by the end of the `with` block, wait until the message is sent.
    """
    if not url:
        yield lambda _: None
        return
    process = start_detached(_SLEEP, bufsize=0)
    run_dirs: list[Path] = []

    def tell(kind: str, value: Any) -> None:
        with contextlib.suppress(OSError):
            assert process.stdin
            process.stdin.write(f"{json.dumps([kind, value], default=str)}\n".encode())

    def add(run_dir: Path) -> None:
        run_dirs.append(run_dir)
        tell("run", _places(RunPaths(run_dir)))

    tell("about", [url, sweep])
    for run_dir in first:
        add(run_dir)
    try:
        yield add
    finally:
        is_over = bool(run_dirs) and not still_under_way(run_dirs, deadline=0)
        tell("awaited", is_over)
        # Wake it with an empty line. Closing the pipe is not enough if a fork of ours has it open.
        (waiter := threading.Thread(target=process.communicate, args=[b"\n"], daemon=True)).start()
        waiter.join(_PATIENCE_SECONDS * is_over)
        if is_over and process.poll() != 0:
            warn(_NOT_SENT)


def _places(paths: RunPaths) -> list[Path]:
    """The run's directory, followed by the directories to which it may move as it ends.

    A run may be archived, an evaluation moves into its run, and a resumed attempt may become a new
    run. The reader tries the last directory first.
    """
    store = store_of(paths.root)
    elsewhere = [store.folder(archived=True) / paths.id, *places_of_attempt(paths)]
    if paths.is_hidden and (run := find_run(store, str(record_of(paths.root).parent))):
        elsewhere = [run.evaluations / paths.id.lstrip(".")]
    return [paths.root, *elsewhere]


def deliver(lines: Sequence[str]) -> None:
    """In the sending process: wait for the runs, and send the message. Exits with 1 on failure."""
    import apprise

    orders = list(map(json.loads, lines))
    (url, sweep), is_awaited = dict(orders)["about"], dict(orders).get("awaited")
    places = [list(map(Path, value)) for kind, value in orders if kind == "run"]
    still_under_way([own[0] for own in places], math.inf, slowest=30)
    found = (next(filter(is_run, reversed(own)), None) for own in places)
    if not (runs := [read_run(run_dir) for run_dir in dict.fromkeys(found) if run_dir]):
        return
    title, body = _of_a_sweep(runs, SweepFacts(*sweep)) if sweep else _of_a_run(runs[0])
    kind = "failure" if any(run.status in (*UNSUCCESSFUL, "unknown") for run in runs) else "success"
    if not apprise.Apprise(url).notify(body, title, kind, body_format="text"):
        if not is_awaited:
            with RunPaths(runs[0].run_dir).launcher_log.open("a") as log:
                log.write(f"tfruns: {_NOT_SENT}\n")
        sys.exit(1)


def _of_a_run(run: Run) -> tuple[str, str]:
    subject = f"Run {run.name or run.id[-4:]} of {run['script']}"
    if record_of(run.run_dir).kind == "evaluation":
        subject = f"The evaluation of run {run['prop_parent'][-4:]} with {run['script']}"
    elif RunPaths(run.run_dir).is_hidden:
        subject = f"The attempt to resume run {run['prop_parent'][-4:]}"
    where = f" on {run['host']}" if run["host"] else ""
    lines = [f"{run.id} {run.status} after {span(run['duration'] or 0)}{where}."]
    lines += [brief(run["error_message"]), _as_text(results_of(run))]
    return brief(f"{subject} {run.status}"), "\n".join(filter(None, lines))


def _of_a_sweep(runs: Sequence[Run], sweep: SweepFacts) -> tuple[str, str]:
    """The title and body for a sweep: its best runs, and then a few of its failures."""
    from tfruns_py.tables import better_in

    first, is_evaluation = runs[0], record_of(runs[0].run_dir).kind == "evaluation"
    statuses = Counter([run.status for run in runs] + ["not started"] * (sweep.size - len(runs)))
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    labels = dict(zip(runs, differences([run.flags for run in runs]), strict=True))
    results = {run: results_of(run) for run in runs if run.status == "completed"}
    better = better_in(store_of(first.run_dir))
    signs = ((name, better.sign(name)) for own in results.values() for name in own)
    goal, sign = sweep.goal or next(((name, sign) for name, sign in signs if sign), ("", 0))
    scores = {run: run[goal] for run in results if goal and goal in run}
    scores = {run: v for run, v in scores.items() if type(v) in (int, float) and not math.isnan(v)}
    best = sorted(results, key=lambda run: -sign * scores[run] if run in scores else math.inf)
    lines = [f"{first['sweep']}: {counts}."]
    for run in [*best[:_MOST_RUNS], *[r for r in runs if r.status in UNSUCCESSFUL][:_MOST_RUNS]]:
        name = (run["prop_parent"] if is_evaluation else run.id)[-4:]
        values = ({goal: scores[run]} if run in scores else {}) | results_of(run)
        outcome = f"{run.status}: {brief(run['error_message'] or _as_text(values))}"
        lines.append(" ".join(filter(None, [name, labels[run], outcome.removesuffix(": ")])))
    subject = f"Sweep {first.name or first['sweep'][-4:]} of"
    subject = "Evaluations with" if is_evaluation else subject
    return brief(f"{subject} {first['script']} ended: {counts}"), "\n".join(lines)


def _as_text(results: dict[str, float]) -> str:
    shown = list(results.items())[:_MOST_RESULTS]
    return ", ".join(f"{brief(name)}={brief(value, 4)}" for name, value in shown)
