"""A quick look at a run: its true status, and whether anything in it has changed."""

import contextlib
import hashlib
import os
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from tfruns_py.record.paths import EVENTS, JOURNAL, LABELS, RunPaths
from tfruns_py.rundir.curves import event_files
from tfruns_py.rundir.files import load_manifest
from tfruns_py.rundir.liveness import last_heard, status_now
from tfruns_py.rundir.r_format import is_r_run, read_r_record
from tfruns_py.rundir.record import LIVE, Record, load_record
from tfruns_py.rundir.store import folder_version, is_run

# A run that left no list of its files (a killed one, or R's) may be a copy in the making.
QUIET_SECONDS = 600


@dataclass(frozen=True)
class State:
    paths: RunPaths
    record: Record
    event_files: list[Path]
    problems: list[str]
    #: Whether the run is over and whole, so that nobody need look again.
    is_settled: bool
    #: The version of its folder, here or in S3, and then a digest of what is in it.
    fingerprint: str
    #: Whether it is a mirror, with its curves' results in place of its event files.
    has_results: bool = False


def look_at(run_dir: Path) -> State | None:
    """None if the folder is not a run, or not yet. Reads the record, and no other content."""
    paths = RunPaths(run_dir)
    if not is_run(run_dir) and _time_in(paths.id) is None:  # or it may be one that we may not read
        return None
    version, from_r, problems = folder_version(run_dir), is_r_run(paths), []
    try:
        record = read_r_record(paths) if from_r else _true_record(paths)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError) as error:
        problems.append(f"Its record, {paths.record.name}, cannot be read: {error}.")
        record = Record("unknown", error_message=problems[0])
    if record.start is None:
        record = replace(record, start=_time_in(paths.id))

    if os.path.exists(paths.write_failed):
        problems.append("A write failed, as on a full disk, so some of it may be missing.")

    manifest = load_manifest(paths)
    has_results = bool(manifest) and paths.results.exists()
    events = event_files(run_dir)
    others = [*paths.meta.glob("*.json"), *paths.r_properties.glob("*")] if from_r else []
    stats = _stats(
        paths,
        [
            *([paths.results] if has_results else events),
            *paths.in_meta(JOURNAL),
            *paths.in_meta(LABELS),
            *others,
        ],
    )
    if record.sizes is None:
        changed = max((stat.st_ctime for stat in stats.values()), default=record.end or 0)
        is_whole = time.time() - changed > QUIET_SECONDS
    else:
        sizes = {n: s for n, s in record.sizes.items() if not (has_results and EVENTS in n)}
        short = [n for n, size in sizes.items() if n not in stats or stats[n].st_size < size]
        problems += [f"{name} is missing, or shorter than the run left it." for name in short]
        is_whole = not short
    is_settled = is_whole and record.status not in LIVE
    seen = record, is_settled, [(name, s.st_size, s.st_mtime_ns) for name, s in stats.items()]
    fingerprint = hashlib.blake2b(ascii(seen).encode(), digest_size=12).hexdigest()
    return State(
        paths,
        record,
        events,
        problems,
        is_settled,
        f"{manifest.version if manifest else version} {fingerprint}",
        has_results,
    )


def file_sizes(paths: RunPaths) -> dict[str, int]:
    """For `Record.sizes`."""
    stats = _stats(paths, [*event_files(paths.root), *paths.in_meta(JOURNAL)])
    return {name: stat.st_size for name, stat in stats.items()}


def _true_record(paths: RunPaths) -> Record:
    record = load_record(paths)
    if record.status not in ("queued", "running"):
        return record
    status, message = status_now(paths, record)
    if status != "killed":
        return replace(record, status=status)
    if load_record(paths) != record:  # it ended properly while we looked
        return _true_record(paths)
    return replace(record, status=status, end=last_heard(paths, record), error_message=message)


def _stats(paths: RunPaths, files: list[Path]) -> dict[str, os.stat_result]:
    stats, start = {}, len(paths.root.as_posix()) + 1
    for file in files:
        with contextlib.suppress(OSError):
            stats[file.as_posix()[start:]] = file.stat()
    return stats


def _time_in(run_id: str) -> float | None:
    try:
        return datetime.strptime(run_id[:20], "%Y-%m-%dT%H-%M-%SZ").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
