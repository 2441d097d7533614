"""Moves runs to the archive and back, each with one rename, and deletes the archived runs."""

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from tfruns_py.common import StrPath
from tfruns_py.display import counted, in_notebook, notice, warn
from tfruns_py.errors import StoreError, TfrunsError, listed
from tfruns_py.manage.needs import needed_runs
from tfruns_py.query import Runs, select_to_change
from tfruns_py.rundir import LIVE, all_files, is_run, look_at
from tfruns_py.store import (
    Store,
    bytes_freed,
    fetch,
    find_store,
    is_archived,
    say_left_alone,
    store_of,
    subfolders,
)
from tfruns_py.text import size


def clean_runs(
    runs: Runs, *, force: bool = False, dry_run: bool = False, runs_dir: StrPath | None = None
) -> list[str]:
    """Move `runs` to the archive, and return their ids. Running runs are left alone.

    Args:
        force: Also move runs whose status is `unknown`.
        dry_run: Only return the ids, and print the runs' size.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        clean_runs("status == 'failed'")
    """
    found = without_live(select_to_change(runs, runs_dir=runs_dir).run_dirs(), force)
    if not dry_run:
        return _move(found, to_archive=True)
    found = [run_dir for run_dir in found if not is_archived(run_dir)]
    notice(f"Would move {counted(len(found), 'run')}, of {size(_bytes_in(found))}, to the archive.")
    return [run_dir.name for run_dir in found]


def restore_runs(runs: Runs, *, runs_dir: StrPath | None = None) -> list[str]:
    """Move `runs` back from the archive, and return their ids.

    Args:
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        restore_runs(ls_runs(archived=True, latest_n=1))
    """
    found = select_to_change(runs, runs_dir=runs_dir, archived=True).run_dirs()
    return _move(found, to_archive=False)


def purge_runs(
    *,
    confirm: bool | None = None,
    force: bool = False,
    dry_run: bool = False,
    runs_dir: StrPath | None = None,
) -> list[str]:
    """Delete the archived runs for good, and return their ids.

    Args:
        confirm: `True` deletes without asking, and `False` answers no.
        force: Also delete runs that other runs build on or are using.
        dry_run: Only return the ids, and print the runs' size.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        purge_runs(confirm=True)
    """
    chosen = choose_purged(force, runs_dir)
    if not dry_run:
        if chosen and not is_confirmed(confirm):
            return []
        purge_chosen(chosen, runs_dir)
    return [run_dir.name for run_dir in chosen]


def choose_purged(force: bool, runs_dir: StrPath | None) -> list[Path]:
    """The archived runs that may be deleted. Prints their count, and warns of those that stay."""
    say_left_alone(runs_dir)
    store = find_store(runs_dir)
    archive = _archive_of(store)
    store.fetch_names()
    chosen = without_live(filter(is_run, map(archive.joinpath, sorted(subfolders(archive)))), True)
    needed = {} if force or not chosen else needed_runs(store, {d.name for d in chosen})
    if left := [f"{d.name} (for {needed[d.name]})" for d in chosen if d.name in needed]:
        warn(
            f"Left {counted(len(left), 'run')} in the archive, which others build on:"
            f" {listed(left, 5)}. Clean those too, or pass force=True or --force."
        )
    chosen = [run_dir for run_dir in chosen if run_dir.name not in needed]
    count = counted(len(chosen), "other run" if left else "run")
    notice(f"The archive has {count}, of {size(_bytes_in(chosen))}.")
    return chosen


def purge_chosen(chosen: list[Path], runs_dir: StrPath | None) -> None:
    store = find_store(runs_dir)
    try:
        store.delete(chosen)
    except OSError as error:
        raise StoreError(
            f"Cannot delete the runs in {store.name(True)}: {error.strerror}."
        ) from None


def _bytes_in(run_dirs: list[Path]) -> int:
    """The disk space that deleting these runs would free."""
    return bytes_freed({d: all_files(d) for d in run_dirs if not d.is_symlink()})


def without_live(run_dirs: Iterable[Path], takes_unknown: bool = False) -> list[Path]:
    """Leave out live runs, with a warning. `takes_unknown` keeps runs of `unknown` status in."""
    fetch(run_dirs := list(run_dirs))
    live = [status for status in LIVE if not (takes_unknown and status == "unknown")]
    states = {run_dir: state.record.status for run_dir in run_dirs if (state := look_at(run_dir))}
    if left := [f"{run_dir.name} ({s})" for run_dir, s in states.items() if s in live]:
        warn(f"Left {counted(len(left), 'live run')} alone: {listed(left)}.")
    return [run_dir for run_dir, status in states.items() if status not in live]


def _move(run_dirs: Iterable[Path], to_archive: bool) -> list[str]:
    moved = []
    for run_dir in run_dirs:
        store = store_of(run_dir)
        target = (_archive_of(store) if to_archive else store.root) / run_dir.name
        if is_archived(run_dir) == to_archive:
            continue
        if os.path.lexists(target) and os.path.lexists(run_dir):
            warn(f"Left run {run_dir.name} alone, since {target} is there already.")
            continue
        try:
            store.move(run_dir, to_archive)
        except FileNotFoundError:
            continue  # another process has moved it
        except OSError as error:
            raise StoreError(f"Cannot move run {run_dir.name}: {error.strerror}.") from None
        moved.append(run_dir.name)
    return moved


def _archive_of(store: Store) -> Path:
    archive = store.folder(archived=True)
    if archive.is_symlink():
        raise StoreError(f"{archive} is a link out of the store. Make it a plain folder.")
    return archive


def is_confirmed(confirm: bool | None) -> bool:
    """Whether to delete. It asks the user if `confirm` is None."""
    if confirm is not None:
        return confirm is True
    if not (in_notebook() or (sys.stdin and sys.stdin.isatty())):
        raise TfrunsError("There is no terminal to ask at. Pass confirm=True, or --yes.")
    with contextlib.suppress(EOFError):
        return input("Delete them for good? [y/N] ").strip().lower() in ("y", "yes")
    return False
