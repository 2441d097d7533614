"""The curves that the launcher took from outside the script: printed numbers, and system curves.

Their event files lie in the run's own folder, apart from what the script logged, so a reader gets
them only by asking here.
"""

import contextlib
import os
import shutil
from pathlib import Path

from tfruns_py.layout import EVENTS, PRINTED, RunPaths
from tfruns_py.rundir.events.reader import Place, parse, scalars_in, sound_payloads


def printed_folder(paths: RunPaths) -> Path:
    return paths.meta / PRINTED


def system_folder(paths: RunPaths) -> Path:
    return paths.meta / "system"


def printed_note(paths: RunPaths) -> Path:
    """Of a remote run: `true` if the outlines that are saved with it are of printed numbers."""
    return paths.meta / "printed.json"


def events_in(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return [folder / n for n in sorted(os.listdir(folder)) if EVENTS in n and n[0] != "."]
    return []


def printed_files(paths: RunPaths, logged: list[Path]) -> list[Path]:
    """The event files of printed numbers if they count, given those that the script wrote.

    They do not if it logged any curve, or while it has several runs inside it.
    """
    files = events_in(printed_folder(paths))
    parts = [part.name for part in paths.parts.glob("*")] if files else []
    has_runs = len(parts) > 1 or any(not name.endswith("-0") for name in parts)
    return [] if not files or has_runs or any(map(_has_curve, logged)) else files


def discard_printed(paths: RunPaths) -> None:
    """For a script that held several runs, whose numbers are mixed. The output still has them."""
    shutil.rmtree(printed_folder(paths), ignore_errors=True)


def _has_curve(path: Path) -> bool:
    """It reads only as far as the first point. Lightning logs `hp_metric` unasked."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        size = path.stat().st_size
        events = filter(None, map(parse, sound_payloads(file, Place(), size, size)))
        return any(tag != "hp_metric" for event in events for tag, _, _ in scalars_in(event, {}))
    return False
