"""What other programs can tell us about where a run is: git's state, GPUs and packages."""

import contextlib
import json
import math
import os
import re
import subprocess
from collections.abc import Mapping
from itertools import takewhile

_PATIENCE_SECONDS = 10
# The lines of `nvidia-smi -L`. Each card is followed by the MIG instances that it is split into.
_CARD = re.compile(r"^GPU \d+: (.+) \(UUID: (\S+)\)((?:\n +MIG .*)*)", re.MULTILINE)
_INSTANCE = re.compile(r"(MIG \S+) +Device +\d+: \(UUID: (\S+)\)")
# One item of CUDA_VISIBLE_DEVICES. As C's `strtoul` does, CUDA passes over what follows a number.
_DEVICE = re.compile(r"((?:GPU|MIG)-\S+)|\+?0*([0-9]+)")


def git_commit(project: str) -> str | None:
    return _output("git", "-C", project, "rev-parse", "--verify", "HEAD") or None


def git_is_dirty(project: str) -> bool | None:
    """Whether tracked files have changed. To find untracked ones, git would walk the data."""
    status = ["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"]
    changes = _output("git", "-C", project, *status)
    return None if changes is None else bool(changes)


def visible_devices(environment: Mapping[str, str] = os.environ) -> list[str] | None:
    """The numbers and UUIDs in CUDA_VISIBLE_DEVICES, as CUDA reads it. None if it is not set.

    The list ends at the first item that names no device. A repeat hides every device.
    """
    if (text := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    found = takewhile(bool, (_DEVICE.match(item.strip()) for item in text.split(",")))
    devices = [match[1] or match[2] for match in found if match]
    if len(set(devices)) < len(devices):
        return []
    cards = _CARD.findall(_output("nvidia-smi", "-L") or "") if devices else []
    count = sum(len(_INSTANCE.findall(rest)) or 1 for *_, rest in cards) or math.inf
    return list(takewhile(lambda device: not device.isdecimal() or int(device) < count, devices))


def gpu_names(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The NVIDIA GPUs that CUDA shows a process with this environment, as far as we can know."""
    found = _CARD.findall(_output("nvidia-smi", "-L") or "")
    cards = {uuid: name for name, uuid, _ in found}
    instances = {
        uuid: f"{name} {size}" for name, _, rest in found for size, uuid in _INSTANCE.findall(rest)
    }
    # With MIG, what CUDA numbers depends on the driver, unless there is just one thing to number.
    numbered = list((instances or cards).values())
    if instances and len(cards) + len(instances) > 2:
        numbered = []
    if (visible := visible_devices(environment)) is None:
        return numbered
    # nvidia-smi counts by PCI bus, and CUDA from the fastest.
    is_in_order = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len(set(numbered)) == 1
    names = []
    for device in visible:
        fits = [name for uuid, name in (cards | instances).items() if uuid.startswith(device)]
        if device.isdecimal() and is_in_order:
            fits = numbered[int(device) :][:1]
        if len(fits) != 1:  # CUDA too ignores all that follows a wrong one
            break
        names += fits
        if device.startswith("MIG-"):  # most drivers give a process only one instance
            break
    return names


def sagemaker_job() -> str | None:
    with contextlib.suppress(LookupError, ValueError, TypeError):
        return str(json.loads(os.environ["SM_TRAINING_ENV"])["job_name"])
    return os.environ.get("TRAINING_JOB_NAME")


def search_path(python: str) -> list[str]:
    """Where that interpreter finds its packages."""
    return (_output(python, "-c", "import sys; print(*sys.path, sep='\\n')") or "").splitlines()


def _output(*command: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        ).strip()
    return None
