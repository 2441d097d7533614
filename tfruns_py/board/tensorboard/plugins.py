"""TensorBoard's plugins, each with the data that suits it."""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from tensorboard import default
from tensorboard.backend.application import make_plugin_loader
from tensorboard.plugins import base_plugin
from tensorboard.plugins.custom_scalar.custom_scalars_plugin import CustomScalarsPlugin
from tensorboard.plugins.debugger_v2.debugger_v2_plugin import DebuggerV2Plugin
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin

from tfruns_py.board.server.runs_tab import RunsTab
from tfruns_py.board.server.stage import Stage
from tfruns_py.board.tensorboard.hparams import HParamsProvider
from tfruns_py.board.tensorboard.provider import Provider
from tfruns_py.board.tensorboard.without_tensorflow import tensorflow_hidden

_PROFILERS = ("xprof.", "tensorboard_plugin_profile.")


def plugin_loaders(stage: Stage) -> tuple[list[Any], Provider]:
    """Installed plugins read files by a run's name, so they keep the names of the view's links."""
    provider = Provider(stage)

    def load_built_in(loader: Any, context: Any) -> Any:
        provider.files = context.data_provider
        plugin = loader.load(_with(context, data_provider=provider))
        if isinstance(plugin, HParamsPlugin):
            return _hparams(stage, context, plugin)
        if isinstance(plugin, DebuggerV2Plugin):
            return _debugger(stage, context, plugin)
        # TensorBoard opens the tabs for what is in the event files, and our curves are in none.
        if isinstance(plugin, MetricsPlugin | ScalarsPlugin):
            plugin.is_active = lambda: bool(stage.scene.selection.query or stage.scene.entries)
        elif isinstance(plugin, CustomScalarsPlugin):
            plugin.is_active = lambda: stage.scene.selection.is_averaged
        return plugin

    def load_installed(loader: Any, context: Any) -> Any:
        if not type(loader).__module__.startswith(_PROFILERS):
            return loader.load(context)
        with tensorflow_hidden():
            return loader.load(_with(context, logdir=str(stage.view.profiles)))

    return [
        *(_Loader(plugin, load_built_in) for plugin in default.get_static_plugins()),
        *(_Loader(plugin, load_installed) for plugin in default.get_dynamic_plugins()),
        _Loader(RunsTab, lambda *_: RunsTab(stage)),
    ], provider


class _Loader(base_plugin.TBLoader):  # type: ignore[misc]
    def __init__(self, plugin: Any, load: Callable[[Any, Any], Any]) -> None:
        loader = make_plugin_loader(plugin)
        self.define_flags, self.fix_flags = loader.define_flags, loader.fix_flags
        self.load = partial(load, loader)


def _hparams(stage: Stage, context: Any, stock: Any) -> Any:
    """Log folders have no flags in the database, so a board of just those keeps its own."""
    data = HParamsProvider(stage)
    context = _with(context, data_provider=data)
    context.plugin_name_to_instance = {ScalarsPlugin.plugin_name: ScalarsPlugin(context)}
    ours = HParamsPlugin(context).get_plugin_apps()
    theirs = stock.get_plugin_apps()
    return _switched(
        stock, lambda: bool(data.entries()), lambda: ours if data.entries() else theirs
    )


def _debugger(stage: Stage, context: Any, stock: Any) -> Any:
    """Debugger V2 reads one dump, at the top of its folder. It gets the selection's first."""

    def dump() -> str | None:
        return next((str(d) for c in stage.view.contents.values() for d in c.debugger_dumps), None)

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
