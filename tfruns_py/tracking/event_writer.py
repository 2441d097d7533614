"""Writes scalars, images and tables to TensorBoard event files, without buffering.

The protocol buffers are encoded by hand, so that no protobuf version is forced on the training
process. Their fields may come in any order. The fields that are constant for a tag come first, so
that their bytes and checksum are computed only once.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import struct
import time
from functools import cache, lru_cache
from pathlib import Path

from tfruns_py.common import EVENTS

#: The suffix of our own event files.
OWN_ENDING = ".tfruns"
#: The ending of a file whose points replace the earlier ones from their step on.
REPLACING = f".replacing{OWN_ENDING}"
#: Starts the log message which says that a tag's steps continue from the event's step.
COUNTS_ON = "Counts on: "
#: The plugin names for images and exact tables, and the suffix that each plugin adds to a tag.
IMAGES, TABLES = "images", "tfruns_tables"
TAG_ENDINGS = {IMAGES: "", TABLES: "/table.json", "text": "/table"}
_FLOAT32_MAX = 3.4028234663852886e38
# The float32 value, then the tensor's `double_val` and the event's `wall_time`, each after its key.
_NUMBERS = struct.Struct("<f2sdsd")
_SHORTEST_TO_FOLD = 1000
_CHECKSUM = struct.Struct("<I")


class EventWriter:
    """One new event file in `folder`."""

    def __init__(self, folder: Path, ending: str = OWN_ENDING) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        name = f"events.out.{EVENTS}.{seconds}.{nanoseconds:09}.{os.getpid()}{ending}"
        self.path = folder / name
        self._file = open(self.path, "ab", buffering=0)  # noqa: SIM115
        # Bytes that a full disk refused. They go first, since a torn record hides all later ones.
        self._unwritten = _record(_field(3, b"brain.Event:2"))

    def write(self, tag: str, value: float, step: int, when: float = 0) -> None:
        narrow = math.copysign(math.inf, value) if abs(value) > _FLOAT32_MAX else value
        rest = _NUMBERS.pack(narrow, b"\x32\x08", value, b"\x09", when or time.time())
        rest += b"\x10" + varint(step % 2**64)
        start, crc, effects = _start_of_record(tag, len(rest))
        for effect, byte in zip(effects, rest):
            crc ^= effect[byte]
        self._append(start + rest + _checksum(crc))

    def write_image(self, tag: str, content: bytes, step: int) -> None:
        self._write_values(_field(1, _field(4, _field(4, content)) + _name(tag, IMAGES)), step)

    def write_table(self, tag: str, content: bytes, markdown: bytes, step: int) -> None:
        """Write a table twice: exactly as `content`, and as `markdown` for the Text tab."""
        shown = _text(markdown) + _name(tag, "text")
        self._write_values(_field(1, shown) + _field(1, _text(content) + _name(tag, TABLES)), step)

    def count_on(self, tag: str, since: float) -> int:
        """The next step for `tag`, after the points that other processes logged in this folder.

        Another process may be about to log the same step. So this file notes that it continues the
        curve, or a reader would take it for a restart that replaces that point. Files that were
        started before `since` are ignored.
        """
        others = self._others(since)
        step = _step_after(others, _start_of_event(tag), gap=_NUMBERS.size + 1)
        if others:
            message = _field(2, f"{COUNTS_ON}{tag}".encode(errors="replace"))
            self._append(_record(b"\x10" + varint(step) + _field(6, message)))
        return step

    def count_media_on(self, tag: str, plugin: str) -> int:
        """The step after the last image or table of this tag in the folder's other files."""
        return _step_after(self._others(0), _name(tag, plugin) + b"\x10", gap=0)

    def close(self) -> None:
        self._file.close()

    def _others(self, since: float) -> list[Path]:
        files = set(self.path.parent.glob(f"events.*{OWN_ENDING}")) - {self.path}
        return [path for path in files if not since or begun_at(path) >= since]

    def _write_values(self, values: bytes, step: int) -> None:
        """`values` must end in a `_name`, since `count_media_on` reads the step right after it."""
        self._append(_record(_field(5, values) + b"\x10" + varint(step % 2**64)))

    def _append(self, record: bytes) -> None:
        if self._unwritten:
            self._unwritten = self._unwritten[self._file.write(self._unwritten) :]
        self._unwritten = self._unwritten or record[self._file.write(record) :]


