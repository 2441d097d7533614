"""Starts a TensorBoard server on some runs, and tells the user how to reach it."""

import atexit
import contextlib
import json
import os
import pickle
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from tfruns_py.board.connections import can_tell_users
from tfruns_py.board.port_forwarding import (
    can_open_browser,
    has_proxy,
    in_colab,
    inline_frame,
    is_loopback,
    notebook_cell,
    public_url,
    tunnel_command,
    with_token,
)
from tfruns_py.common import RUN_DIR_VARIABLE, StrPath
from tfruns_py.display import in_notebook, notice, open_in_browser
from tfruns_py.errors import BoardError
from tfruns_py.tracking import is_run_active

if TYPE_CHECKING:
    from tfruns_py.board.settings import Settings
    from tfruns_py.query import OrderBy, Runs


TOKEN_VARIABLE = "TFRUNS_TOKEN"

_START_SECONDS = 900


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
    per: "OrderBy" = None,
    actions: bool | None = None,
) -> "Board":
    """Start TensorBoard on `runs` or on log folders, and return once it answers.

    The default is the latest run. If you select by a filter, an order or a limit alone, new runs
    that match appear by themselves. A table of runs is fixed.

    Args:
        order, decreasing, latest_n, limit, per, runs_dir: As in `ls_runs`.
        average_over: Show a mean curve for each configuration, over this flag.
        by: Average the runs that agree on these flags.
        host, port, path_prefix: Where to serve. The default port is 6006, or a free one.
        token: The token that viewers must give. `True` takes `$TFRUNS_TOKEN` or makes one, and
            `False` lets anyone in. The default is `True`, except on localhost.
        actions: Whether viewers may tag, stop and archive runs.
        open_browser: Whether to open a browser. By default it does, if there is one.
        args: TensorBoard's own options.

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
        per=per,
        average_over=average_over,
        by=by,
        host=host,
        port=port,
        token=token,
        path_prefix=path_prefix,
        open_browser=open_browser,
        args=args,
        runs_dir=runs_dir,
        actions=actions,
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
    actions: bool | None = None,
    **options: Any,
) -> "Board":
    """Like `tensorboard`, with several selections. The other options go to `choose_runs`."""
    if token == "":
        raise BoardError("The token is empty. To have none, pass token=False.")
    chosen = token if isinstance(token, str) else os.environ.get(TOKEN_VARIABLE)
    is_private = token is None and is_loopback(host)
    is_for_owner = is_private and not in_colab() and can_tell_users()
    is_alone = is_for_owner or (is_private and in_colab())  # Colab has no other users
    is_required = not is_alone and token is not False
    secret = chosen or secrets.token_urlsafe(24) if is_required else None

    def make_settings() -> "Settings":
        from tfruns_py.board.settings import Matches, Settings, choose_runs

        prefix = f"/{path_prefix.strip('/')}".rstrip("/")
        selection, averaging = choose_runs(selections, **options)
        is_own = is_loopback(host) and not (is_permanent or prefix or token is False)
        return Settings(
            selection,
            averaging,
            first_matches=Matches.of(selection),
            host=host,
            port=port,
            path_prefix=prefix,
            token=secret,
            args=args,
            is_permanent=is_permanent,
            is_proxied=bool(prefix or has_proxy() or token is False),
            is_for_owner=is_for_owner,
            has_actions=is_own if actions is None else actions,
        )

    board = Board(make_settings)
    address, shown = board.url, None if chosen else secret  # never print the user's token
    if is_private:
        board.url = with_token(address, shown)
    actual_port = urlsplit(address).port or 0
    if port and actual_port != port:
        notice(f"Port {port} was taken.")
    if is_permanent and is_for_owner:
        notice(
            "This board answers only you. To let in others, or a proxy such as nginx, add --token."
        )
    notice(f"TensorBoard is at {with_token(public_url(address), None if in_notebook() else shown)}")
    if is_loopback(host) and (command := tunnel_command(actual_port)):
        notice(f"To reach it, run this on your own machine:\n\n    {command}\n")
    if can_open_browser() if open_browser is None else open_browser:
        open_in_browser(
            f"{address}?invitation={board._settings.invitation()}" if secret else address
        )
    return board


class Board:
    """A running TensorBoard. It displays inline in a notebook, and a `with` block stops it.

    Attributes:
        url: The board's address. Where users cannot be told apart, it ends with the token.
        token: The token that viewers must give, if any.
    """

    def __init__(self, make_settings: Callable[[], "Settings"]) -> None:
        """Start the server. It loads while `make_settings` runs, since both take a while."""
        self.url = self._address = ""
        self.token: str | None = None
        self._owner = os.getpid()
        self._cell = notebook_cell()
        self._scratch = Path(tempfile.mkdtemp(prefix="tfruns-board-"))
        with (self._scratch / "server.log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tfruns_py.board", self._scratch, str(self._owner)],
                cwd=Path(__file__).parents[2],
                env={name: v for name, v in os.environ.items() if name != RUN_DIR_VARIABLE},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # interrupting a notebook cell must not reach it
            )
        _open_boards.append(self)
        try:
            self._settings = settings = make_settings()
            self.token = settings.token
            for board in [board for board in _open_boards if self._replaces(board)]:
                board.stop()
            self._start(settings)
        except BaseException:
            self.stop()
            raise

    def link(
        self,
        runs: "Runs" = None,
        *,
        order: "OrderBy" = None,
        decreasing: bool = True,
        latest_n: int | None = None,
        limit: int | None = None,
        average_over: "OrderBy" = None,
        by: "OrderBy" = None,
        per: "OrderBy" = None,
        columns: "OrderBy" = None,
    ) -> str:
        """Return the URL that shows other `runs` from this board's store. It holds no token.

        Args:
            columns: The columns of the Runs tab.
            order, decreasing, latest_n, limit, per, average_over, by: As in `tensorboard`.

        Example:
            board.link(order=eval_acc, limit=5)
        """
        from tfruns_py.board.links import link_to

        options = {"decreasing": decreasing, "latest_n": latest_n, "limit": limit, "per": per}
        means = {"average_over": average_over, "by": by}
        store = self._settings.selection.store
        link = link_to(runs, store, columns, order=order, **options, **means)
        return public_url(self._address) + link.path()

    def wait(self) -> None:
        """Keep serving until Ctrl-C, or until another thread calls `stop`."""
        try:
            with contextlib.suppress(KeyboardInterrupt):
                if self._process.wait() and self in _open_boards:
                    raise self._failure("TensorBoard has died.")
        finally:
            self.stop()

    def stop(self) -> None:
        """Stop the server."""
        with contextlib.suppress(ValueError):
            _open_boards.remove(self)
        self._process.kill()  # it has nothing to save
        self._process.wait()
        for pipe in filter(None, [self._process.stdin, self._process.stdout]):
            with contextlib.suppress(OSError):
                pipe.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Board {self._address}{'' if self._process.poll() is None else ' stopped'}>"

    def _repr_html_(self) -> str | None:
        is_up = self._process.poll() is None
        return inline_frame(self._address, self._settings.invitation()) if is_up else None

    def _replaces(self, other: "Board") -> bool:
        """Whether `other` is from an earlier execution of this notebook cell."""
        ours, theirs = self._cell, other._cell
        return bool(ours and theirs and ours[0] == theirs[0] and ours != theirs)

    def _start(self, settings: "Settings") -> None:
        assert self._process.stdin
        timer = threading.Timer(_START_SECONDS, self._process.kill)
        timer.start()
        try:
            with contextlib.suppress(BrokenPipeError):
                pickle.dump(settings, self._process.stdin)
                self._process.stdin.flush()
            urls = self._listen()
            self.url = self._address = next(urls, "")
        finally:
            timer.cancel()
        if not self.url:
            raise self._failure("TensorBoard did not start.")
        threading.Thread(target=list, args=[urls], daemon=True).start()

    def _listen(self) -> Iterator[str]:
        """Print the server's notices, raise its error, and yield its URL."""
        with contextlib.suppress(OSError, ValueError):  # `stop` closes the pipe
            for line in self._process.stdout or ():
                match json.loads(line) if line.startswith(b"{") else None:
                    case {"url": url}:
                        yield url
                    case {"notice": text}:
                        notice(text)
                    case {"error": text}:
                        raise BoardError(text)

    def _failure(self, what: str) -> BoardError:
        with contextlib.suppress(OSError):
            log = (self._scratch / "server.log").read_text(errors="replace")
            what = "\n".join([what, *log.strip().splitlines()[-10:]])
        return BoardError(what)


_open_boards: list[Board] = []


@atexit.register
def _at_exit() -> None:
    """Stop the open boards. A script that ends normally in a terminal first waits for Ctrl-C."""
    boards = [board for board in _open_boards if board._owner == os.getpid()]
    is_prompt_or_crash = hasattr(sys, "ps1") or hasattr(sys, "last_value")
    try:
        if boards and os.isatty(0) and os.isatty(2) and not (is_prompt_or_crash or is_run_active()):
            with contextlib.suppress(KeyboardInterrupt):
                notice(f"Still serving {', '.join(b.url for b in boards)}. Press Ctrl-C to stop.")
                for board in boards:
                    board._process.wait()
    finally:
        for board in boards:
            board.stop()
