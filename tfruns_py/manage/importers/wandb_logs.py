"""The `run-ID.wandb` file in which W&B keeps all that a run logged, offline or not.

It is a LevelDB log of W&B's protocol buffers: blocks of 32 KB, in which a record may be split.
"""

import json
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tfruns_py.errors import require
from tfruns_py.layout import flatten
from tfruns_py.manage.importers.trace import NO_TIME, Trace, numbers_in, warn_cut_short

_MAGIC, _BLOCK_BYTES = b":W&B\xe1\xbe\0", 32768
_HEADER = struct.Struct("<IHB")  # a piece's checksum, length and kind
_WHOLE, _LAST = 1, 4
_STATUSES = {0: "completed", 255: "interrupted"}


def read(file: Path) -> Iterator[Trace]:
    require("wandb", "wandb", "Reading it")
    from wandb.proto.wandb_internal_pb2 import Record

    trace = Trace("wandb", file.parent, home=file.parent, record={"status": "unknown"})
    summary: dict[str, Any] = {}
    axes: dict[str, str] = {}  # by a pattern of `define_metric`, the metric that is the step
    latest: dict[str, Any] = {}
    for record in map(Record.FromString, _records(file)):
        match record.WhichOneof("record_type"):
            case "run":
                _describe(trace, record.run)
            case "environment" if record.environment.code_path:
                trace.record["script"] = record.environment.code_path
            case "config":
                trace.flags |= _values(record.config.update)
            case "summary":
                summary |= _values(record.summary.update)
            case "history":
                row = _values(record.history.item, own=("_step", "_timestamp"))
                step, time = (
                    row.pop("_step", record.history.step.num),
                    row.pop("_timestamp", NO_TIME),
                )
                latest |= row
                for name, value in row.items():
                    fits = [axis for pattern, axis in axes.items() if fnmatchcase(name, pattern)]
                    at = latest.get(axes.get(name) or next(iter(fits), ""))
                    if not (type(value) is int and name in axes.values()):
                        trace.log({name: value}, at if type(at) is int else step, time)
            case "metric" if record.metric.step_metric:
                axes[record.metric.name or record.metric.glob_name] = record.metric.step_metric
            case "exit":
                code = record.exit.exit_code
                trace.record |= {"status": _STATUSES.get(code, "failed"), "exit_code": code}
                seconds = getattr(record.exit, "relative_time_ms", 0) / 1000 or record.exit.runtime
                trace.record["end"] = trace.record["start"] + seconds if seconds else None
    if not trace.id:
        raise ValueError("it ends before the run begins")
    # W&B itself puts each metric's last value in the summary, or its `.min` and the like.
    trace.results = {
        re.sub(r"^eval[/_](?=.)", "", name): value
        for name, value in numbers_in(summary).items()
        if repr(summary[name]) != repr(latest.get(name)) and name.rpartition(".")[0] not in latest
    }
    yield trace


def _describe(trace: Trace, run: Any) -> None:
    trace.id = run.run_id
    trace.flags |= _values(run.config.update)
    trace.record.setdefault("start", run.start_time.ToMicroseconds() / 1e6)
    trace.record |= {"name": run.display_name, "host": run.host, "tags": list(run.tags)}
    trace.record |= {"sweep": run.sweep_id, "git_commit": run.git.commit}
    trace.properties = {"project": run.project, "group": run.run_group, "notes": run.notes}


def _values(items: Iterable[Any], own: tuple[str, ...] = ()) -> dict[str, Any]:
    """Values by dotted name, less W&B's own, and the parts of its images, tables and the like."""
    values = flatten({".".join(i.nested_key) or i.key: json.loads(i.value_json) for i in items})
    media = tuple(name.removesuffix("_type") for name in values if name.endswith("._type"))
    hidden = ("_wandb", "_runtime", "_step", "_timestamp", *media)
    return {name: v for name, v in values.items() if name in own or not name.startswith(hidden)}


def _records(file: Path) -> Iterator[bytes]:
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
                yield record
                record = b""
