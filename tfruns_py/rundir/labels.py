"""Saves and reads later edits to a run: its tags, its note, corrections, and deleted files.

Each edit is a small file of its own, and the record never changes. So two people can edit one run
at once, and the edits to two copies of a run can be merged.
"""

import contextlib
import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tfruns_py.common import LABELS, RunPaths, plain
from tfruns_py.rundir.record import as_tags, next_timestamp, write_announced


@dataclass(frozen=True)
class Labels:
    """One edit, or all of a run's edits combined."""

    add: Sequence[str] = ()
    remove: Sequence[str] = ()
    note: str | None = None
    #: By column: the corrected value, followed by the recorded value if there was one.
    corrected: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    #: The size of each file that has been deleted to free its space.
    deleted: Mapping[str, int] = field(default_factory=dict)

    def then(self, later: "Labels") -> "Labels":
        return Labels(
            [tag for tag in as_tags([*self.add, *later.add]) if tag not in later.remove],
            note=self.note if later.note is None else str(later.note),
            corrected={**self.corrected, **later.corrected},
            deleted={**self.deleted, **later.deleted},
        )

    def corrections_of(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return the corrections that apply. One lapses once another value is recorded."""
        return {
            column: right
            for column, (right, *was) in self.corrected.items()
            if repr(was) == repr([row[column]] if column in row else [])
            if repr(right) != repr(row.get(column))
        }


def save_labels(paths: RunPaths, change: Labels) -> Path:
    file = paths.labels(next_timestamp(paths, LABELS), os.urandom(2).hex())
    write_announced(paths, file, f"{json.dumps(plain(asdict(change)))}\n".encode())
    return file


def withdraw_lapsed(paths: RunPaths, holding: Collection[str]) -> None:
    """Cancel the corrections not in `holding`, so that they never apply again."""
    saved = read_labels(paths).corrected
    if lapsed := [name for name in saved if name not in holding and saved[name] != [None]]:
        save_labels(paths, Labels(corrected={name: [None] for name in lapsed}))


def read_labels(paths: RunPaths, first: Labels | None = None) -> Labels:
    """Combine a run's edits, starting from `first`: the tags and the note that it began with."""
    labels = first or Labels()
    for file in paths.in_meta(LABELS):
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            change = Labels(**json.loads(file.read_bytes()))
            change.corrections_of({})  # raises if the corrections are damaged
            labels = labels.then(change)
    return labels
