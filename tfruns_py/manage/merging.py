"""Takes the runs of a zip or of another store into a store, each once."""

import contextlib
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from tfruns_py.collect import run_lock
from tfruns_py.common import EVALUATION, LABELS, META, RunPaths, StrPath, replacing
from tfruns_py.display import warn
from tfruns_py.errors import StoreError
from tfruns_py.lineage import find_run
from tfruns_py.manage.archive import without_live
from tfruns_py.manage.copy import copy_one, is_temporary
from tfruns_py.manage.zips import is_zip, unpack
from tfruns_py.query import Run, Selection, make_query, read_run
from tfruns_py.rundir import changing, is_run, local_files, look_at, read_evaluations, summarize
from tfruns_py.store import (
    Store,
    fetch,
    find_store,
    is_archived,
    is_url,
    local_folder,
    store_of,
    subfolders,
)


@dataclass
class Merged:
    #: The runs that are new or have changed, and how many more the store has, or could not take.
    runs: list[Run] = field(default_factory=list)
    known: int = 0
    left: int = 0


def merge_runs(source: StrPath, store: Store, dry_run: bool) -> Merged:
    """`source` is a zip, a run or a store. Anything else has no runs."""
    merged = Merged()
    with _runs_in(source, store) as (found, is_unpacked):
        ended, twins = without_live(found, takes_unknown=True), _Twins(store)
        merged.left = len(found) - len(ended)
        for run_dir in ended:
            try:
                if not (ours := twins.of(run_dir)):
                    ours = run_dir if dry_run else _add(run_dir, store, is_unpacked)
                elif not _is_same(run_dir, ours):
                    warn(f"Left out {run_dir.name}, since the store has it with another record.")
                    merged.left += 1
                    continue
                elif not _catch_up(RunPaths(ours), RunPaths(run_dir), dry_run):
                    merged.known += 1
                    continue
            except OSError as error:
                raise StoreError(f"Cannot import run {run_dir.name}: {error}") from None
            merged.runs.append(read_run(ours) if dry_run else _indexed(ours))
    return merged


@contextlib.contextmanager
def _runs_in(source: StrPath, store: Store) -> Iterator[tuple[list[Path], bool]]:
    """Their directories, and whether those are temporary."""
    if is_url(source):
        (other := find_store(source)).fetch_names()
        yield _runs_of(other.root), False
    elif not is_zip(source):
        top = local_folder(source)
        yield [top] if is_run(top) else _runs_of(top), False
    else:
        near = next(filter(Path.is_dir, (store.root, *store.root.parents)))  # on the store's disk
        with tempfile.TemporaryDirectory(prefix=".import-", dir=near) as folder:
            unpack(file := local_folder(source), Path(folder))
            yield list(_whole_runs(Path(folder), file)), True


def _runs_of(root: Path) -> list[Path]:
    folders = map(Store(root).folder, (False, True))
    return [f / name for f in folders for name in sorted(subfolders(f)) if is_run(f / name)]


def _whole_runs(folder: Path, file: Path) -> Iterator[Path]:
    """At any depth, since people also zip a store by hand."""
    for name in sorted(subfolders(folder) | {"archive"} & {*os.listdir(folder)}):
        if name == "__MACOSX" or (folder / name).is_symlink():
            continue
        if not is_run(run_dir := folder / name):
            yield from _whole_runs(run_dir, file)
            continue
        for own in filter(is_temporary, (run_dir / META).iterdir()):
            shutil.rmtree(own) if own.is_dir() and not own.is_symlink() else own.unlink()
        state = look_at(run_dir)
        if name == "archive" or not state or (state.problems and state.record.status == "unknown"):
            why = state.problems[0] if state and state.problems else "It has no record."
            raise StoreError(f"Cannot import {name} from {file}. {why} Nothing was changed.")
        yield run_dir


