"""Frees disk space by deleting some of the files that runs have kept, such as checkpoints."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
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
    as_tags,
    entries_of,
    is_output,
    look_at,
    save_labels,
)
from tfruns_py.store import bytes_freed, fetch, store_of
from tfruns_py.text import brief, size

#: For each run directory, the size of each chosen file by its path in the run.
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
    """Delete files of `runs`, and return their paths. Rows, curves and source always stay.

    Args:
        pattern: One pattern or several, written as in `.gitignore`.
        confirm: `True` deletes without asking, and `False` answers no.
        dry_run: Only return the paths.
        force: Also delete files that other runs need.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        delete_run_files(eval_acc < 0.9, ["*.pt", "!best.pt"], confirm=True)
    """
    deletion = plan_deletion(select_to_change(runs, runs_dir=runs_dir).run_dirs(), pattern, force)
    deletion.announce()
    if (chosen := deletion.files) and not dry_run:
        chosen = deletion.carry_out() if is_confirmed(confirm) else {}
    return [run_dir / name for run_dir, files in chosen.items() for name in files]


@dataclass(frozen=True)
class Deletion:
    files: Chosen
    #: The ids of all the selected runs, including those with no matching file.
    selected: Collection[str]
    force: bool

    def announce(self, lists_them: bool = True) -> None:
        files = [(run_dir, *file) for run_dir, own in self.files.items() for file in own.items()]
        largest = sorted(files, key=lambda file: -file[2])[:_MOST_LISTED]
        lines = [f"\n{size(count):>9}  {brief(f'{d.name}/{name}')}" for d, name, count in largest]
        lines += [f"\n{'':>9}  and {len(files) - len(lines):,} more"] * (len(files) > len(lines))
        if files:
            notice(
                f"Deleting {counted(len(files), 'file')} of {counted(len(self.files), 'run')} would"
                f" free {size(bytes_freed(self.files))}.{''.join(lines) * lists_them}"
            )

    def carry_out(self) -> Chosen:
        """Delete the files and return them. It checks again, since the prompt may take a while."""
        return {d: files for d, files in self.without_needed().files.items() if _delete(d, files)}

    def without_needed(self) -> "Deletion":
        if self.force:
            return self
        free: dict[Path, dict[str, int]] = defaultdict(dict)
        left = []
        for store in set(map(store_of, self.files)):
            whole, read = needed_runs(store, self.selected, True), files_read(store)
            for run_dir in (run_dir for run_dir in self.files if store_of(run_dir) == store):
                used, ends = read[run_dir.name], _symlink_targets(run_dir)
                used |= {_resolved(run_dir, name): user for name, user in used.items()}
                used |= {end: used[at] for link, end in ends.items() for at in _within(link, used)}
                for name, count in self.files[run_dir].items():
                    readers = map(used.get, _within(name, used))
                    if user := whole.get(run_dir.name) or next(readers, None):
                        left.append(f"{run_dir.name}/{name} (for {user})")
                    else:
                        free[run_dir][name] = count
        if left:
            warn(
                f"Left {counted(len(left), 'file')} that other runs use or build on:"
                f" {listed(left, 3)}. To delete those too, pass force=True or --force."
            )
        return replace(self, files=dict(free))


def plan_deletion(run_dirs: Sequence[Path], pattern: str | Iterable[str], force: bool) -> Deletion:
    """Find the matching files that may be deleted, and warn of those that must stay."""
    given = str(pattern) if isinstance(pattern, Path) else pattern
    lines = [line.strip() for line in as_tags(given)]
    wanted = _spec(line for line in lines if line[:1] not in ("", "!"))
    sparing = {line: _spec([line[1:]]) for line in lines if line[:1] == "!"}
    if not wanted:
        raise TfrunsError("Give a pattern for the files to delete, such as '*.pt'.")
    fitting, outside, unused = {}, [], set(sparing)
    for run_dir in without_live(run_dirs, force):
        ends = _symlink_targets(run_dir)
        every = all_files(run_dir) | dict.fromkeys(ends, 0)
        sizes = {name: count for name, count in every.items() if is_output(name)}
        spared = {line: set(filter(spec.match_file, sizes)) for line, spec in sparing.items()}
        unused -= {line for line, names in spared.items() if names}
        kept = set[str]().union(*spared.values())
        kept |= {ends[link] for link in kept & ends.keys()}
        names = [name for name in filter(wanted.match_file, sizes) if not _within(name, kept)]
        far = {name for name in names if ends.get(name, "").split("/")[0] == ".."}
        outside += [os.path.realpath(run_dir / name) for name in sorted(far)]
        fitting[run_dir] = {name: sizes[name] for name in names if name not in far}
    if unused and any(fitting.values()):  # a typo in a `!` pattern would delete the file to keep
        raise TfrunsError(f"No file fits {listed(sorted(unused))}, so it would spare nothing.")
    if outside:
        count = counted(len(outside), "file")
        warn(f"Left {count} outside the runs, to which they have symlinks: {listed(outside, 3)}.")
    if not (outside or any(fitting.values())):
        notice(f"No file of {counted(len(fitting), 'run')} fits {listed(lines)}.")
    files = {run_dir: own for run_dir, own in fitting.items() if own}
    return Deletion(files, {run_dir.name for run_dir in fitting}, force).without_needed()


def _delete(run_dir: Path, files: Mapping[str, int]) -> bool:
    """Record the files as deleted and then delete them, so that none vanishes without a trace."""
    paths, store = RunPaths(run_dir), store_of(run_dir)
    try:
        with run_lock(paths):
            fetch([run_dir])
            if not (state := look_at(run_dir)) or state.record.status in UNDER_WAY:
                warn(f"Left run {paths.id} alone, since it has just been resumed or moved.")
                return False
            store.publish_file(run_dir, save_labels(paths, Labels(deleted=files)))
            store.delete_files(run_dir, list(files))
    except OSError as error:
        raise StoreError(f"Cannot delete the files of run {paths.id}: {error}") from None
    return True


def _symlink_targets(run_dir: Path) -> dict[str, str]:
    return {
        name: _resolved(run_dir, name) for name, each in entries_of(run_dir) if each.is_symlink()
    }


def _resolved(run_dir: Path, name: str) -> str:
    """A path in a run with its symlinks followed, relative to the run's directory."""
    return Path(os.path.relpath(os.path.realpath(run_dir / name), run_dir.resolve())).as_posix()


def _within(name: str, paths: Collection[str]) -> list[str]:
    """The items of `paths` that are the file `name` or a folder above it."""
    own = PurePosixPath(name)
    return [str(path) for path in (own, *own.parents) if str(path) in paths]


def _spec(lines: Iterable[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(
            "\\" * line.startswith("#") + line.removeprefix("." * line.startswith("./"))
            for line in lines
        )
    except ValueError as error:
        raise TfrunsError(f"That is not a valid file pattern. {error}") from None
