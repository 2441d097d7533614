"""The commands that read the store."""

import shutil
from typing import Annotated

import typer

from tfruns_py.cli.options import (
    Archived,
    Ascending,
    Columns,
    Format,
    Formatted,
    Latest,
    Limit,
    OneRun,
    Order,
    RunsDir,
    Selections,
    complete_column,
    query_options,
)
from tfruns_py.cli.printing import print_lines, print_listing, print_table
from tfruns_py.notices import counted, notice


def ls(
    runs: Selections = None,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    columns: Columns = None,
    archived: Archived = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """List runs, newest first."""
    from tfruns_py.query.execute import all_ids, ask
    from tfruns_py.query.query import as_columns
    from tfruns_py.query.resolver import resolve_query
    from tfruns_py.tables.short_names import short_ids

    store, query = resolve_query(
        runs or [], runs_dir, archived=archived, **query_options(order, ascending, latest, limit)
    )
    answer = ask(store, query, as_columns(columns) or query.columns)
    if not answer.rows:
        notice(
            "No run matches." if answer.all_columns else f"There are no runs in {answer.folder}."
        )
        if format is Format.table:
            return
    if columns or format is not Format.table:
        print_table(answer.wanted_table() if columns else answer.table(), format)
        return

    named = answer.wanted_table()
    if not query.archived:  # only the full path selects an archived run
        named["id"] = short_ids(named["id"], among=all_ids(store, named["id"]))
    print_listing(answer.table(), named)


def show(
    run: OneRun = None,
    runs_dir: RunsDir = None,
) -> None:
    """Describe one run. The default is the latest."""
    from tfruns_py.query.lookup import latest_run, run_info
    from tfruns_py.report.description import describe_run

    found = latest_run(runs_dir=runs_dir) if run is None else run_info(run, runs_dir=runs_dir)
    width = shutil.get_terminal_size().columns - 2
    for index, (title, lines) in enumerate(describe_run(found, width)):
        print_lines(["\n" * bool(index) + title, *(f"  {line}" for line in lines)])


def history(
    runs: Selections = None,
    names: Annotated[
        str | None,
        typer.Option(
            metavar="CURVES", help='Just these: "loss, val_loss".', autocompletion=complete_column
        ),
    ] = None,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Print every point of some runs' curves. The default is the latest run."""
    from tfruns_py.query.history import history_table
    from tfruns_py.query.resolver import narrow

    print_table(
        history_table(
            narrow(runs or [], runs_dir, **query_options(order, ascending, latest, limit)), names
        ),
        format,
    )


def export(
    to: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="Ending in .csv .tsv .json .jsonl .parquet .xlsx .md .html or .tex"
        ),
    ],
    runs: Selections = None,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    columns: Columns = None,
    archived: Archived = False,
    runs_dir: RunsDir = None,
) -> None:
    """Write the runs table to a file. The default is every run."""
    from tfruns_py.query.execute import ask
    from tfruns_py.query.query import as_columns
    from tfruns_py.query.resolver import resolve_query
    from tfruns_py.tables.export import write_table

    store, query = resolve_query(
        runs or [], runs_dir, archived=archived, **query_options(order, ascending, latest, limit)
    )
    answer = ask(store, query, as_columns(columns))
    path = write_table(answer.wanted_table() if columns else answer.table(), to)
    notice(f"Wrote {counted(len(answer.rows), 'run')} to {path}")


def reindex(runs_dir: RunsDir = None) -> None:
    """Read every run again. This is for after an edit inside a finished one."""
    from tfruns_py.index.refresh import reindex

    notice(f"Indexed {counted(reindex(runs_dir=runs_dir), 'run')}.")
