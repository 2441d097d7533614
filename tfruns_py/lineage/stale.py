"""Finds which of a run's source files and inputs have changed. Unreadable ones are unknown."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

from tfruns_py.common import RunPaths
from tfruns_py.lineage.code import Code, SourceFile, source_file
from tfruns_py.lineage.listings import MOST_LISTED_FILES, files_matching
from tfruns_py.lineage.names import project_of
from tfruns_py.lineage.outputs import CLOCK_SLACK_SECONDS
from tfruns_py.lineage.recorded import Stage, find_run, stages_of
from tfruns_py.lineage.versions import Hasher, is_source, stamp_of
from tfruns_py.lineage.writers import Writers
from tfruns_py.rundir import Read, Version, Written, all_files, load_lineage
from tfruns_py.store import Store, store_of
from tfruns_py.workspace import full_path

T = TypeVar("T")


@dataclass
class Changes:
    """The paths of a run's code and inputs that have changed."""

    code: set[str] = field(default_factory=set)
    #: Each changed input, and when the run read it.
    data: dict[str, float] = field(default_factory=dict)
    #: The stale runs that it builds on, and what has changed for each.
    through: dict[str, set[str]] = field(default_factory=dict)
    #: What has changed for its evaluations.
    evaluated: set[str] = field(default_factory=set)
    #: The paths that cannot be read, and so may have changed.
    unknown: set[str] = field(default_factory=set)

    @property
    def trained(self) -> set[str]:
        """The changed paths that affect the run's training."""
        return self.code.union(self.data, *self.through.values())

    @property
    def paths(self) -> list[str]:
        """All changed paths. The run is stale if there are any."""
        return sorted(self.trained | self.evaluated)


