"""From a caller's arguments to the request that the script's process reads."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfruns_py.errors import FlagError, TfrunsError, suggestion
from tfruns_py.record.flag_files import (
    CONFIG_VARIABLE,
    profiles_of,
    read_flags_file,
    read_project_file,
)
from tfruns_py.record.request import CAPTURE_KINDS, Request
from tfruns_py.record.values import plain
from tfruns_py.rundir.store import StrPath

FlagsGiven = Mapping[str, Any] | StrPath | None
#: All kinds or none, the kinds to keep on, or a mapping such as `{"files": False}`.
Capture = bool | str | Iterable[str] | Mapping[str, bool]


def make_request(
    flags: FlagsGiven, config: str | None, capture: Capture, script: str | None = None
) -> Request:
    config = config or os.environ.get(CONFIG_VARIABLE) or None
    document = None
    # A broken file may be nothing to this script. If it matters, `flags()` will say so.
    with contextlib.suppress(*([] if config else [FlagError])):
        document = read_project_file()
    if config and document is not None:
        profiles_of(document, config)  # a mistyped name stops here, before there is a run
    return Request(given_flags(flags), config, document, _kinds(capture), os.getcwd(), script)


def given_flags(flags: FlagsGiven) -> dict[str, Any]:
    if isinstance(flags, str | os.PathLike):
        return read_flags_file(Path(flags).expanduser())
    if flags is not None and not isinstance(flags, Mapping):
        raise TfrunsError(f"flags must be a mapping, or a YAML or JSON file, not {flags!r:.60}.")
    return dict(plain(flags or {}, keep_untyped=True))


def _kinds(capture: Capture) -> list[str]:
    if isinstance(capture, bool):
        return list(CAPTURE_KINDS) if capture else []
    named = [capture] if isinstance(capture, str) else list(capture)
    for kind in named:
        if kind not in CAPTURE_KINDS:
            raise TfrunsError(f"No kind of capture {kind!r}. {suggestion(kind, CAPTURE_KINDS)}")
    if isinstance(capture, Mapping):
        return [kind for kind in CAPTURE_KINDS if capture.get(kind, True)]
    return named
