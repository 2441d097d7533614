"""Opening a board, and telling the user how to get to it."""

import os
import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from tfruns_py.board.board import Board
from tfruns_py.board.reach import (
    is_loopback,
    proxy_template,
    public_url,
    tunnel_command,
    with_token,
)
from tfruns_py.browser import has_browser, open_in_browser
from tfruns_py.errors import BoardError
from tfruns_py.notices import notice
from tfruns_py.rundir.store import StrPath

if TYPE_CHECKING:
    from tfruns_py.board.orders import Orders
    from tfruns_py.query.query import OrderBy
    from tfruns_py.query.resolver import Runs

TOKEN_VARIABLE = "TFRUNS_TOKEN"


def tensorboard(
    runs: "Runs" = None,
    *,
    order: "OrderBy" = None,
    decreasing: bool = True,
    latest_n: int | None = None,
    limit: int | None = None,
    average_over: "OrderBy" = None,
    by: "OrderBy" = None,
    host: str = "localhost",
    port: int | None = None,
    path_prefix: str = "",
    token: str | bool | None = None,
    open_browser: bool | None = None,
    args: Sequence[str] = (),
    runs_dir: StrPath | None = None,
) -> Board:
    """Start TensorBoard on exactly these runs or log folders, and return once it answers.

    The default is the latest run. A filter, or an order or limit alone, follows the store as runs
    come and go, while a table is fixed. `average_over="seed"` shows a mean curve for each
    configuration. `args` are TensorBoard's own options. Unless `host` is loopback, viewers need a
    token.

    Example:
        tensorboard(eval_acc > 0.98)
        tensorboard(order=eval_acc, limit=5)
    """
    return open_board(
        [] if runs is None else [runs],
        order=order,
        decreasing=decreasing,
        latest_n=latest_n,
        limit=limit,
        average_over=average_over,
        by=by,
        host=host,
        port=port,
        token=token,
        path_prefix=path_prefix,
        open_browser=open_browser,
        args=args,
        runs_dir=runs_dir,
    )


def open_board(
    selections: Sequence["Runs"],
    *,
    host: str = "localhost",
    port: int | None = None,
    path_prefix: str = "",
    token: str | bool | None = None,
    is_permanent: bool = False,
    open_browser: bool | None = None,
    args: Sequence[str] = (),
    runs_dir: StrPath | None = None,
    **options: Any,
) -> Board:
    """`tensorboard`, for the named runs that pass all the filters. `options` are `select`'s."""
    if token == "":
        raise BoardError("The token is empty. To have none, pass token=False.")
    chosen = token if isinstance(token, str) else os.environ.get(TOKEN_VARIABLE)
    is_required = not is_loopback(host) if token is None else bool(token)
    secret = chosen or secrets.token_urlsafe(24) if is_required else None

    def make_orders() -> "Orders":
        from tfruns_py.board.orders import Orders
        from tfruns_py.board.selection import select

        prefix = f"/{path_prefix.strip('/')}".rstrip("/")
        is_proxied = bool(prefix or proxy_template() or token is False)
        selection = select(selections, runs_dir, **options)
        return Orders(selection, host, port, prefix, secret, is_permanent, is_proxied, args)

    board = Board(make_orders)
    actual_port = urlsplit(board.url).port or 0
    if port and actual_port != port:
        notice(f"Port {port} was taken.")
    shown = None if chosen else secret  # one that the user chose stays out of logs
    notice(f"TensorBoard is at {with_token(public_url(board.url), shown)}")
    if is_loopback(host) and not proxy_template() and (command := tunnel_command(actual_port)):
        notice(f"To reach it, run this on your own machine:\n\n    {command}\n")
    if has_browser() if open_browser is None else open_browser:
        open_in_browser(with_token(board.url, secret))
    return board
