"""What we take from one of TensorBoard's events."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Any

_HPARAMS_TAG = "_hparams_/session_start_info"
_START = 1  # of a session, in `SessionLog`
_PLAIN = (bool, float, str)
_FLOAT32 = 1
# By a tensor's dtype: float32, float64, int32, int64 and float16.
_CONTENT_FORMATS = {_FLOAT32: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}


def parse(record: bytes) -> Any:
    """None if it is no event."""
    event, error = _protocol()
    try:
        return event.FromString(record)
    except error:
        return None


def purge_in(event: Any) -> tuple[int, float] | None:
    is_start = event.HasField("session_log") and event.session_log.status == _START
    return (event.step, event.wall_time) if is_start else None


def scalars_in(event: Any, scalar_tags: dict[str, None]) -> Iterator[tuple[str, float, bool]]:
    """Each one's tag and value, and whether that is a float32. It adds to `scalar_tags`."""
    for value in event.summary.value:
        if value.HasField("simple_value"):
            yield value.tag, value.simple_value, True
        elif value.tag in scalar_tags or value.metadata.plugin_data.plugin_name == "scalars":
            scalar_tags[value.tag], tensor = None, value.tensor
            if (number := _number_in(tensor)) is not None:
                yield value.tag, number, tensor.dtype == _FLOAT32 and not tensor.double_val


def hparams_in(event: Any) -> dict[str, Any]:
    """The format has only one kind of number, so a whole one is taken for an integer."""
    values: dict[str, Any] = {}
    for value in (value for value in event.summary.value if value.tag == _HPARAMS_TAG):
        from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

        try:
            data = HParamsPluginData.FromString(value.metadata.plugin_data.content)
        except _protocol()[1]:
            continue
        given = sorted(data.session_start_info.hparams.items())
        values |= {n: v for n, one in given for _, v in one.ListFields() if type(v) in _PLAIN}
    return {n: int(v) if type(v) is float and v.is_integer() else v for n, v in values.items()}


def _number_in(tensor: Any) -> Any:
    if numbers := tensor.double_val or tensor.float_val or tensor.int_val or tensor.int64_val:
        return numbers[0]
    content, layout = tensor.tensor_content, _CONTENT_FORMATS.get(tensor.dtype)
    if layout and len(content) == struct.calcsize(layout):
        return struct.unpack(layout, content)[0]
    return None


@cache
def _protocol() -> tuple[Any, type[Exception]]:
    """Loaded late, since most queries read no event."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    return Event, DecodeError
