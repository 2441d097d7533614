"""What other programs can tell us about where a run is: git's state, GPUs and packages."""

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Mapping

_PATIENCE_SECONDS = 10
# The lines of `nvidia-smi -L`. Each card is followed by the MIG instances that it is split into.
_CARD = re.compile(r"^GPU \d+: (.+) \(UUID: (\S+)\)((?:\n +MIG .*)*)", re.MULTILINE)
_INSTANCE = re.compile(r"(MIG \S+) +Device +\d+: \(UUID: (\S+)\)")


def git_commit(project: str) -> str | None:
    return _output("git", "-C", project, "rev-parse", "--verify", "HEAD") or None


def git_is_dirty(project: str) -> bool | None:
    """Whether tracked files have changed. To find untracked ones, git would walk the data."""
    status = ["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"]
    changes = _output("git", "-C", project, *status)
    return None if changes is None else bool(changes)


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
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return numbered
    # nvidia-smi counts by PCI bus, and CUDA from the fastest.
    is_in_order = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len(set(numbered)) == 1
    names = []
    for device in map(str.strip, environment["CUDA_VISIBLE_DEVICES"].split(",")):
        fits = [name for uuid, name in (cards | instances).items() if uuid.startswith(device)]
        if device.isdecimal() and is_in_order:
            fits = numbered[int(device) :][:1]
        if not device or len(fits) != 1:  # CUDA too ignores all that follows a wrong one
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
