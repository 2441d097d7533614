"""Puts TensorBoard together from its plugins, each with the data that suits it, and starts it."""

import contextlib
import copy
import io
import re
import socket
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from tensorboard import default, main_lib, program
from tensorboard.backend.application import make_plugin_loader
from tensorboard.backend.http_util import Respond
from tensorboard.plugins import base_plugin
from tensorboard.plugins.base_plugin import FlagsError
from tensorboard.plugins.custom_scalar.custom_scalars_plugin import CustomScalarsPlugin
from tensorboard.plugins.debugger_v2.debugger_v2_plugin import DebuggerV2Plugin
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin
from werkzeug import Request

from tfruns_py.board.port_forwarding import is_loopback
from tfruns_py.board.server.access import guarded
from tfruns_py.board.server.logdir import LogDir
from tfruns_py.board.server.runs_tab import Reply, RunsTab
from tfruns_py.board.server.updater import Updater
from tfruns_py.board.settings import DEFAULT_PORT, Settings
from tfruns_py.board.tensorboard.assets import front_page, with_assets
from tfruns_py.board.tensorboard.hparams import HParamsProvider
from tfruns_py.board.tensorboard.provider import Provider
from tfruns_py.board.tensorboard.without_tensorflow import tensorflow_hidden
from tfruns_py.errors import BoardError, TfrunsError

_FIRST_LOAD_SECONDS = 5
# Without `reload_multifile`, the Python loader follows only a folder's newest file.
_DEFAULTS = ("--reload_interval=2", "--reload_multifile=true")
_PROFILERS = ("xprof.", "tensorboard_plugin_profile.")


def serve(settings: Settings, scratch: Path, tell: Callable[[str], None]) -> str:
    """Start TensorBoard, and return its URL once the first page would have the runs on it."""
    updater = Updater(LogDir(scratch, tell), settings.averaging, tell)

    def bind(app: Any, flags: Any) -> Any:
        app = guarded(with_assets(app, settings.path_prefix), settings)
        try:
            return program.WerkzeugServer(app, flags)
        except (program.TensorBoardPortInUseError, SystemExit):  # werkzeug exits if it loses a race
            if settings.is_permanent:
                raise BoardError(f"Port {flags.port} is taken.") from None
            flags.port = 0
            return program.WerkzeugServer(app, flags)

    main_lib.global_init()
    loaders, provider = plugin_loaders(updater)
    board = program.TensorBoard(loaders, front_page, server_class=bind)
    _configure(board, settings, updater.logdir.root)
    updater.show(settings.selection)
    try:
        url = str(board.launch())
    except program.TensorBoardServerException as error:
        raise BoardError(error.msg) from None
    threading.Thread(target=updater.follow, daemon=True).start()
    deadline = time.monotonic() + _FIRST_LOAD_SECONDS  # large runs may still be loading after this
    while not provider.has_every_run() and time.monotonic() < deadline:
        time.sleep(0.02)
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


def plugin_loaders(updater: Updater) -> tuple[list[Any], Provider]:
    """The loaders of all the plugins, and the data provider that the built-in ones use.

    Installed plugins read files by a run's name, so they see the links' names and not the legend's.
    """
    provider = Provider(updater)

    def load_built_in(loader: Any, context: Any) -> Any:
        provider.files = context.data_provider
        plugin = loader.load(_with(context, data_provider=provider))
        if isinstance(plugin, HParamsPlugin):
            return _hparams(updater, context, plugin)
        if isinstance(plugin, DebuggerV2Plugin):
            return _debugger(updater, context, plugin)
        # TensorBoard opens the tabs for what is in the event files, and our curves are in none.
        if isinstance(plugin, MetricsPlugin | ScalarsPlugin):
            plugin.is_active = lambda: bool(
                updater.shown.selection.follows_store or updater.shown.entries
            )
        elif isinstance(plugin, CustomScalarsPlugin):
            plugin.is_active = lambda: bool(updater.averaging)
        return plugin

    def load_installed(loader: Any, context: Any) -> Any:
        if not type(loader).__module__.startswith(_PROFILERS):
            return loader.load(context)
        with tensorflow_hidden():
            return loader.load(_with(context, logdir=str(updater.logdir.profiles)))

    return [
        *(_Loader(plugin, load_built_in) for plugin in default.get_static_plugins()),
        *(_Loader(plugin, load_installed) for plugin in default.get_dynamic_plugins()),
        _Loader(_RunsPlugin, lambda *_: _RunsPlugin(updater)),
    ], provider


class _Loader(base_plugin.TBLoader):  # type: ignore[misc]
    def __init__(self, plugin: Any, load: Callable[[Any, Any], Any]) -> None:
        loader = make_plugin_loader(plugin)
        self.define_flags, self.fix_flags = loader.define_flags, loader.fix_flags
        self.load = partial(load, loader)


class _RunsPlugin(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "runs"

    def __init__(self, updater: Updater) -> None:
        self._updater = updater

    def is_active(self) -> bool:
        return self._updater.shown.selection.store.root.is_dir()

    def frontend_metadata(self) -> Any:
        return base_plugin.FrontendMetadata(es_module_path="/runs.js", tab_name="Runs")

    def get_plugin_apps(self) -> dict[str, Any]:
        routes = RunsTab(self._updater).routes().items()
        return {route: Request.application(partial(_respond, reply)) for route, reply in routes}


def _respond(reply: Callable[[Request], Reply], request: Request) -> Any:
    try:
        content, kind, headers = reply(request)
    except TfrunsError as error:
        return Respond(request, {"error": str(error)}, "application/json", code=400)
    return Respond(request, content, kind, headers=list(headers))


def _hparams(updater: Updater, context: Any, stock: Any) -> Any:
    """The HParams plugin, with our data if there are runs, and its own for log folders."""
    data = HParamsProvider(updater)
    context = _with(context, data_provider=data)
    context.plugin_name_to_instance = {ScalarsPlugin.plugin_name: ScalarsPlugin(context)}
    ours = HParamsPlugin(context).get_plugin_apps()
    theirs = stock.get_plugin_apps()
    return _switched(
        stock, lambda: bool(data.entries()), lambda: ours if data.entries() else theirs
    )


def _debugger(updater: Updater, context: Any, stock: Any) -> Any:
    """The Debugger V2 plugin, which reads just one dump, on the selection's first."""

    def dump() -> str | None:
        return next(
            (str(d) for c in updater.logdir.contents.values() for d in c.debugger_dumps), None
        )

    @cache
    def routes(folder: str) -> Any:
        return DebuggerV2Plugin(_with(context, logdir=folder)).get_plugin_apps()

    return _switched(stock, lambda: bool(dump()), lambda: routes(dump() or context.logdir))


def _switched(plugin: Any, is_active: Callable[[], bool], routes: Callable[[], Any]) -> Any:
    """`plugin`, answering each request by what `routes` gives at that moment."""
    apps = {
        route: lambda *request, route=route: routes()[route](*request)
        for route in plugin.get_plugin_apps()
    }
    plugin.get_plugin_apps, plugin.is_active = lambda: apps, is_active
    return plugin


def _with(context: Any, **changes: Any) -> Any:
    changed = copy.copy(context)
    vars(changed).update(changes)
    return changed
