"""Copying runs out of a store, or into another."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tfruns_py.common import (
    ARCHIVE,
    EVENTS,
    META,
    Privacy,
    RunPaths,
    StrPath,
    is_the_users,
    learn_environment,
)
from tfruns_py.display import notice
from tfruns_py.errors import StoreError, TfrunsError, listed
from tfruns_py.manage.archive import without_live
from tfruns_py.query import Runs, select
from tfruns_py.rundir import (
    encode_record,
    load_record,
    local_files,
    mask_file,
    protect_run,
    read_journal,
    without_secret_argument,
)
from tfruns_py.store import fetch, find_store, is_url, store_of

Rename = str | Iterable[str] | None


def copy_run(
    runs: Runs, to: StrPath, *, rename: Rename = None, runs_dir: StrPath | None = None
) -> list[Path]:
    """Copy whole runs into the folder or store `to`, and return the copies' directories.

    Each is named by its id, or by `rename`. Nothing is overwritten, and live runs are left.
    Secrets are masked in the copies.

    Example:
        copy_run(ls_runs(order=eval_acc, limit=1), "kept", rename="best")
    """
    targets = _targets(select(runs, runs_dir=runs_dir).run_dirs(), to, rename)
    copies = []
    for run_dir in without_live(targets, takes_unknown=True):
        copies.append(_copy(run_dir, targets[run_dir], store_of(run_dir).bookkeeping(run_dir)))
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
    return [_copy(run_dir, target, [RunPaths(run_dir).meta]) for run_dir, target in targets.items()]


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
        if store.is_taken(name):
            raise StoreError(
                f"{name} is there already, in {store.name()}. Remove it, or rename the copy."
            )
        if folder.is_relative_to(run_dir.resolve()):
            raise StoreError(f"Cannot copy run {run_dir.name} into itself.")
    return {run_dir: folder / name for run_dir, name in zip(run_dirs, names, strict=True)}


def _copy(run_dir: Path, target: Path, leave_out: list[Path]) -> Path:
    """Copy a run out of sight, until it is whole and masked. A link is copied as a link."""

    def ignored(folder: str, names: list[str]) -> list[str]:
        return [n for n in names if Path(folder, n) in left_out or _is_temporary(Path(folder, n))]

    fetch([run_dir], lambda _: True)
    learn_environment()
    privacy = Privacy(paths := RunPaths(run_dir))
    names = [name for name in local_files(run_dir) if not _is_temporary(Path(name))]
    closed = [name for name in names if not os.access(run_dir / name, os.R_OK)]
    keys = [name for name in names if f"{META}/source/" in name and not privacy.may_leave(name)]
    left_out = {*leave_out, *(run_dir / name for name in (*closed, *keys))}
    if closed:
        notice(f"The copy lacks {listed(closed, 3)}, which only the owner of {paths.id} can read.")
    private = [name.rpartition("/source/")[2] for name in keys if name not in closed]
    if private and paths.meta not in leave_out:
        notice(f"The copy of {paths.id} lacks its private source: {listed(private, 3)}.")
    draft = target.with_name(f".{os.urandom(4).hex()}.{target.name}")
    try:
        draft.mkdir(0o700, parents=True)
        copy = shutil.copytree(run_dir, draft / target.name, symlinks=True, ignore=ignored)
        for path in filter(Path.exists, (copy, RunPaths(copy).meta, RunPaths(copy).privacy)):
            path.chmod(path.stat().st_mode | 0o200)  # the store may be read-only
        if RunPaths(copy).meta.exists():  # an earlier release may have left secrets in the open
            _mask_command(RunPaths(copy))
            privacy = protect_run(RunPaths(copy))
        for name in local_files(copy):
            if is_the_users(name) or EVENTS in name:
                mask_file(copy / name, privacy.secrets_of(name, copy / name))
        copy.rename(target)
    except OSError as error:
        raise StoreError(f"Cannot copy run {run_dir.name} to {target}: {error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target


def _is_temporary(file: Path) -> bool:
    """A hidden file in `tfruns.d` serves a run that is under way, and may hold its secrets."""
    return file.parent.name == META and file.name.startswith(".")


def _mask_command(paths: RunPaths) -> None:
    with contextlib.suppress(OSError, ValueError):  # it is R's, or damaged
        record = load_record(paths)
        command = without_secret_argument(paths, record.command, read_journal(paths).flags)
        if command != record.command:
            paths.record.write_bytes(encode_record(replace(record, command=command)))
