"""An event file that a test writes to bit by bit, on a clock that ticks at every event."""

import itertools
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hp
from tensorboard.summary.writer.record_writer import RecordWriter

_clock = itertools.count(1_780_000_000)


class Writer:
    def __init__(self, folder):
        self.time = next(_clock)
        self.path = Path(folder, f"events.out.tfevents.{self.time}.host")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._write(self.time, file_version="brain.Event:2")

    def scalar(self, tag, value, step, time=None):
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
        self._write(time, step=step, summary=summary)

    def double(self, tag, value, step):
        about = {"plugin_data": {"plugin_name": "scalars"}}
        tensor = {"dtype": "DT_DOUBLE", "double_val": [value]}
        self._write(
            step=step, summary={"value": [{"tag": tag, "tensor": tensor, "metadata": about}]}
        )

    def purge(self, step):
        self._write(step=step, session_log=SessionLog(status=SessionLog.START))

    def declare(self, metrics):
        """As Lightning's `log_hyperparams` does."""
        for tag, value in metrics.items():
            self.scalar(tag, value, 0)
        self._write(summary=hp.hparams_config_pb([], [hp.Metric(tag) for tag in metrics]))

    def _write(self, time=None, **parts):
        self.time = time or next(_clock)
        with self.path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=self.time, **parts).SerializeToString())
