"""Freeing space: deleting some of the files that runs have kept, such as checkpoints."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from tfruns_py.collect import run_lock
from tfruns_py.common import RunPaths, StrPath
from tfruns_py.display import counted, notice, warn
from tfruns_py.errors import StoreError, TfrunsError, listed
from tfruns_py.manage.archive import is_confirmed, without_live
from tfruns_py.manage.needs import files_read, needed_runs
from tfruns_py.query import Runs, select_to_change
from tfruns_py.rundir import (
    UNDER_WAY,
    Labels,
    all_files,
    entries_of,
    is_output,
    look_at,
    save_labels,
)
from tfruns_py.store import bytes_freed, fetch, store_of
from tfruns_py.tables import brief, size

#: By run directory: the size of each of some files, by its path in the run.
Chosen = Mapping[Path, Mapping[str, int]]
_MOST_LISTED = 20


def delete_run_files(
    runs: Runs,
    pattern: str | Iterable[str],
    *,
    confirm: bool | None = None,
    dry_run: bool = False,
    force: bool = False,
    runs_dir: StrPath | None = None,
) -> list[Path]:
    """Delete the files of `runs` that fit a pattern, and return their paths.

    `pattern` is one or several, written as in `.gitignore`. Rows, curves and source always stay.
    It says what it would take and asks, unless `confirm` answers. With `dry_run` it deletes
    nothing. The files that another run builds on or is using are left, unless `force` is true.

    Example:
        delete_run_files(eval_acc < 0.9, ["*.pt", "!best.pt"], confirm=True)
    """
    chosen = choose_files(select_to_change(runs, runs_dir=runs_dir).run_dirs(), pattern, force)
    say_what_goes(chosen)
    if chosen and not dry_run:
        chosen = delete_chosen(chosen, force) if is_confirmed(confirm) else {}
    return [run_dir / name for run_dir, files in chosen.items() for name in files]


def choose_files(run_dirs: Sequence[Path], pattern: str | Iterable[str], force: bool) -> Chosen:
    """The files that fit and that may go. The user is told of those that may not."""
    patterns = [pattern] if isinstance(pattern, str | os.PathLike) else list(pattern)
    lines = [str(each).strip() for each in patterns]
    wanted = _spec(line for line in lines if line[:1] not in ("", "!"))
    spared = _spec(line[1:] for line in lines if line[:1] == "!")
    if not wanted:
        raise TfrunsError("Give a pattern for the files to delete, such as '*.pt'.")
    fitting, outside = {}, []
    for run_dir in without_live(run_dirs, force):
        links = {n: Path(entry) for n, entry in entries_of(run_dir) if entry.is_symlink()}
        sizes = all_files(run_dir) | dict.fromkeys(links, 0)
        names = [n for n in sizes if is_output(n) and wanted.match_file(n)]
        kept = {n for n in sizes if spared.match_file(n)}
        ends = {
            n: os.path.relpath(os.path.realpath(f), run_dir.resolve()) for n, f in links.items()
        }
        leading_out = {n for n, end in ends.items() if Path(end).parts[:1] == ("..",)}
        outside += [os.path.realpath(links[name]) for name in names if name in leading_out - kept]
        targets = {Path(ends[name]).as_posix() for name in kept & ends.keys()}
        fitting[run_dir] = {
            n: sizes[n] for n in names if n not in kept | leading_out and not _within(n, targets)
        }
    if outside:
        count = counted(len(outside), "file")
        warn(f"Left {count} outside the runs, to which they have symlinks: {listed(outside, 3)}.")
    if not (outside or any(fitting.values())):
        notice(f"No file of {counted(len(fitting), 'run')} fits {listed(lines)}.")
    return _free_to_go(fitting, force)


def say_what_goes(chosen: Chosen, lists_them: bool = True) -> None:
    files = [(run_dir, *file) for run_dir, own in chosen.items() for file in own.items()]
    largest = sorted(files, key=lambda file: -file[2])[:_MOST_LISTED]
    lines = [f"\n{size(count):>9}  {brief(f'{d.name}/{name}')}" for d, name, count in largest]
    lines += [f"\n{'':>9}  and {len(files) - len(lines):,} more"] * (len(files) > len(lines))
    if files:
        notice(
            f"Deleting {counted(len(files), 'file')} of {counted(len(chosen), 'run')} would free"
            f" {size(bytes_freed(chosen))}.{''.join(lines) * lists_them}"
        )


def delete_chosen(chosen: Chosen, force: bool) -> Chosen:
    """Returns those that went. A run may have come to need some while the user was asked."""
    deleted = {}
    for run_dir, files in _free_to_go(chosen, force).items():
        paths, store = RunPaths(run_dir), store_of(run_dir)
        try:
            with run_lock(paths):
                fetch([run_dir])
                if not (state := look_at(run_dir)) or state.record.status in UNDER_WAY:
                    warn(f"Left run {paths.id} alone, since it has just been resumed or moved.")
                    continue
                store.publish_file(run_dir, save_labels(paths, Labels(deleted=files)))
                store.delete_files(run_dir, list(files))
        except OSError as error:
            raise StoreError(f"Cannot delete the files of run {paths.id}: {error}") from None
        deleted[run_dir] = files
    return deleted


def _free_to_go(chosen: Chosen, force: bool) -> Chosen:
    chosen = {run_dir: files for run_dir, files in chosen.items() if files}
    if force:
        return chosen
    ids, read_in = {run_dir.name for run_dir in chosen}, cache(files_read)
    whole = {store: needed_runs(store, ids, True) for store in set(map(store_of, chosen))}
    free, left = dict[Path, dict[str, int]](), []
    for run_dir, files in chosen.items():
        store, own = store_of(run_dir), dict[str, int]()
        needer, read = whole[store].get(run_dir.name), read_in(store)[run_dir.name]
        for name, count in files.items():
            if user := needer or next((read[path] for path in _within(name, read)), None):
                left.append(f"{run_dir.name}/{name} (for {user})")
            else:
                own[name] = count
        free |= {run_dir: own} if own else {}
    if left:
        warn(
            f"Left {counted(len(left), 'file')} that other runs use or build on: {listed(left, 3)}."
            " To delete those too, pass force=True or --force."
        )
    return free


def _within(name: str, paths: Iterable[str]) -> list[str]:
    """Those of `paths` that are this file, or a folder that it is in."""
    own = PurePosixPath(name)
    return [str(path) for path in (own, *own.parents) if str(path) in paths]


def _spec(lines: Iterator[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(
            "\\" * line.startswith("#") + line.removeprefix("." * line.startswith("./"))
            for line in lines
        )
    except ValueError as error:
        raise TfrunsError(f"That is no pattern for files. {error}") from None
