"""Reads the journals, in which a run's processes note flags, results, properties and errors."""

import glob
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any, Literal

from tfruns_py.common import JOURNAL, RunPaths, find_name, mask
from tfruns_py.tracking import PROGRAM_KEY

Lines = list[dict[str, Any]]
_RESUME_FLAG = re.compile(
    r"""(^|[._-])(resum|restor|continu|load([_-]|$))
      | (^|[._-])(ckpt|checkpoint)([_-]?(path|file))?$
      | (^|[._-])(start|initial)[_-]?(epoch|step|iter)""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Journal:
    flags: dict[str, Any] = field(default_factory=dict)
    evaluation: dict[str, Any] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)
    #: The requested flags that the script accepted, and the files that it wrote in the project.
    taken: Collection[str] = ()
    written: Collection[str] = ()
    peak_memory: int = 0
    #: Each uncaught exception, as `describe_error` gives it. The last is why the script failed.
    errors: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    #: The flags as they were parsed, before the script changed any.
    parsed_flags: dict[str, Any] = field(default_factory=dict)
    #: A message for each requested flag that the script overwrote.
    overwritten: list[str] = field(default_factory=list)
    #: Whether the flags are final: they cannot change, or were read again as training began.
    is_settled: bool = False
    #: The curves that are in this run's logs, but belong to its inner runs.
    lent: Collection[str] = ()
    #: For an inner run: how it began and ended, its log paths, and the outer script's flags.
    part: dict[str, Any] = field(default_factory=dict)
    claims: dict[str, bool] = field(default_factory=dict)
    inherited: dict[str, Any] = field(default_factory=dict)
    #: The `name` and `tags` that the script gave to another tracker.
    labels: dict[str, Any] = field(default_factory=dict)
    #: All values of each result that was logged with different values, such as once per fold.
    repeated: dict[str, list[float]] = field(default_factory=dict)
    #: The times at which a failed program was restarted within one attempt.
    restarts: list[float] = field(default_factory=list)
    #: The flags that told a later attempt where to resume, such as a checkpoint's path.
    resume_flags: Collection[str] = ()


def read_journal(paths: RunPaths, live: bool = False, without: Collection[str] = ()) -> Journal:
    """Merge the journals of all ranks. The lowest rank wins, and within a rank the latest line.

    Lines of inner runs and programs that became runs of their own are left out, and so are lines of
    those named in `without`.
    """
    notes: dict[str, Lines] = defaultdict(list)
    problems: list[str] = []
    ranks = [int(file.name.split(".")[1]) for file in paths.in_meta(JOURNAL)]
    files = map(paths.journal, sorted(ranks, reverse=True))
    own_lines = _without_inner_runs([_notes_in(file, live, problems) for file in files], without)
    journals = [_without_outdated(lines, live) for lines in own_lines]
    for lines in journals:
        if any("standing" in line for line in lines):
            notes["used"].clear()  # flag changes by a higher rank do not apply to this rank
        for line in lines:
            for kind, values in line.items():
                notes[kind].append(values)
                for name, noted_as in values.items() if kind == "withdrawn" else ():
                    for note in notes[str(noted_as)]:
                        note.pop(name, None)

    def merged(*kinds: str) -> dict[str, Any]:
        return {name: v for kind in kinds for note in notes[kind] for name, v in note.items()}

    # Constants count as flags only if the script has no argument parser.
    parsed = merged("overrides", "flags") if notes["flags"] else merged("constants", "overrides")
    parsed = merged("config") | parsed
    used, inherited = merged("used"), [{}, *notes["inherited"]][-1]
    flags = _flags_as_used(paths, {**inherited, **parsed}, used, merged("standing"), live)
    own = [name for name in flags if name in parsed or name in used]
    flags |= {n: v for n, v in merged("hyperparameters").items() if not find_name(n, own)}
    conflicts, trained_with = _conflicting_flags(journals)
    flags = {n: v for n, v in flags.items() if n not in conflicts} | trained_with
    parsed = {name: value for name, value in parsed.items() if name not in conflicts}
    first = _first_attempts_flags(own_lines)
    resume_flags = [
        name
        for name, value in (flags if first else {}).items()
        if value != first.get(name) and is_resume_flag(name, value, merged("written"))
    ]
    for name in resume_flags:  # not hyperparameters: they would keep seeds from being grouped
        for values in (flags, parsed):
            values.update({name: first[name]}) if name in first else values.pop(name, None)
    restarts = list(map(float, merged("restarts")))
    return Journal(
        flags=mask(flags),  # again: an older release may have missed a secret's name
        evaluation=merged("file_results", "evaluation"),
        properties=mask(conflicts | [{}, *notes["optimizers"]][-1] | merged("properties")),
        taken=merged("taken"),
        written=merged("written"),
        peak_memory=max((note.get("peak", 0) for note in notes["memory"]), default=0),
        errors=_errors_with_cause_last(notes["error"], max(restarts, default=0)),
        problems=problems,
        parsed_flags=parsed,
        overwritten=list(merged("overwritten").values()),
        is_settled=bool(notes["standing"] or notes["declared"])
        and {*merged("standing").values()} <= {"settled", "unknown"},
        lent=merged("lent"),
        part=merged("part"),
        claims=merged("claims"),
        inherited=inherited,
        labels=merged("labels"),
        repeated=_repeated_results(journals),
        restarts=restarts,
        resume_flags=resume_flags,
    )


def is_resume_flag(name: str, value: Any, written: Collection[str]) -> bool:
    """Whether a flag that changed in a later attempt tells the script where to resume.

    It does if its name or value says so, or if its value is a file that the run has written.
    """
    path = Path(value) if isinstance(value, str) and value else None
    names_a_file = path and any(path.match(glob.escape(file)) for file in written)
    return bool(_RESUME_FLAG.search(name) or value in ("resume", "continue") or names_a_file)


def _first_attempts_flags(journals: list[Lines]) -> dict[str, Any]:
    """Return the flags of the first attempt. Empty if the run has only one attempt."""
    flags: dict[str, Any] = {}
    for lines in (lines for lines in journals if any("attempt" in line for line in lines)):
        for line in takewhile(lambda line: "attempt" not in line, lines):
            for kind in ("config", "constants", "overrides", "flags", "used"):
                flags |= line.get(kind, {})
    return flags


def _without_inner_runs(journals: list[Lines], without: Collection[str]) -> list[Lines]:
    """Drop the lines of the inner runs that were split off, and of those in `without`.

    Each attempt reuses the same keys for its inner runs, so a split applies to just one attempt.
    """
    split: dict[int, set[str]] = defaultdict(lambda: set(without))
    with_ages = []
    for lines in journals:
        ages = [*accumulate(int("attempt" in line) for line in reversed(lines))][::-1]
        with_ages.append(list(zip(ages, lines, strict=True)))
        for age, line in with_ages[-1]:
            split[age].update(line.get("split", ()))
    return [
        [line for age, line in lines if split[age].isdisjoint(line.get("of", ()))]
        for lines in with_ages
    ]


def _conflicting_flags(journals: list[Lines]) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """Find the flags that have different values in different stages of a pipeline.

    Returns all values of each such flag, and the value that training used, which is known if just
    one of those stages logged curves.
    """
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    loggers = set()
    last_attempt = (takewhile(lambda line: "attempt" not in line, ls[::-1]) for ls in journals)
    for line in (line for lines in last_attempt for line in [*lines][::-1]):
        for stage in filter(PROGRAM_KEY.fullmatch, line.get("of", ())):
            loggers.update([stage] if "logs" in line else [])
            for name, value in line.get("hyperparameters", {}).items():
                values[name].setdefault(stage, value)
            for kind in ("config", "flags", "used"):
                for name, value in line.get(kind, {}).items():
                    values[name][stage] = value
    conflicts = {n: by for n, by in values.items() if len({*map(repr, by.values())}) > 1}
    own = {name: [by[stage] for stage in loggers & by.keys()] for name, by in conflicts.items()}
    trained_with = {name: found[0] for name, found in own.items() if len(found) == 1}
    return {name: list(by.values()) for name, by in conflicts.items()}, trained_with


def _errors_with_cause_last(errors: Lines, restart: float) -> Lines:
    """Sort the errors since the last restart by time, with the root cause at the end.

    The cause is the first rank to fail: the other ranks, and then their parent, fail because of it.
    """
    errors = [error for error in errors if error.get("time", restart) >= restart]
    errors.sort(key=lambda error: error.get("time", 0))
    if not errors or errors[-1].get("is_interrupt"):
        return errors
    since = errors[-1].get("process_began", 0)
    return errors + [e for e in errors if e.get("is_rank") and e["time"] >= since][:1]


def _repeated_results(journals: list[Lines]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for lines in journals:
        own = defaultdict(list)
        for name, value in (pair for line in lines for pair in line.get("evaluation", {}).items()):
            own[name].append(value)
        found |= own
    return {name: values for name, values in found.items() if len({*map(repr, values)}) > 1}


def _notes_in(file: Path, live: bool, problems: list[str]) -> Lines:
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
                math.isnan(value)  # raises unless it is a number that fits a float
            notes.append(note)
        except (ValueError, TypeError, AttributeError, OverflowError):
            if not (live and number == len(lines)):
                problems.append(f"Line {number} of {file.name} is damaged.")
    return notes


def note_in_journals(paths: RunPaths, mark: Literal["attempt", "retrained"]) -> None:
    """Mark in each journal that a new attempt begins, or that the model was trained further."""
    for file in paths.in_meta(JOURNAL):
        with file.open("ab") as journal:
            journal.write(f"\n{json.dumps({mark: {}})}".encode())


def _without_outdated(lines: Lines, live: bool) -> Lines:
    """Drop the lines of earlier attempts that no longer apply.

    Their errors always go, and their used flags go once a later attempt has its own. Their results
    go once the model is retrained, and while a later attempt is `live`, since it may have started
    from scratch.
    """
    kept, outdated, has_flags, is_retrained = [], set[str](), False, False
    for line in reversed(lines):
        has_flags = has_flags or "standing" in line
        if "retrained" in line:
            outdated, is_retrained = outdated | {"file_results"}, True
        elif "attempt" in line:
            outdated |= {"error", "overwritten", *(["used"] if has_flags else [])}
            outdated |= {"evaluation", "file_results"} if live or is_retrained else set()
        elif outdated.isdisjoint(line):
            kept.append(line)
    return kept[::-1]


def _flags_as_used(
    paths: RunPaths,
    parsed: dict[str, Any],
    used: dict[str, Any],
    standing: dict[str, str],
    live: bool,
) -> dict[str, Any]:
    """Return the flag values that training used. Flags whose value is unknown are left out."""
    unknown = {name for name, state in standing.items() if state == "unknown"}
    unread = {
        name: held_as for name, held_as in standing.items() if held_as in ("attribute", "variable")
    }
    if unread and not live:  # the run was killed before its flags were read again
        from tfruns_py.tracking.capture import Sources

        sources = Sources({str(file): file for file in paths.source.rglob("*")})
        unknown |= {name for name in unread if sources.may_change(name, unread[name])}
    groups = {name.partition(".")[0] for name in parsed} if used else set()
    changed = {name: value for name, value in used.items() if name.partition(".")[0] in groups}
    return {name: value for name, value in parsed.items() if name not in unknown} | changed
