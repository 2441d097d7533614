"""The commands that show one run, compare or plot some, or judge their results."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

import tfruns_py
from tfruns_py.cli.options import (
    Archived,
    Baseline,
    By,
    Columns,
    Curves,
    Format,
    Formatted,
    OneRun,
    Over,
    Ranking,
    RunsDir,
    Selections,
    complete_column,
    option,
)
from tfruns_py.cli.printing import (
    print_data,
    print_runs,
    print_sections,
    print_table,
    terminal_width,
)
from tfruns_py.display import notice
from tfruns_py.errors import QueryError, StoreError

if TYPE_CHECKING:
    from tfruns_py.query import Selection

SaveTo = Annotated[str | None, option("FILE", "Save the page as this file.")]


def show(
    *,
    run: OneRun = None,
    requirements: Annotated[
        bool, typer.Option("--requirements", help="Print its packages as a requirements.txt.")
    ] = False,
    ranking: Ranking,
    archived: Archived = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Describe one run. The default is the latest.

    With --format json, it prints one object. That has the run's row, and the keys flags, metrics,
    evaluation, properties, command, exit_code, traceback, problems, inputs, files, files_deleted,
    files_left_out, python, packages, and recorded for the values before any correction.
    """
    from tfruns_py.report.facts import all_facts
    from tfruns_py.report.terminal import describe_run
    from tfruns_py.tables import to_json_lines

    found = ranking.one(run, runs_dir, archived)
    if requirements:
        if format is not Format.table:
            raise typer.BadParameter("Requirements have one format.", param_hint="--format")
        if not (text := found.provenance.requirements):
            raise StoreError(f"Run {found.id} has not recorded its packages.")
        print_data(text)
    elif format is Format.table:
        print_sections(describe_run(found, terminal_width() - 2))
    elif format is Format.json:
        print_data(to_json_lines({name: [value] for name, value in all_facts(found).items()}))
    else:
        print_runs([found], format)


def view(
    *,
    run: OneRun = None,
    to: SaveTo = None,
    ranking: Ranking,
    archived: Archived = False,
    runs_dir: RunsDir = None,
) -> None:
    """Open a page about one run. The default is the latest."""
    tfruns_py.view_run(ranking.one(run, runs_dir, archived), to=to)


def compare(
    *,
    runs: Selections = None,
    ranking: Ranking,
    browser: Annotated[bool, typer.Option("--browser", help="Open it in a browser.")] = False,
    to: SaveTo = None,
    over: Over = None,
    by: By = None,
    baseline: Baseline = None,
    columns: Columns = None,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Show what changed from the first run to the others. The default is the latest two.

    With --over, it compares the means of configurations, by default of all runs, and says whether
    each difference is more than noise. --columns then chooses the results.
    """
    from tfruns_py.report.terminal import describe_comparison
    from tfruns_py.tables import make_comparison

    if over or by or baseline:
        if browser or to:
            raise typer.BadParameter("Means have no page. Use `tfruns export` or `tfruns plot`.")
        _compare_means(ranking.select(runs, runs_dir), columns, over, by, baseline, format)
        return
    if columns:
        raise typer.BadParameter("It picks the results for --over.", param_hint="--columns")
    is_by_age = not runs and not ranking.order  # and then the oldest is the one to compare against
    if is_by_age and not ranking.is_limited:
        ranking = replace(ranking, latest=2)
    found = ranking.select(runs, runs_dir).runs()
    found = found[::-1] if is_by_age and not ranking.ascending else found
    if browser or to:
        tfruns_py.compare_runs(found, to=to)
    elif format is not Format.table:
        print_runs(found, format)
    else:
        print_sections(describe_comparison(make_comparison(found), terminal_width() - 2))


def _compare_means(
    selection: "Selection", columns: Columns, over: Over, by: By, baseline: Baseline, format: Format
) -> None:
    from tfruns_py.query import as_columns
    from tfruns_py.report.terminal import describe_means
    from tfruns_py.tables import ask_for_means, better_in

    means = ask_for_means(selection, as_columns(columns), over, by, baseline, needs_baseline=True)
    if all(group is means.baseline for group in means.groups):
        count = len(means.groups)
        raise QueryError(f"A comparison needs two configurations or more, and this has {count}.")
    if not (sections := describe_means(means, better_in(selection.store))):
        raise QueryError("These runs have no results to compare.")
    print_sections(sections) if format is Format.table else print_table(means.table, format)


def plot(
    *,
    runs: Selections = None,
    to: Annotated[str, option("FILE", "Save the figure as this .pdf, .svg or .png file.")],
    names: Curves = None,
    over: Over = None,
    by: By = None,
    x: Annotated[
        str, typer.Option("--x", metavar="AXIS", help="The x axis: step, time, or another curve.")
    ] = "step",
    smooth: Annotated[
        float, option("WEIGHT", "Smoothing from 0 to under 1, as in TensorBoard.")
    ] = 0,
    log: Annotated[bool, typer.Option("--log", help="Give the values a log scale.")] = False,
    log_x: Annotated[bool, typer.Option("--log-x", help="Give the x axis a log scale.")] = False,
    ranking: Ranking,
    runs_dir: RunsDir = None,
) -> None:
    """Draw curves as a figure for print. The default is every run."""
    from tfruns_py.report.plots import Style, figure_of, figure_path, save_figure
    from tfruns_py.tables import ask_for_means

    path, style = figure_path(to), Style(x, smooth, log, log_x)
    selection = ranking.select(runs, runs_dir)
    if over or by:
        figure = figure_of(ask_for_means(selection, [], over, by).groups, names, style)
    else:
        is_by_age = selection.follows_store and not (ranking.order or ranking.ascending)
        figure = figure_of(selection.runs()[:: -1 if is_by_age else 1], names, style)
    save_figure(figure, path)
    notice(f"The figure is {path}")


def better(
    higher: Annotated[list[str] | None, option("NAMES", "Higher is better for these.")] = None,
    lower: Annotated[list[str] | None, option("NAMES", "Lower is better for these.")] = None,
    neither: Annotated[
        list[str] | None, option("NAMES", "Never call these better or worse.")
    ] = None,
    forget: Annotated[list[str] | None, option("NAMES", "Undo your setting for these.")] = None,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """List or set whether higher or lower is better for each result."""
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
    """Show which flags mattered to a result. The default is every run."""
    from tfruns_py.report.terminal import describe_importance
    from tfruns_py.tables import find_importance

    found = find_importance(ranking.select(runs, runs_dir).runs(), result)
    if format is Format.table:
        print_sections(describe_importance(found, terminal_width() - 2))
    else:
        print_table(found.table, format)