class _Twins:
    """Finds a run in a store: by its id or, if a copy was renamed, by its record."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def _by_start(self) -> dict[datetime, list[Path]]:
        found = defaultdict(list)
        for archived in (False, True):
            table = Selection(self._store, make_query(archived=archived)).answer().table
            for start, run_dir in zip(table["start"], table["run_dir"], strict=True):
                found[start].append(Path(run_dir))
        return found

    def of(self, run_dir: Path) -> Path | None:
        if found := find_run(self._store, run_dir.name):
            return found.root
        start = state.record.start if (state := look_at(run_dir)) else None
        alike = self._by_start[datetime.fromtimestamp(round(start, 6), UTC)] if start else []
        return next((other for other in alike if _is_same(run_dir, other, is_renamed=True)), None)


def _is_same(theirs: Path, ours: Path, is_renamed: bool = False) -> bool:
    """Whether they are one run, and neither has been resumed since they parted."""
    fetch([ours])
    if not (one := look_at(theirs)) or not (other := look_at(ours)):
        return False
    if is_renamed:  # imported runs and trials may have records that are alike
        files = [paths.record for paths in (one.paths, other.paths)]
        is_own = one.record.kind in ("script", "block") and all(map(Path.exists, files))
        return is_own and len(set(map(Path.read_bytes, files))) == 1
    return (one.record.start, one.record.began) == (other.record.start, other.record.began)


def _add(run_dir: Path, store: Store, is_unpacked: bool) -> Path:
    store.create()
    target = store.root / run_dir.name
    if store.is_taken(run_dir.name):
        raise FileExistsError(f"{target} is there already, and is no run")
    run_dir.rename(target) if is_unpacked else copy_one(run_dir, target)
    store.publish(target)
    if is_archived(run_dir):
        store.move(target, to_archive=True)
    return store.folder(is_archived(run_dir)) / run_dir.name


def _indexed(run_dir: Path) -> Run:
    """To spare the next query from reading it."""
    from tfruns_py.index import index_run

    if not (store_of(run_dir).indexes_ended_runs and (state := look_at(run_dir))):
        return read_run(run_dir)
    with contextlib.suppress(StoreError, OSError):  # a query sees to it, or says why not
        index_run(state, summary := summarize(state), patience=1)
        return Run(run_dir, summary)
    return read_run(run_dir)


def _catch_up(ours: RunPaths, theirs: RunPaths, dry_run: bool) -> bool:
    """Add the labels and evaluations that only the other copy has. Returns whether it had any."""
    labels, evaluations = (_only_in(theirs, ours, kind) for kind in (LABELS, EVALUATION))
    if evaluations and _only_in(ours, theirs, EVALUATION):
        warn(f"Both copies of {ours.id} have new evaluations, so the other's are left out.")
        evaluations = []
    if dry_run or not (labels or evaluations):
        return bool(labels or evaluations)
    known = {each.id for each in read_evaluations(ours)}
    new = [each for each in read_evaluations(theirs) if evaluations and each.id not in known]
    store = store_of(ours.root)
    with tempfile.TemporaryDirectory(prefix=".import-", dir=store.root) as folder:
        masked = copy_one(theirs.root, Path(folder, ours.id)) if new else theirs.root
        inside = tuple(f"{META}/{ours.evaluations.name}/{each.id}/" for each in new)
        added = {name for each in new for name in each.files}
        files = [name for name in local_files(masked) if name in added or name.startswith(inside)]
        with run_lock(ours), store.adding_to(ours.root), changing(ours):
            _copy_files([*files, *evaluations, *labels], masked, ours.root)  # the results go last
    return True


def _only_in(one: RunPaths, other: RunPaths, kind: re.Pattern[str]) -> list[str]:
    names = (file.name for file in one.in_meta(kind) if not (other.meta / file.name).exists())
    return [f"{META}/{name}" for name in names]


def _copy_files(names: Sequence[str], source: Path, run_dir: Path) -> None:
    for name in names:
        if not (place := run_dir / name).parent.resolve().is_relative_to(run_dir.resolve()):
            continue  # by way of a symlink
        place.parent.mkdir(parents=True, exist_ok=True)
        with replacing(place) as draft:
            shutil.copy2(source / name, draft)
