"""The records of an event file: each a length, its checksum, an event and its checksum."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from google_crc32c import value as crc32c

from tfruns_py.record.event_writer import masked_crc

# No writer puts a scalar in a record this large: it is a graph or a video, and is skipped unread.
MAX_RECORD_BYTES = 16 * 2**20

HEADER = struct.Struct("<QI")
CHECKSUM_BYTES = 4
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0\0\0)...\0{5}....)", re.DOTALL)


@dataclass
class Place:
    offset: int = 0
    is_damaged: bool = False
    is_cut_short: bool = False


def sound_records(file: BinaryIO, place: Place, until: int, size: int) -> Iterator[bytes]:
    """Those that begin before `until` and end by `size`, also after a damaged one."""
    file.seek(place.offset)
    while place.offset < min(until, size):
        header = file.read(HEADER.size)
        length = length_in(header) if len(header) == HEADER.size else 0
        end = place.offset + HEADER.size + (length or 0) + CHECKSUM_BYTES
        if length is not None and end > size:
            place.is_cut_short = True
            return
        if length is not None and length > MAX_RECORD_BYTES:
            place.offset = file.seek(end)
        elif length is not None and is_sound(
            record := file.read(length), file.read(CHECKSUM_BYTES)
        ):
            place.offset = end
            yield record
        else:
            place.is_damaged = True
            place.offset = file.seek(_next_header(file, place.offset + 1, size))


def length_in(header: bytes) -> int | None:
    return HEADER.unpack(header)[0] if is_sound(header[:8], header[8:]) else None


def is_sound(content: bytes, checksum: bytes) -> bool:
    return masked_crc(crc32c(content)) == int.from_bytes(checksum, "little")


def _next_header(file: BinaryIO, position: int, size: int, stride: int = 4096) -> int:
    for start in range(position, size, stride):
        file.seek(start)
        chunk = file.read(stride + HEADER.size)
        for match in _POSSIBLE_HEADER.finditer(chunk):
            if length_in(chunk[match.start() : match.start() + HEADER.size]) is not None:
                return start + match.start()
    return size
