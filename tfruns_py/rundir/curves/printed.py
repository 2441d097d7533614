"""The files that hold the numbers which a script printed.

They lie in the run's own folder, apart from what the script logged, so a reader gets them only by
asking here.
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
    """What the reader of a run's output found, besides the curves."""

    #: What it needs in a later attempt, to count the steps on.
    memory: dict[str, Any] = field(default_factory=dict)
    #: The names that are in no curve, each with a `--metric` pattern that would take it.
    not_taken: dict[str, str] = field(default_factory=dict)


def printed_folder(paths: RunPaths) -> Path:
    return paths.meta / PRINTED


def printed_ending(writer: int, edition: int) -> str:
    """How the name of an event file of printed numbers ends. A writer's last edition counts."""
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
    """The event files of printed numbers if they count, given those that the script wrote.

    They do not if it logged any curve, or while it has several runs inside it.
    """
    files = _last_editions(events_in(printed_folder(paths)))
    parts = [part.name for part in paths.parts.glob("*")] if files else []
    has_runs = len(parts) > 1 or any(not name.endswith("-0") for name in parts)
    has_curves = bool(files) and any(first_point_in(file) is not None for file in logged)
    return [] if has_runs or has_curves else files


def discard_printed(paths: RunPaths) -> None:
    """For a script that held several runs, whose numbers are mixed. The output still has them."""
    shutil.rmtree(printed_folder(paths), ignore_errors=True)


def _last_editions(files: list[Path]) -> list[Path]:
    """An earlier one is deleted, but may still be in a copy of the run."""
    editions = {file: (m[1], int(m[2])) for file in files if (m := _EDITION.search(file.name))}
    last = dict(sorted(editions.values()))
    outdated = {file for file, (writer, edition) in editions.items() if edition < last[writer]}
    return [file for file in files if file not in outdated]


def first_point_in(path: Path, unless: str = "hp_metric") -> float | None:
    """When an event file's first point was logged. It reads no further than that.

    Points whose names fit `unless` do not count. Lightning logs `hp_metric` unasked.
    """
    for event in read_events(path):
        if any(not re.fullmatch(unless, tag) for tag, _, _ in scalars_in(event, {})):
            return float(event.wall_time)
    return None
