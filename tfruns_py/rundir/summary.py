"""Reads a run: quickly with `look_at`, or in full as a row of the runs table with `summarize`."""

import contextlib
import hashlib
import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tfruns_py.common import (
    DRAFT,
    EVALUATION,
    EVENTS,
    JOURNAL,
    LABELS,
    LINEAGE,
    RunPaths,
    flatten,
    mask_command,
    mask_text,
    plain,
    replacing,
    saved_request,
)
from tfruns_py.rundir.curves.points import Outline, as_meant
from tfruns_py.rundir.curves.printed import events_in, printed_folder
from tfruns_py.rundir.curves.scans import Scans
from tfruns_py.rundir.files import disk_bytes, event_files, folder_version, is_run
from tfruns_py.rundir.labels import Labels, read_labels
from tfruns_py.rundir.lineage import load_lineage
from tfruns_py.rundir.liveness import current_record, meta_version, waiting_note
from tfruns_py.rundir.r_format import is_r_run, read_r_record
from tfruns_py.rundir.record import LIVE, UNDER_WAY, Record, as_tags, attempts_of
from tfruns_py.rundir.which_curves import curve_sources, run_outlines

# A run without `Record.sizes` (killed, or from R) may be an unfinished copy. It counts as complete
# once its files have not changed for this long.
QUIET_SECONDS = 600
#: The version of the rules that turn a run's files into its row. Raise it with any change that
#: gives an existing run other values. Rows and outlines of other versions are then rebuilt.
RULES = 4
_ROW_FILES = re.compile("|".join(each.pattern for each in (JOURNAL, LABELS, EVALUATION, LINEAGE)))
_SAVED_OUTLINE_FIELDS = ("least", "greatest", "last_time", "is_float32")

#: The columns of every row, besides its `eval_`, `metric_`, `flag_` and `prop_` columns.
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
    "disk_bytes",
    "run_dir",
)
TIME_COLUMNS = ("start", "end")
RESULT_PREFIXES = ("eval_", "metric_")


@dataclass(frozen=True)
class State:
    """The result of a quick look at a run. It is enough to tell whether the run has changed."""

    paths: RunPaths
    record: Record
    event_files: list[Path]
    problems: list[str]
    #: Whether the run has ended and its files are complete, so that it need not be checked again.
    is_settled: bool
    #: The run's version in its store, then a hash of its record and its files' sizes and times.
    fingerprint: str
    #: Whether to read its saved outlines instead of its event files, which may not be fetched.
    uses_outlines: bool = False
    #: None while the run is queued or running, since its files are still changing.
    disk_bytes: int | None = None
    #: For a queued run, its `waiting_note`.
    waiting: str | None = None


@dataclass(frozen=True)
class Summary:
    """One run, read in full."""

    #: Column names and values, without missing ones. Times are seconds since 1970. `run_dir` is
    #: left out, so that a summary stays true when the store is moved.
    row: dict[str, Any]
    #: The `min` and `max` of each result column.
    extremes: dict[str, dict[str, float]]
    command: list[str]
    exit_code: int | None
    traceback: str | None
    problems: list[str]
    #: For each column that has been corrected, the value that was recorded, if there was any.
    recorded: dict[str, list[Any]] = field(default_factory=dict)


def look_at(run_dir: Path, version: str | None = None) -> State | None:
    """Read a run's record and its files' sizes. Return None if the folder is not (yet) a run."""
    paths = RunPaths(run_dir)
    if not is_run(run_dir) and _time_in_id(paths.id) is None:  # an id may name an unreadable run
        return None
    version = folder_version(run_dir) if version is None else version
    version_of_meta = meta_version(run_dir)
    drafts = _stats(paths, paths.in_meta(DRAFT)).values()  # first, or a rename could be missed
    from_r, problems = is_r_run(paths), []
    try:
        record = read_r_record(paths) if from_r else current_record(paths)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError) as error:
        problems.append(f"Its record, {paths.record.name}, cannot be read: {error}.")
        record = Record("unknown", error_message=problems[0])
    if record.start is None:
        record = replace(record, start=_time_in_id(paths.id))

    if os.path.exists(paths.write_failed):
        problems.append("A write failed, as on a full disk, so some of it may be missing.")

    events, uses_outlines = event_files(run_dir), os.path.exists(paths.use_outlines)
    others = [*paths.meta.glob("*.json"), *paths.r_properties.glob("*")] if from_r else []
    others += paths.in_meta(_ROW_FILES)
    curves = [paths.outlines] if uses_outlines else [*events, *events_in(printed_folder(paths))]
    stats = _stats(paths, [*curves, *others])
    if record.sizes is None:
        changed = max((stat.st_ctime for stat in stats.values()), default=record.end or 0)
        is_whole = time.time() - changed > QUIET_SECONDS
    else:
        sizes = {n: s for n, s in record.sizes.items() if not (uses_outlines and EVENTS in n)}
        short = [n for n, size in sizes.items() if n not in stats or stats[n].st_size < size]
        problems += [f"{name} is missing, or shorter than the run left it." for name in short]
        is_whole = not short
    is_changing = any(time.time() - draft.st_ctime < QUIET_SECONDS for draft in drafts)
    is_settled = is_whole and not is_changing and record.status not in LIVE
    size = None if record.status in UNDER_WAY else disk_bytes(paths)
    waiting = None if is_changing else waiting_note(version_of_meta, record)
    files = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    seen = ascii((record, is_settled, size, waiting, files))
    fingerprint = f"{version} {hashlib.blake2b(seen.encode(), digest_size=12).hexdigest()}"
    return State(
        paths, record, events, problems, is_settled, fingerprint, uses_outlines, size, waiting
    )


