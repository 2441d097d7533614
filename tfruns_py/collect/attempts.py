"""Later attempts of a run, and the rule that none of them destroys what it resumes.

Before a run is resumed, a backup of it is made in the store's work folder. When the attempt ends,
what it added is compared with that backup:

- If it went on from where the run was, it stays in the run, and the backup is dropped.
- If it ended before it trained, the run is put back as it was. The attempt is hidden for a day.
- If it began again, or went far back, the run is put back too, and the attempt becomes a new run.

A job that Slurm requeues is an attempt as well. Nobody asked for it, so it always stays in the run.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tfruns_py.collect.files.earlier_files import written_in_project
from tfruns_py.collect.files.result_files import note_file_results
from tfruns_py.common import (
    EVALUATION,
    EVENTS,
    JOURNAL,
    LABELS,
    META,
    RunPaths,
    is_binary,
    replacing,
)
from tfruns_py.display import notice
from tfruns_py.lineage import began_at, note_writer
from tfruns_py.rundir import (
    LIVE,
    Record,
    attempts_of,
    curve_sources,
    encode_record,
    event_files,
    files_under,
    load_lineage,
    load_record,
    logged_sizes,
    look_at,
    note_in_journals,
    read_curves,
    read_evaluations,
    read_journal,
    save_record,
)
from tfruns_py.store import Store, locked, new_id, store_of
from tfruns_py.workspace import copy_content

_FIELDS_OF_THE_RUN = ("name", "tags", "note", "sweep", "parent", "built_on")
_FIELDS_OF_FIRST_ATTEMPT = ("start", "git_commit", "git_dirty", "files_left_out")
_KEPT_SECONDS = 24 * 3600


def run_lock(paths: RunPaths) -> contextlib.AbstractContextManager[object]:
    """The lock for changing a run that has ended. It is released if its process dies."""
    return locked(store_of(paths.root).work / "locks" / f"{paths.id}.changing")


def continued(last: Record, new: Record) -> Record:
    """The `new` attempt's record, with the fields that it keeps from the `last` record."""
    if last.status == "queued":  # if it had started, Slurm has requeued it
        last = replace(last, status="interrupted")
    attempts = attempts_of(last, last.end)
    kept = (*_FIELDS_OF_THE_RUN, *(_FIELDS_OF_FIRST_ATTEMPT if attempts else ()))
    return replace(new, earlier_attempts=attempts, **{name: getattr(last, name) for name in kept})


def back_up(paths: RunPaths) -> None:
    """Keep a copy of a run that is about to be resumed. Hold `run_lock`."""
    backup, replaced = _backup_of(paths), set(written_in_project(paths).values())
    draft = RunPaths(backup.root.with_name(f"{backup.id}.draft"))
    for folder in (backup, draft):
        shutil.rmtree(folder.root, ignore_errors=True)
    draft.root.mkdir(0o700, parents=True)
    try:
        for name, file in _files(paths).items():
            # A hard link is enough for a file that is only ever replaced, never changed in place.
            is_ours = name.parts[0] == META and len(name.parts) > 2
            _duplicate(file, draft.root / name, is_ours or file in replaced or EVENTS in file.name)
        draft.last_attempt.write_text(new_id(time.time()))
    except BaseException:
        shutil.rmtree(draft.root, ignore_errors=True)
        raise
    paths.last_attempt.unlink(missing_ok=True)
    draft.root.rename(backup.root)


def has_backup(paths: RunPaths) -> bool:
    """Whether the run has been resumed, and that attempt has not been closed yet."""
    return _backup_of(paths).root.exists()


def end_attempt(paths: RunPaths, record: Record, inner_runs: Sequence[RunPaths] = ()) -> RunPaths:
    """Save an attempt's last record. Returns its directory: the run's, or a new one."""
    with run_lock(paths) if has_backup(paths) else contextlib.nullcontext():
        return save_end(paths, record, inner_runs)


def save_end(paths: RunPaths, record: Record, inner_runs: Sequence[RunPaths] = ()) -> RunPaths:
    """As `end_attempt`, for a caller who holds `run_lock`."""
    backup = _backup_of(paths)
    if record.status == "queued" or not backup.root.exists():
        save_record(paths, record)
        note_writer(store_of(paths.root), paths)
        return paths
    attempt = _moved_attempt(paths, backup) or _judge(paths, backup, record, bool(inner_runs))
    if attempt == paths:
        save_record(paths, record)
    else:
        for inner in inner_runs:
            store_of(inner.root).reopen(inner.root)
            save_record(inner, replace(load_record(inner), sweep=attempt.id, parent=attempt.id))
        restore_backup(paths)
    note_writer(store_of(paths.root), attempt)
    drop_backup(paths)
    return attempt


