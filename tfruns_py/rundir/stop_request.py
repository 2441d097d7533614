"""Asks a run's launcher to stop it, by a file in the run directory.

The launcher deletes the file, which confirms the request. Only the launcher signals the script, so
a signal never reaches another process that has reused the id.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from tfruns_py.common import RunPaths, replacing

GRACE_SECONDS = 30
STOPPED = "Stopped on request."


class StopRequest(NamedTuple):
    #: The run's status and error message afterwards.
    status: str = "interrupted"
    message: str = STOPPED
    #: How many seconds the script has to end after Ctrl-C.
    grace: float = GRACE_SECONDS
    #: A signal that a sweep received. It is only forwarded, and the script decides how to end.
    signal: int | None = None


def ask_to_stop(run_dir: Path, request: StopRequest) -> None:
    with replacing(RunPaths(run_dir).stop_request) as draft:
        draft.write_text(json.dumps(request))


def is_asked_to_stop(paths: RunPaths) -> bool:
    """List the folder to find the request, since NFS caches a missing name for up to a minute."""
    with contextlib.suppress(OSError):
        return paths.stop_request.name in os.listdir(paths.meta)
    return False


def take_stop_request(paths: RunPaths) -> StopRequest | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        if is_asked_to_stop(paths):
            content = paths.stop_request.read_bytes()
            paths.stop_request.unlink()
            return StopRequest(*json.loads(content))
    return None
