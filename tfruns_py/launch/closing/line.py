"""The line with which a run ends: what was recorded, and what to do if that is nothing."""

import re
import shlex

from tfruns_py.display import counted
from tfruns_py.layout import Request, RunPaths
from tfruns_py.query import Run
from tfruns_py.rundir import event_files, printed_files
from tfruns_py.tables import brief

_MOST_RESULTS = 3
_NO_INNER_CURVES = ", which logged no curves (their printed numbers are not read)"
_NO_FLAGS = "For flags, parse arguments, load a config file or call tfruns_py.flags()."
_NO_METRICS = "For metrics, print them as in `val loss 0.31`, or give --metric REGEX."


def closing_line(run: Run, request: Request, inner_runs: list[RunPaths], subject: str = "") -> str:
    """Such as `Run <id> completed after 3.1 s: 4 flags, eval_acc=0.98, val_loss=0.07.`"""
    start = f"{subject or f'Run {run.id}'} {run.status} after {run['duration'] or 0:.1f} s"
    if inner_runs:
        listing = shlex.join(["tfruns", "ls", f'sweep == "{run.id}"'])
        hint = "" if any(event_files(inner.root) for inner in inner_runs) else _NO_INNER_CURVES
        return f"{start}, and held {counted(len(inner_runs), 'run')}{hint}. To list them: {listing}"

    results = {f"eval_{name}": value for name, value in run.evaluation.items()}
    curves = {n: v for n, v in run.metrics.items() if not re.match("eval[/_]", n)}
    results |= {name: curves[name] for name in sorted(curves, key=_importance)}
    shown = [f"{brief(name)}={brief(value, 4)}" for name, value in results.items()]
    more = f" and {len(shown) - _MOST_RESULTS} more" if len(shown) > _MOST_RESULTS else ""
    flags = counted(len(run.flags), "flag") if run.flags else "no flags"
    sentences = [f"{start}: {flags}, {', '.join(shown[:_MOST_RESULTS]) or 'no metrics'}{more}."]

    if run.metrics and printed_files(RunPaths(run.run_dir), event_files(run.run_dir)):
        sentences.append("Curves were read from the output.")
    elif request.metrics:
        reason = "is not used, since the run logged curves" if run.metrics else "matched no number"
        sentences.append(f"--metric {reason}.")
    elif not results and run.status == "completed" and "output" in request.capture:
        sentences.append(_NO_METRICS)
    if not (run.flags or subject) and run.status == "completed" and "flags" in request.capture:
        sentences.append(_NO_FLAGS)
    return " ".join(sentences)


def _importance(name: str) -> tuple[bool, bool]:
    return not re.search("val|test", name, re.I), not re.search("loss|acc", name, re.I)
