"""Finds the event files that hold the numbers which a script printed.

They are in the run's metadata folder, apart from what the script logged, so a search for the run's
event files does not find them.
"""

import contextlib
import json
import os
import re
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tfruns_py.common import EVENTS, PRINTED, RunPaths, replacing
from tfruns_py.rundir.curves.events import read_events, scalars_in
from tfruns_py.tracking import OWN_ENDING

_EDITION = re.compile(rf"\.(\d+)-(\d+){re.escape(OWN_ENDING)}$")


@dataclass(frozen=True)
class PrintedNotes:
    """What the parser of a run's output found, besides the curves."""

    #: The parser's state, so that a later attempt continues the step count.
    memory: dict[str, Any] = field(default_factory=dict)
    #: The printed names that did not become curves, each with a `--metric` pattern that fits it.
    not_taken: dict[str, str] = field(default_factory=dict)


def printed_folder(paths: RunPaths) -> Path:
    return paths.meta / PRINTED


def printed_ending(writer: int, edition: int) -> str:
    """Return the ending of a printed event file's name. Only a writer's last edition is read."""
    return f".{writer}-{edition}{OWN_ENDING}"


def read_printed_notes(paths: RunPaths) -> PrintedNotes:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return PrintedNotes(**json.loads((printed_folder(paths) / "notes.json").read_bytes()))
    return PrintedNotes()


def save_printed_notes(paths: RunPaths, notes: PrintedNotes) -> None:
    printed_folder(paths).mkdir(exist_ok=True)
    with replacing(printed_folder(paths) / "notes.json") as draft:
        draft.write_text(json.dumps(asdict(notes)))


def events_in(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return [folder / n for n in sorted(os.listdir(folder)) if EVENTS in n and n[0] != "."]
    return []


def printed_files(paths: RunPaths, logged: list[Path]) -> list[Path]:
    """Return the event files of printed numbers, if the run uses them.

    It does not if any of its `logged` event files has a curve, or while it has several inner runs.
    """
    files = _last_editions(events_in(printed_folder(paths)))
    parts = [part.name for part in paths.parts.glob("*")] if files else []
    has_runs = len(parts) > 1 or any(not name.endswith("-0") for name in parts)
    has_curves = bool(files) and any(first_point_in(file) is not None for file in logged)
    return [] if has_runs or has_curves else files


def discard_printed(paths: RunPaths) -> None:
    """Delete the printed curves of a script that mixed several runs. Its output is kept."""
    shutil.rmtree(printed_folder(paths), ignore_errors=True)


def _last_editions(files: list[Path]) -> list[Path]:
    """Keep each writer's last edition. Earlier ones are deleted, but may remain in a copy."""
    editions = {file: (m[1], int(m[2])) for file in files if (m := _EDITION.search(file.name))}
    last = dict(sorted(editions.values()))
    outdated = {file for file, (writer, edition) in editions.items() if edition < last[writer]}
    return [file for file in files if file not in outdated]


def first_point_in(path: Path, unless: str = "hp_metric") -> float | None:
    """Return the time of an event file's first point, and read no further.

    Tags that match the pattern `unless` are skipped. Lightning logs `hp_metric` by itself.
    """
    for event in read_events(path):
        if any(not re.fullmatch(unless, tag) for tag, _, _ in scalars_in(event, {})):
            return float(event.wall_time)
    return None