def begun_at(file: Path) -> float:
    """The time of the first point in one of our event files, or 0 for any other file."""
    is_ours = file.name.startswith("events.") and file.name.endswith(OWN_ENDING)
    return float(".".join(file.name.split(".")[3:5])) if is_ours else 0


def _step_after(files: list[Path], mark: bytes, gap: int) -> int:
    """One more than the highest step in `files`. A step is `gap` bytes after the last `mark`."""
    steps = [-1]
    for path in files:
        with contextlib.suppress(OSError, ValueError, IndexError), path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if (at := content.rfind(mark)) >= 0:
                at += len(mark) + gap
                steps.append(_from_varint(content[at : at + 10]))
    return max(step for step in steps if step < 2**63) + 1


def _name(name: str, plugin: str) -> bytes:
    tag = f"{name}{TAG_ENDINGS[plugin]}".encode(errors="replace")
    return _field(1, tag) + _field(9, _field(1, _field(1, plugin.encode())))


def _text(content: bytes) -> bytes:
    """A tensor of one string."""
    return _field(8, b"\x08\x07" + _field(2, b"") + _field(8, content))


def masked_crc(crc: int) -> int:
    """A CRC-32C as event files store it."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=65536)
def _start_of_record(tag: str, left: int) -> tuple[bytes, int, list[list[int]]]:
    """A record without its last `left` bytes, its CRC if those were zero, and their tables."""
    start = _start_of_event(tag)
    effects = [_effects(after) for after in reversed(range(left))]
    return _header(len(start) + left) + start, _crc(start + bytes(left)), effects


@cache
def _effects(after: int) -> list[int]:
    """For each value of a byte, the CRC bits that it flips if `after` more bytes follow it."""
    return [CRC_TABLE[c & 0xFF] ^ (c >> 8) for c in _effects(after - 1)] if after else CRC_TABLE


def _start_of_event(tag: str) -> bytes:
    """The bytes of a scalar event up to its first number.

    TensorBoard's fast loader drops float64 scalars, so the tensor is a float32 that also carries
    the exact value in `double_val`.
    """
    metadata = _field(1, _field(1, b"scalars")) + b"\x20\x01"
    double_val = _field(6, bytes(8))
    tensor = b"\x08\x01" + _field(2, b"") + _field(5, bytes(4)) + double_val
    value = _field(1, tag.encode(errors="replace")) + _field(9, metadata) + _field(8, tensor)
    return _field(5, _field(1, value))[: -4 - len(double_val)]


def _record(fields: bytes) -> bytes:
    """The record for an event with these fields and the current time."""
    event = struct.pack("<sd", b"\x09", time.time()) + fields
    return _header(len(event)) + event + _checksum(_crc(event))


def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _checksum(_crc(packed))


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def _from_varint(digits: bytes) -> int:
    return digits[0] & 0x7F | _from_varint(digits[1:]) << 7 if digits[0] > 0x7F else digits[0]


def _checksum(crc: int) -> bytes:
    return _CHECKSUM.pack(masked_crc(crc))


def _crc(data: bytes) -> int:
    crc = 0xFFFFFFFF
    if len(data) > _SHORTEST_TO_FOLD:
        crc, data = 0, _folded(int.from_bytes(data, "little") ^ crc, len(data))
    for byte in data:
        crc = CRC_TABLE[(crc & 0xFF) ^ byte] ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


def _folded(bits: int, size: int) -> bytes:
    """Shorten a long message without changing its CRC. A loop over an image's bytes is too slow.

    The CRC's polynomial divides x^209 + x^144 + x^54 + x^39 + x^14 + 1, and so each of its repeated
    squares. Adding a multiple of one of those keeps the CRC, and can zero the message's start.
    """
    while size > _SHORTEST_TO_FOLD:
        unit = 4 << (size // (209 + 65)).bit_length()
        start = bits & ((1 << (65 * unit)) - 1)
        bits, size = bits >> (65 * unit), size - 65 * unit // 8
        for power in (144, 54, 39, 14, 0):
            bits ^= start << ((144 - power) * unit)
    return bits.to_bytes(size, "little")


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc


CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]
