"""The bulk reader, the plain one and TensorBoard's must agree, and so must outlines and curves."""

import random
import struct
import time
from pathlib import Path

import numpy as np
import pytest
from google_crc32c import value as crc32c
from hypothesis import given, settings, strategies as st
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.util import tensor_util

from tests.support import python, script
from tfruns_py import log_metrics, ls_runs, start_run
from tfruns_py.rundir.curves.rewinding import read_curves, read_event_file, read_outlines
from tfruns_py.rundir.curves.scans import dump_scans, load_scans
from tfruns_py.rundir.files import event_files
from tfruns_py.tracking.event_writer import EventWriter, masked_crc

TAGS = ["a", "b", "loss", "lösz", "Loss/train", "Loss/valid", "\t", "x" * 200]
VALUES = [0.0, -0.0, 1.0, 0.98, float("nan"), float("inf"), 1e-40, 3.0e38]
SAMPLE = Path("events.out.tfevents.1.host")


def framed(content, length=None):
    def checked(part):
        return part + struct.pack("<I", masked_crc(crc32c(part)))

    return checked(struct.pack("<Q", length or len(content))) + checked(content)


def random_events(chance, count, restarts=0.0, began=1.0):
    """In one or two of the encodings that writers use."""
    tags, step = chance.sample(TAGS, chance.randint(1, 5)), chance.choice([0, 100, 2**40, -500])
    encodings = chance.sample(["simple", "content", "float_val", "double_val", "double", "two"], 2)
    for number in range(count):
        step += chance.choice([0, 1, 1, 50])
        event = Event(wall_time=began + number / 7, step=step)
        if chance.random() < restarts:
            event.step = step = step - chance.randint(0, 200)
            event.session_log.status = SessionLog.START
            yield event
            continue
        number = chance.choice(VALUES) if chance.random() < 0.2 else chance.random()
        value, encoding = event.summary.value.add(tag=chance.choice(tags)), chance.choice(encodings)
        if encoding in ("simple", "two"):
            value.simple_value = number
            if encoding == "two":
                event.summary.value.add(tag="second", simple_value=1)
        else:
            value.metadata.plugin_data.plugin_name = "scalars"
            value.tensor.dtype = 2 if encoding.startswith("double") else 1
            if encoding.endswith("_val"):
                getattr(value.tensor, encoding).append(number)
            else:
                value.tensor.tensor_content = struct.pack(
                    {1: "<f", 2: "<d"}[value.tensor.dtype], number
                )
        yield event


def content_of(events):
    return b"".join(framed(event.SerializeToString()) for event in events)


def points(path, in_bulk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "tfruns_py.rundir.curves.scans.FEWEST_BYTES_FOR_NUMPY", 0 if in_bulk else 2**60
        )
        patch.setattr("tfruns_py.rundir.curves.scans.BLOCK_BYTES", 20_000)
        file = read_event_file(path)
    return (
        repr(
            {
                tag: list(zip(c.steps, c.times, c.values, strict=True))
                for tag, c in sorted(file.curves.items())
            }
        ),
        file.is_damaged,
        file.is_cut_short,
    )


@settings(max_examples=40)
@given(st.integers())
def test_both_readers_agree_with_tensorboards(seed):
    SAMPLE.write_bytes(content_of(random_events(random.Random(seed), 600)))
    theirs = {}
    for event in EventFileLoader(str(SAMPLE)).Load():
        for value in event.summary.value:
            number = float(tensor_util.make_ndarray(value.tensor))
            theirs.setdefault(value.tag, []).append((event.step, event.wall_time, number))
    assert (
        points(SAMPLE, True)
        == points(SAMPLE, False)
        == (repr(dict(sorted(theirs.items()))), False, False)
    )


def test_our_own_checksums_hold_for_steps_of_every_length():
    writer, steps = EventWriter(Path()), [-1, 0, *(2**bits for bits in range(7, 63, 7))]
    for step in steps:
        for tag, value in zip(TAGS, VALUES, strict=True):
            writer.write(tag, value, step)
    writer.close()
    content, found = writer.path.read_bytes(), []
    while content:
        event = content[12:][: int.from_bytes(content[:8], "little")]
        assert content.startswith(framed(event))
        content = content.removeprefix(framed(event))
        found.append(Event.FromString(event).step)
    assert found[1 :: len(TAGS)] == steps


