"""Reading what a run's processes noted: flags, results, properties and errors."""

import json
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfruns_py.layout import JOURNAL, RunPaths, find_name, mask

Notes = dict[str, list[dict[str, Any]]]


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
    #: The flags as they were parsed, before the script changed any.
    parsed_flags: dict[str, Any] = field(default_factory=dict)
    #: A sentence on each requested flag that did not hold.
    overwritten: list[str] = field(default_factory=list)
    #: Whether the script can change its flags no more, or they have been read again.
    is_settled: bool = False
    #: The curves that belong to the runs inside the script, though they are in its logs.
    lent: Collection[str] = ()
    #: Of a run inside a script: how it began and ended, its logs, and the script's own flags.
    part: dict[str, Any] = field(default_factory=dict)
    claims: dict[str, bool] = field(default_factory=dict)
    inherited: dict[str, Any] = field(default_factory=dict)
    #: The `name` and `tags` that the script gave to another tracker.
    labels: dict[str, Any] = field(default_factory=dict)
    #: Each result that was logged again with another value, as for folds, with all its values.
    repeated: dict[str, list[float]] = field(default_factory=dict)


def read_journal(paths: RunPaths, live: bool = False) -> Journal:
    """All ranks' journals as one. A later line wins, and a lower rank wins over that."""
    notes: Notes = defaultdict(list)
    problems: list[str] = []
    ranks = [int(file.name.split(".")[1]) for file in paths.in_meta(JOURNAL)]
    files = map(paths.journal, sorted(ranks, reverse=True))
    journals = [_not_outdated(_notes_in(file, live, problems)) for file in files]
    split = {key for lines in journals for line in lines for key in line.get("split", ())}
    for lines in journals:
        if any("standing" in line for line in lines):
            notes["used"].clear()  # how another rank changed its flags says nothing of this one's
        for line in lines:
            for kind, values in line.items() if split.isdisjoint(line.get("of", ())) else ():
                notes[kind].append(values)
                for name, noted_as in values.items() if kind == "withdrawn" else ():
                    for note in notes[str(noted_as)]:
                        note.pop(name, None)

    def merged(*kinds: str) -> dict[str, Any]:
        return {name: v for kind in kinds for note in notes[kind] for name, v in note.items()}

    # Constants are the flags only where no parser turned up.
    parsed = merged("overrides", "flags") if notes["flags"] else merged("constants", "overrides")
    parsed = merged("config") | parsed
    used, inherited = merged("used"), [{}, *notes["inherited"]][-1]
    flags = _as_used(paths, {**inherited, **parsed}, used, merged("standing"), live)
    own = [name for name in flags if name in parsed or name in used]
    flags |= {n: v for n, v in merged("hyperparameters").items() if not find_name(n, own)}
    return Journal(
        mask(flags),  # again, since a run may be from before we knew a secret's name
        merged("file_results", "evaluation"),
        mask([{}, *notes["optimizers"]][-1] | merged("properties")),
        merged("taken"),
        merged("written"),
        max((note.get("peak", 0) for note in notes["memory"]), default=0),
        notes["error"],
        problems,
        parsed,
        list(merged("overwritten").values()),
        bool(flags) and {*merged("standing").values()} <= {"settled", "unknown"},
        merged("lent"),
        merged("part"),
        merged("claims"),
        inherited,
        merged("labels"),
        _repeated([*map(_counted, journals, [split] * len(journals))]),
    )


def _counted(lines: list[dict[str, Any]], split: set[str]) -> list[dict[str, Any]]:
    return [line for line in lines if split.isdisjoint(line.get("of", ()))]


def _repeated(journals: list[list[dict[str, Any]]]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for lines in journals:
        own = defaultdict(list)
        for name, value in (pair for line in lines for pair in line.get("evaluation", {}).items()):
            own[name].append(value)
        found |= own
    return {name: values for name, values in found.items() if len({*map(repr, values)}) > 1}


def _notes_in(file: Path, live: bool, problems: list[str]) -> list[dict[str, dict[str, Any]]]:
    try:
        lines = file.read_bytes().split(b"\n")
    except OSError as error:
        problems.append(f"{file.name} cannot be read: {error.strerror}.")
        return []
    notes = []
    for number, line in enumerate(lines, start=1):
        try:
            note = {kind: dict(values) for kind, values in json.loads(line or b"{}").items()}
            for value in (note.get("evaluation") or note.get("file_results", {})).values():
                math.isnan(value)  # which takes only a number that a float can hold
            notes.append(note)
        except (ValueError, TypeError, AttributeError, OverflowError):
            if not (live and number == len(lines)):
                problems.append(f"Line {number} of {file.name} is damaged.")
    return notes


def note_attempt(paths: RunPaths) -> None:
    """Mark where a later attempt begins, in each rank's journal."""
    for file in paths.in_meta(JOURNAL):
        with file.open("ab") as journal:
            journal.write(b'\n{"attempt": {}}')


def _not_outdated(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drop an earlier attempt's errors, and the flags that it used once a later has its own."""
    kept, outdated, has_flags = [], set[str](), False
    for line in reversed(lines):
        has_flags = has_flags or "standing" in line
        if "attempt" in line:
            outdated |= {"error", "overwritten", *(["used"] if has_flags else [])}
        elif outdated.isdisjoint(line):
            kept.append(line)
    return kept[::-1]


def _as_used(
    paths: RunPaths,
    parsed: dict[str, Any],
    used: dict[str, Any],
    standing: dict[str, str],
    live: bool,
) -> dict[str, Any]:
    """The flags with the values that training used, less those of which that is not known."""
    unknown = {name for name, state in standing.items() if state == "unknown"}
    unread = {
        name: held_as for name, held_as in standing.items() if held_as in ("attribute", "variable")
    }
    if unread and not live:  # it was killed before we could read them again
        from tfruns_py.record.capture import Sources

        sources = Sources({str(file): file for file in paths.source.rglob("*")})
        unknown |= {name for name in unread if sources.may_change(name, unread[name])}
    groups = {name.partition(".")[0] for name in parsed} if used else set()
    changed = {name: value for name, value in used.items() if name.partition(".")[0] in groups}
    return {name: value for name, value in parsed.items() if name not in unknown} | changed
