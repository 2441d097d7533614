"""Moves the TensorBoard log folders that a script names into its run."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfruns_py.common import EVENTS, MASK, without_stamps
from tfruns_py.tracking.capture.touched import touched_now
from tfruns_py.tracking.recorder import Recorder

_CONFIG = "projector_config.pbtxt"
_CHECKPOINTS = "checkpoint"
_HOST = re.compile(r"tfevents\.\d+\.(.*?)(\.\d+\.\d+(\.\w+)?)?$")


def place_in_run(run: Recorder, folder: Any) -> Path:
    """A log folder's path in the run: `logs/a` for `logs/a`, and `logs/runs/a` for `runs/a`."""
    full = Path(os.path.abspath(os.fsdecode(folder)))
    if full.resolve().is_relative_to(run.whole.paths.root):
        return full  # writers nest, and a script may log to `run_dir()` by itself
    project = run.request.project
    parts = full.relative_to(project if full.is_relative_to(project) else full.anchor).parts
    return _earlier_folder(run, run.log_folder().joinpath(*parts[parts[:1] == ("logs",) :]))


def _earlier_folder(run: Recorder, folder: Path) -> Path:
    """In a later attempt, the earlier log folder that differs only by version, time or host.

    New points replace those logged since the checkpoint only within one folder. With both
    `version_0` and `version_1`, those steps would appear twice.
    """
    import socket

    def stable(path: Path, host: str) -> str:
        return without_stamps(str(path.relative_to(run.paths.root)).replace(host, ""))

    if "earlier logs" not in run.memory:
        began = run.whole.paths.request.stat().st_mtime
        files = {file: file.stat().st_mtime for file in run.paths.logs().rglob(f"*{EVENTS}*")}
        run.memory["earlier logs"] = {
            stable(file.parent, found[1]): file.parent
            for file in sorted(files, key=lambda file: file.name)
            if files[file] < began and (found := _HOST.search(file.name))
        }
    places: dict[Path, Path] = run.memory.setdefault("log places", {})
    if folder not in places and run.memory["earlier logs"]:
        earlier = run.memory["earlier logs"].pop(stable(folder, socket.gethostname()), folder)
        places[folder] = folder if folder.exists() else earlier
    return places.get(folder, folder)


def move_logs(run: Recorder, folder: Any) -> Any:
    """The folder that a writer should use instead of `folder`."""
    if not isinstance(folder, (str, bytes, os.PathLike)) or not os.fspath(folder):
        return folder
    if "://" in (text := os.fsdecode(folder)):
        _note_url(run, re.sub(r"://[^/@]*@", f"://{MASK}@", text))
        return folder
    touched_now(run).written("logs", text)
    moved = place_in_run(run, folder)
    moved.mkdir(parents=True, exist_ok=True)
    run.claim(moved.resolve())
    run.whole.memory["last logs"] = moved
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)  # scripts count on the writer to make it
    return str(moved)


def move_writer(
    run: Recorder, call: dict[str, Any], folder: str, interval: str, second: int = 1
) -> None:
    """Move a new writer's `folder` argument into the run, and cap `interval` at one `second`.

    By default writers flush every two minutes, which is too slow for pruning a sweep's runs.
    """
    if (moved := move_logs(run, call[folder])) is not call[folder]:
        is_brief = isinstance(call[interval], (int, float)) and call[interval] < second
        call.update({folder: moved, interval: call[interval] if is_brief else second})
        if hasattr(call.get("self"), "reopen"):  # for a process that learns its rank only later
            run.whole.memory.setdefault("writers", []).append((call, folder))


def flush_at_exit(run: Recorder, flush: Callable[[], object]) -> None:
    def flush_unless_closed(_: Recorder) -> None:
        with contextlib.suppress(Exception):  # each library has its own error for "closed"
            flush()

    run.at_exit(flush_unless_closed)


def bring_embeddings(run: Recorder, folder: Any, config_is_moved: bool) -> None:
    """At exit, copy the files that the projector's config names from `folder` into the run."""
    import glob
    import shutil

    original, moved = Path(folder).absolute(), Path(move_logs(run, folder))

    def copy(_: Recorder) -> None:
        config = (moved if config_is_moved else original) / _CONFIG
        lists = [config] if config_is_moved else [config, original / _CHECKPOINTS]
        lists = [file for file in lists if file.is_file()]
        text = "".join(file.read_text("utf-8", "replace") for file in lists)
        names = re.findall(r'\w_path: "([^/"][^"]*)"', text)
        patterns = [f"{glob.escape(name)}*" for name in names if ".." not in name]
        for file in {*lists, *(file for pattern in patterns for file in original.glob(pattern))}:
            if file.is_file() and file.is_relative_to(original) and not file.is_relative_to(moved):
                target = moved / file.relative_to(original)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)

    if moved.is_absolute() and moved != original:  # a URL stays as it is
        run.at_exit(copy)


def _note_url(run: Recorder, url: str) -> None:
    urls = run.memory.setdefault("log_urls", [])
    if not any(f"{url}/".startswith(f"{known.rstrip('/')}/") for known in urls):
        urls.append(url)
        run.note("properties", {"log_urls": urls})