def logged_sizes(paths: RunPaths) -> dict[str, int]:
    """The size of each journal, event file and lineage file, for `Record.sizes`."""
    events = [*event_files(paths.root), *events_in(printed_folder(paths))]
    stats = _stats(paths, [*events, *paths.in_meta(JOURNAL), *paths.in_meta(LINEAGE)])
    return {name: stat.st_size for name, stat in stats.items()}


def result_columns(curve_name: str) -> list[str]:
    """Return the columns that a curve fills: `metric_...`, and for some names `eval_...` too."""
    final = re.fullmatch(r"eval[/_](.+)", curve_name)
    return [f"metric_{curve_name}", *([f"eval_{final[1]}"] if final else [])]


def save_outlines(state: State, scans: Scans) -> None:
    """Save the curves' outlines, but only if they have changed, to spare an upload."""
    sources = curve_sources(state.paths, state.event_files, live=True)
    outlines = {
        name: {"tail": o.tail[-1:], **{part: getattr(o, part) for part in _SAVED_OUTLINE_FIELDS}}
        for name, o in run_outlines(sources, scans).in_files.items()
    }
    text = json.dumps({"rules": RULES, "is_printed": sources.is_printed, "outlines": outlines})
    if not (file := state.paths.outlines).exists() or file.read_text() != text:
        with replacing(file) as draft:
            draft.write_text(text)


def load_outlines(paths: RunPaths) -> dict[str, Outline] | None:
    """Return the saved outlines. None if they are missing, damaged or from other `RULES`."""
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
        if (saved := json.loads(paths.outlines.read_bytes()))["rules"] == RULES:
            return {name: Outline(**parts) for name, parts in saved["outlines"].items()}
    return None


def summarize(state: State, scans: Scans | None = None) -> Summary:
    """Read a run in full. Event files are read on from `scans`, which is updated."""
    record, scans = state.record, {} if scans is None else scans
    sources = curve_sources(state.paths, state.event_files, record.status in LIVE)
    saved, problems = None, list(state.problems)
    if state.uses_outlines:
        scans.clear()
        if (saved := load_outlines(state.paths)) is None:
            saved = {}
            problems.append(f"{state.paths.outlines.name} is damaged or out of date.")
    curves = run_outlines(sources, scans, saved)
    journal, _ = sources.notes
    problems += [*journal.problems, *curves.problems]

    results: dict[str, Sequence[float]] = {}
    for name, outline in curves.by_name.items():
        results |= dict.fromkeys(result_columns(name), outline.last_min_max())
    for name, value in journal.evaluation.items():
        results[f"eval_{name}"] = (as_meant(value),) * 3
    added = load_lineage(state.paths, problems).properties()
    for later in curves.evaluations:
        results |= {name: ends for name, ends in later.results.items() if name.startswith("eval_")}
        added |= later.properties

    start, end = record.start, record.end
    if end and record.exit_code is None and record.status == "killed":
        end = max(end, curves.last_time)
    flags = journal.flags or (_requested_flags(state.paths) if record.status == "queued" else {})
    given = as_tags([*record.tags, *journal.labels.get("tags", ())])
    labels = read_labels(state.paths, Labels(given, note=record.note))
    fixed = {
        "id": state.paths.id,
        "name": record.name or journal.labels.get("name"),
        "status": record.status,
        "completed": record.status == "completed",
        "start": start and round(start, 6),
        "end": end and round(end, 6),
        "duration": round(_duration(record, start, end), 6) if start and end else None,
        "script": record.script,
        "tags": labels.add,
        "note": labels.note or None,
        "error_message": record.error_message and mask_text(record.error_message),
        "host": record.host,
        "git_commit": record.git_commit,
        "sweep": record.sweep,
        "disk_bytes": state.disk_bytes,
        "prop_parent": record.parent,
        "prop_slurm_job": record.job,
    }
    row = {
        **{name: value for name, value in fixed.items() if value is not None},
        **{name: last for name, (last, _, _) in results.items()},
        **{f"flag_{name}": value for name, value in flags.items()},
        **{f"prop_{name}": value for name, value in (added | journal.properties).items()},
    }
    extremes = {name: {"min": low, "max": high} for name, (_, low, high) in results.items()}
    corrections = labels.corrections_of(row)
    recorded = {name: [row[name]] if name in row else [] for name in corrections}
    facts = mask_command(record.command), record.exit_code, record.traceback
    return Summary(row | corrections, extremes, *facts, problems, recorded)


def _duration(record: Record, start: float, end: float) -> float:
    if not record.earlier_attempts:
        return end - start
    return sum(max(0, (each.end or 0) - each.start) for each in attempts_of(record, end))


def _requested_flags(paths: RunPaths) -> dict[str, Any]:
    """Return the flags that were requested for a queued run, which has no journal yet."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return flatten(plain(saved_request(paths).flags))
    return {}


def _stats(paths: RunPaths, files: list[Path]) -> dict[str, os.stat_result]:
    stats, start = {}, len(paths.root.as_posix()) + 1
    for file in files:
        with contextlib.suppress(OSError):
            stats[file.as_posix()[start:]] = file.stat()
    return stats


def _time_in_id(run_id: str) -> float | None:
    try:
        return datetime.strptime(run_id[:20], "%Y-%m-%dT%H-%M-%SZ").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
