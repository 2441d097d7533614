"""There is no GPU in CI, so `nvidia-smi -L` is stood in for, in the form that NVIDIA documents."""

import os
from pathlib import Path

import pytest

from tests.support import script
from tfruns_py import TfrunsError
from tfruns_py.collect.machine import gpu_names
from tfruns_py.runners import device_slots, visible_gpus

ALIKE = "GPU 0: A100 (UUID: GPU-aa1)\nGPU 1: A100 (UUID: GPU-aa2)"
MIXED = "GPU 0: T400 (UUID: GPU-aa1)\nGPU 1: H100 (PCIe) (UUID: GPU-bb2)"
ONE_INSTANCE = "GPU 0: A100 (UUID: GPU-aa1)\n  MIG 1g.5gb      Device  0: (UUID: MIG-cc3)"
SPLIT = (
    f"{ONE_INSTANCE}\n  MIG 3g.20gb     Device  1: (UUID: MIG-dd4)\nGPU 1: A30 (UUID: GPU-bb2)\n"
    "  MIG 2g.12gb Device 0: (UUID: MIG-GPU-bb2/1/0)"
)


@pytest.mark.parametrize(
    ("listing", "visible", "order", "names"),
    [
        (MIXED, None, "", ["T400", "H100 (PCIe)"]),
        (MIXED, "0", "", []),
        (MIXED, "1,0", "PCI_BUS_ID", ["H100 (PCIe)", "T400"]),
        (MIXED, "GPU-bb", "", ["H100 (PCIe)"]),
        (ALIKE, "1", "", ["A100"]),
        (ALIKE, "0,-1,1", "", ["A100"]),
        (ALIKE, "2,0", "", []),
        (ALIKE, "0,0", "", []),
        (ALIKE, "GPU-aa", "", []),
        ("GPU 0: T400 (UUID: GPU-aa1)", "", "", []),
        (SPLIT, "MIG-dd4", "", ["A100 MIG 3g.20gb"]),
        (SPLIT, "MIG-GPU-bb2/1/0", "", ["A30 MIG 2g.12gb"]),
        (SPLIT, "MIG-cc3,MIG-dd4", "", ["A100 MIG 1g.5gb"]),
        (SPLIT, "1", "PCI_BUS_ID", []),
        (SPLIT, None, "", []),
        (ONE_INSTANCE, None, "", ["A100 MIG 1g.5gb"]),
        (ONE_INSTANCE, "0", "", ["A100 MIG 1g.5gb"]),
        ("No devices were found", "0", "", []),
    ],
)
def test_a_gpu_is_named_only_if_it_is_the_one_that_cuda_gives(
    listing, visible, order, names, project, monkeypatch
):
    Path(script(f"#!/bin/sh\necho '{listing}'", "nvidia-smi")).chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}{os.pathsep}{os.environ['PATH']}")
    devices = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    assert gpu_names({"CUDA_DEVICE_ORDER": order, **devices}) == names


@pytest.mark.parametrize(
    ("visible", "devices"),
    [
        *((text, ["0", "1"]) for text in ("0,1,", " 0, +01", "0gpu,1", "0,1,2")),
        *((text, []) for text in ("", " ", "-1", "NoDevFiles", ",0", "0,0", "2,0")),
        ("1,,0", ["1"]),
        ("1,-1,0", ["1"]),
        ("GPU-aa2,", ["GPU-aa2"]),
    ],
)
def test_the_queue_and_a_sweep_have_the_gpus_that_cuda_sees(visible, devices, project, monkeypatch):
    Path(script(f"#!/bin/sh\necho '{ALIKE}'", "nvidia-smi")).chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    slots = [{"CUDA_VISIBLE_DEVICES": device} for device in devices] or [{}]
    assert device_slots(visible_gpus(), None) == slots
    with pytest.raises(TfrunsError, match=f"no GPU {len(devices)}: .* CUDA sees {len(devices)}"):
        device_slots(len(devices) + 1, None)
