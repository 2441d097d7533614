"""Reading what a run's processes noted: flags, results, properties and errors."""

import json
from dataclasses import dataclass, field
from typing import Any

from tfruns_py.record.paths import JOURNAL, RunPaths


@dataclass(frozen=True)
class Journal:
    flags: dict[str, Any] = field(default_factory=dict)
    evaluation: dict[str, Any] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)
    #: Each uncaught exception's `message` and `traceback`.
    errors: list[dict[str, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_journal(paths: RunPaths, live: bool = False) -> Journal:
    """All ranks' journals as one. A later line wins, and a lower rank wins over that."""
    journal = Journal()
    ranks = [int(m[1]) for file in paths.meta.glob("*") if (m := JOURNAL.fullmatch(file.name))]
    for rank in sorted(ranks, reverse=True):
        file = paths.journal(rank)
        lines = file.read_bytes().split(b"\n")
        for number, line in enumerate(lines, start=1):
            try:
                _apply(journal, json.loads(line or b"{}"))
            except (ValueError, TypeError, AttributeError):
                if not (live and number == len(lines)):
                    journal.problems.append(f"Line {number} of {file.name} is damaged.")
    return journal


def _apply(journal: Journal, entry: dict[str, Any]) -> None:
    journal.flags.update(entry.get("flags", {}))
    journal.evaluation.update(entry.get("evaluation", {}))
    journal.properties.update(entry.get("properties", {}))
    if "error" in entry:
        journal.errors.append(entry["error"])
