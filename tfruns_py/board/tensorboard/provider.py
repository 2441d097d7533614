"""Shows TensorBoard only the selected runs, under their legend names.

It also adds the curves that are not in a run's event files: means over seeds, the history of R's
runs, and the curves of later evaluations.
"""

import math
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partialmethod
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.context import RequestContext
from tensorboard.data import provider
from tensorboard.plugins.custom_scalar import layout_pb2, metadata as custom_scalars

from tfruns_py.board.server.legend import LOWER, UPPER, LegendEntry, folder_choices
from tfruns_py.board.server.updater import Updater
from tfruns_py.board.tensorboard.loader import SCALARS, Loader
from tfruns_py.common import META, RunPaths
from tfruns_py.rundir import Curve, sampled
from tfruns_py.store import location_of

ByRunAndTag = dict[str, dict[str, Any]]
_EVALUATIONS = RunPaths(Path()).evaluations.parts


class Provider(provider.DataProvider):  # type: ignore[misc]
    def __init__(self, updater: Updater, loader: Loader) -> None:
        self._updater, self._loader = updater, loader
        self._files = MultiplexerDataProvider(loader, "")

    def has_every_run(self) -> bool:
        wanted = self._updater.logdir.event_folders().keys() - self._loader.folders.keys()
        return not any(PurePath(name).parts[0] in self._updater.shown.contents for name in wanted)

    def experiment_metadata(self, ctx: Any = None, **_: Any) -> Any:
        shown = self._updater.shown
        places = ", ".join(map(location_of, shown.log_folders or [shown.selection.store.root]))
        return provider.ExperimentMetadata(data_location=shown.link.where or places)

    def list_plugins(self, ctx: Any = None, **options: Any) -> list[str]:
        """List the plugins that have data for these runs. The loader also has other links' runs."""
        lists = self.list_tensors, self.list_blob_sequences, self.list_scalars
        return [
            name
            for name in self._files.list_plugins(ctx, **options)
            if name == SCALARS or any(ask(ctx, plugin_name=name, **options) for ask in lists)
        ]

    def list_runs(self, ctx: Any = None, **_: Any) -> list[Any]:
        made = [e for e in self._updater.shown.entries.values() if e.curves]
        starts = {name: run.start_time for run, name in self._names()[::-1]}
        starts |= {entry.label: entry.start for entry in made}
        return [provider.Run(name, name, start) for name, start in starts.items()]

    def read_blob(self, ctx: Any = None, **options: Any) -> Any:
        return self._files.read_blob(ctx, **options)

    def _read(self, method: str, ctx: Any = None, **options: Any) -> ByRunAndTag:
        wanted = options.pop("run_tag_filter", None) or provider.RunTagFilter()
        names = {run.run_name: name for run, name in self._names() if _has(wanted.runs, name)}
        if options.get("downsample") == 0:  # TensorBoard's help says that 0 keeps all points
            options["downsample"] = sys.maxsize
        answer: ByRunAndTag = defaultdict(dict)
        if options["plugin_name"] == SCALARS:
            for name, tag, curve, start, about in self._curves(names, wanted):
                if method == "read_scalars":
                    answer[name][tag] = points(curve, start, options["downsample"])
                elif method.endswith("_scalars"):
                    last = _point(curve, start, -1)
                    answer[name][tag] = series(last, about) if method == "list_scalars" else last
            return dict(answer)
        only = provider.RunTagFilter(names, wanted.tags)
        for run, found in getattr(self._files, method)(ctx, run_tag_filter=only, **options).items():
            answer[names[run]].update(found)
        if (method, options["plugin_name"]) == ("read_tensors", custom_scalars.PLUGIN_NAME):
            entries = self._entries(wanted)
            if layout := _bands(entries):
                datum = provider.TensorDatum(0, 0, np.array(layout, object))
                answer[entries[0].label][custom_scalars.CONFIG_SUMMARY_TAG] = [datum]
        return dict(answer)

    list_scalars = partialmethod(_read, "list_scalars")
    read_scalars = partialmethod(_read, "read_scalars")
    read_last_scalars = partialmethod(_read, "read_last_scalars")
    list_tensors = partialmethod(_read, "list_tensors")
    read_tensors = partialmethod(_read, "read_tensors")
    list_blob_sequences = partialmethod(_read, "list_blob_sequences")
    read_blob_sequences = partialmethod(_read, "read_blob_sequences")

    def _entries(self, wanted: Any) -> list[LegendEntry]:
        return [e for e in self._updater.shown.entries.values() if _has(wanted.runs, e.label)]

    def _curves(
        self, names: Mapping[str, str], wanted: Any
    ) -> Iterator[tuple[str, str, Curve, float, Any]]:
        """Yield each curve's legend name, tag, points, start time and metadata."""
        folders, contents = self._loader.folders, self._updater.shown.contents
        for run, name in names.items():
            if (folder := folders.get(run)) and (found := contents.get(run.partition(os.sep)[0])):
                is_an_evaluation = PurePath(run).parts[1:3] == _EVALUATIONS  # see `entry.curves`
                for tag, curve in () if is_an_evaluation else folder.events.curves.items():
                    if _has(wanted.tags, tag) and tag not in found.left_out:
                        yield name, tag, curve, folder.start, folder.metadata.get(tag)
        for entry in self._entries(wanted):
            for tag, curve in entry.curves.items():
                if _has(wanted.tags, tag):
                    yield entry.label, tag, curve, entry.start, None

    def _names(self) -> list[tuple[Any, str]]:
        """Pair each event folder, which TensorBoard calls a run, with its name in the legend.

        Printed numbers and system curves have their own folders, but appear under their run's name.
        An evaluation's images and tables appear under the run's name and the evaluation's label.
        """
        shown, names, observed = self._updater.shown, [], []
        folders: dict[str, dict[PurePath, Any]] = defaultdict(dict)
        for run in self._files.list_runs(RequestContext(), experiment_id=""):
            key, *below = PurePath(run.run_name).parts
            if META not in below:
                folders[key][PurePath(*below)] = run
            elif (found := shown.contents.get(key)) and key in shown.entries:
                counted = {file.parent for file in (*found.events, *found.system)}
                if found.folder.joinpath(*below) in counted:
                    observed.append((run, shown.entries[key].label))
                labels = {file.parent: label for file, label in found.evaluated.items()}
                if label := labels.get(found.folder.joinpath(*below)):
                    observed.append((run, f"{shown.entries[key].label}/{label}"))
        for key, entry in shown.entries.items():
            for folder, run in sorted(folders[key].items()):
                if entry.status is None:
                    names.append((run, PurePath(entry.label, folder).as_posix()))
                    continue
                choices = folder_choices(entry.label, folder, folders[key])
                names.append((run, shown.folder_names.name((entry.label, folder), *choices)))
        return names + observed


