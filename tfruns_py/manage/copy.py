"""Copies runs out of a store: into a folder, another store or a zip."""

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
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
    replacing,
)
from tfruns_py.display import notice
from tfruns_py.errors import StoreError, TfrunsError, listed
from tfruns_py.lineage import record_of
from tfruns_py.manage.archive import without_live
from tfruns_py.manage.zips import add_to_zip, is_zip
from tfruns_py.query import Runs, select
from tfruns_py.rundir import (
    Labels,
    encode_record,
    entries_of,
    is_output,
    load_record,
    local_files,
    mask_file,
    protect_run,
    read_journal,
    save_labels,
    without_secret_argument,
)
from tfruns_py.store import Store, fetch, find_store, is_url
from tfruns_py.workspace import SCRATCH

Rename = str | Iterable[str] | None


def copy_run(
    runs: Runs, to: StrPath, *, rename: Rename = None, runs_dir: StrPath | None = None
) -> list[Path]:
    """Copy whole `runs`, with their secrets masked, and return the paths of the copies.

    Nothing is overwritten, and running runs are left out.

    Args:
        to: A folder, a store, or a file that ends in `.zip`.
        rename: A folder name for each copy. The default is the run's id.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        copy_run(ls_runs(order=eval_acc, limit=5), "runs.zip")
    """
    return copy_selected(select(runs, runs_dir=runs_dir).run_dirs(), to, rename, is_whole=True)[0]


def copy_run_files(
    runs: Runs, to: StrPath, *, rename: Rename = None, runs_dir: StrPath | None = None
) -> list[Path]:
    """Copy only the files that the scripts of `runs` wrote, even if they are still running.

    Args:
        to, rename, runs_dir: As in `copy_run`.

    Example:
        copy_run_files(latest_run(), "models", rename="v2")
    """
    return copy_selected(select(runs, runs_dir=runs_dir).run_dirs(), to, rename, is_whole=False)[0]


def copy_selected(
    run_dirs: Sequence[Path], to: StrPath, rename: Rename, is_whole: bool
) -> tuple[list[Path], int]:
    """Copy whole runs, or just their files. Returns the new paths and the number of runs."""
    if is_url(to) and (is_zip(to) or not is_whole):
        raise StoreError(f"{to} is a URL. Only whole runs can go there, and no zip.")
    names = _names(run_dirs, rename)
    if not is_zip(to):
        _check_targets(store := find_store(to), names)
    if is_whole:
        names = {run_dir: names[run_dir] for run_dir in without_live(names, takes_unknown=True)}
    if is_zip(to):
        return [_zip(names, Path(to).expanduser(), is_whole)], len(names)
    copies = []
    for run_dir, name in names.items():
        copies.append(copy_one(run_dir, store.root / name, is_whole))
        if is_whole:
            store.publish(copies[-1])
    return copies, len(copies)


def _names(run_dirs: Sequence[Path], rename: Rename) -> dict[Path, str]:
    given = [rename] if isinstance(rename, str) else rename
    names = [run_dir.name for run_dir in run_dirs] if given is None else list(map(str, given))
    if len(set(names)) != len(run_dirs) or len(names) != len(run_dirs):
        raise TfrunsError(f"Give {len(run_dirs)} different names to rename to, one for each run.")
    for name in names:
        if name != os.path.basename(name) or name[:1] in ("", ".") or name == ARCHIVE:
            raise TfrunsError(f"A run cannot be named {name!r}. Give a plain name for a folder.")
    return dict(zip(run_dirs, names, strict=True))


def _check_targets(store: Store, names: Mapping[Path, str]) -> None:
    """Raise if a copy's name is taken or it would lie inside its run, before any copy is made."""
    store.fetch_names()
    for run_dir, name in names.items():
        if store.is_taken(name):
            raise StoreError(
                f"{name} is there already, in {store.name()}. Remove it, or rename the copy."
            )
        if store.root.is_relative_to(run_dir.resolve()):
            raise StoreError(f"Cannot copy run {run_dir.name} into itself.")


