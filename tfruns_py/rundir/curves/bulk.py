"""Decodes many scalar events at once, with NumPy.

Frames of the same length mostly differ only in time, step, tag and value. So they are stacked as
the rows of a matrix. One row is parsed to learn which columns hold those fields, and the other rows
are read from the same columns. A row that does not fit this layout is parsed by itself.
"""

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfruns_py.rundir.curves.events import (
    CHECKSUM_BYTES,
    HEADER,
    checksum_of,
    length_in,
    parse,
    purge_in,
    scalars_in,
)
from tfruns_py.rundir.curves.points import Curve
from tfruns_py.tracking import CRC_TABLE, masked_crc, varint

Array = NDArray[Any]

_FRAMING = HEADER.size + CHECKSUM_BYTES
_PAYLOAD = slice(HEADER.size, -CHECKSUM_BYTES)
_LONGEST_ROW = 512
_FEWEST_ROWS, _ROWS_AT_ONCE = 16, 64
_MOST_LAYOUTS = 12  # to try for each frame length
_POINT = np.dtype([("at", "i8"), ("step", "i8"), ("time", "f8"), ("value", "f8"), ("is_f32", "?")])


class Block(NamedTuple):
    size: int
    curves: dict[str, Curve]
    #: The events that were parsed one by one, in order. The block's first event is always one.
    other_events: list[Any]


class _Layout(NamedTuple):
    #: A mask of the bits that must equal those of the row that was parsed.
    fixed: Array
    time: slice
    step: slice
    tag: slice
    value: slice
    is_tensor: bool


def read_block(data: bytes, scalar_tags: dict[str, None]) -> Block | None:
    """Decode the complete frames in `data`. None if they are few, damaged, or include a purge."""
    offsets = _frame_offsets(data)
    starts, lengths = offsets[:-1], np.diff(offsets) - _FRAMING
    if len(starts) < _FEWEST_ROWS:
        return None
    points: dict[str, list[Array]] = defaultdict(list)
    is_left, tags = np.ones(len(starts), bool), dict(scalar_tags)
    sizes, counts = np.unique(lengths[1:], return_counts=True)
    for length in sizes[(counts >= _FEWEST_ROWS) & (sizes <= _LONGEST_ROW)].tolist():
        at = np.flatnonzero(lengths[1:] == length) + 1
        rows = sliding_window_view(np.frombuffer(data, np.uint8), length + _FRAMING)[starts[at]]
        if not _checksums_match(rows, varying := _varying_bits(rows)):
            return None
        for tag, found, is_tensor in _read_rows(rows[:, _PAYLOAD], varying[_PAYLOAD], at):
            points[tag].append(found)
            is_left[found["at"]] = False
            tags |= {tag: None} if is_tensor else {}

    events, singles = [], defaultdict(list)
    for left in np.flatnonzero(is_left).tolist():
        event = _event_in(data[offsets[left] : offsets[left + 1]])
        if event is None or purge_in(event):
            return None
        events.append(event)
        for tag, value, is_float32 in scalars_in(event, tags):
            singles[tag].append((left, event.step, event.wall_time, value, is_float32))
    for tag, single in singles.items():
        points[tag].append(np.array(single, _POINT))
    scalar_tags |= tags
    first_seen = sorted(points, key=lambda tag: min(part["at"][0] for part in points[tag]))
    return Block(int(offsets[-1]), {tag: _curve(points[tag]) for tag in first_seen}, events)


def _frame_offsets(data: bytes) -> Array:
    """Return the start of each complete frame, and the end of the last. Lengths are not checked."""
    known = _first_frame_offsets(data)
    offsets, position, length_at = [], int(known[-1]), struct.Struct("<Q").unpack_from
    while position <= len(data):
        offsets.append(position)
        if position > len(data) - 8:
            break
        position += length_at(data, position)[0] + _FRAMING
    return np.concatenate([known[:-1], offsets])


def _first_frame_offsets(data: bytes) -> Array:
    """Find the offsets of the short frames at the start of `data`, without a Python loop.

    Any 8 bytes that look like a short length are a candidate. Candidates are accepted for as long
    as each one lies where the frame before it ends.
    """
    lengths: Array = np.ndarray(max(0, len(data) - 7), "<u8", data, strides=1)
    starts = np.flatnonzero(lengths < 256)
    starts = starts[lengths[starts] > 0]
    expected = np.concatenate([[0], starts + lengths[starts].astype(int) + _FRAMING])
    count = np.append(starts == expected[:-1], False).argmin()
    return starts[:count] if count else expected[:1]


def _event_in(frame: bytes) -> Any:
    payload = frame[_PAYLOAD]
    if length_in(frame[: HEADER.size]) is None or checksum_of(payload) != frame[-CHECKSUM_BYTES:]:
        return None
    return parse(payload)


