"""What a run ran, on what, and what it left."""

import contextlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from tfruns_py.record.paths import META, RunPaths
from tfruns_py.rundir.record import Record, load_record


@dataclass(frozen=True)
class Provenance:
    python: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    #: Whether tracked files differed from `git_commit`.
    git_dirty: bool | None = None
    gpus: list[str] = field(default_factory=list)
    #: Of the largest process, in bytes.
    peak_memory: int | None = None
    #: The saved code and config files, by their paths in the project.
    source: dict[str, Path] = field(default_factory=dict)
    #: The other files in the run directory, less its logs.
    files: dict[str, Path] = field(default_factory=dict)
    #: Each file that the run wrote and that was not kept, with the reason.
    files_left_out: dict[str, str] = field(default_factory=dict)
    #: The flags that were asked for, and that the script never took.
    unused_flags: list[str] = field(default_factory=list)


def read_provenance(paths: RunPaths) -> Provenance:
    record, environment = Record("unknown"), {}
    with contextlib.suppress(OSError, ValueError):
        record = load_record(paths)
    with contextlib.suppress(OSError, ValueError, TypeError):
        environment = dict(json.loads(paths.environment.read_bytes()))
    files = _files(paths.root)
    return Provenance(
        environment.get("python"),
        environment.get("packages", {}),
        record.git_dirty,
        record.gpus,
        record.peak_memory,
        {paths.original_of(file): file for file in _files(paths.source).values()},
        {name: file for name, file in files.items() if "tfevents" not in file.name},
        record.files_left_out,
        record.unused_flags,
    )


def _files(root: Path) -> dict[str, Path]:
    """No link is followed, so none leads out of the run."""
    found = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != META]
        found += [file for name in names if not (file := Path(folder, name)).is_symlink()]
    return {file.relative_to(root).as_posix(): file for file in sorted(found)}
