"""What a launcher asks of the script, and how that reaches the script's process."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common.paths import RUN_DIR_VARIABLE, RunPaths, replacing
from tfruns_py.common.secrets import MASK, learn_environment, mask
from tfruns_py.common.values import Untyped

#: The name of the Optuna study that `tune` uses. Its trials are runs already, so hooks skip it.
OWN_STUDY = "tfruns search"
SECRETS_VARIABLE = "TFRUNS_SECRETS"
CONFIG_VARIABLE, NOTIFY_VARIABLE = "TFRUNS_CONFIG", "TFRUNS_NOTIFY"
CAPTURE_KINDS = (
    "logs",
    "flags",
    "keras",
    "metrics",
    "files",
    "source",
    "environment",
    "output",
    "system",
)


class Request(NamedTuple):
    flags: dict[str, Any]
    config: str | None = None
    #: flags.yml as the launcher read it, since the script's environment may have no YAML library.
    flags_file: dict[str, Any] | None = None
    capture: Sequence[str] = ()
    #: The working directory, and the Python file that takes the flags. Both are absolute.
    project: str = ""
    script: str | None = None
    #: The fields of a `Workspace`, for a run from saved source.
    workspace: Sequence[Any] | None = None
    #: For a rerun: the values that the first run used, without the flags that are to change.
    saved_flags: dict[str, Any] | None = None
    #: Whether the run is a `start_run` block, and not a whole process.
    is_block: bool = False
    #: Regular expressions that pick the curves out of the output, in place of guessing.
    metrics: Sequence[str] = ()


def send_request(request: Request, paths: RunPaths) -> dict[str, str]:
    """Save `request` in the run. Return the environment variables by which the script finds it."""
    learn_environment()
    tree = request._asdict()
    secrets = save_masked(paths.request, tree, mask(tree))
    return {RUN_DIR_VARIABLE: str(paths.root), SECRETS_VARIABLE: secrets}


def receive_request(paths: RunPaths) -> Request:
    return Request(**load_unmasked(paths.request, os.environ.get(SECRETS_VARIABLE, "")))


def saved_request(paths: RunPaths) -> Request:
    """The request as it is on disk, with its secrets masked."""
    return Request(**_decode(paths.request.read_text()))


def earlier_attempts_time(paths: RunPaths) -> tuple[float, float]:
    """The start and end of a resumed run's earlier attempts, or (0, 0).

    It is (0, 0) once the script has read a file written in that time. Until then the script may
    have started from scratch, so its steps do not continue from the earlier points.
    """
    try:
        start, end = json.loads(paths.from_scratch.read_bytes())
    except (OSError, ValueError):
        return 0, 0
    return start, end


def save_masked(file: Path, tree: Any, masked: Any, mode: int = 0o666) -> str:
    """Write `masked` as JSON, and return the secrets of `tree` that it hides, as text.

    That text is passed on in memory or in an environment variable, so no secret is written to disk.
    """
    secrets = [real for _, _, real in _masks(*_decode(_encode([masked, tree])))]
    with replacing(file) as draft:
        draft.touch(mode)
        draft.write_text(_encode(masked))
    return _encode(secrets)


def load_unmasked(file: Path, secrets: str) -> Any:
    """Read what `save_masked` wrote, and put back the secrets that it returned."""
    tree = _decode(file.read_text())
    for (holder, key, _), secret in zip(list(_masks(tree, tree)), _decode(secrets or "[]")):
        holder[key] = secret
    return tree


def _masks(masked: Any, tree: Any) -> Iterator[tuple[Any, Any, Any]]:
    """For each masked value, yield its list or dict, its key, and its real value from `tree`."""
    for key, value in masked.items() if isinstance(masked, dict) else enumerate(masked):
        if isinstance(value, (dict, list)):
            yield from _masks(value, tree[key])
        elif MASK in str(value):
            yield masked, key, tree[key]


def _encode(tree: Any) -> str:
    return json.dumps(tree, default=lambda untyped: {"$untyped": untyped.text})


def _decode(text: str) -> Any:
    return json.loads(text, object_hook=lambda o: Untyped(o["$untyped"]) if "$untyped" in o else o)