def _varying_bits(rows: Array) -> Array:
    """Return, for each column, the bits that differ between rows."""
    # NumPy is slow on short rows, so many are joined into one. The last rows are added apart.
    count = min(len(rows), _ROWS_AT_ONCE)
    wide = rows[: len(rows) // count * count].reshape(-1, count * rows.shape[1])
    each = [bits.reduce(wide).reshape(count, -1) for bits in (np.bitwise_or, np.bitwise_and)]
    varying: Array = np.bitwise_or.reduce(np.vstack([*each, rows[-count:]]) ^ rows[0])
    return varying


def _checksums_match(rows: Array, varying: Array) -> bool:
    """Check every row's CRC. A CRC is linear, so only the bytes that differ need any work."""
    first, end = rows[0].tobytes(), rows.shape[1] - CHECKSUM_BYTES
    if length_in(first[: HEADER.size]) is None or varying[: HEADER.size].any():
        return False
    crcs = np.full(len(rows), crc32c(first[_PAYLOAD]), np.uint32)
    for column in np.flatnonzero(varying[:end]).tolist():
        effects = _crc_effects(end - 1 - column)
        crcs ^= (effects ^ effects[first[column]]).take(rows[:, column])
    return np.array_equal(masked_crc(crcs), _numbers(rows[:, end:], "<u4"))  # type: ignore[arg-type]


@cache
def _crc_effects(bytes_after: int) -> Array:
    """Return how each value of a byte changes the CRC, if `bytes_after` bytes follow it."""
    table = effects = np.array(CRC_TABLE, np.uint32)
    for _ in range(bytes_after):
        effects = table[effects & 0xFF] ^ (effects >> 8)
    return effects


def _read_rows(rows: Array, varying: Array, at: Array) -> Iterator[tuple[str, Array, bool]]:
    for _ in range(_MOST_LAYOUTS):
        if len(rows) < _FEWEST_ROWS:
            return
        layout = _layout(rows[0].tobytes())
        if layout is None:
            rows, at = rows[1:], at[1:]
            continue
        fits = np.ones(len(rows), bool)
        for column in np.flatnonzero(varying & layout.fixed).tolist():
            fits &= (rows[:, column] ^ rows[0, column]) & layout.fixed[column] == 0
        alike = rows if fits.all() else rows[fits]
        found = np.zeros(len(alike), _POINT)
        found["at"], found["time"] = at[fits], _numbers(alike[:, layout.time], "<f8")
        found["is_f32"] = is_float32 = layout.value.stop - layout.value.start == 4
        with np.errstate(invalid="ignore"):  # a signalling NaN
            found["value"] = _numbers(alike[:, layout.value], "<f4" if is_float32 else "<f8")
        for place, digits in enumerate(alike[:, layout.step].T):
            found["step"] |= (digits & 0x7F).astype(np.int64) << (7 * place)
        for tag, chosen in _by_tag(alike[:, layout.tag], varying[layout.tag]):
            yield tag, found.take(chosen), layout.is_tensor
        rows, at = rows[~fits], at[~fits]


def _by_tag(tags: Array, varying: Array) -> Iterator[tuple[str, Array]]:
    letters = tags.T[varying != 0]
    order = np.lexsort(letters) if letters.size else np.arange(len(tags))
    starts = np.flatnonzero(np.diff(letters.take(order, axis=1)).any(axis=0)) + 1
    for chosen in np.split(order, starts):
        yield tags[chosen[0]].tobytes().decode(errors="replace"), chosen


def _layout(payload: bytes) -> _Layout | None:
    """Find the time, step, tag and value in an event with one scalar. None if in any doubt."""
    event = parse(payload)
    found = list(scalars_in(event, {})) if event and len(event.summary.value) == 1 else []
    if not found or not found[0][0] or not event.wall_time:
        return None
    [(tag, number, is_float32)], value = found, event.summary.value[0]
    packed, is_tensor = struct.pack("<f" if is_float32 else "<d", number), value.HasField("tensor")
    key = b"\x32\x08" if value.tensor.double_val else b"\x2a\x04" if value.tensor.float_val else b""
    parts = {
        "time": (b"\x09", struct.pack("<d", event.wall_time)),
        "tag": (b"\x0a" + varint(len(tag.encode())), tag.encode()),
        "value": ((key or bytes([0x22, len(packed)])) if is_tensor else b"\x15", packed),
    }
    if event.step:  # a writer may leave out step 0
        parts["step"] = b"\x10", varint(event.step % 2**64)
    if value.tensor.double_val and value.tensor.float_val:  # our own writer stores both
        parts["unused"] = b"\x2a\x04", struct.pack("<f", value.tensor.float_val[0])
    if value.tensor.dtype > 2 or any(
        payload.count(key + part) != 1 for key, part in parts.values()
    ):
        return None
    fixed, places = np.full(len(payload), 0xFF, np.uint8), {"step": slice(0, 0)}
    for name, (key, part) in parts.items():
        start = payload.index(key + part) + len(key)
        places[name] = slice(start, start + len(part))
        fixed[places[name]] = 0x80 if name == "step" else 0
    return _Layout(fixed, places["time"], places["step"], places["tag"], places["value"], is_tensor)


def _numbers(columns: Array, dtype: str) -> Array:
    return columns.view(dtype)[:, 0]


def _curve(parts: list[Array]) -> Curve:
    points = parts[0]
    if len(parts) > 1:
        points = np.concatenate(parts)
        points = points.take(np.argsort(points["at"], kind="stable"))
    return Curve(
        array("q", points["step"].tobytes()),
        array("d", points["time"].tobytes()),
        array("d", points["value"].tobytes()),
        bool(points["is_f32"][-1]),
    )
