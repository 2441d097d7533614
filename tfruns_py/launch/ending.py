"""Works out a run's final status and error, and the line that is printed when the run ends.

If the launcher itself dies, this code does not run, and `rundir/liveness.py` reports `killed`.
"""

import contextlib
import os
import re
import shlex
import signal
from collections import defaultdict

from tfruns_py.common import RunPaths, mask_message
from tfruns_py.display import counted
from tfruns_py.errors import listed
from tfruns_py.launch.job import Job
from tfruns_py.launch.process.script import Exit
from tfruns_py.query import Run
from tfruns_py.rundir import (
    Ending,
    event_files,
    is_being_requeued,
    last_words,
    load_lineage,
    printed_files,
    read_journal,
    read_printed_notes,
    save_heartbeat,
)
from tfruns_py.runners import STOP_SIGNALS
from tfruns_py.text import brief
from tfruns_py.tracking import describe_error, exits_of, programs_folder, status_of

_WINDOWS_CTRL_C = 0xC000013A
_MOST_RESULTS = 3
_MOST_NOT_TAKEN = 4
_NO_FLAGS = "For flags, parse arguments, load a config file or call tfruns_py.flags()."
_NO_METRICS = "For metrics, print them as in `epoch 3 val loss 0.31`, or give --metric REGEX."


def ending_of_process(exit: Exit, paths: RunPaths) -> Ending:
    code = exit.code
    if stop := exit.stop_request:
        return Ending(stop.status, stop.message, exit_code=code)
    # A script may handle Ctrl-C and go on to succeed. One that exits on SIGTERM has been cut short.
    asked = [s for s in STOP_SIGNALS if s in exit.signals and (code or s != signal.SIGINT)]
    if code == 0 and not asked:
        return Ending("completed", exit_code=code)
    if is_being_requeued():
        with contextlib.suppress(OSError):
            save_heartbeat(paths)  # this is the run's end time, if it never restarts
        return Ending("queued")

    error = [{}, *read_journal(paths).errors][-1] if code in (1, -signal.SIGINT) else {}
    message, traceback = error.get("message"), error.get("traceback")
    if error and not error.get("is_rank"):  # perhaps torchrun's own error, after a rank exited
        message = _exit_of_a_rank(paths, error.get("process_began", 0)) or message
    # A shell reports its child's signal as 128 more than the number.
    cause = next((s for s in signal.Signals if code in (-s, 128 + s)), None)
    if code == _WINDOWS_CTRL_C or error.get("is_interrupt"):
        cause = signal.SIGINT
    if cause in STOP_SIGNALS or (asked and not cause and (not message or asked != [signal.SIGINT])):
        name = (cause or asked[-1]).name.replace("SIGINT", "Ctrl-C")
        end = f": {why}" if (why := last_words(paths)) else "."
        return Ending("interrupted", f"Stopped by {name}{end}", traceback, code)
    if cause and cause.name == "SIGKILL":
        return Ending("killed", "Killed by SIGKILL, as when memory runs out.", exit_code=code)
    if cause and code < 0:
        return Ending("failed", f"Crashed with {cause.name}.", exit_code=code)
    message = message or f"Exited with code {code}.{_last_line(paths)}"
    return Ending("failed", message, traceback, code)


def ending_of_exception(error: BaseException) -> Ending:
    if (status := status_of(error)) == "completed":
        return Ending(status)
    described = describe_error(error)
    message = "Stopped by Ctrl-C." if status == "interrupted" else described["message"]
    return Ending(status, message, described["traceback"])


def _exit_of_a_rank(paths: RunPaths, since: float) -> str | None:
    failures = []
    for program in map(RunPaths, programs_folder(paths).glob("program_*")):
        with contextlib.suppress(OSError):
            exits = exits_of(program)
            failures += [each for each in exits if len(exits) > 1 and each.code]
    first = min((each for each in failures if each.time >= since), default=None)
    return first and f"Rank {first.rank} exited with code {first.code}."