class Checker:
    """Checks runs for changes. It reads each file only once, so make a new one for each check."""

    def __init__(self, project: Path | None = None, patience: float = math.inf) -> None:
        """`project` overrides each run's own project folder.

        Large files that are not hashed within `patience` seconds count as unknown.
        """
        self._project, self._hasher, lister = project, Hasher(), Hasher(budget=0)
        self._hasher.deadline = lister.deadline = time.monotonic() + patience
        self._trained: dict[RunPaths, Changes] = {}
        self._projects: dict[object, Path | None] = {}
        self._stamp, self._hashed = _or_none(stamp_of), _or_none(self._hasher.of_file)
        self._folder, self._source = _or_none(self._hasher.of_folder), _or_none(source_file)
        self._listed = _or_none(lister.of_folder)
        self._changed_code, self._matching = cache(self._compare_code), cache(files_matching)
        self._writers, self._find, self._written = cache(Writers), cache(find_run), cache(_written)

    def changes(self, run_dir: Path) -> Changes:
        training, *evaluations = stages_of(run_dir)
        found = Changes(**{n: v.copy() for n, v in vars(self._of_training(training.paths)).items()})
        for later in map(self._of_stage, evaluations):
            found.evaluated |= later.trained
            found.unknown |= later.unknown
        return found

    def would_repeat(self, stage: Stage) -> bool:
        """Whether a stage's command would do the same again: not even a default has changed."""
        project = self._project_of(stage)
        return not self._of_stage(stage).trained and all(
            (now := project and self._source(full_path(project, name)))
            and now.meaning.without() == file.meaning.without()
            for name, file in stage.code.files.items()
        )

    def _of_training(self, paths: RunPaths) -> Changes:
        if paths not in self._trained:
            self._trained[paths] = Changes()  # ends a cycle of runs that read each other's files
            self._trained[paths] = self._of_stage(stages_of(paths.root)[0])
        return self._trained[paths]

    def _of_stage(self, stage: Stage) -> Changes:
        found, store, project = Changes(), store_of(stage.run.root), self._project_of(stage)
        if stage.record.kind == "imported":
            return found
        changed, unknown = self._changed_code(stage.code, project)
        found.code, found.unknown = set(changed), set(unknown)
        for read in stage.reads:
            is_parents = any(Path(name).name == read.written_by for name in stage.record.built_on)
            if is_parents and read.is_checkpoint and not (read.kept_as or read.pattern):
                is_same = self._is_parents_latest(read, store)
            else:
                is_same = self._is_same(read, store, project)
            found.unknown |= {read.path} if is_same is None else set()
            found.data |= {read.path: read.time} if is_same is False else {}
        for pattern, names in stage.lineage.listings.items():
            now = project and self._matching(project, pattern)
            if now and now != names:  # with no file at all, the folder is out of reach
                time = min((read.time for read in stage.reads if read.path in names), default=0)
                changes = {pattern} if len(now) > MOST_LISTED_FILES else {*now} ^ {*names}
                found.data |= dict.fromkeys(changes, time)
                found.unknown -= changes
        for written in stage.lineage.writes:
            if project and self._is_edited(written, store, project):
                found.data[written.path] = written.time
        for name in () if stage.is_evaluation else stage.record.built_on:
            self._inherit(found, store, name)
        for read in stage.reads if stage.is_evaluation else stage.lineage.reads or ():
            if read.written_by and not self._is_made_afresh(read, store, project):
                self._inherit(found, store, read.written_by, None if read.is_checkpoint else read)
        return found

    def _inherit(self, found: Changes, store: Store, name: str, data: Read | None = None) -> None:
        """Add the changes of the run `name`, which this run builds on.

        If this run only read `data` from it, such as a cache, then only the inputs that `name` read
        before it wrote that file count.
        """
        if not (paths := self._find(store, name)):
            found.unknown |= set() if data else {f"run {Path(name).name}"}
            return
        theirs = self._of_training(paths)
        changed = theirs.trained
        if data:
            written = self._written(paths).get(data.path)
            until = written.time + CLOCK_SLACK_SECONDS if written else 0
            changed = {path for path, read_at in theirs.data.items() if read_at < until}
        else:
            found.unknown |= theirs.unknown
        found.through |= {paths.id: changed} if changed else {}

    def _is_made_afresh(self, read: Read, store: Store, project: Path | None) -> bool:
        """Whether an input's writer is stale, but a later, current run wrote the same file."""
        first = self._find(store, str(read.written_by))
        if not (first and project and read.version and self._of_training(first).trained):
            return False
        others = self._writers(store, project).with_content(read.version)
        names = (each.writer.id for each in others if each.written.path == read.path)
        later = (self._find(store, name) for name in names if name > first.id)
        return any(paths and not self._of_training(paths).trained for paths in later)

    def _compare_code(self, code: Code, project: Path | None) -> tuple[list[str], list[str]]:
        """The files that have changed, and those that cannot be read."""
        now: dict[str, SourceFile | None] = {
            name: self._source(full_path(project, name)) if project else None for name in code.files
        }
        today = Code({name: file for name, file in now.items() if file})
        return code.differs_from(today), [name for name, file in now.items() if not file]

    def _is_same(self, read: Read, store: Store, project: Path | None) -> bool | None:
        if not read.version:
            return None
        folder = project or (Path() if Path(read.path).is_absolute() else None)
        if read.kept_as:
            if not (writer := self._find(store, str(read.written_by))):
                return None
            if not (read.pattern or (writer.root / read.kept_as).is_file()):
                return self._is_stored(read.version, writer, read.kept_as)
            folder = writer.root
        if not folder:
            return None
        file = full_path(folder, read.kept_as or read.path)
        if not read.pattern:
            return self._still_has(file, read.version)
        look = self._folder if read.version.content else self._listed
        return _is_still(read.version, look(file, read.pattern, tuple(read.besides)))

    def _is_parents_latest(self, read: Read, store: Store) -> bool | None:
        """Whether a checkpoint that the parent did not keep is still the parent's latest."""
        parent = self._find(store, str(read.written_by))
        written = self._written(parent).get(read.path) if parent else None
        latest = written.version if written else None
        return latest.is_same(read.version) if latest and read.version else None

    def _is_stored(self, version: Version, paths: RunPaths, name: str) -> bool | None:
        """Whether a run still has this version of a file that has not been fetched."""
        written = self._written(paths).get(paths.original_of(paths.source / name))
        is_stored = name in all_files(paths.root)
        if written and written.version and (is_stored or not written.version.is_same(version)):
            return written.version.is_same(version)
        return None

    def _still_has(self, file: Path, version: Version) -> bool | None:
        if not (now := self._stamp(file)):
            return None
        if version.content and (now.size == version.size or is_source(file.name, now.size)):
            now = self._hashed(file)
        return _is_still(version, now)

    def _is_edited(self, written: Written, store: Store, project: Path) -> bool:
        """Whether this is data that the run made and used, and that was changed outside a run."""
        if not (written.is_own_data and written.is_in_place and written.version):
            return False
        if self._still_has(file := full_path(project, written.path), written.version) is not False:
            return False
        return bool((now := self._hashed(file)) and not self._writers(store, project).at(file, now))

    def _project_of(self, stage: Stage) -> Path | None:
        alike = stage.run.store_root, stage.lineage.project, stage.record.script
        if (key := alike if stage.lineage.project else stage.paths) not in self._projects:
            found = self._project or project_of(stage.run, stage.record, stage.lineage)
            self._projects[key] = found
        return self._projects[key]


def _is_still(version: Version, now: Version | None) -> bool | None:
    """Whether `now` is `version`. None if only the time differs and there was no time to hash."""
    if not now:
        return None
    may_be_touched = version.content and not now.content and now.size == version.size
    return now.is_same(version) or (None if may_be_touched else False)


def _written(paths: RunPaths) -> dict[str, Written]:
    return {each.path: each for each in load_lineage(paths).writes}


def _or_none(look: Callable[..., T]) -> Callable[..., T | None]:
    """Cache a function, and make it return None in place of raising `OSError`."""

    def guarded(*args: object) -> T | None:
        with contextlib.suppress(OSError):
            return look(*args)
        return None

    return cache(guarded)
