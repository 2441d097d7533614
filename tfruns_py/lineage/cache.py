"""Caches hashes in the user's cache folder.

Each entry is a small file, so processes on several machines can share the cache with no lock.
"""

import contextlib
import json
from pathlib import Path
from typing import Any

from tfruns_py.common import replacing
from tfruns_py.rundir import digest


def recall(key: object) -> Any:
    with contextlib.suppress(OSError, ValueError):
        return json.loads(_entry(key).read_bytes())
    return None


def remember(key: object, value: Any) -> None:
    with contextlib.suppress(OSError):  # as with a read-only home directory
        (entry := _entry(key)).parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(entry) as draft:
            draft.write_text(json.dumps(value))


def _entry(key: object) -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("tfruns_py") / "fingerprints" / digest(key)
