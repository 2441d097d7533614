"""The commands for runs that are under way: `stop`, `wait` and `output`."""

import contextlib
import shutil
import sys
from dataclasses import replace
from typing import Annotated

import typer

from tfruns_py.cli.options import (
    Archived,
    Format,
    Formatted,
    OneRun,
    Ranking,
    RunsDir,
    Selections,
    option,
)
from tfruns_py.cli.printing import print_runs
from tfruns_py.display import counted, notice

_TIMED_OUT = 124  # the exit code of the `timeout` program


def stop(
    *,
    runs: Selections = None,
    grace: Annotated[
        float | None, option("SECONDS", "Time from Ctrl-C to SIGTERM. The default is 30.")
    ] = None,
    ranking: Ranking,
    runs_dir: RunsDir = None,
) -> None:
    """Stop running or queued runs, or a whole sweep."""
    from tfruns_py.launch import stop_selection
    from tfruns_py.rundir import GRACE_SECONDS

    chosen = ranking.select_to_change(runs, runs_dir)
    stopped = stop_selection(chosen, GRACE_SECONDS if grace is None else grace)
    notice(f"Stopped {counted(len(stopped), 'run')}." if stopped else "None of those is running.")


def wait(
    *,
    runs: Selections = None,
    timeout: Annotated[
        float | None, option("SECONDS", "Give up after this long, and exit with 124.")
    ] = None,
    ranking: Ranking,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Wait until runs have ended, and print their table.

    By default it waits for all queued and running runs. It exits with 1 if a run did not complete.
    """
    from tfruns_py.launch import to_wait_for_in, wait_for_selection

    selection = ranking.select(runs, runs_dir)
    if not (runs or ranking.is_limited):
        where = to_wait_for_in(selection.store)
        selection = replace(selection, query=replace(selection.query, where=where))
    try:
        ended, went_well = wait_for_selection(selection, timeout)
    except TimeoutError as error:
        notice(str(error))
        raise typer.Exit(_TIMED_OUT) from None
    if not ended:
        notice("There is no run to wait for.")
    print_runs(ended, format)
    raise typer.Exit(not went_well)


def output(
    *,
    run: OneRun = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")
    ] = False,
    ranking: Ranking,
    archived: Archived = False,
    runs_dir: RunsDir = None,
) -> None:
    """Print the output of a run. The default is the latest run."""
    from tfruns_py.launch import follow_output
    from tfruns_py.query import run_info

    found = ranking.one(run, runs_dir, archived)
    if found.status == "queued":
        notice(f"Run {found.id} is queued.")
    if not follow:
        with contextlib.suppress(FileNotFoundError), found.output_file.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        return
    for piece in follow_output(found):
        sys.stdout.buffer.write(piece)
        sys.stdout.flush()
    ended = run_info(found)
    notice(" ".join(filter(None, [f"Run {ended.id} {ended.status}.", ended["error_message"]])))
