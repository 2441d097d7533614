"""Whether a run's code and inputs are still as they were. What is out of reach is unknown."""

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
    """How a run's code and inputs differ now, by their paths."""

    code: set[str] = field(default_factory=set)
    #: Each input, and when the run read it.
    data: dict[str, float] = field(default_factory=dict)
    #: The stale runs that it builds on, and what has changed for each.
    through: dict[str, set[str]] = field(default_factory=dict)
    #: What has changed for its evaluations.
    evaluated: set[str] = field(default_factory=set)
    #: What cannot be reached, and so may have changed.
    unknown: set[str] = field(default_factory=set)

    @property
    def trained(self) -> set[str]:
        """All that has changed for its training."""
        return self.code.union(self.data, *self.through.values())

    @property
    def paths(self) -> list[str]:
        """It is stale if there are any."""
        return sorted(self.trained | self.evaluated)


class Checker:
    """It looks at each file once, however many runs it is asked about. So it does not last."""

    def __init__(self, project: Path | None = None, patience: float = math.inf) -> None:
        """`project` is where to look, in place of each run's own.

        What is large and has not been looked at within `patience` seconds is unknown.
        """
        self._project, self._hasher, lister = project, Hasher(), Hasher(budget=0)
        self._hasher.deadline = lister.deadline = time.monotonic() + patience
        self._trained: dict[RunPaths, Changes] = {}
        self._projects: dict[object, Path | None] = {}
        self._stamp, self._hashed = _or_none(stamp_of), _or_none(self._hasher.of_file)
        self._folder, self._source = _or_none(self._hasher.of_folder), _or_none(source_file)
        self._listed = _or_none(lister.of_folder)
        self._changed_code = cache(self._compare_code)
        self._writers, self._find, self._written = cache(Writers), cache(find_run), cache(_written)

    def changes(self, run_dir: Path) -> Changes:
        training, *evaluations = stages_of(run_dir)
        found = Changes(**{n: v.copy() for n, v in vars(self._of_training(training.paths)).items()})
        for later in map(self._of_stage, evaluations):
            found.evaluated |= later.trained
            found.unknown |= later.unknown
        return found

    def would_repeat(self, stage: Stage) -> bool:
        """Whether its command would do the same again: nothing has changed, not even a default."""
        project = self._project_of(stage)
        return not self._of_stage(stage).trained and all(
            (now := project and self._source(full_path(project, name)))
            and now.meaning.without() == file.meaning.without()
            for name, file in stage.code.files.items()
        )

    def _of_training(self, paths: RunPaths) -> Changes:
        if paths not in self._trained:
            self._trained[paths] = Changes()  # meanwhile, since resumed runs can read each other's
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
        """Add what has changed for a run that this one builds on.

        If all that it took is `data`, such as a download or a cache, then only what that run had
        read by the time that it wrote this counts.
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
        """Whether its writer is stale, and another run that is not has written the very same."""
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
        """For a parent's checkpoint that the parent did not keep. Others may write over that."""
        parent = self._find(store, str(read.written_by))
        written = self._written(parent).get(read.path) if parent else None
        latest = written.version if written else None
        return latest.is_same(read.version) if latest and read.version else None

    def _is_stored(self, version: Version, paths: RunPaths, name: str) -> bool | None:
        """Whether a run still has this version of a file that is not here, as its lineage tells."""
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
        """Whether it is data that the run made and used, and that has been changed by no run."""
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
    """Where there was no time for a hash, another time alone shows no change."""
    if not now:
        return None
    may_be_touched = version.content and not now.content and now.size == version.size
    return now.is_same(version) or (None if may_be_touched else False)


def _written(paths: RunPaths) -> dict[str, Written]:
    return {each.path: each for each in load_lineage(paths).writes}


def _or_none(look: Callable[..., T]) -> Callable[..., T | None]:
    """The same function with a memory, which gives None for what is out of reach."""

    def guarded(*args: object) -> T | None:
        with contextlib.suppress(OSError):
            return look(*args)
        return None

    return cache(guarded)
