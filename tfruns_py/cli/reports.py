"""The commands that show one run, or compare some."""

import shutil
from typing import Annotated

import typer

from tfruns_py.cli.options import (
    Ascending,
    Latest,
    Limit,
    OneRun,
    Order,
    RunsDir,
    Selections,
    query_options,
)
from tfruns_py.cli.printing import print_sections

SaveTo = Annotated[str | None, typer.Option(metavar="FILE", help="Save the page as this file.")]


def show(run: OneRun = None, runs_dir: RunsDir = None) -> None:
    """Describe one run. The default is the latest."""
    from tfruns_py.query.lookup import run_or_latest
    from tfruns_py.report.terminal.description import describe_run

    width = shutil.get_terminal_size().columns - 2
    print_sections(describe_run(run_or_latest(run, runs_dir), width))


def view(run: OneRun = None, to: SaveTo = None, runs_dir: RunsDir = None) -> None:
    """Open a page about one run. The default is the latest."""
    from tfruns_py.report.html.pages import view_run

    view_run(run, to=to, runs_dir=runs_dir)


def compare(
    runs: Selections = None,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    browser: Annotated[bool, typer.Option("--browser", help="Open it as a page.")] = False,
    to: SaveTo = None,
    runs_dir: RunsDir = None,
) -> None:
    """Say what changed from the first run to the others. The default is the latest two."""
    from tfruns_py.query.execute import load_runs
    from tfruns_py.query.resolver import narrow
    from tfruns_py.report.terminal.description import describe_comparison
    from tfruns_py.tables.comparison import make_comparison

    is_by_age = not runs and not order  # and then the oldest is the one to compare against
    latest = 2 if is_by_age and latest is None and limit is None else latest
    found = narrow(runs or [], runs_dir, **query_options(order, ascending, latest, limit))
    found = found[::-1] if is_by_age and not ascending else found
    if browser or to:
        from tfruns_py.report.html.pages import compare_runs

        compare_runs(found, to=to)
    else:
        print_sections(describe_comparison(make_comparison(load_runs(found))))
