"""Starts TensorBoard's loader and its web server, with our views as what they serve."""

import contextlib
import io
import re
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorboard import main_lib, program
from tensorboard.plugins.base_plugin import FlagsError

from tfruns_py.board.port_forwarding import is_loopback
from tfruns_py.board.server.access import guarded
from tfruns_py.board.server.logdir import LogDir
from tfruns_py.board.server.updater import Updater
from tfruns_py.board.server.views import Views, with_links
from tfruns_py.board.settings import DEFAULT_PORT, Settings
from tfruns_py.board.tensorboard.assets import front_page, with_assets
from tfruns_py.board.tensorboard.dashboards import Dashboards
from tfruns_py.errors import BoardError

# Without `reload_multifile`, the Python loader follows only a folder's newest file.
_DEFAULTS = ("--reload_interval=2", "--reload_multifile=true")


def serve(settings: Settings, scratch: Path, tell: Callable[[str], None]) -> str:
    """Start TensorBoard, and return its URL once the first page would have the runs on it."""
    updater = Updater(LogDir(scratch, tell), settings.averaging, tell)
    dashboards = Dashboards(settings)

    def bind(_: Any, flags: Any) -> Any:
        views, prefix = Views(updater, dashboards.of), settings.path_prefix
        app = with_links(guarded(with_assets(views, prefix), settings), prefix)
        try:
            return program.WerkzeugServer(app, flags)
        except (program.TensorBoardPortInUseError, SystemExit):  # werkzeug exits if it loses a race
            if settings.is_permanent:
                raise BoardError(f"Port {flags.port} is taken.") from None
            flags.port = 0
            return program.WerkzeugServer(app, flags)

    main_lib.global_init()
    board = program.TensorBoard(dashboards.flag_loaders(), front_page, server_class=bind)
    _configure(board, settings, updater.logdir.root)
    updater.show(settings.selection, settings.first_look)
    try:
        url = str(board.launch())
    except program.TensorBoardServerException as error:
        raise BoardError(error.msg) from None
    threading.Thread(target=updater.follow, daemon=True).start()
    return re.sub(r"//(0\.0\.0\.0|\[::\]):", f"//{socket.gethostname()}:", url)


def _configure(board: Any, settings: Settings, logdir: Path) -> None:
    ours = {
        "logdir": str(logdir),
        "host": settings.host,
        "port": DEFAULT_PORT if settings.port is None else settings.port,
        "path_prefix": settings.path_prefix,
    }
    given = [f"--{name}={value}" for name, value in ours.items()]
    if settings.token and is_loopback(settings.host):
        given.append("--load_fast=false")  # whose own port would be open to the machine's users
    try:
        with contextlib.redirect_stderr(io.StringIO()) as usage:
            board.configure(["", *given, *_DEFAULTS, *map(str, settings.args)])
    except SystemExit:
        raise BoardError(usage.getvalue().strip().rpartition("\n")[2]) from None
    except FlagsError as error:
        raise BoardError(f"TensorBoard refuses these options: {error}") from None
    for name, value in ours.items():
        if getattr(board.flags, name) != value:
            raise BoardError(f"--{name} cannot be passed on to TensorBoard, since tfruns sets it.")
