"""The scalars in one TensorBoard event file, read without TensorFlow.

A record is a length, its checksum, an `Event` protocol buffer and its checksum.
"""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c
from tensorboard.compat.proto import event_pb2, types_pb2

from tfruns_py.record.event_writer import masked_crc
from tfruns_py.rundir.curve import Curve

# No writer puts a scalar in a record this large: it is a graph or a video, and is skipped unread.
MAX_RECORD_BYTES = 16 * 2**20

_HPARAMS_TAG = "_hparams_/session_start_info"
_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0\0\0)...\0{5}....)", re.DOTALL)
_CONTENT_FORMATS = {
    types_pb2.DT_FLOAT: "<f",
    types_pb2.DT_DOUBLE: "<d",
    types_pb2.DT_HALF: "<e",
    types_pb2.DT_INT32: "<i",
    types_pb2.DT_INT64: "<q",
}


@dataclass
class EventFile:
    curves: dict[str, Curve] = field(default_factory=lambda: defaultdict(Curve))
    #: The step and time of each restart that disowned the later steps logged before it.
    purges: list[tuple[int, float]] = field(default_factory=list)
    hparams: dict[str, Any] = field(default_factory=dict)
    started: float = math.inf
    is_damaged: bool = False
    is_cut_short: bool = False


def read_event_file(path: Path) -> EventFile:
    found = EventFile()
    scalar_tags: set[str] = set()
    with path.open("rb") as file:
        for record in _records(file, path.stat().st_size, found):
            try:
                event = event_pb2.Event.FromString(record)
            except DecodeError:
                found.is_damaged = True
                continue
            if found.started == math.inf:
                found.started = event.wall_time
            if event.HasField("summary"):
                _add_scalars(event, found, scalar_tags)
            elif event.session_log.status == event_pb2.SessionLog.START:
                found.purges.append((event.step, event.wall_time))
                for curve in found.curves.values():
                    curve.rewind(event.step)
    return found


def _add_scalars(event: Any, found: EventFile, scalar_tags: set[str]) -> None:
    for value in event.summary.value:
        tag = value.tag
        if value.HasField("simple_value"):
            number, is_float32 = value.simple_value, True
        elif tag in scalar_tags or value.metadata.plugin_data.plugin_name == "scalars":
            scalar_tags.add(tag)  # only a tag's first event need say what it is
            tensor = value.tensor
            number = _number_in(tensor)
            is_float32 = tensor.dtype == types_pb2.DT_FLOAT and not tensor.double_val
        else:
            if tag == _HPARAMS_TAG:
                found.hparams |= _hparams_in(value.metadata.plugin_data.content)
            continue
        if number is not None:
            curve = found.curves[tag]
            curve.add(event.step, event.wall_time, number)
            curve.is_float32 = is_float32


def _hparams_in(content: bytes) -> dict[str, Any]:
    """The format has only one kind of number, so a whole one is taken for an integer."""
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    try:
        logged = HParamsPluginData.FromString(content).session_start_info.hparams
    except DecodeError:
        return {}
    values = {name: value for name in sorted(logged) for _, value in logged[name].ListFields()}
    return {n: int(v) if type(v) is float and v.is_integer() else v for n, v in values.items()}


def _number_in(tensor: Any) -> Any:
    if numbers := tensor.double_val or tensor.float_val or tensor.int_val or tensor.int64_val:
        return numbers[0]
    content = tensor.tensor_content
    layout = _CONTENT_FORMATS.get(tensor.dtype)
    if layout and len(content) == struct.calcsize(layout):
        return struct.unpack(layout, content)[0]
    return None


def _records(file: BinaryIO, size: int, found: EventFile) -> Iterator[bytes]:
    """Every sound record in the first `size` bytes, also after a damaged one."""
    position = 0
    while position < size:
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size:
            found.is_cut_short = True
            return
        length = _length_in(header)
        if length is not None:
            end = position + _HEADER.size + length + _CHECKSUM_BYTES
            if end > size:
                found.is_cut_short = True
                return
            if length > MAX_RECORD_BYTES:
                position = file.seek(end)
                continue
            record = file.read(length)
            if masked_crc(crc32c(record)) == int.from_bytes(file.read(_CHECKSUM_BYTES), "little"):
                position = end
                yield record
                continue
        found.is_damaged = True
        position = file.seek(_next_header(file, position + 1, size))


def _length_in(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return length if masked_crc(crc32c(header[:8])) == checksum else None


def _next_header(file: BinaryIO, position: int, size: int, stride: int = 4096) -> int:
    for start in range(position, size, stride):
        file.seek(start)
        chunk = file.read(stride + _HEADER.size)
        for match in _POSSIBLE_HEADER.finditer(chunk):
            if _length_in(chunk[match.start() : match.start() + _HEADER.size]) is not None:
                return start + match.start()
    return size
