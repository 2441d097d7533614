"""Saving a project's source before its runs start, without going through its data."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfruns_py.isolation.workspace import BYTECODE
from tfruns_py.layout.paths import META, RunPaths
from tfruns_py.record.capture.files import CONFIG_ENDINGS, MAX_CONFIG_BYTES, NO_CONFIG

_CODE_ENDINGS = (".py", ".sh")
_LEVELS_BELOW_CODE = 3
_MOST_IN_A_FOLDER = 100  # of config files, or of subfolders. More are data.
_MARKS_OF_TOOLING = ("pyvenv.cfg", "conda-meta", ".changes", META)


def save_snapshot(project: Path, script: Path | None, to: RunPaths) -> None:
    files = {*filter(None, [script]), *_sources(project, project, _LEVELS_BELOW_CODE)}
    if script and not script.is_relative_to(project):
        files.update(_sources(script.parent, project, 1))
    for file in filter(Path.is_file, files):
        copy = to.source_of(os.path.relpath(file, project))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def is_source(name: str) -> bool:
    return name.lower().endswith((*_CODE_ENDINGS, *CONFIG_ENDINGS))


def is_tooling(entry: "os.DirEntry[str]") -> bool:
    """Hidden files, environments and stores."""
    if entry.name[0] == "." or entry.name in (BYTECODE, "node_modules", "site-packages"):
        return True
    marks = (os.path.join(entry.path, mark) for mark in _MARKS_OF_TOOLING)
    return entry.is_dir() and any(map(os.path.exists, marks))


def _sources(folder: Path, project: Path, levels_left: int) -> Iterator[Path]:
    try:
        with os.scandir(folder) as listing:
            entries = [e for e in listing if e.is_dir(follow_symlinks=False) or is_source(e.name)]
    except OSError:
        return
    folders = [entry for entry in entries if entry.is_dir()]
    files = [entry for entry in entries if entry.is_file() and entry.name[0] != "."]
    code = [Path(entry.path) for entry in files if entry.name.endswith(_CODE_ENDINGS)]
    yield from code
    for entry in files if len(files) - len(code) <= _MOST_IN_A_FOLDER else ():
        is_data = NO_CONFIG.search(os.path.relpath(entry.path, project))
        if not is_data and entry.stat().st_size <= MAX_CONFIG_BYTES:
            yield Path(entry.path)
    levels_left = _LEVELS_BELOW_CODE if code else levels_left
    if levels_left and (code or len(folders) <= _MOST_IN_A_FOLDER):
        for entry in folders:
            if not is_tooling(entry):
                yield from _sources(Path(entry.path), project, levels_left - 1)
