"""Imports the runs of a zip or of another store, without duplicating the runs that we have."""

import contextlib
import itertools
import re
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from tfruns_py.collect import run_lock
from tfruns_py.common import ARCHIVE, EVALUATION, LABELS, META, RunPaths, StrPath, replacing
from tfruns_py.display import warn
from tfruns_py.errors import QueryError, StoreError
from tfruns_py.lineage import find_run
from tfruns_py.manage.archive import without_live
from tfruns_py.manage.copy import copy_one, is_temporary
from tfruns_py.manage.zips import is_zip, unpack
from tfruns_py.query import Run, Selection, make_query, read_run
from tfruns_py.rundir import (
    Record,
    State,
    Summary,
    all_files,
    changing,
    is_output,
    is_run,
    local_files,
    look_at,
    protect_run,
    read_evaluations,
    summarize,
)
from tfruns_py.store import (
    Store,
    fetch,
    find_store,
    is_an_id,
    is_archived,
    is_url,
    local_folder,
    store_of,
    subfolders,
)

_DRAFT, _KEPT_SECONDS = ".import-", 24 * 3600


@dataclass
class Merged:
    #: The runs that were added or updated, the count of those the store already had, and the count
    #: of those that were left out.
    runs: list[Run] = field(default_factory=list)
    known: int = 0
    left: int = 0


def merge_runs(source: StrPath, store: Store, dry_run: bool) -> Merged:
    """Import the runs of `source`: a zip, a run directory or a store. Other paths give no runs."""
    with _runs_in(source, store) as (found, is_unpacked):
        ended, finder = without_live(found, takes_unknown=True), _RunFinder(store)
        merged = Merged(left=len(found) - len(ended))
        if taken := [d.name for d in ended if store.is_taken(d.name) and not finder.find(d)]:
            raise StoreError(f"{store.root / taken[0]} is in the way, so nothing was imported.")
        for run_dir in ended:
            try:
                if not (ours := finder.find(run_dir)):
                    finder.add(ours := run_dir if dry_run else _add(run_dir, store, is_unpacked))
                elif why := _conflict(RunPaths(ours), RunPaths(run_dir)):
                    warn(f"Left out {run_dir.name}, since {why}. To see it, use another store.")
                    merged.left += 1
                    continue
                elif not _update_from(RunPaths(ours), RunPaths(run_dir), dry_run):
                    merged.known += 1
                    continue
            except OSError as error:
                raise StoreError(f"Cannot import run {run_dir.name}: {error}") from None
            state = None if dry_run else look_at(ours)
            merged.runs.append(run := read_and_index(state) if state else read_run(ours))
            for problem in run.problems:
                warn(f"Run {run.id}: {problem}")
    return merged


@contextlib.contextmanager
def _runs_in(source: StrPath, store: Store) -> Iterator[tuple[list[Path], bool]]:
    """Yield the source's run directories, and whether they are temporary ones from a zip."""
    if is_url(source):
        (other := find_store(source)).fetch_names()
        yield _runs_of(other.root), False
    elif not is_zip(source):
        top = local_folder(source)
        yield [top] if is_run(top) else _runs_of(top), False
    else:
        with _draft_for(store) as draft:
            file = local_folder(source)
            (folder := draft / "unpacked" / (file.stem.lstrip(".") or "run")).mkdir(parents=True)
            unpack(file, folder)  # a zip that was made inside a run makes `folder` a run
            yield list(_whole_runs(folder.parent, file)), True


@contextlib.contextmanager
def _draft_for(store: Store) -> Iterator[Path]:
    """A temporary folder on the store's disk. It also removes day-old ones of killed imports."""
    near = next(filter(Path.is_dir, (store.root, *store.root.parents)))
    for old in near.glob(f"{_DRAFT}*/unpacked"):
        if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
            shutil.rmtree(old.parent, ignore_errors=True)
    try:
        draft = tempfile.TemporaryDirectory(prefix=_DRAFT, dir=near)
    except OSError as error:
        raise StoreError(f"Cannot write to {near}: {error.strerror}.") from None
    with draft as folder:
        yield Path(folder)


def _runs_of(root: Path) -> list[Path]:
    folders = map(Store(root).folder, (False, True))
    return [f / name for f in folders for name in sorted(subfolders(f)) if is_run(f / name)]


def _whole_runs(folder: Path, file: Path) -> Iterator[Path]:
    """Check and yield the runs of an unpacked zip, at any depth, as people also zip by hand."""
    for run_dir in sorted(filter(Path.is_dir, folder.iterdir())):
        if (name := run_dir.name).startswith((".", "__MACOSX")) or run_dir.is_symlink():
            continue
        if not is_run(run_dir):
            yield from _whole_runs(run_dir, file)
            continue
        for own in filter(is_temporary, (run_dir / META).iterdir()):
            shutil.rmtree(own) if own.is_dir() and not own.is_symlink() else own.unlink()
        try:
            why = "A run cannot have that name." if name == ARCHIVE else _damage_of(run_dir)
        except (OSError, ValueError, OverflowError, QueryError) as error:
            why = f"Its record is missing or damaged: {str(error).replace(str(run_dir), name)}"
        if why:
            raise StoreError(f"Cannot import {name} from {file}. {why} Nothing was changed.")
        protect_run(RunPaths(run_dir))  # a hand-made zip may lack masking and file modes
        yield run_dir


