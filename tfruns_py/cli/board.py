"""`tfruns tensorboard`."""

from typing import Annotated

import typer

from tfruns_py.cli.options import (
    Ascending,
    Latest,
    Limit,
    Order,
    RunsDir,
    Selections,
    query_options,
)
from tfruns_py.notices import notice


def tensorboard(
    runs: Selections = None,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="The port, if not 6006.")] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    runs_dir: RunsDir = None,
) -> None:
    """Open TensorBoard on some runs or log folders. The default is the latest run."""
    from tfruns_py.board.board import tensorboard
    from tfruns_py.query.resolver import narrow

    folders = narrow(runs or [], runs_dir, **query_options(order, ascending, latest, limit))
    with tensorboard(folders, port=port, open_browser=False if no_browser else None) as board:
        notice("Press Ctrl-C to stop.")
        board.wait()
