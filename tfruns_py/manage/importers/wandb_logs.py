"""Reads the `run-ID.wandb` file, in which W&B keeps all that a run logged, offline or not.

It is a LevelDB log of W&B's protocol buffers: blocks of 32 KB, in which a record may be split.
"""

import glob
import json
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tfruns_py.common import EVENTS, flatten
from tfruns_py.errors import require
from tfruns_py.manage.importers.tool_runs import (
    NO_TIME,
    ToolRun,
    left_out_if_damaged,
    numbers_in,
    warn_cut_short,
)
from tfruns_py.rundir import Attempt

_MAGIC, _BLOCK_BYTES = b":W&B\xe1\xbe\0", 32768
_HEADER = struct.Struct("<IHB")  # a piece's checksum, length and kind
_WHOLE, _LAST = 1, 4
_STATUSES = {0: "completed", 255: "interrupted"}


def by_run(top: Path, files: list[Path]) -> list[list[Path]]:
    """Group the files by run. W&B makes a new folder each time that a run is resumed."""
    runs: dict[str, set[Path]] = defaultdict(set)
    for file in files:
        is_alone = top in (file, file.parent)  # then the run's other folders are beside `top`
        beside = file.parent.parent.glob(f"*run-*/{glob.escape(file.name)}") if is_alone else ()
        runs[file.name] |= {file, *beside}
    return [sorted(group) for group in runs.values()]


def read(*files: Path) -> Iterator[ToolRun]:
    """Read the files of one run id. It yields a run for each project that has used the id."""
    require("wandb", "wandb", "Reading it")
    projects: dict[str, dict[float, Path]] = defaultdict(dict)
    for file in sorted(files, key=lambda file: file.stat().st_size):  # the longest copy wins
        with left_out_if_damaged(file):
            run = next((r.run for r in _records(file) if r.HasField("run")), None)
            if run is None:
                raise ValueError("it ends before the run begins")
            projects[run.project or "uncategorized"][_start(run)] = file
    for attempts in projects.values():
        first, *later = (attempts[start] for start in sorted(attempts))
        reader = _Reader(ToolRun("wandb", first.parent, own_folder=first.parent))
        for file in (first, *later):
            reader.read(file)
        yield reader.finished()


@dataclass
class _Reader:
    tool_run: ToolRun
    summary: dict[str, Any] = field(default_factory=dict)
    #: For each name pattern of `define_metric`, the metric that serves as its step.
    axes: dict[str, str] = field(default_factory=dict)
    latest: dict[str, Any] = field(default_factory=dict)
    syncs_tensorboard: bool = False
    attempts: list[Attempt] = field(default_factory=list)
    #: The steps of the first and the latest row, and the offset that is added to this attempt's.
    first_step: int | None = None
    last_step: int = 0
    offset: int | None = None
    #: The curves that this attempt has logged.
    continued: set[str] = field(default_factory=set)

    def read(self, file: Path) -> None:
        tool_run, began, last_time = self.tool_run, 0.0, None
        tool_run.record |= {"status": "unknown", "end": None}
        tool_run.record.pop("exit_code", None)
        tool_run.followed |= {link.resolve() for link in file.parent.glob(f"files/**/*{EVENTS}*")}
        self.offset, self.continued = None, set()
        for record in _records(file):
            match record.WhichOneof("record_type"):
                case "run":
                    began = began or _start(record.run)
                    _describe(tool_run, record.run)
                case "environment" if record.environment.code_path:
                    tool_run.record["script"] = record.environment.code_path
                case "config":
                    _change_flags(tool_run, record.config)
                case "summary":
                    gone = map(_result_name, _change(self.summary, record.summary))
                    tool_run.withdrawn |= dict.fromkeys(gone, "evaluation")
                case "history":
                    row = _values(record.history.item, own=("_step", "_timestamp"))
                    last_time = row.pop("_timestamp", None)
                    self._log(row, row.pop("_step", record.history.step.num), last_time or NO_TIME)
                case "metric" if (metric := record.metric).step_metric:
                    self.axes[metric.name or metric.glob_name] = metric.step_metric
                case "tbrecord":
                    self.syncs_tensorboard = True
                case "exit":
                    code = record.exit.exit_code
                    tool_run.record |= {"status": _STATUSES.get(code, "failed"), "exit_code": code}
                    took = getattr(record.exit, "relative_time_ms", 0) / 1000 or record.exit.runtime
                    tool_run.record["end"] = began + took if took else None
        end = tool_run.record["end"] or last_time
        self.attempts.append(
            Attempt(tool_run.record["status"], began, end, tool_run.record.get("host"))
        )

    def finished(self) -> ToolRun:
        tool_run, latest = self.tool_run, self.latest
        if earlier := self.attempts[:-1]:
            tool_run.record |= {"earlier_attempts": earlier, "began": self.attempts[-1].start}
        # W&B itself puts each metric's last value in the summary, or its `.min` and the like.
        tool_run.results = {
            _result_name(name): value
            for name, value in numbers_in(self.summary).items()
            if repr(self.summary[name]) != repr(latest.get(name))
            and name.rpartition(".")[0] not in latest
        }
        return tool_run

    def _log(self, row: dict[str, Any], step: int, time: float) -> None:
        if self.first_step is None:
            self.first_step, self.offset = step, 0
        elif self.offset is None:  # offline, W&B counts a resumed run's rows from the start again
            self.offset = self.last_step + 1 - step if step <= self.first_step else 0
        step = self.last_step = step + self.offset
        self.latest |= row
        for name in list(row) if self.syncs_tensorboard else ():
            if name.rpartition("/")[2] == "global_step":  # the step that TensorBoard was given
                step = int(row.pop(name))
        for name, value in numbers_in(row).items():
            fits = [axis for pattern, axis in self.axes.items() if fnmatchcase(name, pattern)]
            at = self.latest.get(self.axes.get(name) or next(iter(fits), ""))
            if not (type(row[name]) is int and name in self.axes.values()):
                self._add(name, at if type(at) is int else step, time, value)

    def _add(self, name: str, step: int, time: float, value: float) -> None:
        curve = self.tool_run.curves[name]
        if name not in self.continued and curve.steps and step > curve.steps[0]:
            curve.keep([earlier < step for earlier in curve.steps])  # cut back to the checkpoint
        self.continued.add(name)
        curve.add(step, time, value)