class ProviderByPath(Provider):
    """Names runs by their paths in the `LogDir`, for the plugins that open files by run name."""

    def _names(self) -> list[tuple[Any, str]]:
        return [(run, run.run_name) for run, _ in super()._names()]


def points(curve: Curve, start: float, most: int) -> list[Any]:
    few = sampled(curve, most)
    return [_point(few, start, at) for at in range(len(few.steps))]


def _point(curve: Curve, start: float, at: int) -> Any:
    time = start if math.isnan(curve.times[at]) else curve.times[at]
    return provider.ScalarDatum(curve.steps[at], time, curve.values[at])


def series(last: Any, metadata: Any = None, content: bytes = b"") -> Any:
    return provider.ScalarTimeSeries(
        max_step=last.step,
        max_wall_time=last.wall_time,
        plugin_content=content,
        description=metadata.summary_description if metadata else "",
        display_name=metadata.display_name if metadata else "",
    )


def _has(wanted: frozenset[str] | None, name: str) -> bool:
    return wanted is None or name in wanted


def _bands(entries: Sequence[LegendEntry]) -> bytes:
    """Return the layout in which the Custom Scalars tab draws a band around each mean."""
    names = {n.removeprefix(LOWER) for e in entries for n in e.curves if n.startswith(LOWER)}
    category = layout_pb2.Category(title="Mean and standard deviation")
    for name in sorted(names):
        chart = category.chart.add(title=name)
        chart.margin.series.add(value=name, lower=LOWER + name, upper=UPPER + name)
    return bytes(layout_pb2.Layout(category=[category]).SerializeToString()) if names else b""
