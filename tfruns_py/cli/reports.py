"""The commands that show one run, compare some, or judge their results."""

from dataclasses import replace
from typing import Annotated

import typer

import tfruns_py
from tfruns_py.cli.options import (
    Format,
    Formatted,
    OneRun,
    Ranking,
    RunsDir,
    Selections,
    complete_column,
    option,
)
from tfruns_py.cli.printing import print_sections, print_table, terminal_width

SaveTo = Annotated[str | None, option("FILE", "Save the page as this file.")]


def show(run: OneRun = None, runs_dir: RunsDir = None) -> None:
    """Describe one run. The default is the latest."""
    from tfruns_py.query import run_or_latest
    from tfruns_py.report.terminal import describe_run

    print_sections(describe_run(run_or_latest(run, runs_dir), terminal_width() - 2))


def view(run: OneRun = None, to: SaveTo = None, runs_dir: RunsDir = None) -> None:
    """Open a page about one run. The default is the latest."""
    tfruns_py.view_run(run, to=to, runs_dir=runs_dir)


def compare(
    *,
    runs: Selections = None,
    ranking: Ranking,
    browser: Annotated[bool, typer.Option("--browser", help="Open it as a page.")] = False,
    to: SaveTo = None,
    runs_dir: RunsDir = None,
) -> None:
    """Say what changed from the first run to the others. The default is the latest two."""
    from tfruns_py.report.terminal import describe_comparison
    from tfruns_py.tables import make_comparison

    is_by_age = not runs and not ranking.order  # and then the oldest is the one to compare against
    if is_by_age and not ranking.is_limited:
        ranking = replace(ranking, latest=2)
    found = ranking.select(runs, runs_dir).runs()
    found = found[::-1] if is_by_age and not ranking.ascending else found
    if browser or to:
        tfruns_py.compare_runs(found, to=to)
    else:
        print_sections(describe_comparison(make_comparison(found), terminal_width() - 2))


def better(
    higher: Annotated[list[str] | None, option("NAMES", "More of these is better.")] = None,
    lower: Annotated[list[str] | None, option("NAMES", "Less of these is better.")] = None,
    neither: Annotated[list[str] | None, option("NAMES", "Give no verdict on these.")] = None,
    forget: Annotated[list[str] | None, option("NAMES", "Judge these by name again.")] = None,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """List which way is better for each result, or tell the store."""
    ways = {"higher": higher, "lower": lower, "neither": neither, "forget": forget}
    found = tfruns_py.set_better(**{w: names or () for w, names in ways.items()}, runs_dir=runs_dir)
    print_table({"result": list(found), "better": list(found.values())}, format)


def importance(
    *,
    result: Annotated[
        str | None,
        typer.Argument(
            help='A column or an expression, such as eval_acc or "min(val_loss)".',
            autocompletion=complete_column,
        ),
    ] = None,
    runs: Selections = None,
    ranking: Ranking,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Say which flags mattered to a result. The default is every run."""
    from tfruns_py.report.terminal import describe_importance
    from tfruns_py.tables import find_importance

    found = find_importance(ranking.select(runs, runs_dir).runs(), result)
    if format is Format.table:
        print_sections(describe_importance(found, terminal_width() - 2))
    else:
        print_table(found.table, format)
