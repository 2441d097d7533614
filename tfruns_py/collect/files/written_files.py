"""Copies the files that a run wrote in its project into its directory, when it ends."""

import contextlib
import filecmp
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfruns_py.common import (
    MOST_FILES_IN_A_FOLDER,
    Request,
    RunPaths,
    belongs_to_store,
    copy_into_run,
    listen,
    stop_listening,
)
from tfruns_py.lineage import CLOCK_SLACK_SECONDS, began_at, bytes_allowed, looks_like_a_log
from tfruns_py.rundir import LIVE, look_at, protect_run, read_journal
from tfruns_py.workspace import close_workspace, was_isolated, workspace_of

LIMIT_VARIABLE = "TFRUNS_KEEP_MB"
_DEFAULT_MEGABYTES = 1000
_UNCERTAIN_SECONDS = 2
_SLOWEST_BYTES_PER_SECOND = 10**7


def size_limit() -> int:
    return bytes_allowed(LIMIT_VARIABLE, _DEFAULT_MEGABYTES)


def gather_files(
    paths: RunPaths, request: Request, limit: int, alive_until: float
) -> dict[str, str]:
    """Keep the files that the script wrote. Returns those that were left out, with reasons.

    `alive_until` is the last sign of life of a run that was killed with its launcher.
    """
    listen(paths)  # if the launcher has died, its secrets are still there
    try:
        left_out = {}
        if not was_isolated(request):
            left_out = _copy_newest(paths, Path(request.project), limit, alive_until)
        if space := workspace_of(request):
            left_out |= close_workspace(space, paths, limit)
        return left_out
    finally:
        stop_listening(paths)
        protect_run(paths)


def _copy_newest(paths: RunPaths, project: Path, limit: int, alive_until: float) -> dict[str, str]:
    """Copy the written files into the run, newest first, up to a total of `limit` bytes."""
    written = [project / name for name in read_journal(paths).written]
    counts = Counter(path.parent for path in written)
    crowded = [folder for folder, count in counts.items() if count > MOST_FILES_IN_A_FOLDER]
    too_many = f"it got more than {MOST_FILES_IN_A_FOLDER:,} files"
    left_out = {f"{folder.relative_to(project).as_posix()}/": too_many for folder in crowded}
    found = {
        file: (stat, path)
        for path in written
        if path.parent not in crowded
        for file, stat in _changed_files(paths, path)
    }
    room = limit
    for file, (stat, path) in sorted(found.items(), key=lambda item: -item[1][0].st_mtime):
        name = file.relative_to(project).as_posix()
        if _is_too_late(paths, path, stat, alive_until):
            if not (paths.root / name).exists():
                left_out[name] = "it was changed after the run was killed"
        elif stat.st_size > room:
            size, most = f"{stat.st_size / 1e6:,.1f} MB", f"{limit // 10**6:,} MB"
            left_out[name] = f"its {size} would pass the limit of {most} ({LIMIT_VARIABLE})"
        elif reason := _copy(paths, project, file, claimed_as=path):
            left_out[name] = reason
        else:
            room -= stat.st_size
    release_claims(paths, written)
    return left_out


def _changed_files(paths: RunPaths, path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """The files at or below `path` that are still there, and that changed during the run."""
    began = _began(paths)
    inside = itertools.islice(path.rglob("*"), MOST_FILES_IN_A_FOLDER) if path.is_dir() else [path]
    for file in inside:
        with contextlib.suppress(OSError):
            stat = file.stat()
            is_ours = belongs_to_store(str(file), paths.store_root)
            if file.is_file() and stat.st_mtime >= began and not is_ours:
                yield file, stat


def _is_too_late(paths: RunPaths, path: Path, stat: os.stat_result, alive_until: float) -> bool:
    """Whether a file changed too late for a killed run's script to have written it."""
    if stat.st_mtime <= alive_until:
        return False
    claims = paths.claimants(path)
    opened = claims.pop(paths.id, 0)
    finished = opened + CLOCK_SLACK_SECONDS + stat.st_size / _SLOWEST_BYTES_PER_SECOND
    # A log is written long after it is opened. Another disk may have another clock.
    is_uncertain = looks_like_a_log(path.name) or stat.st_dev != paths.meta.stat().st_dev
    latest = max(finished, alive_until + _UNCERTAIN_SECONDS * is_uncertain)
    return stat.st_mtime > latest or any(time > opened for time in claims.values())


def _began(paths: RunPaths) -> float:
    return began_at(paths) - CLOCK_SLACK_SECONDS


def _copy(paths: RunPaths, project: Path, file: Path, claimed_as: Path) -> str | None:
    """Copy a file into the run. Returns the reason if it was not copied."""
    copy = paths.root / file.relative_to(project)
    try:
        # An older copy is from an earlier attempt, and is replaced.
        if copy.exists() and copy.stat().st_mtime >= _began(paths):
            is_same = filecmp.cmp(file, copy, shallow=False)
            return None if is_same else "the run directory has another file of that name"
        copy_into_run(paths, file, copy, project, project)
        if rival := _rival(paths, claimed_as, file.stat().st_mtime):  # checked after the copy
            copy.unlink()
            return f"run {rival} wrote it too"
    except OSError as error:
        return f"it could not be copied: {error.strerror}"
    return None


def _rival(paths: RunPaths, path: Path, finished: float) -> str | None:
    """Another run that opened the file to write after this run did, or shortly before."""
    claims = paths.claimants(path)
    started = began_at(paths)
    ours = claims.pop(paths.id, started)
    since = max(started, ours - max(0, finished - ours)) - CLOCK_SLACK_SECONDS
    return next((run_id for run_id, time in claims.items() if time >= since), None)


def is_own_version(paths: RunPaths, claimed: Path, file: Path, alive_until: float) -> bool:
    """Whether no other run has written `file` since this run. `claimed` is it, or its folder."""
    stat = file.stat()
    is_late = _is_too_late(paths, claimed, stat, alive_until)
    return not (is_late or _rival(paths, claimed, stat.st_mtime))


def release_claims(paths: RunPaths, files: Iterable[Path]) -> None:
    """Remove all runs' claims on each file, unless another of those runs is still running."""
    for path in files:
        claims = paths.claimants(path)
        others = (look_at(paths.root.with_name(run_id)) for run_id in claims.keys() - {paths.id})
        if not any(state and state.record.status in LIVE for state in others):
            with contextlib.suppress(OSError):
                for run_id in claims:
                    (paths.claims(path) / run_id).unlink()
                paths.claims(path).rmdir()
