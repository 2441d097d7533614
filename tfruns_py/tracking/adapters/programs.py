"""The files that another program, such as `ffmpeg` or `cp`, writes for the script.

They are those that its command names, and that changed while it ran.
"""

from __future__ import annotations

import os
import re
import stat
from typing import Any

from tfruns_py.common import CODE_ENDINGS
from tfruns_py.tracking.capture import Arguments, Steps, hook
from tfruns_py.tracking.capture.files import note_changed
from tfruns_py.tracking.recorder import Recorder

_WORD = re.compile(r"\"([^\"]+)\"|'([^']+)'|([^\s\"'<>|;&=()]+)")
_PYTHON = re.compile(r"python[\d.]*(\.exe)?|torchrun|tfruns")
#: The size and time of the file that each word may name, or None where there is no file.
_Versions = dict[str, Any]


@hook("files", "os:system")
def _system(run: Recorder, call: Arguments) -> Steps:
    before = _named_by(call["command"], None)
    yield
    _note_changes(run, before)


@hook("files", "subprocess:Popen.__init__")
def _start(run: Recorder, call: Arguments) -> Steps:
    before = _named_by(call["args"], call["cwd"])
    yield
    if before:
        run.memory.setdefault("programs", {})[call["self"].pid] = before


@hook(
    "files",
    "subprocess:Popen.wait",
    "subprocess:Popen.poll",
    when=lambda run: run.whole.memory.get("programs"),
)
def _end(run: Recorder, call: Arguments) -> Steps:
    if (yield) is not None:
        _note_changes(run, run.memory["programs"].pop(call["self"].pid, {}))


def _named_by(command: Any, folder: Any) -> _Versions:
    """Nothing for a command that starts Python, which has our hooks."""
    given = command if isinstance(command, (list, tuple)) else [command]
    texts = [os.fsdecode(text) for text in given if isinstance(text, (str, bytes, os.PathLike))]
    words = {*texts, *("".join(found) for text in texts for found in _WORD.findall(text))}
    if any(_PYTHON.fullmatch(os.path.basename(word)) for word in words):
        return {}
    paths = (os.path.abspath(os.path.join(os.fsdecode(folder or ""), word)) for word in words)
    return {path: _version(path) for path in paths if not path.endswith(CODE_ENDINGS)}


def _note_changes(run: Recorder, before: _Versions) -> None:
    for path, version in before.items():
        if _version(path) not in (None, version):
            note_changed(run, path)


def _version(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return (found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None
