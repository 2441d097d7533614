"""The files of a run."""

import contextlib
import os
import shutil
from pathlib import Path


def all_files(run_dir: Path) -> dict[str, int]:
    """Each one's size, by its path in the run. No link is followed, so none leads out of it."""
    sizes = {}
    for folder, _, names in os.walk(run_dir):
        for file in (Path(folder, name) for name in names):
            with contextlib.suppress(OSError):
                if not file.is_symlink():
                    sizes[file.relative_to(run_dir).as_posix()] = file.stat().st_size
    return dict(sorted(sizes.items()))


def catch_up(copy: Path, original: Path) -> None:
    """Append what `copy` lacks. TensorBoard's fast loader does not follow a replaced file."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    with original.open("rb") as source, copy.open("ab") as target:
        source.seek(target.tell())
        shutil.copyfileobj(source, target)
