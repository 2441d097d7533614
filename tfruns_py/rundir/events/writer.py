"""Writes whole curves, with the times that they have, as one event file."""

import struct
import time
from collections.abc import Mapping
from pathlib import Path

from google_crc32c import value as crc32c

from tfruns_py.common import replacing
from tfruns_py.rundir.events.points import Curve
from tfruns_py.rundir.events.reader import parse
from tfruns_py.tracking import masked_crc


def write_curves(path: Path, curves: Mapping[str, Curve]) -> None:
    """The file counts as begun now, so its curves replace those of an earlier one beside it."""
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
                # TensorBoard's fast loader takes only the float32, and we take the exact one.
                scalar.tensor.float_val[:] = scalar.tensor.double_val[:] = [value]
                file.write(_frame(event.SerializeToString()))


def _frame(payload: bytes) -> bytes:
    parts = struct.pack("<Q", len(payload)), payload
    return b"".join(part + struct.pack("<I", masked_crc(crc32c(part))) for part in parts)