def _result_name(name: str) -> str:
    return re.sub(r"^eval[/_](?=.)", "", name)


def _start(run: Any) -> float:
    return float(run.start_time.ToMicroseconds() / 1e6)


def _describe(tool_run: ToolRun, run: Any) -> None:
    tool_run.id = run.run_id
    _change_flags(tool_run, run.config)
    tool_run.record.setdefault("start", _start(run))
    said = {"name": run.display_name, "host": run.host, "tags": list(run.tags)}
    said |= {"sweep": run.sweep_id, "git_commit": run.git.commit}
    facts = {"project": run.project, "group": run.run_group, "notes": run.notes}
    for known, new in ((tool_run.record, said), (tool_run.properties, facts)):
        known |= {name: value or known.get(name, value) for name, value in new.items()}


def _change_flags(tool_run: ToolRun, config: Any) -> None:
    tool_run.withdrawn |= dict.fromkeys(_change(tool_run.flags, config), "flags")


def _change(values: dict[str, Any], change: Any) -> list[str]:
    """Apply an update to the config or the summary, and return the names that it removes.

    A new value replaces everything that was nested under its key.
    """
    keys = {_key(item) for item in (*change.update, *change.remove)}
    new, below = _values(change.update), tuple(f"{key}." for key in keys)
    gone = [name for name in values if name not in new and (name in keys or name.startswith(below))]
    for name in gone:
        del values[name]
    values |= new
    return gone


def _key(item: Any) -> str:
    return ".".join(item.nested_key) or item.key


def _values(items: Iterable[Any], own: tuple[str, ...] = ()) -> dict[str, Any]:
    """Values by dotted name, without W&B's internal ones and the fields of images and tables."""
    values = flatten({_key(item): json.loads(item.value_json) for item in items})
    media = tuple(name.removesuffix("_type") for name in values if name.endswith("._type"))
    hidden = ("_wandb", "_runtime", "_step", "_timestamp", *media)
    return {name: v for name, v in values.items() if name in own or not name.startswith(hidden)}


def _records(file: Path) -> Iterator[Any]:
    from wandb.proto.wandb_internal_pb2 import Record

    with file.open("rb") as log:
        if log.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("it does not begin as W&B's logs do")
        record = b""
        while True:
            if (room := -log.tell() % _BLOCK_BYTES) < _HEADER.size:
                log.read(room)
            if not (header := log.read(_HEADER.size)) and not record:
                return
            checksum, length, kind = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
            piece = log.read(length)
            if zlib.crc32(bytes([kind]) + piece) != checksum:
                return warn_cut_short(file)
            record += piece
            if kind in (_WHOLE, _LAST):
                yield Record.FromString(record)
                record = b""
