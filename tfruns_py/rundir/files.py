"""The files of a run, here or in S3."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tfruns_py.layout.paths import EVENTS, META, RunPaths
from tfruns_py.layout.writing import replacing

_FOR_DASHBOARDS = re.compile(
    r"tfevents|tfdbg_events|hparams\.yaml$|projector_config|\.tsv$|sprite\.png$|plugins/profile/"
)


@dataclass(frozen=True)
class Manifest:
    """What a mirror knows of its run in S3."""

    #: The run's version when its records were last fetched.
    version: str = ""
    #: Each object's size and version.
    files: dict[str, Sequence[Any]] = field(default_factory=dict)
    #: Whether the run was uploaded from this folder, which therefore has all of it.
    is_original: bool = False


def all_files(run_dir: Path) -> dict[str, int]:
    """Each one's size, by its path in the run. No link is followed, so none leads out of it."""
    paths = RunPaths(run_dir)
    sizes = {name: size for name, (size, _) in (load_manifest(paths) or Manifest()).files.items()}
    for folder, _, names in os.walk(run_dir):
        for file in (Path(folder, name) for name in names):
            with contextlib.suppress(OSError):
                if not file.is_symlink() and file != paths.manifest:
                    sizes.setdefault(file.relative_to(run_dir).as_posix(), file.stat().st_size)
    return dict(sorted(sizes.items()))


def is_for_dashboards(name: str) -> bool:
    """Checkpoints are not, which may be large."""
    return bool(_FOR_DASHBOARDS.search(name))


def only_grows(name: str) -> bool:
    return EVENTS in name or name.startswith((f"{META}/journal.", f"{META}/output."))


def catch_up(copy: Path, original: Path) -> None:
    """Append what `copy` lacks. TensorBoard's fast loader does not follow a replaced file."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    with original.open("rb") as source, copy.open("ab") as target:
        source.seek(target.tell())
        shutil.copyfileobj(source, target)


def is_owed(run_dir: Path) -> bool:
    """For a run in a mirror: whether S3 is yet to get some of it."""
    return not RunPaths(run_dir).manifest.exists()


def load_manifest(paths: RunPaths) -> Manifest | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Manifest(**json.loads(paths.manifest.read_bytes()))
    return None


def save_manifest(paths: RunPaths, manifest: Manifest) -> None:
    with replacing(paths.manifest) as draft:
        draft.write_text(json.dumps(asdict(manifest)))
