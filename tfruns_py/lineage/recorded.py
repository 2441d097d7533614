"""Loads the lineage of a stored run: of its training, and of its current evaluations."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from tfruns_py.common import LINEAGE, RunPaths
from tfruns_py.lineage.code import Code, saved_code
from tfruns_py.rundir import (
    Lineage,
    Read,
    Record,
    folder_version,
    load_lineage,
    load_record,
    not_replaced,
    read_evaluations,
)
from tfruns_py.store import Store, fetch, store_of

_MOST_CODES = 1000
#: A cache by code version, so that the source of only one of many such runs is read.
_codes: dict[str, Code] = {}


@dataclass(frozen=True, eq=False)
class Stage:
    """A run's training, or one of its evaluations."""

    #: The run's directory, or the evaluation's directory inside it.
    paths: RunPaths
    run: RunPaths
    record: Record
    lineage: Lineage

    @property
    def is_evaluation(self) -> bool:
        return self.paths != self.run

    @cached_property
    def reads(self) -> list[Read]:
        """Its inputs. For an evaluation, the files of the run that it evaluates are left out."""
        own = {self.run.id, *map(_id_in, self.record.built_on)} if self.is_evaluation else ()
        return [read for read in self.lineage.lasting_reads if read.written_by not in own]

    @cached_property
    def code(self) -> Code:
        version = self.lineage.code_version
        if not (code := _codes.get(version or "")):
            code = saved_code(self.paths, self.lineage, is_here=self.is_evaluation)
            if version and code.version == version:
                if len(_codes) > _MOST_CODES:
                    _codes.clear()
                _codes[version] = code
        return code


def stages_of(run_dir: Path) -> Sequence[Stage]:
    """A run's training, and then its evaluations that have not been replaced."""
    paths = RunPaths(run_dir)
    if not paths.record.exists():
        fetch([run_dir])
    return _stages(paths, folder_version(paths.meta), folder_version(paths.source))


def record_of(run_dir: Path) -> Record:
    """A run's record, or a placeholder if it has none, as an R run does."""
    return stages_of(run_dir)[0].record


def find_run(store: Store, name: str) -> RunPaths | None:
    """The run with this id, or at this path, which may have been archived since."""
    own = store_of(Path(name)) if Path(name).is_absolute() else store
    places = (RunPaths(own.folder(archived) / _id_in(name)) for archived in (False, True))
    return next((paths for paths in places if paths.meta.is_dir()), None)


@lru_cache(maxsize=4096)  # a board asks again and again
def _stages(paths: RunPaths, *versions: str) -> Sequence[Stage]:
    stages, seen = [Stage(paths, paths, record := _record(paths), load_lineage(paths))], set[str]()
    for each in reversed(not_replaced(read_evaluations(paths))):
        is_replaced = bool(each.results) and each.results.keys() <= seen
        if not is_replaced and each.start >= (record.began or 0):
            own = RunPaths(paths.evaluations / each.id)
            if not own.in_meta(LINEAGE):
                fetch([paths.root], lambda name: name.count("/tfruns.d/") == 1)
            stages.append(Stage(own, paths, _record(own), load_lineage(own)))
        seen |= each.results.keys()
    return stages


def _record(paths: RunPaths) -> Record:
    with contextlib.suppress(OSError, ValueError):  # an R run, or a damaged one
        return load_record(paths)
    return Record("unknown", kind="imported")


def _id_in(name: str) -> str:
    return Path(name).name
