"""A run's tags and note.

Each change is a small file of its own, so that none is lost to another made at the same moment,
or to the launcher of a live run.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path

from tfruns_py.record.atomic import replacing
from tfruns_py.record.paths import LABELS, RunPaths
from tfruns_py.record.values import plain
from tfruns_py.rundir.store import announce_change

Tags = Iterable[str] | str


def as_tags(tags: Tags) -> list[str]:
    return list(dict.fromkeys([tags] if isinstance(tags, str) else map(str, tags or ())))


def change_labels(paths: RunPaths, add: list[str], remove: list[str], note: str | None) -> Path:
    latest = max((int(file.name.split(".")[1]) for file in paths.in_meta(LABELS)), default=0)
    file = paths.labels(max(time.time_ns(), latest + 1), os.urandom(2).hex())  # clocks differ
    with replacing(file) as draft:
        draft.write_text(json.dumps(plain({"add": add, "remove": remove, "note": note})) + "\n")
    announce_change(paths)
    return file


def read_labels(paths: RunPaths, tags: list[str]) -> tuple[list[str], str | None]:
    """The tags and the note now, given the tags that the run began with."""
    note = ""
    for file in paths.in_meta(LABELS):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            change = json.loads(file.read_bytes())
            tags = [tag for tag in as_tags([*tags, *change["add"]]) if tag not in change["remove"]]
            note = note if change["note"] is None else str(change["note"])
    return tags, note or None
