"""Starts our loader and TensorBoard's web server, with our views as what they serve."""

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

from tfruns_py.board.server.access import guarded
from tfruns_py.board.server.logdir import LogDir
from tfruns_py.board.server.updater import Updater
from tfruns_py.board.server.views import Views, with_links
from tfruns_py.board.settings import DEFAULT_PORT, Settings
from tfruns_py.board.tensorboard.assets import front_page, with_assets
from tfruns_py.board.tensorboard.dashboards import Dashboards, plugin_loaders
from tfruns_py.board.tensorboard.loader import Loader
from tfruns_py.errors import BoardError


def serve(settings: Settings, scratch: Path, tell: Callable[[str], None]) -> str:
    """Start TensorBoard, and return its URL once the first page would have the runs on it."""
    updater = Updater(LogDir(scratch, tell), settings.averaging, tell)
    main_lib.global_init()
    flags = _flags(settings, updater.logdir.root)
    loader = Loader(updater.logdir, flags.samples_per_plugin)
    threading.Thread(target=loader.follow, daemon=True).start()
    updater.show(settings.selection, settings.first_look)
    views, prefix = Views(updater, Dashboards(settings, flags, loader).of), settings.path_prefix
    try:
        app = with_links(guarded(with_assets(views, prefix), settings), prefix)
        server = _bind(app, flags, settings)
    except program.TensorBoardServerException as error:
        raise BoardError(error.msg) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    threading.Thread(target=updater.follow, daemon=True).start()
    return re.sub(r"//(0\.0\.0\.0|\[::\]):", f"//{socket.gethostname()}:", server.get_url())


def _bind(app: Any, flags: Any, settings: Settings) -> Any:
    try:
        return program.WerkzeugServer(app, flags)
    except (program.TensorBoardPortInUseError, SystemExit):  # werkzeug exits if it loses a race
        if settings.is_permanent:
            raise BoardError(f"Port {flags.port} is taken.") from None
        flags.port = 0
        return program.WerkzeugServer(app, flags)


def _flags(settings: Settings, logdir: Path) -> Any:
    board = program.TensorBoard(
        [loader for some in plugin_loaders() for loader in some], front_page
    )
    ours = {
        "logdir": str(logdir),
        "host": settings.host,
        "port": DEFAULT_PORT if settings.port is None else settings.port,
        "path_prefix": settings.path_prefix,
    }
    given = [f"--{name}={value}" for name, value in ours.items()]
    try:
        with contextlib.redirect_stderr(io.StringIO()) as usage:
            board.configure(["", *given, *map(str, settings.args)])
    except SystemExit:
        raise BoardError(usage.getvalue().strip().rpartition("\n")[2]) from None
    except FlagsError as error:
        raise BoardError(f"TensorBoard refuses these options: {error}") from None
    for name, value in ours.items():
        if getattr(board.flags, name) != value:
            raise BoardError(f"--{name} cannot be passed on to TensorBoard, since tfruns sets it.")
    return board.flags
