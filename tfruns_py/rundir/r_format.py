"""Reads runs that R's tfruns wrote, without converting or changing them."""

import contextlib
import json
import math
import os
from typing import Any

from tfruns_py.common import RunPaths, flatten
from tfruns_py.rundir.curves.points import Curve
from tfruns_py.rundir.journal import Journal
from tfruns_py.rundir.record import Record

# R keeps every property as text, and reads these back as numbers.
_FLOATS = ("start", "end", "learning_rate")
_INTEGERS = ("samples", "validation_samples", "batch_size", "epochs", "steps", "steps_completed")
_IN_RECORD = ("start", "end", "completed", "script")


def is_r_run(paths: RunPaths) -> bool:
    return not os.path.exists(paths.record) and os.path.isdir(paths.r_properties)


def read_r_record(paths: RunPaths) -> Record:
    start, end, completed, script = (_property(paths, name) for name in _IN_RECORD)
    error = _json(paths, "error.json", [])
    if end is None:
        status = "unknown"  # R does not record its process, so it cannot be checked
    else:
        status = "completed" if completed == "TRUE" else "failed" if error else "interrupted"
    frames = error.get("traceback", [])
    return Record(
        status,
        start if isinstance(start, float) else None,
        end if isinstance(end, float) else None,
        script=script,
        error_message=error.get("message"),
        traceback=(frames if isinstance(frames, str) else "\n".join(map(str, frames))) or None,
    )


def read_r_run(paths: RunPaths) -> tuple[Journal, dict[str, Curve]]:
    """Return an R run's flags, results and properties, and its curves with one step per epoch."""
    problems: list[str] = []
    curves = {}
    for name, values in _json(paths, "metrics.json", problems).items():
        curve = Curve()
        for epoch, value in enumerate(values if isinstance(values, list) else [values]):
            if value not in (None, "NA"):  # the padding after an early stop
                curve.add(epoch, math.nan, _number(value))
        if curve.steps:
            curves[name] = curve
    names = sorted({file.name for file in paths.r_properties.iterdir()} - {*_IN_RECORD, "output"})
    properties = {name: _property(paths, name) for name in names if name[0] != "."}
    if curves:
        properties["epochs_completed"] = max(len(curve.steps) for curve in curves.values())
    results = flatten(_json(paths, "evaluation.json", problems))
    flags = flatten(_json(paths, "flags.json", problems))
    evaluation = {name: _number(value) for name, value in results.items()}
    return Journal(flags, evaluation, properties, problems=problems), curves


def _property(paths: RunPaths, name: str) -> Any:
    try:
        text = (paths.r_properties / name).read_text("utf-8", "replace").rstrip("\n")
    except OSError:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        if name in _INTEGERS:
            return int(float(text))  # R writes 100000 as 1e+05
        if name in _FLOATS:
            return float(text)
    return text


def _json(paths: RunPaths, name: str, problems: list[str]) -> dict[str, Any]:
    try:
        return dict(json.loads((paths.meta / name).read_text("utf-8", "replace")))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        problems.append(f"{name} cannot be read: {error}.")
        return {}


def _number(value: Any) -> float:
    """Convert a value from R, which writes NaN, NA and the infinities as text."""
    try:
        return float(value)
    except (ValueError, TypeError):
        return math.nan
