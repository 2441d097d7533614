"""Copying runs out of a store, or into another."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.layout import ARCHIVE, RunPaths, StrPath
from tfruns_py.manage.archive import without_live
from tfruns_py.query import Runs, select
from tfruns_py.store import fetch, find_store, is_url, store_of

Rename = str | Iterable[str] | None


def copy_run(
    runs: Runs, to: StrPath, *, rename: Rename = None, runs_dir: StrPath | None = None
) -> list[Path]:
    """Copy whole runs into the folder or store `to`, and return the copies' directories.

    Each is named by its id, or by `rename`. Nothing is overwritten, and live runs are left.

    Example:
        copy_run(ls_runs(order=eval_acc, limit=1), "kept", rename="best")
    """
    targets = _targets(select(runs, runs_dir=runs_dir).run_dirs(), to, rename)
    copies = []
    for run_dir in without_live(targets, takes_unknown=True):
        copies.append(_copy(run_dir, targets[run_dir], RunPaths(run_dir).store_note))
        store_of(copies[-1]).publish(copies[-1])
    return copies


def copy_run_files(
    runs: Runs, to: StrPath, *, rename: Rename = None, runs_dir: StrPath | None = None
) -> list[Path]:
    """As `copy_run`, with just the files that the scripts wrote, and for live runs too.

    Example:
        copy_run_files(latest_run(), "models", rename="v2")
    """
    if is_url(to):
        raise StoreError(f"{to} is a URL. Only whole runs can go there: use copy_run.")
    targets = _targets(select(runs, runs_dir=runs_dir).run_dirs(), to, rename)
    return [_copy(run_dir, target, RunPaths(run_dir).meta) for run_dir, target in targets.items()]


def _targets(run_dirs: Sequence[Path], to: StrPath, rename: Rename) -> dict[Path, Path]:
    """Where each copy is to go. All are checked before anything is copied."""
    given = [rename] if isinstance(rename, str) else rename
    names = [run_dir.name for run_dir in run_dirs] if given is None else list(map(str, given))
    if len(set(names)) != len(run_dirs) or len(names) != len(run_dirs):
        raise TfrunsError(f"Give {len(run_dirs)} different names to rename to, one for each run.")
    store = find_store(to)
    folder = store.root
    store.fetch_names()
    for name, run_dir in zip(names, run_dirs, strict=True):
        if name != os.path.basename(name) or name[:1] in ("", ".") or name == ARCHIVE:
            raise TfrunsError(f"A run cannot be named {name!r}. Give a plain name for a folder.")
        if os.path.lexists(folder / name) or (
            store.is_remote and (folder / ARCHIVE / name).exists()
        ):
            raise StoreError(
                f"{name} is there already, in {store.name()}. Remove it, or rename the copy."
            )
        if folder.is_relative_to(run_dir.resolve()):
            raise StoreError(f"Cannot copy run {run_dir.name} into itself.")
    return {run_dir: folder / name for run_dir, name in zip(run_dirs, names, strict=True)}


def _copy(run_dir: Path, target: Path, leave_out: Path) -> Path:
    """Copy a run under a hidden name, until it is whole. A link is copied as a link."""

    def ignored(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(folder, name) == leave_out]

    fetch([run_dir], lambda _: True)
    draft = target.with_name(f".{os.urandom(4).hex()}.{target.name}")
    try:
        shutil.copytree(run_dir, draft, symlinks=True, ignore=ignored)
        draft.rename(target)
    except OSError as error:
        raise StoreError(f"Cannot copy run {run_dir.name} to {target}: {error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target
