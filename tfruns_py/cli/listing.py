"""The commands that print or write tables: `ls`, `export` and `history`."""

import contextlib
import io
import shutil
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfruns_py.cli.options import (
    Archived,
    Ascending,
    By,
    Columns,
    Format,
    Formatted,
    Latest,
    Limit,
    Order,
    RunsDir,
    Selections,
    complete_column,
    query_options,
)
from tfruns_py.cli.printing import print_lines, print_listing, print_table, terminal_width
from tfruns_py.errors import ColumnError
from tfruns_py.notices import counted, notice

if TYPE_CHECKING:
    from tfruns_py.query.language.query import Query
    from tfruns_py.query.table import Table
    from tfruns_py.store.folder import Store


Over = Annotated[
    str | None, typer.Option(metavar="FLAGS", help="Give means over this flag, such as seed.")
]
_WATCH_SECONDS = 1


def ls(
    context: typer.Context,
    runs: Selections = None,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    columns: Columns = None,
    over: Over = None,
    by: By = None,
    archived: Archived = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """List runs, newest first."""
    store, query = _query(context.params)

    def show() -> None:
        if not (over or by):
            _print_runs(store, query, columns, format)
        elif format is Format.table:
            from tfruns_py.report.terminal.listing import means_listing

            print_lines(means_listing(_means(store, query, context.params), terminal_width()))
        else:
            print_table(_means(store, query, context.params), format)

    _watch(show) if watch else show()


def export(
    context: typer.Context,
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
    over: Over = None,
    by: By = None,
    archived: Archived = False,
    runs_dir: RunsDir = None,
) -> None:
    """Write the runs table to a file. The default is every run."""
    from tfruns_py.query.execute import ask
    from tfruns_py.query.language.query import as_columns
    from tfruns_py.tables.export.writers import write_table

    store, query = _query(context.params)
    if over or by:
        table = _means(store, query, context.params)
        written = counted(len(table["count"]), "configuration")
    else:
        answer = ask(store, query, as_columns(columns))
        table = answer.wanted if columns else answer.table
        written = counted(len(table["id"]), "run")
    notice(f"Wrote {written} to {write_table(table, to)}")


def history(
    runs: Selections = None,
    names: Annotated[
        list[str] | None,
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
            narrow(runs or [], runs_dir, **query_options(order, ascending, latest, limit)),
            names or None,
        ),
        format,
    )


def _query(given: dict[str, Any]) -> tuple["Store", "Query"]:
    from tfruns_py.query.resolver import resolve_query

    options = query_options(given["order"], given["ascending"], given["latest"], given["limit"])
    return resolve_query(
        given["runs"] or [], given["runs_dir"], archived=given["archived"], **options
    )


def _print_runs(store: "Store", query: "Query", columns: Columns, format: Format) -> None:
    from tfruns_py.query.execute import all_ids, ask
    from tfruns_py.query.language.query import as_columns
    from tfruns_py.tables.short_names import short_ids

    answer = ask(store, query, as_columns(columns) or query.columns)
    ids = answer.table["id"]
    if not ids:
        notice(
            "No run matches."
            if answer.all_columns
            else f"There are no runs in {store.url or store.folder(query.archived)}."
        )
    if format is not Format.table or (columns and ids):
        print_table(answer.wanted if columns else answer.table, format)
    elif ids:
        short = short_ids(ids, among=all_ids(store, ids, query.archived))
        print_listing(answer.table, {**answer.wanted, "id": short})


def _means(store: "Store", query: "Query", given: dict[str, Any]) -> "Table":
    from tfruns_py.query.language.query import as_columns
    from tfruns_py.tables.means import ask_for_means

    columns = as_columns(given["columns"])
    return ask_for_means(store, query, columns, given["over"], given["by"])


def _watch(show: Callable[[], None]) -> None:
    """Until Ctrl-C. A terminal is redrawn, and anything else gets each new state."""
    last = ""
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            text = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
            with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
                try:
                    show()
                except ColumnError as error:  # a run that has it may be yet to come
                    notice(str(error))
            text.seek(0)
            if (now := text.read()) != last:
                lines = now.splitlines()
                if sys.stdout.isatty():
                    sys.stdout.write("\x1b[H\x1b[J")
                    lines = lines[: shutil.get_terminal_size().lines - 1]
                print_lines(lines)
            last = now
            time.sleep(_WATCH_SECONDS)