def _damage_of(run_dir: Path) -> str | None:
    """Why a run's record is unusable, or None. A run that has only lost points is accepted."""
    row = (run := read_run(run_dir)).to_dict()
    return row["error_message"] if row["error_message"] in run.problems else None


class _RunFinder:
    """Finds a store's copy of a run: by its id or, if one copy was renamed, by its start time."""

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

    def add(self, run_dir: Path) -> None:
        self._alike(_record(run_dir)).append(run_dir)

    def find(self, run_dir: Path) -> Path | None:
        if found := find_run(self._store, run_dir.name):
            return found.root
        alike = self._alike(record := _record(run_dir))
        renamed = (d for d in alike if not (is_an_id(d.name) and is_an_id(run_dir.name)))
        return next((d for d in renamed if _origin(_record(d)) == _origin(record)), None)

    def _alike(self, record: Record) -> list[Path]:
        """The runs with this start time. Imports and trials often share one, so they get none."""
        if not record.start or record.kind in ("imported", "trial"):
            return []
        return self._by_start[datetime.fromtimestamp(round(record.start, 6), UTC)]


def _record(run_dir: Path) -> Record:
    fetch([run_dir])
    return state.record if (state := look_at(run_dir)) else Record("unknown")


def _origin(record: Record) -> tuple[object, ...]:
    return record.start, record.script, record.kind


def _conflict(ours: RunPaths, theirs: RunPaths) -> str | None:
    one, other = _record(ours.root), _record(theirs.root)
    if _origin(one) != _origin(other):
        return "the store has another run of that name"
    if one.began != other.began:
        return "just one of its two copies has been resumed"
    if one.status != other.status:
        return f"it is {other.status} there, and {one.status} here"
    if _only_in(theirs, ours, EVALUATION) and _only_in(ours, theirs, EVALUATION):
        return "each of its two copies has an evaluation that the other lacks"
    return None


def _add(run_dir: Path, store: Store, is_unpacked: bool) -> Path:
    store.create()
    target = store.root / run_dir.name
    run_dir.rename(target) if is_unpacked else copy_one(run_dir, target)
    store.publish(target)
    if is_archived(run_dir):
        store.move(target, to_archive=True)
    return store.folder(is_archived(run_dir)) / run_dir.name


def read_and_index(state: State, summary: Summary | None = None) -> Run:
    """Read a newly imported run, and index it so that the next query need not."""
    from tfruns_py.index import index_run

    summary = summary or summarize(state)
    if store_of(state.paths.root).indexes_ended_runs:
        with contextlib.suppress(StoreError, OSError):  # the next query indexes it, or says why not
            index_run(state, summary, patience=1)
    return Run(state.paths.root, summary)


def _update_from(ours: RunPaths, theirs: RunPaths, dry_run: bool) -> bool:
    """Add the labels and evaluations that only `theirs` has. Returns whether there were any."""
    records = [*_only_in(theirs, ours, EVALUATION), *_only_in(theirs, ours, LABELS)]
    if dry_run or not records:
        return bool(records)
    store, earlier = store_of(ours.root), read_evaluations(ours)
    new = [each for each in read_evaluations(theirs) if each.id not in {e.id for e in earlier}]
    taken = all_files(ours.root).keys() - {name for each in earlier for name in each.files}
    with _draft_for(store) as draft:
        source = copy_one(theirs.root, draft / "unpacked" / ours.id) if new else theirs.root
        places = {}
        for each, name in itertools.product(new, local_files(source)):
            own = f"{META}/{ours.evaluations.name}/{Path(each.id).name}/"
            if name.startswith(own) or (name in each.files and is_output(name)):
                places[name] = name if name not in taken else own + name.removeprefix(own)
        with run_lock(ours), store.adding_to(ours.root), changing(ours):
            for name, place in (places | {name: name for name in records}).items():
                _copy_file(source / name, ours.root / place, ours.root)
    return True


def _only_in(one: RunPaths, other: RunPaths, kind: re.Pattern[str]) -> list[str]:
    names = (file.name for file in one.in_meta(kind) if not (other.meta / file.name).exists())
    return [f"{META}/{name}" for name in names]


def _copy_file(file: Path, place: Path, run_dir: Path) -> None:
    if place.parent.resolve().is_relative_to(run_dir.resolve()):  # no symlink leads outside
        place.parent.mkdir(parents=True, exist_ok=True)
        with replacing(place) as draft:
            shutil.copy2(file, draft)
