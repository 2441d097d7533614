"""`tfruns tensorboard` and `tfruns serve`."""

import os
import signal
from itertools import takewhile
from typing import Annotated, Any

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

SERVED_BY_DEFAULT = 20

AverageOver = Annotated[
    str | None, typer.Option(metavar="FLAGS", help="Show means over this flag, such as seed.")
]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="What to listen on.")]
Port = Annotated[int | None, typer.Option(metavar="N", help="The port, if not 6006.")]
PathPrefix = Annotated[str, typer.Option(metavar="PATH", help="Serve under this path.")]
Token = Annotated[
    bool | None,
    typer.Option(
        "--token/--no-token",
        help="Require $TFRUNS_TOKEN, or else a new token. The default, except on loopback.",
        show_default=False,
    ),
]


def tensorboard(
    context: typer.Context,
    runs: Selections = None,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    average_over: AverageOver = None,
    by: By = None,
    host: Host = "localhost",
    port: Port = None,
    path_prefix: PathPrefix = "",
    token: Token = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    runs_dir: RunsDir = None,
) -> None:
    """Open TensorBoard on some runs or log folders. The default is the latest run.

    A filter, an order or a limit follows the store. TensorBoard's own options go after --.
    """
    _serve(context.params, open_browser=False if no_browser else None)


def serve(
    context: typer.Context,
    runs: Selections = None,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    average_over: AverageOver = None,
    by: By = None,
    host: Host = "localhost",
    port: Port = None,
    path_prefix: PathPrefix = "",
    token: Token = None,
    runs_dir: RunsDir = None,
) -> None:
    """Keep a TensorBoard up for a team. The default is the 20 latest runs, as they come."""
    given = dict(context.params)
    if not (_selections(given) or average_over or by) and latest is None and limit is None:
        given["limit"] = SERVED_BY_DEFAULT
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a service may start with it ignored
    _serve(given, open_browser=False, is_permanent=True)


def _selections(given: dict[str, Any]) -> list[str]:
    return list(takewhile(lambda word: not word.startswith("--"), given["runs"] or []))


def _serve(given: dict[str, Any], **options: Any) -> None:
    from tfruns_py.board.board import open_board

    selections = _selections(given)
    options |= query_options(given["order"], given["ascending"], given["latest"], given["limit"])
    for name in ("average_over", "by", "host", "port", "path_prefix", "token", "runs_dir"):
        options[name] = given[name]
    with open_board(selections, args=(given["runs"] or [])[len(selections) :], **options) as board:
        notice("Press Ctrl-C to stop.")
        board.wait()
