"""What a launcher asks of the script, and how that reaches the script's process."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfruns_py.layout.paths import RunPaths
from tfruns_py.layout.secrets import MASK, mask
from tfruns_py.layout.values import Untyped

RUN_DIR_VARIABLE = "TFRUNS_RUN_DIR"
SECRETS_VARIABLE = "TFRUNS_SECRETS"
CAPTURE_KINDS = ("logs", "flags", "keras", "files", "source", "environment")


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


def send(request: Request, paths: RunPaths) -> dict[str, str]:
    """Save `request` in the run, and return the environment variables that lead a process to it.

    Secrets travel in the environment alone, in the order in which they were masked.
    """
    secrets = []

    def withhold(_: str, secret: Any) -> str:
        secrets.append(secret)
        return MASK

    paths.request.write_text(_encode(mask(request._asdict(), withhold)))
    return {RUN_DIR_VARIABLE: str(paths.root), SECRETS_VARIABLE: _encode(secrets)}


def receive(paths: RunPaths) -> Request:
    secrets = iter(_decode(os.environ.get(SECRETS_VARIABLE, "[]")))
    return Request(**mask(saved_request(paths)._asdict(), lambda *_: next(secrets, MASK)))


def saved_request(paths: RunPaths) -> Request:
    """With its secrets masked."""
    return Request(**_decode(paths.request.read_text()))


def _encode(tree: Any) -> str:
    return json.dumps(tree, default=lambda untyped: {"$untyped": untyped.text})


def _decode(text: str) -> Any:
    return json.loads(text, object_hook=lambda o: Untyped(o["$untyped"]) if "$untyped" in o else o)
