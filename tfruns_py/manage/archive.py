"""Moving runs to the archive and back, and deleting it. Each move is one rename."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from tfruns_py.display import in_notebook
from tfruns_py.errors import StoreError, TfrunsError, listed
from tfruns_py.layout.paths import RunPaths
from tfruns_py.notices import counted, notice, warn
from tfruns_py.query.resolver import Runs, resolve
from tfruns_py.rundir.files import all_files
from tfruns_py.rundir.record import LIVE
from tfruns_py.rundir.summary import look_at
from tfruns_py.store.folder import (
    Store,
    StrPath,
    announce_change,
    find_store,
    is_run,
    store_of,
    subfolders,
)
from tfruns_py.store.s3 import catalog
from tfruns_py.store.s3.bucket import Bucket
from tfruns_py.store.s3.download import fetch_all
from tfruns_py.tables.text import size


def clean_runs(runs: Runs, *, force: bool = False, runs_dir: StrPath | None = None) -> list[str]:
    """Move runs to the store's archive, and return their ids. Live runs are left, and named.

    `force` also takes those whose status is `unknown`.

    Example:
        clean_runs("status == 'failed'")
    """
    return _move(without_live(resolve(runs, runs_dir), force), to_archive=True)


def restore_runs(runs: Runs, *, runs_dir: StrPath | None = None) -> list[str]:
    """Move runs back from the archive, and return their ids.

    Example:
        restore_runs(ls_runs(archived=True, latest_n=1))
    """
    return _move(resolve(runs, runs_dir, archived=True), to_archive=False)


def purge_runs(*, confirm: bool | None = None, runs_dir: StrPath | None = None) -> list[str]:
    """Delete the archived runs for good, and return their ids.

    It says how many and how large they are, and asks. `confirm=True` says yes, and `False` no.

    Example:
        purge_runs(confirm=True)
    """
    store = find_store(runs_dir)
    archive = _archive_of(store)
    if store.url:
        catalog.list_runs(store, archived=True)
    doomed = without_live(filter(is_run, map(archive.joinpath, sorted(subfolders(archive)))), True)
    total = sum(sum(all_files(run_dir).values()) for run_dir in doomed if not run_dir.is_symlink())
    notice(f"The archive has {counted(len(doomed), 'run')}, of {size(total)}.")
    if doomed and not (_ask() if confirm is None else confirm is True):
        return []
    if store.url:
        catalog.purge(Bucket(store.url), [run_dir.name for run_dir in doomed])
    bin_ = store.work / "purged"  # out of sight first, so that no run is ever seen half deleted
    try:
        for run_dir in doomed:
            bin_.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                run_dir.rename(bin_ / f"{run_dir.name}.{os.urandom(4).hex()}")
    except OSError as error:
        raise StoreError(f"Cannot delete the runs in {archive}: {error.strerror}.") from None
    shutil.rmtree(bin_, ignore_errors=True)
    return [run_dir.name for run_dir in doomed]


def without_live(run_dirs: Iterable[Path], takes_unknown: bool = False) -> list[Path]:
    fetch_all(run_dirs := list(run_dirs))
    live = [status for status in LIVE if not (takes_unknown and status == "unknown")]
    states = {run_dir: state.record.status for run_dir in run_dirs if (state := look_at(run_dir))}
    if left := [f"{run_dir.name} ({s})" for run_dir, s in states.items() if s in live]:
        warn(f"Left {counted(len(left), 'live run')} alone: {listed(left)}.")
    return [run_dir for run_dir, status in states.items() if status not in live]


def _move(run_dirs: Iterable[Path], to_archive: bool) -> list[str]:
    moved = []
    for run_dir in run_dirs:
        store, is_archived = store_of(run_dir)
        target = (_archive_of(store) if to_archive else store.root) / run_dir.name
        if is_archived == to_archive:
            continue
        if os.path.lexists(target) and os.path.lexists(run_dir):
            warn(f"Left run {run_dir.name} alone, since {target} is there already.")
            continue
        if store.url:
            catalog.set_archived(Bucket(store.url), run_dir.name, to_archive)
        try:
            target.parent.mkdir(exist_ok=True)
            if run_dir.is_symlink():  # which may be relative
                target.symlink_to(run_dir.resolve())
                run_dir.unlink()
            else:
                run_dir.rename(target)
            announce_change(RunPaths(target))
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


def _ask() -> bool:
    if not (in_notebook() or (sys.stdin and sys.stdin.isatty())):
        raise TfrunsError("There is no terminal to ask at. Pass confirm=True, or --yes.")
    with contextlib.suppress(EOFError):
        return input("Delete them for good? [y/N] ").strip().lower() in ("y", "yes")
    return False