def _last_line(paths: RunPaths) -> str:
    """The output's last line, which is where `sys.exit("why")` and argparse give a reason."""
    try:
        with paths.output.open("rb") as output:
            output.seek(max(0, output.seek(0, os.SEEK_END) - 2000))
            line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    except OSError:
        return ""
    return f" Its last line was: {mask_message(line)[:300]}" if line else ""


def closing_line(job: Job, run: Run, inner_runs: list[RunPaths]) -> str:
    """Such as `Run <id> completed after 3.1 s: 4 flags, eval_acc=0.98, val_loss=0.07.`"""
    request, is_evaluation = job.request, job.kind == "evaluation"
    subject = f"Run {run.id}"
    if is_evaluation or RunPaths(run.run_dir).is_hidden:
        subject = f"The evaluation of run {job.parent}" if is_evaluation else "The attempt"
    start = f"{subject} {run.status} after {run['duration'] or 0:.1f} s"
    if run.status == "failed" and run.exit_code == 0:  # for a reason that has just been given
        return f"{start}."
    if inner_runs:
        listing = shlex.join(["tfruns", "ls", f'sweep == "{run.id}"'])
        return f"{start}, and held {counted(len(inner_runs), 'run')}. To list them: {listing}"

    results = results_of(run)
    shown = [f"{brief(name)}={brief(value, 4)}" for name, value in results.items()]
    more = f" and {len(shown) - _MOST_RESULTS} more" if len(shown) > _MOST_RESULTS else ""
    flags = counted(len(run.flags), "flag") if run.flags else "no flags"
    sentences = [f"{start}: {flags}, {', '.join(shown[:_MOST_RESULTS]) or 'no metrics'}{more}."]

    paths, is_completed = RunPaths(run.run_dir), run.status == "completed"
    sentences += _files_read_from_others(paths, job)
    is_printed = bool(printed_files(paths, event_files(paths.root)))
    not_taken = read_printed_notes(paths).not_taken if is_printed or not run.metrics else {}
    not_taken = {name: pattern for name, pattern in not_taken.items() if name not in results}
    if run.metrics and is_printed:
        sentences.append("Curves were read from the output.")
    elif request.metrics:
        reason = "is not used, since the run logged curves" if run.metrics else "matched no number"
        sentences.append(f"--metric {reason}.")
    elif not (results or not_taken) and is_completed and "output" in request.capture:
        sentences.append(_NO_METRICS)
    if not (run.flags or is_evaluation) and is_completed and "flags" in request.capture:
        sentences.append(_NO_FLAGS)
    if not_taken:
        name, pattern = next(iter(not_taken.items()))
        sentences.append(
            f"Printed, but not taken: {listed(not_taken, _MOST_NOT_TAKEN)}."
            f" To take {name} instead: --metric {shlex.quote(pattern)}"
        )
    return " ".join(sentences)


def _files_read_from_others(paths: RunPaths, job: Job) -> list[str]:
    """At most one sentence, on the files that the run read from runs that it does not build on."""
    by_writer = defaultdict(list)
    for read in sorted(load_lineage(paths).reads or (), key=lambda read: not read.is_checkpoint):
        if read.written_by and not any(name.endswith(read.written_by) for name in job.built_on):
            by_writer[read.written_by].append(read.path)
    told = [f"{listed(own, 2)} from run {name}" for name, own in by_writer.items()]
    more = f", and files of {counted(len(told) - 2, 'more run')}" if len(told) > 2 else ""
    return [f"It read {' and '.join(told[:2])}{more}."] if told else []


def results_of(run: Run) -> dict[str, float]:
    """A run's final results, then each curve's last value, validation and loss curves first."""
    finals = {f"eval_{name}": value for name, value in run.evaluation.items()}
    curves = {n: v for n, v in run.metrics.items() if not re.match("eval[/_]", n)}
    return finals | {name: curves[name] for name in sorted(curves, key=_importance)}


def _importance(name: str) -> tuple[bool, bool]:
    return not re.search("val|test", name, re.I), not re.search("loss|acc", name, re.I)