def _zip(names: Mapping[Path, str], file: Path, is_whole: bool) -> Path:
    """Write the zip. Each run is first copied to a temporary folder, to mask its secrets."""
    if os.path.lexists(file):
        raise StoreError(f"{file} is there already. Remove it, or choose another name.")
    if not names:
        raise StoreError(f"There is no run to put in {file}.")
    if any(file.resolve().is_relative_to(run_dir.resolve()) for run_dir in names):
        raise StoreError("Cannot copy a run into itself.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as draft, zipfile.ZipFile(draft, "w") as archive:
            for run_dir, name in names.items():
                with tempfile.TemporaryDirectory(prefix=".zip-", dir=file.parent) as folder:
                    add_to_zip(archive, copy_one(run_dir, Path(folder, name), is_whole, True))
    except (OSError, UnicodeError) as error:
        raise StoreError(f"Cannot write {file}: {error}") from None
    needed = {Path(name).name for run_dir in names for name in record_of(run_dir).needs}
    if is_whole and (missing := sorted(needed - {run_dir.name for run_dir in names})):
        notice(f"These runs build on {listed(missing, 3)}. Select those too, to send their files.")
    return file


def copy_one(run_dir: Path, target: Path, is_whole: bool = True, is_to_send: bool = False) -> Path:
    """Copy a run to a hidden folder, mask its secrets, and rename it. Symlinks stay symlinks.

    With `is_to_send`, private files are left out, and files on a scratch disk are copied in.
    """

    def ignored(folder: str, names: list[str]) -> list[str]:
        return [n for n in names if Path(folder, n) in left_out or is_temporary(Path(folder, n))]

    fetch([run_dir], lambda _: True)
    learn_environment()
    privacy = Privacy(paths := RunPaths(run_dir))
    on_scratch = [n for n, e in entries_of(run_dir) if is_to_send and _is_on_scratch(paths, e)]
    names = [name for name in (*local_files(run_dir), *on_scratch) if not is_temporary(Path(name))]
    unreadable = [name for name in names if not os.access(run_dir / name, os.R_OK)]
    guarded = (name for name in names if is_to_send or f"{META}/source/" in name)
    private = [name for name in guarded if name not in unreadable and not privacy.may_leave(name)]
    left_out = {run_dir / name for name in (*unreadable, *[META] * (not is_whole))}
    if unreadable:
        notice(
            f"The copy lacks {listed(unreadable, 3)}, which only the owner of {paths.id} can read."
        )
    if shown := [n.rpartition("/source/")[2] for n in private if is_whole or META not in n]:
        notice(f"The copy of {paths.id} lacks its private files: {listed(shown, 3)}.")
    draft = target.with_name(f".{os.urandom(4).hex()}.{target.name}")
    try:
        draft.mkdir(0o700, parents=True)
        copy = shutil.copytree(run_dir, draft / target.name, symlinks=True, ignore=ignored)
        for path in filter(Path.exists, (copy, RunPaths(copy).meta, RunPaths(copy).privacy)):
            path.chmod(path.stat().st_mode | 0o200)  # the store may be read-only
        for name in (name for name in on_scratch if run_dir / name not in left_out):
            (copy / name).unlink()
            shutil.copy2(run_dir / name, copy / name)
        if RunPaths(copy).meta.exists():  # an earlier release may have left secrets in the open
            _mask_command(RunPaths(copy))
            privacy = protect_run(RunPaths(copy))
        for name in local_files(copy):
            if is_the_users(name) or EVENTS in name:
                mask_file(copy / name, privacy.secrets_of(name, copy / name))
        missing = {name: (copy / name).stat().st_size for name in private if (copy / name).exists()}
        for name in missing:  # last, since privacy notes are matched to the files that exist
            (copy / name).unlink()
        if is_whole and (outputs := {n: size for n, size in missing.items() if is_output(n)}):
            save_labels(RunPaths(copy), Labels(deleted=outputs))
        copy.rename(target)
    except OSError as error:
        raise StoreError(f"Cannot copy run {run_dir.name} to {target}: {error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target


def _is_on_scratch(paths: RunPaths, entry: os.DirEntry[str]) -> bool:
    """Whether the entry is a symlink to a file in the run's own folder on a scratch disk."""
    return entry.is_symlink() and entry.is_file() and f"/{SCRATCH}/{paths.id}" in os.readlink(entry)


def is_temporary(file: Path) -> bool:
    """Whether a file in `tfruns.d` serves only its store or a live run. It may hold secrets."""
    is_manifest = file == RunPaths(file.parent.parent).manifest
    return file.parent.name == META and (file.name.startswith(".") or is_manifest)


def _mask_command(paths: RunPaths) -> None:
    with contextlib.suppress(OSError, ValueError):  # the record is R's, or is damaged
        record = load_record(paths)
        command = without_secret_argument(paths, record.command, read_journal(paths).flags)
        if command != record.command:
            paths.record.write_bytes(encode_record(replace(record, command=command)))
