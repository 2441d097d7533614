"""Records the numbers that a script reports to another library, such as a trainer or a tracker.

Such a report also holds text, images and tables, which are that library's affair and are passed
over. `rundir/curves/repeats.py` makes one curve of a number that came through several libraries.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from tfruns_py.common import flatten, mask, number
from tfruns_py.errors import TfrunsError
from tfruns_py.tracking.capture import end_part
from tfruns_py.tracking.flags import note_hyperparameters
from tfruns_py.tracking.log import result_name, whole_step
from tfruns_py.tracking.recorder import Recorder, status_of


def numbers_in(report: Mapping[Any, Any] | None) -> dict[str, float]:
    """The single numbers in a report, by their dotted names. Nothing else is copied or opened."""
    found = {}
    for name, value in flatten(report or {}).items():
        if hasattr(type(value), "__float__") and all(n == 1 for n in getattr(value, "shape", ())):
            with contextlib.suppress(TfrunsError):
                found[name] = number(value)
    return found


def note_points(run: Recorder, library: str, report: Mapping[Any, Any], step: Any) -> None:
    for name, value in numbers_in(report).items():
        run.scalar(name, value, None if step is None else whole_step(step), library)


def note_results(run: Recorder, report: Mapping[Any, Any]) -> None:
    """Record final numbers, less those that a trainer has given as points and only hands on."""
    numbers, known = numbers_in(report), run.memory.get("handed on", {})
    if results := {result_name(n): v for n, v in numbers.items() if known.get(n) != v}:
        run.first_point()
        run.note("evaluation", results)


def note_settings(run: Recorder, values: Mapping[Any, Any]) -> None:
    if values and run.captures("flags"):
        note_hyperparameters(run, values)


def note_labels(run: Recorder, name: Any, tags: Iterable[Any], facts: Mapping[str, Any]) -> None:
    """Record what a tracker's run is called, and what else is said of it, as an import would."""
    labels = {"name": name and str(name), "tags": list(map(str, tags))}
    if given := {label: mask(value) for label, value in labels.items() if value}:
        run.note("labels", given)
    if facts:
        run.note("properties", facts)


def end_tracked(part: Recorder, status: str) -> None:
    """End a tracker's run. One that is closed only as Python exits ends as the script does."""
    error = sys.exc_info()[1] if status == "failed" else None
    if (
        threading.main_thread().is_alive()
        or threading.current_thread() is not threading.main_thread()
    ):
        end_part(part, status_of(error) if error else status, error)
