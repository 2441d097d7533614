"""Fills the HParams tab from the runs table, and ignores what the runs logged for that tab.

Most runs log nothing for it, and one run that logged an experiment would set the columns for all.
"""

import math
from collections.abc import Sequence
from typing import Any

from tensorboard.data import provider
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

from tfruns_py.board.server.legend import LegendEntry
from tfruns_py.board.server.updater import Updater
from tfruns_py.board.tensorboard.provider import ByRunAndTag, points, series
from tfruns_py.query import curves_of
from tfruns_py.rundir import LIVE
from tfruns_py.text import exact

_NO_POINT = provider.ScalarDatum(0, 0, 0)

_FIELDS = {float: "number_value", bool: "bool_value", str: "string_value"}


class HParamsProvider(provider.DataProvider):  # type: ignore[misc]
    def __init__(self, updater: Updater) -> None:
        self._updater = updater

    def entries(self) -> list[LegendEntry]:
        return [entry for entry in self._updater.shown.entries.values() if entry.status]

    def list_runs(self, ctx: Any = None, **_: Any) -> list[Any]:
        return [provider.Run(entry.label, entry.label, entry.start) for entry in self.entries()]

    def list_scalars(self, ctx: Any = None, **_: Any) -> ByRunAndTag:
        return {e.label: dict.fromkeys(e.results, series(_NO_POINT)) for e in self.entries()}

    def read_last_scalars(self, ctx: Any = None, **_: Any) -> ByRunAndTag:
        return {
            e.label: {n: provider.ScalarDatum(0, e.start, v) for n, v in e.results.items()}
            for e in self.entries()
        }

    def read_scalars(
        self, ctx: Any = None, *, run_tag_filter: Any, downsample: int, **_: Any
    ) -> ByRunAndTag:
        """Return the curves for the charts under a row. A result with no curve is one point."""
        found: ByRunAndTag = {}
        for entry in (e for e in self.entries() if e.label in run_tag_filter.runs):
            curves = curves_of(entry.folder) if entry.folder else entry.curves
            found[entry.label] = {
                name: points(curves[name], entry.start, downsample)
                if name in curves
                else [provider.ScalarDatum(0, entry.start, entry.results[name])]
                for name in run_tag_filter.tags & entry.results.keys()
            }
        return found

    def list_tensors(self, ctx: Any = None, **_: Any) -> ByRunAndTag:
        entries = self.entries()
        names = {name: None for entry in entries for name in entry.flags}
        flags = {
            name: _uniform({e.label: e.flags[name] for e in entries if name in e.flags})
            for name in names
        }
        found: ByRunAndTag = {}
        for entry in entries:
            start = plugin_data_pb2.SessionStartInfo(start_time_secs=entry.start)
            for name in entry.flags:
                value = flags[name][entry.label]
                setattr(start.hparams[name], _FIELDS[type(value)], value)
            end = plugin_data_pb2.SessionEndInfo(status=_status(entry))
            found[entry.label] = {
                metadata.SESSION_START_INFO_TAG: _content(session_start_info=start),
                metadata.SESSION_END_INFO_TAG: _content(session_end_info=end),
            }
        experiment = _experiment(entries, {name: set(flags[name].values()) for name in flags})
        return found | {"": {metadata.EXPERIMENT_TAG: _content(experiment=experiment)}}


def _uniform(values: dict[str, Any]) -> dict[str, Any]:
    """Make a column all numbers, all booleans or all text. The tab drops rows of another type."""
    kinds = set(map(type, values.values()))
    if kinds <= {int, float} and all(abs(v) <= 2**53 and math.isfinite(v) for v in values.values()):
        return {label: float(value) for label, value in values.items()}
    if kinds == {bool}:
        return values
    return {label: "None" if value is None else exact(value) for label, value in values.items()}


def _experiment(entries: Sequence[LegendEntry], flags: dict[str, set[Any]]) -> Any:
    experiment = api_pb2.Experiment()
    for name, values in flags.items():
        differs = len(values) > 1 or any(name not in entry.flags for entry in entries)
        column, kind = experiment.hparam_infos.add(name=name, differs=differs), type(min(values))
        if kind is float:
            column.type = api_pb2.DATA_TYPE_FLOAT64
            column.domain_interval.min_value = min(values)
            column.domain_interval.max_value = max(values)
        else:
            column.type = api_pb2.DATA_TYPE_BOOL if kind is bool else api_pb2.DATA_TYPE_STRING
            column.domain_discrete.extend(sorted(values))
    results = {name for entry in entries for name in entry.results}
    # The tab shows only the first five metrics by default.
    for name in sorted(results, key=lambda n: (not n.startswith("eval_"), "val" not in n, n)):
        experiment.metric_infos.add().name.tag = name
    return experiment


def _status(entry: LegendEntry) -> Any:
    if entry.status in LIVE:
        return api_pb2.STATUS_RUNNING
    if entry.status in ("pruned", "imported"):
        return api_pb2.STATUS_UNKNOWN
    return api_pb2.STATUS_SUCCESS if entry.status == "completed" else api_pb2.STATUS_FAILURE


def _content(**data: Any) -> Any:
    content = plugin_data_pb2.HParamsPluginData(version=metadata.PLUGIN_DATA_VERSION, **data)
    return series(_NO_POINT, content=content.SerializeToString())
