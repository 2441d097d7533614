"""Decides a run's status and error from how its script or its `start_run` block ended.

If the launcher itself dies, nothing gets here, and `rundir/liveness.py` finds the run `killed`.
"""

import contextlib
import os
import signal

from tfruns_py.common import RunPaths, mask_message
from tfruns_py.launch.process.script import Exit
from tfruns_py.rundir import Ending, is_being_requeued, last_words, read_journal, save_heartbeat
from tfruns_py.tracking import describe_error, exits_of, programs_folder, status_of

STOP_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
]
_WINDOWS_CTRL_C = 0xC000013A


def ending_of_process(exit: Exit, paths: RunPaths) -> Ending:
    code = exit.code
    # A script may handle Ctrl-C and go on to succeed. One that exits on SIGTERM has been cut short.
    asked = [s for s in STOP_SIGNALS if s in exit.signals and (code or s != signal.SIGINT)]
    if code == 0 and not asked:
        return Ending("completed", exit_code=code)
    if is_being_requeued():
        with contextlib.suppress(OSError):
            save_heartbeat(paths)  # which is its end, should it never start again
        return Ending("queued")

    error = [{}, *read_journal(paths).errors][-1] if code in (1, -signal.SIGINT) else {}
    message, traceback = error.get("message"), error.get("traceback")
    if error and not error.get("is_rank"):  # it may be torchrun's, of a rank that raised nothing
        message = _exit_of_a_rank(paths, error.get("process_began", 0)) or message
    # A shell reports its child's signal as 128 more than the number.
    cause = next((s for s in signal.Signals if code in (-s, 128 + s)), None)
    if code == _WINDOWS_CTRL_C or error.get("is_interrupt"):
        cause = signal.SIGINT
    if cause in STOP_SIGNALS or (asked and not cause and (not message or asked != [signal.SIGINT])):
        name = (cause or asked[-1]).name.replace("SIGINT", "Ctrl-C")
        why = last_words(paths)
        return Ending(
            "interrupted", f"Stopped by {name}{f': {why}' if why else '.'}", traceback, code
        )
    if cause and cause.name == "SIGKILL":
        return Ending("killed", "Killed by SIGKILL, as when memory runs out.", exit_code=code)
    if cause and code < 0:
        return Ending("failed", f"Crashed with {cause.name}.", exit_code=code)
    return Ending(
        "failed", message or f"Exited with code {code}.{_last_line(paths)}", traceback, code
    )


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
