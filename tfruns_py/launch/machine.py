"""What other programs can tell us about where a run is: git's state, and the GPUs."""

import contextlib
import os
import subprocess
from collections.abc import Mapping

_PATIENCE_SECONDS = 10


def git_commit() -> str | None:
    return _output("git", "rev-parse", "--verify", "HEAD")


def git_is_dirty() -> bool | None:
    """Untracked files do not count: to find them, git would have to walk the data folders."""
    changes = _output("git", "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return None if changes is None else bool(changes)


def gpu_names(environment: Mapping[str, str] = os.environ) -> list[str]:
    """Of the NVIDIA GPUs that a process with this environment can see."""
    listing = _output("nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader") or ""
    gpus = [parts for line in listing.splitlines() if len(parts := line.split(", ", 2)) == 3]
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return [name for _, _, name in gpus]
    return [
        name
        for device in map(str.strip, environment["CUDA_VISIBLE_DEVICES"].split(","))
        for index, uuid, name in gpus
        if device == index or (device.startswith("GPU-") and uuid.startswith(device))
    ]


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
