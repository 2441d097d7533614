"""`tfruns history`."""

from typing import Annotated

import typer

from tfruns_py.cli.options import (
    Ascending,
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
from tfruns_py.cli.printing import print_table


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
