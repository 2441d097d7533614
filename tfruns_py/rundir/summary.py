"""A run read in full, and boiled down to its row of the runs table."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfruns_py.record.atomic import replacing
from tfruns_py.rundir.curve import Outline, as_meant
from tfruns_py.rundir.journal import Journal, read_journal
from tfruns_py.rundir.labels import read_labels
from tfruns_py.rundir.outlines import Scans, read_outlines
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


def result_columns(curve_name: str) -> list[str]:
    """The columns that a curve fills."""
    final = re.fullmatch(r"eval[/_](.+)", curve_name)
    return [f"metric_{curve_name}", *([f"eval_{final[1]}"] if final else [])]


def save_results(state: State, scans: Scans) -> None:
    """Only if they have changed, or they would be uploaded again."""
    outlines, _ = read_outlines(state.paths.root, state.event_files, True, scans)
    text = json.dumps(
        {name: replace(o, tail=o.tail[-1:]) for name, o in outlines.items()}, default=vars
    )
    if not state.paths.results.exists() or state.paths.results.read_text() != text:
        with replacing(state.paths.results) as draft:
            draft.write_text(text)


def _read(state: State, scans: Scans) -> tuple[Journal, dict[str, Outline], list[str]]:
    """All that was logged in a run, and what is wrong with its files."""
    paths, live = state.paths, state.record.status in LIVE
    files = [] if state.has_results else state.event_files
    outlines, problems = read_outlines(paths.root, files, live, scans)
    if state.has_results:
        try:
            outlines = {n: Outline(**o) for n, o in json.loads(paths.results.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError) as error:
            problems.append(f"{paths.results.name} cannot be read: {error}.")
    if is_r_run(paths):
        journal, history = read_r_run(paths)
        outlines |= {name: curve.outline() for name, curve in history.items()}
    else:
        journal = read_journal(paths, live)
    return journal, outlines, [*state.problems, *journal.problems, *problems]


def summarize(state: State, scans: Scans | None = None) -> Summary:
    """`scans` is what an earlier call read of the run's event files, and is brought up to date."""
    record = state.record
    journal, outlines, problems = _read(state, {} if scans is None else scans)
    results: dict[str, Sequence[float]] = {}
    for name, outline in outlines.items():
        results |= dict.fromkeys(result_columns(name), outline.last_min_max())
    for name, value in journal.evaluation.items():
        results[f"eval_{name}"] = (as_meant(value),) * 3

    start, end = record.start, record.end
    if end and record.exit_code is None and record.status == "killed":
        end = max([end, *(outline.last_time for outline in outlines.values())])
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
