"""A run read in full, and boiled down to its row of the runs table."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfruns_py.record.atomic import replacing
from tfruns_py.rundir.curve import Curve, as_meant
from tfruns_py.rundir.curves import read_curves
from tfruns_py.rundir.journal import Journal, read_journal
from tfruns_py.rundir.labels import read_labels
from tfruns_py.rundir.r_format import is_r_run, read_r_run
from tfruns_py.rundir.record import LIVE
from tfruns_py.rundir.state import State

#: What every row has, besides its `eval_`, `metric_`, `flag_` and `prop_` columns.
FIXED_COLUMNS = (
    "id",
    "name",
    "status",
    "completed",
    "start",
    "end",
    "duration",
    "script",
    "tags",
    "note",
    "error_message",
    "host",
    "git_commit",
    "sweep",
    "run_dir",
)
TIME_COLUMNS = ("start", "end")
RESULT_PREFIXES = ("eval_", "metric_")


@dataclass(frozen=True)
class Summary:
    #: Column names and values, less those that are missing. Times are seconds since 1970.
    #: `run_dir` is left out, so that a summary stays true when the store is moved.
    row: dict[str, Any]
    #: The `min` and `max` of each result column.
    extremes: dict[str, dict[str, float]]
    command: list[str]
    exit_code: int | None
    traceback: str | None
    problems: list[str]


def read_content(state: State) -> tuple[Journal, dict[str, Curve], list[str]]:
    """All that was logged in a run, and what is wrong with its files."""
    live = state.record.status in LIVE
    curves, problems = read_curves(state.paths.root, state.event_files, live)
    if is_r_run(state.paths):
        journal, history = read_r_run(state.paths)
        curves |= history
    else:
        journal = read_journal(state.paths, live)
    return journal, curves, [*state.problems, *journal.problems, *problems]


def result_columns(curve_name: str) -> list[str]:
    """The columns that a curve fills."""
    final = re.fullmatch(r"eval[/_](.+)", curve_name)
    return [f"metric_{curve_name}", *([f"eval_{final[1]}"] if final else [])]


def save_results(state: State) -> None:
    """Only if they have changed, or they would be uploaded again."""
    _, curves, _ = read_content(state)
    text = json.dumps(_outlines(curves))
    if not state.paths.results.exists() or state.paths.results.read_text() != text:
        with replacing(state.paths.results) as draft:
            draft.write_text(text)


def _outlines(curves: dict[str, Curve]) -> dict[str, list[float]]:
    """Each curve's last, least and greatest value, and the time of its last."""
    return {name: [*curve.last_min_max(), curve.times[-1]] for name, curve in curves.items()}


def summarize(state: State) -> Summary:
    record = state.record
    journal, curves, problems = read_content(
        replace(state, event_files=[]) if state.has_results else state
    )
    outlines = _outlines(curves)
    if state.has_results:
        try:
            outlines |= json.loads(state.paths.results.read_bytes())
        except (OSError, ValueError, TypeError) as error:
            problems.append(f"{state.paths.results.name} cannot be read: {error}.")
    results: dict[str, Sequence[float]] = {}
    for name, outline in outlines.items():
        results |= dict.fromkeys(result_columns(name), outline[:3])
    for name, value in journal.evaluation.items():
        results[f"eval_{name}"] = (as_meant(value),) * 3

    start, end = record.start, record.end
    if end and record.exit_code is None and record.status == "killed":
        end = max([end, *(outline[3] for outline in outlines.values())])
    tags, note = read_labels(state.paths, record.tags)
    fixed = {
        "id": state.paths.id,
        "name": record.name,
        "status": record.status,
        "completed": record.status == "completed",
        "start": start and round(start, 6),
        "end": end and round(end, 6),
        "duration": round(end - start, 6) if start and end else None,
        "script": record.script,
        "tags": tags,
        "note": note,
        "error_message": record.error_message,
        "host": record.host,
        "git_commit": record.git_commit,
        "sweep": record.sweep,
        "prop_parent": record.parent,
        "prop_slurm_job": record.job,
    }
    row = {
        **{name: value for name, value in fixed.items() if value is not None},
        **{name: last for name, (last, _, _) in results.items()},
        **{f"flag_{name}": value for name, value in journal.flags.items()},
        **{f"prop_{name}": value for name, value in journal.properties.items()},
    }
    extremes = {name: {"min": low, "max": high} for name, (_, low, high) in results.items()}
    return Summary(row, extremes, record.command, record.exit_code, record.traceback, problems)
