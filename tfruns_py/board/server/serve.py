"""Putting TensorBoard together around a stage, and starting it."""

import contextlib
import io
import re
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorboard import main_lib, program
from tensorboard.plugins.base_plugin import FlagsError

from tfruns_py.board.orders import DEFAULT_PORT, Orders
from tfruns_py.board.reach import is_loopback
from tfruns_py.board.server.assets import front_page, with_assets
from tfruns_py.board.server.guard import guarded
from tfruns_py.board.server.plugins import plugin_loaders
from tfruns_py.board.server.stage import Stage
from tfruns_py.board.server.view import View
from tfruns_py.errors import BoardError

_FIRST_LOAD_SECONDS = 5
# Without `reload_multifile`, the Python loader follows only a folder's newest file.
_DEFAULTS = ("--reload_interval=2", "--reload_multifile=true")


def serve(orders: Orders, scratch: Path, tell: Callable[[str], None]) -> str:
    """Returns the URL, once the first page would have the runs on it."""
    stage = Stage(View(scratch), tell)

    def bind(app: Any, flags: Any) -> Any:
        app = guarded(with_assets(app, orders.path_prefix), orders)
        try:
            return program.WerkzeugServer(app, flags)
        except (program.TensorBoardPortInUseError, SystemExit):  # werkzeug exits if it loses a race
            if orders.is_permanent:
                raise BoardError(f"Port {flags.port} is taken.") from None
            flags.port = 0
            return program.WerkzeugServer(app, flags)

    main_lib.global_init()
    loaders, provider = plugin_loaders(stage)
    board = program.TensorBoard(loaders, front_page, server_class=bind)
    _configure(board, orders, stage.view.root)
    stage.show(orders.selection)
    try:
        url = str(board.launch())
    except program.TensorBoardServerException as error:
        raise BoardError(error.msg) from None
    threading.Thread(target=stage.follow, daemon=True).start()
    deadline = time.monotonic() + _FIRST_LOAD_SECONDS  # large runs may still be loading after this
    while not provider.has_every_run() and time.monotonic() < deadline:
        time.sleep(0.02)
    return re.sub(r"//(0\.0\.0\.0|\[::\]):", f"//{socket.gethostname()}:", url)


def _configure(board: Any, orders: Orders, logdir: Path) -> None:
    ours = {
        "logdir": str(logdir),
        "host": orders.host,
        "port": DEFAULT_PORT if orders.port is None else orders.port,
        "path_prefix": orders.path_prefix,
    }
    given = [f"--{name}={value}" for name, value in ours.items()]
    if orders.token and is_loopback(orders.host):
        given.append("--load_fast=false")  # whose own port would be open to the machine's users
    try:
        with contextlib.redirect_stderr(io.StringIO()) as usage:
            board.configure(["", *given, *_DEFAULTS, *map(str, orders.args)])
    except SystemExit:
        raise BoardError(usage.getvalue().strip().rpartition("\n")[2]) from None
    except FlagsError as error:
        raise BoardError(f"TensorBoard refuses these options: {error}") from None
    for name, value in ours.items():
        if getattr(board.flags, name) != value:
            raise BoardError(f"--{name} cannot be passed on to TensorBoard, since tfruns sets it.")
