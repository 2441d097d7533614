"""Encodes an array, tensor, PIL image or figure as PNG, using only the library that made it."""

from __future__ import annotations

import io
import math
import os
import re
import struct
import sys
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from tfruns_py.errors import TfrunsError
from tfruns_py.tracking.ownership import OwnRead

_MOST_VALUES = 50_000_000
#: How a PNG, JPEG, GIF, BMP or WebP file begins.
_FILE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|BM....\0\0\0\0|RIFF....WEBP", re.DOTALL)
#: PNG's colour type for each number of channels.
_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def encoded(image: Any) -> bytes:
    if isinstance(image, (str, os.PathLike)):
        return _file(image)
    content = io.BytesIO()
    if hasattr(figure := getattr(image, "figure", image), "savefig"):  # also for its axes
        figure.savefig(content, format="png", bbox_inches="tight")
    elif hasattr(image, "getbands") and image.mode[0] not in "FI":  # PIL
        (image if image.mode in _PNG_MODES else image.convert("RGB")).save(content, "PNG")
    else:
        return _png(*_pixels(image))
    return content.getvalue()


def _file(path: Any) -> bytes:
    """Read an image file. Raises no `OSError`, which would be reported as a fault of the disk."""
    try:
        with open(OwnRead(os.path.expanduser(path)), "rb") as file:
            content = file.read(_MOST_VALUES)
    except OSError as error:
        raise TfrunsError(f"Cannot read {os.fspath(path)!r:.200}: {error.strerror}.") from None
    if not _FILE.match(content):
        raise TfrunsError(f"{os.fspath(path)!r} is not a PNG, JPEG, GIF, BMP or WebP file.")
    return content


def _pixels(image: Any) -> tuple[Sequence[int], bytes]:
    """Return the image's shape, and one byte for each of its values."""
    if hasattr(image, "getbands"):  # PIL, with more than a byte for each pixel
        _check_shape(shape := (image.height, image.width))
        numbers = memoryview(image.convert("F").tobytes()).cast("f").tolist()
        return shape, _from_numbers(numbers, shape)
    if isinstance(image, (list, tuple)) and image:
        return _from_lists(image)
    if not hasattr(image, "shape"):
        raise TfrunsError(
            "An image is an array, a tensor, a PIL image, a Matplotlib figure or a path, not"
            f" {type(image).__name__}."
        )
    _check_shape(shape := tuple(image.shape))
    if not re.search("bool|int|float", str(image.dtype)):
        raise TfrunsError(f"Its values are {image.dtype}, not real numbers.")
    if hasattr(image, "detach"):  # which may be installed without NumPy
        values = image.detach().cpu()
        if not str(values.dtype).endswith("uint8"):
            values = _levels(values if values.element_size() > 4 else values.float()).byte()
        has_numpy = sys.modules.get("numpy")
        return shape, values.numpy().tobytes() if has_numpy else bytes(values.flatten().tolist())
    on_a_gpu = hasattr(image, "__cuda_array_interface__") and hasattr(image, "get")  # CuPy
    values = image.get() if on_a_gpu else image.__array__()
    if values.dtype != "uint8":
        values = _levels(values.astype("f8" if values.itemsize > 4 else "f4", copy=False))
    return shape, values.astype("uint8", copy=False).tobytes()


def _levels(values: Any) -> Any:
    """Scale a NumPy array or PyTorch tensor to 0..255, with only one copy. NaN becomes black."""
    known, ends = values, [float(values.min()), float(values.max())]
    if has_gaps := not all(map(math.isfinite, ends)):
        known = values[abs(values) < math.inf]
        ends = [float(known.min()), float(known.max())] if len(known) else [0, 1]
    low, high = _black_and_white(ends, values.shape, lambda: bool((known % 1 == 0).all()))
    levels = values - float(low)
    levels *= 255 / (high - low)
    if has_gaps:
        levels[levels != levels] = 0
    levels[levels > 255], levels[levels < 0] = 255, 0
    levels += 0.5
    return levels


def _black_and_white(
    ends: Sequence[float], shape: Sequence[int], is_whole: Callable[[], bool]
) -> tuple[float, float]:
    """The values that map to black and white. Grey integers, as in a mask, are stretched."""
    least, greatest = ends
    if least >= 0 and greatest <= 1:
        return 0, 1
    has_colour = len(shape) > 2 and (shape[-1] if shape[-1] in _COLOUR_TYPES else shape[-3]) > 1
    if least == greatest or (has_colour and least >= 0 and greatest <= 255 and is_whole()):
        return 0, 255
    return least, greatest


def _from_lists(image: Sequence[Any]) -> tuple[Sequence[int], bytes]:
    if len(getattr(image[0], "shape", ())) > 1 or hasattr(image[0], "getbands"):
        raise TfrunsError("It is a list of images. Stack them, or log each under its own name.")
    shape: list[int] = []
    level = [image]
    while len(shape) <= 4 and level and all(hasattr(part, "__len__") for part in level):
        if len(set(map(len, level))) > 1:
            raise TfrunsError("Its rows are not all of one length.")
        shape.append(len(level[0]))
        level = [item for part in level for item in getattr(part, "tolist", part.__iter__)()]
    _check_shape(shape)
    return shape, _from_numbers(level, shape)


def _from_numbers(values: Sequence[Any], shape: Sequence[int]) -> bytes:
    known = [value for value in values if math.isfinite(value)] or [0]
    ends = [min(known), max(known)]
    low, high = _black_and_white(ends, shape, lambda: not any(value % 1 for value in known))
    clipped = (min(max(value, low), high) if value == value else low for value in values)
    return bytes(round((value - low) * 255 / (high - low)) for value in clipped)


def _check_shape(shape: Sequence[int]) -> None:
    channels = {shape[-1], shape[-3]} if len(shape) in (3, 4) else {1} if len(shape) == 2 else set()
    if channels.isdisjoint(_COLOUR_TYPES) or not all(shape):
        raise TfrunsError(
            f"Its shape is {tuple(shape)}. An image has a height and a width, and may have 1, 3 or"
            " 4 channels before or after those. A batch has four dimensions."
        )
    if math.prod(shape) > _MOST_VALUES:
        raise TfrunsError(f"It has more than {_MOST_VALUES:,} values.")


def _png(shape: Sequence[int], data: bytes) -> bytes:
    """Encode pixels as PNG, and a batch as a grid. If in doubt, the channels are the last axis."""
    count, *rest = (1, *shape, 1) if len(shape) == 2 else (1, *shape)[-4:]
    size = len(data) // count
    images = [data[at : at + size] for at in range(0, len(data), size)]
    if rest[-1] in _COLOUR_TYPES:
        height, width, channels = rest
    else:
        channels, height, width = rest
        images = [_interleaved(image, channels) for image in images]
    across, line = math.ceil(math.sqrt(count)), width * channels
    images += [bytes(size)] * (-count % across)
    rows = (
        b"".join([b"\0", *(image[at : at + line] for image in images[first : first + across])])
        for first in range(0, count, across)
        for at in range(0, size, line)
    )
    sides = across * width, len(images) // across * height
    header = struct.pack(">IIBB3x", *sides, 8, _COLOUR_TYPES[channels])
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(rows), 3), b"IEND"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"".join([b"\x89PNG\r\n\x1a\n", *framed])


def _interleaved(planes: bytes, channels: int) -> bytes:
    pixels, size = bytearray(len(planes)), len(planes) // channels
    for channel in range(channels):
        pixels[channel::channels] = planes[channel * size : (channel + 1) * size]
    return bytes(pixels)
