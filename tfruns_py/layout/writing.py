"""Writing to a disk that may fill up or fail at any moment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfruns_py.layout.paths import RunPaths
from tfruns_py.notices import notice


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds."""
    draft = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_failed(paths: RunPaths, what: str, error: OSError) -> None:
    try:
        paths.write_failed.touch(exist_ok=False)
    except FileExistsError:
        return
    except OSError:
        pass
    notice(f"Could not record {what}, and may miss more: {error}")
