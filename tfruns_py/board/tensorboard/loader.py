"""Loads the event files of the board and its open links, in place of TensorBoard's loaders.

TensorBoard's fast loader serves the data on a port of its own, to any user of the machine. Its
Python loader takes fifty times as long as ours to read scalars.
"""

import contextlib
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard import data_compat, dataclass_compat
from tensorboard.backend.event_processing.plugin_event_accumulator import TensorEvent
from tensorboard.backend.event_processing.reservoir import Reservoir
from tensorboard.compat.proto import summary_pb2

from tfruns_py.board.server.logdir import LogDir
from tfruns_py.common import mask_message
from tfruns_py.rundir import EventFolder

SCALARS = "scalars"
#: How many steps of a tag are kept, unless `--samples_per_plugin` gives another number.
_SAMPLES = {
    summary_pb2.DATA_CLASS_SCALAR: 1000,
    summary_pb2.DATA_CLASS_TENSOR: 100,
    summary_pb2.DATA_CLASS_BLOB_SEQUENCE: 10,
}
_REST_SECONDS = 1


class Folder:
    """What TensorBoard calls a run: the events in one folder."""

    def __init__(self, run_dir: Path, samples: Mapping[str, int]) -> None:
        most_points = samples.get(SCALARS, _SAMPLES[summary_pb2.DATA_CLASS_SCALAR])
        self.events = EventFolder(run_dir, most_points)
        self.start = math.inf
        #: Each tag's metadata. The dict is replaced and never changed, so requests need no lock.
        self.metadata: dict[str, Any] = {}
        #: A sample of each tag's events, except for scalars, which are in `events`.
        self.kept: dict[str, Any] = {}
        self._samples = samples
        self._first_metadata: dict[str, Any] = {}

    def catch_up(self, files: Sequence[Path]) -> None:
        for logged in self.events.catch_up(files):
            self.start = min(self.start, logged.wall_time)
            try:
                migrated = data_compat.migrate_event(logged)
                for event in dataclass_compat.migrate_event(migrated, self._first_metadata):
                    for value in event.summary.value:
                        self._keep(event, value)
            except Exception:  # one unreadable event must not hide the others
                logging.getLogger(__name__).exception("Skipped an event in %s", files[0].parent)

    def _keep(self, event: Any, value: Any) -> None:
        tag, about = value.tag or value.node_name, value.metadata
        is_new = tag not in self.metadata and about.data_class
        if is_new and (plugin := about.plugin_data.plugin_name) != SCALARS:
            self.kept[tag] = Reservoir(self._samples.get(plugin, _SAMPLES[about.data_class]))
        if kept := self.kept.get(tag):
            if self.metadata.get(tag, about).plugin_data.plugin_name == "text":
                texts = value.tensor.string_val  # often the script's arguments, with secrets
                texts[:] = [mask_message(text.decode(errors="replace")).encode() for text in texts]
            if kept.Keys() and kept.Items(tag)[-1].step >= event.step:
                kept.FilterItems(lambda earlier: earlier.step < event.step)
            kept.AddItem(tag, TensorEvent(event.wall_time, event.step, value.tensor))
        if is_new:
            self.metadata = self.metadata | {tag: about}


class Loader:
    """The methods in capitals are those that TensorBoard's `MultiplexerDataProvider` calls."""

    def __init__(self, logdir: LogDir, samples: Mapping[str, int]) -> None:
        #: Keyed by path in the `LogDir`. The dict is replaced whole, so requests need no lock.
        self.folders: dict[str, Folder] = {}
        self._logdir, self._samples = logdir, samples

    def follow(self) -> None:
        while True:
            self._logdir.changed.clear()
            wanted = self._logdir.event_folders()
            self.folders = {name: f for name, f in self.folders.items() if name in wanted}
            for name, (run_dir, files) in wanted.items():
                folder = self.folders.get(name) or Folder(run_dir, self._samples)
                with contextlib.suppress(OSError):  # a file was deleted while it was read
                    folder.catch_up(files)
                if name not in self.folders:
                    self.folders = self.folders | {name: folder}
            self._logdir.changed.wait(_REST_SECONDS)

    def Runs(self) -> list[str]:
        return sorted(self.folders, key=self.FirstEventTimestamp)

    def FirstEventTimestamp(self, run: str) -> float:
        folder = self.folders.get(run)
        return folder.start if folder and math.isfinite(folder.start) else 0

    def ActivePlugins(self) -> set[str]:
        found = (about for folder in self.folders.values() for about in folder.metadata.values())
        return {about.plugin_data.plugin_name for about in found}

    def AllSummaryMetadata(self) -> dict[str, dict[str, Any]]:
        return {name: folder.metadata for name, folder in self.folders.items()}

    def SummaryMetadata(self, run: str, tag: str) -> Any:
        return self.folders[run].metadata[tag]

    def Tensors(self, run: str, tag: str) -> Any:
        return self.folders[run].kept[tag].Items(tag)