def restore_backup(paths: RunPaths) -> None:
    """Restore a run to how it was before the resume. Safe to repeat after a kill."""
    backup = _backup_of(paths)
    before, now = _files(backup), _files(paths)
    for name in now.keys() - before.keys():
        now[name].unlink()
        with contextlib.suppress(OSError):
            os.removedirs(now[name].parent)
    for name, file in before.items():
        if file != backup.record and not _is_unchanged(paths.root / name, file):
            (paths.root / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(paths.root / name) as draft:
                _duplicate(file, draft, may_link=True)
    shutil.copy(backup.last_attempt, paths.last_attempt)
    save_record(paths, load_record(backup))


def drop_backup(paths: RunPaths) -> None:
    with contextlib.suppress(FileNotFoundError):  # rename first, so no partial backup is left
        shutil.rmtree(_backup_of(paths).root.rename(f"{_backup_of(paths).root}.draft"))


def last_attempt(paths: RunPaths, forget: bool = False) -> RunPaths:
    """The directory of the run's last attempt. `forget` deletes the note that points there."""
    attempt = _moved_attempt(paths, paths) or paths
    with contextlib.suppress(OSError):
        if forget:
            paths.last_attempt.unlink()
    return attempt


def say_where(paths: RunPaths, attempt: RunPaths) -> None:
    """Tell the user if an attempt has been moved out of its run."""
    if attempt.is_hidden and attempt != paths:
        notice(f"Run {paths.id} is as it was, since this attempt ended before it trained.")
    elif attempt != paths:
        notice(
            f"This attempt did not continue from where run {paths.id} stopped, so it is the new run"
            f" {attempt.id}. Run {paths.id} is unchanged."
        )


def hidden_runs(store: Store) -> list[RunPaths]:
    """A store's evaluations and failed attempts, oldest first."""
    return list(map(RunPaths, sorted(store.root.glob(".[0-9]*Z-????"))))


def clear_hidden_runs(store: Store) -> None:
    """Remove the hidden runs that ended more than a day ago."""
    for folder in (paths.root for paths in hidden_runs(store)):
        record = state.record if (state := look_at(folder)) else None
        if record and record.status not in LIVE and (record.end or 0) < time.time() - _KEPT_SECONDS:
            for path in (*store.work.glob(f"{folder.name}*"), folder):
                shutil.rmtree(path, ignore_errors=True)


class _Work(NamedTuple):
    """What a run's script has produced."""

    steps: Mapping[str, Sequence[int]]
    has_results: bool
    files: list[Path]

    @classmethod
    def of(cls, run: RunPaths) -> "_Work":
        sources = curve_sources(run, event_files(run.root), live=True)
        curves, _ = read_curves(run.root, sources.files, live=True)
        files = [file for file in files_under(run.root) if EVENTS not in file.name]
        steps = {name: curve.steps for name, curve in curves.items() if curve.steps}
        return cls(steps, bool(read_journal(run).evaluation), [*filter(Path.is_file, files)])

    def is_training(self, logs_curves: bool) -> bool:
        """Whether this shows training. If the script logs curves, text files alone do not."""
        has_files = any(map(is_binary, self.files)) if logs_curves else self.files
        return bool(self.steps or self.has_results or has_files)


def _judge(paths: RunPaths, backup: RunPaths, record: Record, holds_runs: bool) -> RunPaths:
    """Return `paths` if the attempt continued the run. Else make it a new run, and return that."""
    attempt = RunPaths(backup.root.with_name(f"{paths.id}.attempt"))
    try:
        _extract(paths, backup, record, attempt)
        old, new = _Work.of(backup), _Work.of(attempt)
        logs_curves = bool(old.steps or new.steps or holds_runs)
        had_trained = old.is_training(logs_curves)
        has_trained = holds_runs or new.is_training(logs_curves)
        may_go_on = not had_trained or not paths.from_scratch.exists()
        had_completed = load_record(backup).status == "completed"
        if _loaded_other_runs_checkpoint(attempt, backup, record):
            stays = False
        elif not has_trained:
            stays = may_go_on and record.status == "completed"  # it had nothing left to do
        elif old.steps.keys() & new.steps.keys():
            stays = _curves_continue(old, new, _Work.of(paths), had_completed)
        else:
            stays = may_go_on
        if stays:
            if new.steps and had_completed:
                _drop_earlier_results(paths)
            return paths
        name = ("" if has_trained else ".") + backup.last_attempt.read_text()
        moved = RunPaths(attempt.root.rename(paths.store_root / name))
        save_record(moved, load_record(moved))  # which adds it to the store's change log
        return moved
    finally:
        shutil.rmtree(attempt.root, ignore_errors=True)


def _loaded_other_runs_checkpoint(attempt: RunPaths, backup: RunPaths, record: Record) -> bool:
    """Whether the attempt loaded another run's checkpoint from this run's checkpoint folder."""
    before = load_lineage(backup)
    folders = {Path(each.path).parent for each in before.writes if each.is_checkpoint}
    known = {None, *record.built_on, *(read.written_by for read in before.lasting_reads)}
    return any(
        read.is_checkpoint
        and not read.kept_as
        and read.written_by not in known
        and Path(read.path).parent in folders
        for read in load_lineage(attempt).reads or ()
    )


def _curves_continue(old: _Work, new: _Work, joined: _Work, had_completed: bool) -> bool:
    """Whether the `new` curves continue the `old` ones. `joined` is the run with both.

    An attempt that starts from the last of evenly spaced checkpoints replaces at most half of the
    points. An attempt that ends sooner than a completed run must not replace its final model.
    """
    names = old.steps.keys() & new.steps.keys()
    if all(new.steps[name][0] <= old.steps[name][0] for name in names):
        return False
    before, added, now = (sum(len(w.steps.get(n, ())) for n in names) for w in (old, new, joined))
    return 2 * (before + added - now) <= before and not (had_completed and now < before)


def _drop_earlier_results(paths: RunPaths) -> None:
    """Drop a completed run's results, since its model has now been trained further."""
    began = began_at(paths)
    note_in_journals(paths, "retrained")
    note_file_results(paths, lambda file: (paths.root / file).stat().st_mtime >= began)


def _extract(paths: RunPaths, backup: RunPaths, record: Record, to: RunPaths) -> None:
    """Write a run directory `to` that has only what was added since `backup`."""
    shutil.rmtree(to.root, ignore_errors=True)
    to.meta.mkdir(parents=True)
    for name, file in _files(paths).items():
        old, place = backup.root / name, to.root / name
        if file == paths.output or (file.parent == paths.meta and JOURNAL.fullmatch(file.name)):
            with place.open("wb") as added:
                added.writelines(_added_lines(file, old))
        elif file in (paths.privacy, paths.environment) or paths.source in file.parents:
            _duplicate(file, place, may_link=file != paths.privacy)
        elif file != paths.record and not _is_unchanged(file, old):
            _duplicate(file, place, may_link=file.parent != paths.meta)
    note_file_results(to)
    attempts = record.earlier_attempts[len(attempts_of(load_record(backup), None)) :]
    start = attempts[0].start if attempts else record.began or record.end
    own = replace(record, start=start, earlier_attempts=attempts, sizes=logged_sizes(to))
    to.record.write_bytes(
        encode_record(replace(own, name=None, tags=[], note=None, sweep=None, parent=paths.id))
    )


def _added_lines(file: Path, old: Path) -> Iterator[bytes]:
    """The lines that `file` has gained over `old`.

    The attempt's marker is left out. So are the numbers from result files, which may be older.
    """
    with file.open("rb") as lines:
        lines.seek(old.stat().st_size if old.exists() else 0)
        is_first = True
        for line in lines:
            if is_first and line.startswith(b'{"attempt"'):
                is_first = False
            elif not line.startswith(b'{"file_results"'):
                yield line


def _moved_attempt(paths: RunPaths, noted_in: RunPaths) -> RunPaths | None:
    places = map(RunPaths, places_of_attempt(paths, noted_in))
    return next((place for place in places if place.record.exists()), None)


def places_of_attempt(paths: RunPaths, noted_in: RunPaths | None = None) -> list[Path]:
    """The two directories, visible and hidden, to which a resumed run's attempt may be moved."""
    with contextlib.suppress(OSError):
        name = Path((noted_in or _backup_of(paths)).last_attempt.read_text()).name
        return [paths.store_root / f"{dot}{name}" for dot in ("", ".")]
    return []


def _backup_of(paths: RunPaths) -> RunPaths:
    return RunPaths(store_of(paths.root).work / f"{paths.id}.backup")


def _files(paths: RunPaths) -> dict[Path, Path]:
    """A run's files and symlinks, by their paths in it.

    Files that belong to no attempt are left out: temporary notes, the store's manifest, labels and
    evaluations.
    """
    written = read_journal(paths).written
    added = (name for each in read_evaluations(paths) for name in each.files if name not in written)
    others = {paths.manifest, *(paths.root / name for name in added)}
    others |= {*paths.in_meta(LABELS), *paths.in_meta(EVALUATION), *paths.meta.glob(".*")}
    found = {}
    for folder, subfolders, names in os.walk(paths.root):
        subfolders[:] = [name for name in subfolders if Path(folder, name) != paths.evaluations]
        links = (name for name in subfolders if os.path.islink(os.path.join(folder, name)))
        for file in {Path(folder, name) for name in (*names, *links)} - others:
            found[file.relative_to(paths.root)] = file
    return found


def _is_unchanged(file: Path, old: Path) -> bool:
    with contextlib.suppress(OSError):
        now, before = file.lstat(), old.lstat()
        return (now.st_size, now.st_mtime_ns) == (before.st_size, before.st_mtime_ns)
    return False


def _duplicate(file: Path, place: Path, may_link: bool) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if file.is_symlink() or not file.is_file():
        shutil.copy2(file, place, follow_symlinks=False)
        return
    with contextlib.suppress(OSError):  # not every disk has hard links
        if may_link:
            os.link(file, place)
            return
    copy_content(file, place)
    shutil.copystat(file, place)
