"""Decides which stale runs are left to redo, and which fresh run replaces a stale one.

Two runs do the same *work* if they have the same script and flags, and so did their parents. It
does not matter whether the later run came from a rerun, a resumed sweep or `train`.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tfruns_py.common import RunPaths
from tfruns_py.lineage import Checker, find_run, record_of, stages_of
from tfruns_py.query import Run, Selection, as_recorded, read_run
from tfruns_py.rundir import read_journal
from tfruns_py.store import Store


class Redoing:
    """A store's completed runs, grouped by their work. It does not see runs added later."""

    def __init__(self, store: Store, checker: Checker | None = None) -> None:
        self._store, self._checker = store, checker or Checker()
        self._work = cache(self._work_of)
        self._by_work: dict[Hashable, list[Run]] = defaultdict(list)
        for run in Selection(store).runs():
            if run.status == "completed" and record_of(run.run_dir).kind == "script":
                self._by_work[self._work(run.id)].append(run)

    def left_of(self, runs: Iterable[Run]) -> list[Run]:
        """Return those of `runs` that are still to be redone.

        Each work needs as many fresh runs as it has stale runs of any one code and data version. A
        rerun replaces only the run that it repeats.
        """
        chosen, left = {run.id for run in runs}, []
        for alike in self._by_work.values():
            if chosen.isdisjoint(run.id for run in alike):
                continue
            records = [record_of(run.run_dir) for run in alike]
            repeated = {record.parent for record in records if record.is_rerun}
            stale = [run for run in alike if self._is_stale(run) and run.id not in repeated]
            fresh = [run for run in alike if not (self._is_stale(run) or _has_repeated(run, alike))]
            wanted = max(Counter(map(_versions, stale)).values(), default=0) - len(fresh)
            left += [run for run in stale if run.id in chosen][: max(wanted, 0)]
        return left

    def fresh(self, name: str) -> str | None:
        """Return the run itself if it is not stale, or else the newest fresh run of its work."""
        paths = find_run(self._store, name)
        if not paths or not self._checker.changes(paths.root).trained:
            return name
        alike = self._by_work.get(self._work(name), ())
        return next((run.id for run in alike if not self._is_stale(run)), None)

    def _is_stale(self, run: Run) -> bool:
        return bool(self._checker.changes(run.run_dir).trained)

    def _work_of(self, name: str) -> Hashable:
        if not (paths := find_run(self._store, name)):
            return Path(name).name
        record, run = record_of(paths.root), as_recorded(read_run(paths.root))
        flags = _settings(run.run_dir, run.flags)
        if record.is_rerun and (first := find_run(self._store, str(record.parent))):
            was, now = _parsed(first), _parsed(paths)  # today's code may have more flags
            if all(now[n] == was[n].replace(first.id, run.id) for n in was.keys() & now.keys()):
                return self._work(first.id)
        values = set(map(str, run.flags.values()))
        words = (word for word in record.command[1:] if not (flags and word.startswith("-")))
        others = tuple(word for word in words if word.rpartition("=")[2] not in values)
        parent = self._work(record.built_on[-1]) if record.built_on else None
        return record.script, frozenset(flags.items()), others, parent


def _settings(run_dir: Path, flags: Mapping[str, Any]) -> dict[str, str]:
    outputs = stages_of(run_dir)[0].lineage.output_flags
    return {name: repr(value) for name, value in flags.items() if name not in outputs}


def _parsed(paths: RunPaths) -> dict[str, str]:
    """The flags that a run started with. What its code made of them may change with the code."""
    return _settings(paths.root, read_journal(paths).parsed_flags)


def _has_repeated(run: Run, others: Iterable[Run]) -> bool:
    record = record_of(run.run_dir)
    return record.is_rerun and any(other.id == record.parent for other in others)


def _versions(run: Run) -> Hashable:
    lineage = stages_of(run.run_dir)[0].lineage
    return lineage.code_version, lineage.data_version
