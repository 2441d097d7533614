"""The line with which a run ends: what was recorded, and what to do if that is nothing."""

import re
import shlex

from tfruns_py.common import Request, RunPaths
from tfruns_py.display import counted
from tfruns_py.errors import listed
from tfruns_py.query import Run
from tfruns_py.rundir import event_files, printed_files, read_printed_notes
from tfruns_py.tables import brief

_MOST_RESULTS = 3
_MOST_NOT_TAKEN = 4
_NO_FLAGS = "For flags, parse arguments, load a config file or call tfruns_py.flags()."
_NO_METRICS = "For metrics, print them as in `epoch 3 val loss 0.31`, or give --metric REGEX."


def closing_line(run: Run, request: Request, inner_runs: list[RunPaths], subject: str = "") -> str:
    """Such as `Run <id> completed after 3.1 s: 4 flags, eval_acc=0.98, val_loss=0.07.`"""
    start = f"{subject or f'Run {run.id}'} {run.status} after {run['duration'] or 0:.1f} s"
    if inner_runs:
        listing = shlex.join(["tfruns", "ls", f'sweep == "{run.id}"'])
        return f"{start}, and held {counted(len(inner_runs), 'run')}. To list them: {listing}"

    results = {f"eval_{name}": value for name, value in run.evaluation.items()}
    curves = {n: v for n, v in run.metrics.items() if not re.match("eval[/_]", n)}
    results |= {name: curves[name] for name in sorted(curves, key=_importance)}
    shown = [f"{brief(name)}={brief(value, 4)}" for name, value in results.items()]
    more = f" and {len(shown) - _MOST_RESULTS} more" if len(shown) > _MOST_RESULTS else ""
    flags = counted(len(run.flags), "flag") if run.flags else "no flags"
    sentences = [f"{start}: {flags}, {', '.join(shown[:_MOST_RESULTS]) or 'no metrics'}{more}."]

    paths = RunPaths(run.run_dir)
    is_printed = bool(printed_files(paths, event_files(paths.root)))
    not_taken = read_printed_notes(paths).not_taken if is_printed or not run.metrics else {}
    not_taken = {name: pattern for name, pattern in not_taken.items() if name not in results}
    if run.metrics and is_printed:
        sentences.append("Curves were read from the output.")
    elif request.metrics:
        reason = "is not used, since the run logged curves" if run.metrics else "matched no number"
        sentences.append(f"--metric {reason}.")
    elif not (results or not_taken) and run.status == "completed" and "output" in request.capture:
        sentences.append(_NO_METRICS)
    if not (run.flags or subject) and run.status == "completed" and "flags" in request.capture:
        sentences.append(_NO_FLAGS)
    if not_taken:
        name, pattern = next(iter(not_taken.items()))
        sentences.append(
            f"Printed, but not taken: {listed(not_taken, _MOST_NOT_TAKEN)}."
            f" To take {name} instead: --metric {shlex.quote(pattern)}"
        )
    return " ".join(sentences)


def _importance(name: str) -> tuple[bool, bool]:
    return not re.search("val|test", name, re.I), not re.search("loss|acc", name, re.I)
