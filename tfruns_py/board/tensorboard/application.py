"""Starts our loader and TensorBoard's web server, and builds a TensorBoard for each selection.

Some of TensorBoard's plugins are given their own data provider or log folder.
"""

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
from tensorboard.backend.application import TensorBoardWSGIApp, make_plugin_loader
from tensorboard.backend.http_util import Respond
from tensorboard.plugins import base_plugin
from tensorboard.plugins.base_plugin import FlagsError
from tensorboard.plugins.custom_scalar.custom_scalars_plugin import CustomScalarsPlugin
from tensorboard.plugins.debugger_v2.debugger_v2_plugin import DebuggerV2Plugin
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin
from werkzeug import Request

from tfruns_py.board.server.access import guarded
from tfruns_py.board.server.logdir import LogDir
from tfruns_py.board.server.runs_tab.routes import Reply, RunsTab
from tfruns_py.board.server.updater import LinkRouter, Updater, with_links
from tfruns_py.board.settings import DEFAULT_PORT, Settings
from tfruns_py.board.tensorboard.hparams import HParamsProvider
from tfruns_py.board.tensorboard.loader import Loader
from tfruns_py.board.tensorboard.provider import Provider, ProviderByPath
from tfruns_py.board.tensorboard.startup import (
    front_page,
    let_projector_read_checkpoints,
    tensorflow_hidden,
    with_assets,
)
from tfruns_py.errors import BoardError, TfrunsError

_FIRST_LOAD_SECONDS = 5
_PROFILERS = ("xprof.", "tensorboard_plugin_profile.")
_loading = threading.Lock()


def serve(settings: Settings, scratch: Path, tell: Callable[[str], None]) -> str:
    """Start TensorBoard, and return its URL once the runs are loaded."""
    logdir = LogDir(scratch, partial(let_projector_read_checkpoints, tell))
    updater = Updater(logdir, settings.averaging, tell)
    main_lib.global_init()
    flags = _flags(settings, logdir.root)
    loader = Loader(logdir, flags.samples_per_plugin)
    threading.Thread(target=loader.follow, daemon=True).start()
    updater.show(settings.selection, settings.first_matches)
    router = LinkRouter(updater, partial(_dashboards, settings, flags, loader))
    prefix = settings.path_prefix
    try:
        app = with_links(guarded(with_assets(router, prefix), settings), prefix)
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
    built_in, installed = _plugin_loaders()
    board = program.TensorBoard(built_in + installed, front_page)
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


@cache
def _plugin_loaders() -> tuple[list[Any], list[Any]]:
    """Return the loaders of TensorBoard's built-in plugins, and of the installed plugins."""
    built_in, installed = default.get_static_plugins(), default.get_dynamic_plugins()
    return list(map(make_plugin_loader, built_in)), list(map(make_plugin_loader, installed))


def _dashboards(settings: Settings, flags: Any, loader: Loader, updater: Updater) -> Any:
    """Build the WSGI application for one selection, and wait until its runs are loaded."""
    provider, by_path = Provider(updater, loader), ProviderByPath(updater, loader)
    built_in, installed = _plugin_loaders()
    loaders = [
        *(_Plugin(partial(_built_in, updater, by_path, each)) for each in built_in),
        *(_Plugin(partial(_installed, updater, by_path, each)) for each in installed),
    ]
    # Put the Runs tab right after Time Series, since TensorBoard hides the last tabs.
    loaders.insert(2, _Plugin(lambda _: _RunsPlugin(updater, settings.has_actions)))
    with _loading:
        app = TensorBoardWSGIApp(flags, loaders, provider, front_page)
    deadline = time.monotonic() + _FIRST_LOAD_SECONDS  # large runs may take longer still
    while not provider.has_every_run() and time.monotonic() < deadline:
        time.sleep(0.05)
    return app


def _built_in(updater: Updater, by_path: Provider, loader: Any, context: Any) -> Any:
    plugin = loader.load(context)
    if isinstance(plugin, HParamsPlugin):
        return _hparams(updater, context, plugin)
    if isinstance(plugin, DebuggerV2Plugin):
        return _debugger(updater, context, plugin)
    if isinstance(plugin, ProjectorPlugin):
        return loader.load(_with(context, data_provider=by_path))
    # TensorBoard activates a tab only for data in event files, which our added curves are not in.
    if isinstance(plugin, MetricsPlugin | ScalarsPlugin):
        plugin.is_active = lambda: bool(
            updater.shown.selection.follows_store or updater.shown.entries
        )
    elif isinstance(plugin, CustomScalarsPlugin):
        plugin.is_active = lambda: bool(updater.averaging)
    return plugin


def _installed(updater: Updater, by_path: Provider, loader: Any, context: Any) -> Any:
    if not type(loader).__module__.startswith(_PROFILERS):
        return loader.load(_with(context, data_provider=by_path))
    with tensorflow_hidden():
        return loader.load(_with(context, data_provider=by_path, logdir=str(updater.profiles)))


class _Plugin(base_plugin.TBLoader):  # type: ignore[misc]
    def __init__(self, load: Callable[[Any], Any]) -> None:
        self.load = load


class _RunsPlugin(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "runs"

    def __init__(self, updater: Updater, has_actions: bool) -> None:
        self._updater, self._tab = updater, RunsTab(updater, has_actions)

    def is_active(self) -> bool:
        return self._updater.shown.selection.store.root.is_dir()

    def frontend_metadata(self) -> Any:
        return base_plugin.FrontendMetadata(es_module_path="/runs.js", tab_name="Runs")

    def get_plugin_apps(self) -> dict[str, Any]:
        routes = self._tab.routes().items()
        return {route: Request.application(partial(_respond, reply)) for route, reply in routes}


def _respond(reply: Callable[[Request], Reply], request: Request) -> Any:
    try:
        content, kind, headers, lifetime = reply(request)
    except TfrunsError as error:
        return Respond(request, {"error": str(error)}, "application/json", code=400)
    return Respond(request, content, kind, expires=lifetime, headers=list(headers))


def _hparams(updater: Updater, context: Any, stock: Any) -> Any:
    """Give the HParams plugin our data if runs are shown. For log folders, it keeps its own."""
    data = HParamsProvider(updater)
    context = _with(context, data_provider=data)
    context.plugin_name_to_instance = {ScalarsPlugin.plugin_name: ScalarsPlugin(context)}
    ours = HParamsPlugin(context).get_plugin_apps()
    theirs = stock.get_plugin_apps()
    return _switched(
        stock, lambda: bool(data.entries()), lambda: ours if data.entries() else theirs
    )


def _debugger(updater: Updater, context: Any, stock: Any) -> Any:
    """Point the Debugger V2 plugin, which reads just one dump, at the selection's first dump."""

    def dump() -> str | None:
        contents = updater.shown.contents.values()
        return next((str(dump) for found in contents for dump in found.debugger_dumps), None)

    @cache
    def routes(folder: str) -> Any:
        return DebuggerV2Plugin(_with(context, logdir=folder)).get_plugin_apps()

    return _switched(stock, lambda: bool(dump()), lambda: routes(dump() or context.logdir))


def _switched(plugin: Any, is_active: Callable[[], bool], routes: Callable[[], Any]) -> Any:
    """Make `plugin` answer each request with the handler that `routes` returns at that moment."""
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
