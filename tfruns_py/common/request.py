"""What a launcher asks of the script, and how that reaches the script's process."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common.paths import RUN_DIR_VARIABLE, RunPaths
from tfruns_py.common.secrets import MASK, learn_environment, mask
from tfruns_py.common.values import Untyped

#: The name of the Optuna study behind `tune`, whose trials are runs already.
OWN_STUDY = "tfruns search"
SECRETS_VARIABLE = "TFRUNS_SECRETS"
CONFIG_VARIABLE = "TFRUNS_CONFIG"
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
    #: For a rerun: the values that the first run used, less those that are to change.
    saved_flags: dict[str, Any] | None = None
    #: Whether the run is a `start_run` block, and not a whole process.
    is_block: bool = False
    #: Regular expressions that pick the curves out of the output, in place of guessing.
    metrics: Sequence[str] = ()


def send_request(request: Request, paths: RunPaths) -> dict[str, str]:
    """Save `request` in the run, and return the environment variables that lead a process to it."""
    learn_environment()
    tree = request._asdict()
    return {RUN_DIR_VARIABLE: str(paths.root), **save_masked(paths.request, tree, mask(tree))}


def receive_request(paths: RunPaths) -> Request:
    return Request(**load_unmasked(paths.request))


def saved_request(paths: RunPaths) -> Request:
    """The request as it is on disk, with its secrets masked."""
    return Request(**_decode(paths.request.read_text()))


def save_masked(file: Path, tree: Any, masked: Any) -> dict[str, str]:
    """Write `masked` as JSON, and return an environment variable with what it hides of `tree`.

    So a secret that the launcher was given is never on disk.
    """
    secrets: dict[str, int] = {}  # each just once, since a sweep repeats them for every run
    order = [
        secrets.setdefault(_encode(real), len(secrets))
        for _, _, real in _masks(*_decode(_encode([masked, tree])))
    ]
    file.write_text(_encode(masked))
    return {SECRETS_VARIABLE: json.dumps([list(secrets), order])}


def load_unmasked(file: Path) -> Any:
    """Read what `save_masked` wrote, and put the secrets back from the environment."""
    tree = _decode(file.read_text())
    secrets, order = json.loads(os.environ.get(SECRETS_VARIABLE, "[[], []]"))
    for (holder, key, _), index in zip(list(_masks(tree, tree)), order):
        holder[key] = _decode(secrets[index])
    return tree


def _masks(masked: Any, tree: Any) -> Iterator[tuple[Any, Any, Any]]:
    """For each masked value: the list or dict that holds it, its key, and its value in `tree`."""
    for key, value in masked.items() if isinstance(masked, dict) else enumerate(masked):
        if isinstance(value, (dict, list)):
            yield from _masks(value, tree[key])
        elif MASK in str(value):
            yield masked, key, tree[key]


def _encode(tree: Any) -> str:
    return json.dumps(tree, default=lambda untyped: {"$untyped": untyped.text})


def _decode(text: str) -> Any:
    return json.loads(text, object_hook=lambda o: Untyped(o["$untyped"]) if "$untyped" in o else o)
