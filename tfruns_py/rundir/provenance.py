"""What a run ran, on what, and what it left."""

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path

from tfruns_py.layout.paths import EVENTS, META, RunPaths
from tfruns_py.rundir.files import all_files, only_grows
from tfruns_py.rundir.record import Record, load_record
from tfruns_py.store.s3.download import fetch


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
    #: The other files in the run directory, less its logs. From S3, those that have been fetched.
    files: dict[str, Path] = field(default_factory=dict)
    file_sizes: dict[str, int] = field(default_factory=dict)
    #: Each file that the run wrote and that was not kept, with the reason.
    files_left_out: dict[str, str] = field(default_factory=dict)
    #: The flags that were asked for, and that the script never took.
    unused_flags: list[str] = field(default_factory=list)


def read_provenance(paths: RunPaths) -> Provenance:
    fetch(paths.root, lambda name: name.startswith(META) and not only_grows(name))
    record, environment = Record("unknown"), {}
    with contextlib.suppress(OSError, ValueError):
        record = load_record(paths)
    with contextlib.suppress(OSError, ValueError, TypeError):
        environment = dict(json.loads(paths.environment.read_bytes()))
    sizes = all_files(paths.root)
    source = [file for name in sizes if (file := paths.root / name).is_relative_to(paths.source)]
    own = {n: s for n, s in sizes.items() if META not in n.split("/") and EVENTS not in n}
    return Provenance(
        environment.get("python"),
        environment.get("packages", {}),
        record.git_dirty,
        record.gpus,
        record.peak_memory,
        {paths.original_of(file): file for file in source},
        {name: file for name in own if (file := paths.root / name).exists()},
        own,
        record.files_left_out,
        record.unused_flags,
    )
