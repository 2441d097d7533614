"""`tfruns tensorboard`."""

from itertools import takewhile
from typing import Annotated

import typer

from tfruns_py.cli.options import (
    Ascending,
    By,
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
    average_over: Annotated[
        str | None, typer.Option(metavar="FLAGS", help="Show means over this flag, such as seed.")
    ] = None,
    by: By = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="The port, if not 6006.")] = None,
    path_prefix: Annotated[str, typer.Option(metavar="PATH", help="Serve under this path.")] = "",
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    runs_dir: RunsDir = None,
) -> None:
    """Open TensorBoard on some runs or log folders. The default is the latest run.

    A filter, an order or a limit follows the store. TensorBoard's own options go after --.
    """
    from tfruns_py.board.opening import open_board

    selections = list(takewhile(lambda word: not word.startswith("--"), runs or []))
    with open_board(
        selections,
        average_over=average_over,
        by=by,
        port=port,
        path_prefix=path_prefix,
        open_browser=False if no_browser else None,
        args=(runs or [])[len(selections) :],
        runs_dir=runs_dir,
        **query_options(order, ascending, latest, limit),
    ) as board:
        notice("Press Ctrl-C to stop.")
        board.wait()
