"""Reading what a run's processes noted: flags, results, properties and errors."""

import json
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from tfruns_py.layout import JOURNAL, RunPaths, find_name


@dataclass(frozen=True)
class Journal:
    flags: dict[str, Any] = field(default_factory=dict)
    evaluation: dict[str, Any] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)
    #: The requested flags that the script took, and the files that it wrote in the project.
    taken: Collection[str] = ()
    written: Collection[str] = ()
    peak_memory: int = 0
    #: Each uncaught exception, as `describe_error` gives it.
    errors: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_journal(paths: RunPaths, live: bool = False) -> Journal:
    """All ranks' journals as one. A later line wins, and a lower rank wins over that."""
    notes: dict[str, list[dict[str, Any]]] = defaultdict(list)
    problems = []
    ranks = [int(file.name.split(".")[1]) for file in paths.in_meta(JOURNAL)]
    for rank in sorted(ranks, reverse=True):
        file = paths.journal(rank)
        try:
            lines = file.read_bytes().split(b"\n")
        except OSError as error:
            problems.append(f"{file.name} cannot be read: {error.strerror}.")
            continue
        for number, line in enumerate(lines, start=1):
            try:
                for kind, values in json.loads(line or b"{}").items():
                    for value in values.values() if kind == "evaluation" else ():
                        math.isnan(value)  # which takes only a number that a float can hold
                    notes[kind].append(dict(values))
            except (ValueError, TypeError, AttributeError, OverflowError):
                if not (live and number == len(lines)):
                    problems.append(f"Line {number} of {file.name} is damaged.")

    def merged(*kinds: str) -> dict[str, Any]:
        return {name: v for kind in kinds for note in notes[kind] for name, v in note.items()}

    # Constants are the flags only where no parser turned up.
    flags = merged("overrides", "flags") if notes["flags"] else merged("constants", "overrides")
    flags |= {n: v for n, v in merged("hyperparameters").items() if not find_name(n, flags)}
    return Journal(
        flags,
        merged("evaluation"),
        merged("properties"),
        merged("taken"),
        merged("written"),
        max((note.get("peak", 0) for note in notes["memory"]), default=0),
        notes["error"],
        problems,
    )
