"""A snapshot: the source that a run starts from, saved as a tar file when the run is prepared.

It is a single file so that the runs of a sweep can share it by hard links.
"""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tfruns_py.common import (
    CODE_ENDINGS,
    MOST_CONFIGS_HELD,
    Privacy,
    RunPaths,
    has_source_ending,
    is_config,
    is_tooling,
    replacing,
)
from tfruns_py.errors import FlagError, TfrunsError
from tfruns_py.workspace.links import files_below

_LEVELS_BELOW_CODE = 3


class SavedFile(NamedTuple):
    content: bytes
    mode: int
    mtime: float


#: Files by their paths from the project's folder.
Snapshot = Mapping[str, SavedFile]


def snapshot_of_project(project: Path, script: Path | None) -> Snapshot:
    """The project's code and config files as they are now."""
    files = {*filter(None, [script]), *_sources(project, project, _LEVELS_BELOW_CODE)}
    if script and not script.is_relative_to(project):
        files.update(_sources(script.parent, project, 1))
    found = {}
    for file in files:
        with contextlib.suppress(OSError):  # it is gone already, or the script cannot read it
            stat = file.stat()
            name = os.path.relpath(file, project)
            found[name] = SavedFile(file.read_bytes(), stat.st_mode, stat.st_mtime)
    return found


def snapshot_of_run(run: RunPaths, project: Path) -> Snapshot:
    """The source that a run saved. In a copied run, masked secrets are put back."""
    privacy, found = Privacy(run), {}
    for copy in files_below(run.source):
        name, original = copy.relative_to(run.root).as_posix(), run.original_of(copy)
        if not os.access(copy, os.R_OK):
            if not privacy.may_leave(name):  # use the project's version of a private file
                continue
            raise TfrunsError(
                f"Only the owner of run {run.id} can read its {original}. Ask for a copy of the"
                " run, which has its secrets masked."
            )
        unmasked, missing = privacy.with_secrets(name, real := project / original)
        if missing:
            raise FlagError(
                f"Run {run.id} had the secret {missing[0][2]!r} in {original}, and this copy"
                f" of the run has it masked. Put it in the project's {original}."
            )
        stat, usual = copy.stat(), 0o644 if copy.suffix == ".py" else 0o755
        mode = real.stat().st_mode if real.is_file() else usual
        if unmasked:
            mode = mode & 0o700 | 0o600
        elif not privacy.may_leave(name):
            mode &= stat.st_mode | 0o700
        found[original] = SavedFile(unmasked or copy.read_bytes(), mode, stat.st_mtime)
    return found


def save_snapshot(snapshot: Snapshot, file: Path) -> None:
    import tarfile  # imported late, since the script's process does not need it

    with replacing(file) as draft:
        draft.touch(0o600)  # it may hold secrets, and files from private folders
        with tarfile.open(draft, "w") as archive:
            for name, (content, mode, mtime) in snapshot.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode, member.mtime = len(content), mode, mtime
                archive.addfile(member, io.BytesIO(content))


def read_snapshot(file: Path) -> Snapshot:
    """Returns an empty snapshot if the file does not exist."""
    import tarfile

    with contextlib.suppress(FileNotFoundError), tarfile.open(file) as archive:
        return {
            member.name: SavedFile(content.read(), member.mode, member.mtime)
            for member in archive
            if (content := archive.extractfile(member))
        }
    return {}


def _sources(folder: Path, project: Path, levels_left: int) -> Iterator[Path]:
    try:
        with os.scandir(folder) as listing:
            entries = [
                e for e in listing if e.is_dir(follow_symlinks=False) or has_source_ending(e.name)
            ]
    except OSError:
        return
    folders = [entry for entry in entries if entry.is_dir()]
    files = [entry for entry in entries if entry.is_file() and entry.name[0] != "."]
    code = [Path(entry.path) for entry in files if entry.name.endswith(CODE_ENDINGS)]
    yield from code
    for entry in files if len(files) - len(code) <= MOST_CONFIGS_HELD else ():
        with contextlib.suppress(FileNotFoundError):
            if is_config(os.path.relpath(entry.path, project), entry.stat().st_size):
                yield Path(entry.path)
    levels_left = _LEVELS_BELOW_CODE if code else levels_left
    if levels_left and (code or len(folders) <= MOST_CONFIGS_HELD):
        for entry in folders:
            if not is_tooling(entry):
                yield from _sources(Path(entry.path), project, levels_left - 1)
