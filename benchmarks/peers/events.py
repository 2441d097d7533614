"""The last, least and greatest of a million scalars, with checksums verified."""

import random
import struct
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tensorboard_data_server
from google_crc32c import value as crc32c
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.util.tensor_util import make_ndarray

from benchmarks.timing import process, report, timed
from tfruns_py.rundir.curves.rewinding import read_outlines
from tfruns_py.rundir.files import event_files
from tfruns_py.tracking.event_writer import masked_crc

_TAGS = ("Loss/train", "Loss/valid", "acc", "learning_rate")
_PEAK = """
import pathlib, re, sys
from benchmarks.peers.events import outlines
outlines(pathlib.Path(sys.argv[1]))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def _records(as_tensors: bool) -> Iterator[bytes]:
    """As PyTorch or as TensorFlow 2 writes them."""
    chance = random.Random(0)
    for number in range(1_000_000):
        event = Event(wall_time=1.78e9 + number / 1000, step=number // len(_TAGS))
        value = event.summary.value.add(tag=_TAGS[number % len(_TAGS)])
        if as_tensors:
            value.metadata.plugin_data.plugin_name, value.tensor.dtype = "scalars", 1
            value.tensor.tensor_content = struct.pack("<f", chance.random())
        else:
            value.simple_value = chance.random()
        content = event.SerializeToString()
        for part in (struct.pack("<Q", len(content)), content):
            yield part + struct.pack("<I", masked_crc(crc32c(part)))


def outlines(folder: Path) -> dict:
    found, _ = read_outlines(folder, event_files(folder), False, {})
    return {tag: (o.tail[-1], o.least, o.greatest) for tag, o in found.items()}


def _accumulator(folder: Path) -> dict:
    found = EventAccumulator(str(folder), {"scalars": 0, "tensors": 0}).Reload()
    curves = {tag: [p.value for p in found.Scalars(tag)] for tag in found.Tags()["scalars"]}
    for tag in found.Tags()["tensors"]:
        curves[tag] = [make_ndarray(p.tensor_proto).item() for p in found.Tensors(tag)]
    return {tag: (values[-1], min(values), max(values)) for tag, values in curves.items()}


def _data_server(folder: Path) -> float:
    """From its start until it says that it has loaded the folder."""
    command = [tensorboard_data_server.server_binary(), f"--logdir={folder}", "--checksum", "-v"]
    start = time.perf_counter()
    with subprocess.Popen([*command, "--port=0"], stderr=subprocess.PIPE) as server:
        next(line for line in server.stderr if b"Finished load cycle" in line)
        server.kill()
        return time.perf_counter() - start


def measure() -> None:
    for name, as_tensors in {"simple values": False, "tensors": True}.items():
        folder = Path(name).absolute()
        folder.mkdir()
        content = b"".join(_records(as_tensors))
        (folder / "events.out.tfevents.1").write_bytes(content)
        start = time.perf_counter()
        theirs = _accumulator(folder)
        once = time.perf_counter() - start
        assert outlines(folder) == theirs
        report(
            f"A million {name}",
            5,
            timed(partial(outlines, folder)),
            EventAccumulator=lambda seconds=once: seconds,
            Rust=partial(_data_server, folder),
        )

    with (folder / "events.out.tfevents.1").open("ab") as file:
        while file.tell() < 2e9:
            file.write(content)
    print(
        f"Reading 2 GB of scalars takes {int(process('-c', _PEAK, folder)) / 1000:.0f} MB at most"
    )