def test_our_own_files_are_read_in_bulk_with_every_digit(monkeypatch):
    writer, values = EventWriter(Path()), np.random.default_rng(0).random(6000).tolist()
    for step, value in enumerate(values):
        writer.write("ab"[step % 2], value, step)
    writer.close()
    parsed = []
    monkeypatch.setattr(
        Event, "FromString", lambda r, parse=Event.FromString: parsed.append(r) or parse(r)
    )
    assert list(read_event_file(*event_files(Path())).curves["b"].values) == values[1::2]
    assert 0 < len(parsed) < 20


@settings(max_examples=150)
@given(st.integers())
def test_a_mangled_file_reads_the_same_either_way(seed):
    chance = random.Random(seed)
    content = bytearray(content_of(random_events(chance, 400, restarts=0.002)))
    for _ in range(chance.randint(1, 4)):
        at, junk = chance.randrange(len(content)), chance.randbytes(chance.randint(1, 40))
        flipped = bytes([content[at] ^ 1 << chance.randrange(8)])
        content[at : at + chance.choice([1, 1, 0, 99])] = chance.choice(
            [flipped, junk, framed(junk), bytes(50)]
        )
    SAMPLE.write_bytes(content)
    assert points(SAMPLE, True) == points(SAMPLE, False)


@pytest.mark.parametrize(
    "content",
    [framed(b"x", length=2**62), bytes(20_000_000), b"\1\0\0\0\0\0\0\0" * 200_000],
    ids=["huge length", "zeros", "false headers"],
)
def test_a_hostile_file_takes_little_time_or_memory(content):
    SAMPLE.write_bytes(content)
    began = time.process_time()
    file = read_event_file(SAMPLE)
    assert time.process_time() - began < 10
    assert (file.curves, file.is_damaged or file.is_cut_short) == ({}, True)


@settings(max_examples=150)
@given(st.integers())
def test_outlines_read_bit_by_bit_are_those_of_the_whole_curves(tmp_path_factory, seed):
    chance, root, saved = random.Random(seed), tmp_path_factory.mktemp("run"), None
    contents = {}
    for number in range(chance.randint(1, 4)):
        events = random_events(chance, chance.randint(1, 60), restarts=0.03, began=number * 3 + 1)
        folder = root / chance.choice(["a", "a", "20260101-000000/a", "b"])
        folder.mkdir(parents=True, exist_ok=True)
        contents[folder / f"events.out.tfevents.{number}"] = content_of(events)
    for share in (0.3, 0.7, 1):
        for path, content in contents.items():
            with path.open("ab") as file:
                file.write(content[file.tell() : int(len(content) * share)])
        scans, files = load_scans(saved), event_files(root)
        outlines, curves = (
            read_outlines(root, files, True, scans)[0],
            read_curves(root, files, True)[0],
        )
        saved = dump_scans(scans)
        assert {n: repr([o.tail, o.least + 0, o.greatest + 0]) for n, o in outlines.items()} == {
            n: repr(
                [c.tail, np.fmin.reduce(c.values).item() + 0, np.fmax.reduce(c.values).item() + 0]
            )
            for n, c in curves.items()
        }


def test_a_query_on_a_live_run_reads_only_its_new_bytes():
    source = """
        import psutil, tfruns_py, numpy, pandas, tensorboard.compat.proto.event_pb2
        tfruns_py.ls_runs(runs_dir="other")
        before = psutil.Process().io_counters().read_chars
        print(tfruns_py.ls_runs().iloc[0, 1], psutil.Process().io_counters().read_chars - before)
    """
    with start_run():
        for _ in range(300):
            log_metrics({"x" * 100_000: 1})
        ls_runs()
        log_metrics({"x" * 100_000: 2})
        last, read = python(script(source)).stdout.split()
    assert (last, int(read) < 10_000_000) == ("2.0", True)
