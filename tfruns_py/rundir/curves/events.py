"""Reads and writes the bytes of a TensorBoard event file, without TensorFlow.

The file is a series of frames. Each is a length and an event, with their checksums.
"""

import contextlib
import re
import struct
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from google_crc32c import value as crc32c

from tfruns_py.common import replacing
from tfruns_py.rundir.curves.points import Curve
from tfruns_py.tracking import masked_crc

# An event this large is a graph or a video, never a scalar, so it is skipped unread.
MAX_FRAME_BYTES = 16 * 2**20
HEADER = struct.Struct("<QI")
CHECKSUM_BYTES = 4
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0\0\0)...\0{5}....)", re.DOTALL)
_HPARAMS_TAG = "_hparams_/session_start_info"
EXPERIMENT_TAG = "_hparams_/experiment"
_START = 1  # SessionLog.START
_PLAIN = (bool, float, str)
_FLOAT32 = 1
# By a tensor's dtype: float32, float64, int32, int64 and float16.
_CONTENT_FORMATS = {_FLOAT32: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}


@dataclass
class ReadPosition:
    offset: int = 0
    is_damaged: bool = False
    is_cut_short: bool = False


def valid_payloads(
    file: BinaryIO, place: ReadPosition, until: int, size: int, longest: int = MAX_FRAME_BYTES
) -> Iterator[bytes]:
    """Yield the bytes of each event that begins before `until` and ends by `size`. Skip damage."""
    file.seek(place.offset)
    while place.offset < min(until, size):
        header = file.read(HEADER.size)
        length = length_in(header) if len(header) == HEADER.size else 0
        end = place.offset + HEADER.size + (length or 0) + CHECKSUM_BYTES
        if length is not None:
            if end > size:
                place.is_cut_short = True
                return
            if length > longest:
                place.offset = file.seek(end)
                continue
            if checksum_of(payload := file.read(length)) == file.read(CHECKSUM_BYTES):
                place.offset = end
                yield payload
                continue
        place.is_damaged = True
        place.offset = file.seek(_next_header(file, place.offset + 1, size))


def read_events(path: Path) -> Iterator[Any]:
    """Yield a file's valid events one by one. A file that cannot be read has none."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        size = path.stat().st_size
        yield from filter(None, map(parse, valid_payloads(file, ReadPosition(), size, size)))


def length_in(header: bytes) -> int | None:
    """Return the length that a frame's header gives, or None if its checksum is wrong."""
    return HEADER.unpack(header)[0] if checksum_of(header[:8]) == header[8:] else None


def checksum_of(content: bytes) -> bytes:
    return masked_crc(crc32c(content)).to_bytes(CHECKSUM_BYTES, "little")


def _next_header(file: BinaryIO, position: int, size: int, stride: int = 4096) -> int:
    for start in range(position, size, stride):
        file.seek(start)
        chunk = file.read(stride + HEADER.size)
        for match in _POSSIBLE_HEADER.finditer(chunk):
            if length_in(chunk[match.start() : match.start() + HEADER.size]) is not None:
                return start + match.start()
    return size


def parse(payload: bytes) -> Any:
    """Decode an event, or return None if the bytes are not one."""
    event, error = event_protocol()
    try:
        return event.FromString(payload)
    except error:
        return None


def purge_in(event: Any) -> tuple[int, float] | None:
    """Return the step and time of a purge, the event that a writer logs when it restarts."""
    is_start = event.HasField("session_log") and event.session_log.status == _START
    return (event.step, event.wall_time) if is_start else None


def scalars_in(event: Any, scalar_tags: dict[str, None]) -> Iterator[tuple[str, float, bool]]:
    """Yield (tag, value, is_float32) for each scalar. Scalar tensors' tags go in `scalar_tags`."""
    for value in event.summary.value:
        if value.HasField("simple_value"):
            yield value.tag, value.simple_value, True
        elif value.tag in scalar_tags or value.metadata.plugin_data.plugin_name == "scalars":
            scalar_tags[value.tag], tensor = None, value.tensor
            if (number := _number_in(tensor)) is not None:
                yield value.tag, number, tensor.dtype == _FLOAT32 and not tensor.double_val


def hparams_in(event: Any) -> dict[str, Any]:
    """Return the hyperparameters in an event. Whole floats become integers."""
    values: dict[str, Any] = {}
    for data in _hparams_data(event, _HPARAMS_TAG):
        given = sorted(data.session_start_info.hparams.items())
        values |= {n: v for n, one in given for _, v in one.ListFields() if type(v) in _PLAIN}
    return {n: int(v) if type(v) is float and v.is_integer() else v for n, v in values.items()}


def metrics_declared_in(event: Any) -> list[str] | None:
    """Return the tags that an event declares as HParams metrics. None for any other event."""
    found = list(_hparams_data(event, EXPERIMENT_TAG))
    tags = [metric.name.tag for data in found for metric in data.experiment.metric_infos]
    return tags if found else None


def _hparams_data(event: Any, tag: str) -> Iterator[Any]:
    for value in (value for value in event.summary.value if value.tag == tag):
        from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

        with contextlib.suppress(event_protocol()[1]):
            yield HParamsPluginData.FromString(value.metadata.plugin_data.content)


def _number_in(tensor: Any) -> Any:
    if numbers := tensor.double_val or tensor.float_val or tensor.int_val or tensor.int64_val:
        return numbers[0]
    content, layout = tensor.tensor_content, _CONTENT_FORMATS.get(tensor.dtype)
    if layout and len(content) == struct.calcsize(layout):
        return struct.unpack(layout, content)[0]
    return None


@cache
def event_protocol() -> tuple[Any, type[Exception]]:
    """Import the `Event` class and its decoding error. Most queries never need them."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    return Event, DecodeError


def write_curves(path: Path, curves: Mapping[str, Curve]) -> None:
    """Write curves to an event file. It is dated now, so it replaces earlier files' curves."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        event = parse(b"")
        event.wall_time, event.file_version = time.time(), "brain.Event:2"
        file.write(_frame(event.SerializeToString()))
        for tag, curve in curves.items():
            event = parse(b"")
            scalar = event.summary.value.add(tag=tag, tensor={"dtype": "DT_FLOAT"})
            scalar.metadata.plugin_data.plugin_name = "scalars"
            for point in zip(curve.steps, curve.times, curve.values, strict=True):
                event.step, event.wall_time, value = point
                # TensorBoard's fast loader reads only the float32. We read the exact double.
                scalar.tensor.float_val[:] = scalar.tensor.double_val[:] = [value]
                file.write(_frame(event.SerializeToString()))


def _frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + checksum_of(length) + payload + checksum_of(payload)
