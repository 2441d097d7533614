"""What other programs can tell us about where a run is: git's state, GPUs and packages."""

import contextlib
import json
import os
import subprocess
from collections.abc import Mapping

_PATIENCE_SECONDS = 10


def git_commit(project: str) -> str | None:
    return _output("git", "-C", project, "rev-parse", "--verify", "HEAD")


def git_is_dirty(project: str) -> bool | None:
    """Whether tracked files have changed. To find untracked ones, git would walk the data."""
    status = ["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"]
    changes = _output("git", "-C", project, *status)
    return None if changes is None else bool(changes)


def gpu_names(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The names of the NVIDIA GPUs that a process with this environment can see."""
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
