"""Decides which runs may be averaged: those that agree on the inputs and source they share."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfruns_py.lineage.code import Code
from tfruns_py.lineage.recorded import Stage, find_run, stages_of
from tfruns_py.rundir import SHORT, Version, digest, read_journal
from tfruns_py.store import store_of
from tfruns_py.workspace import full_path

CODE, DATA = "code_version", "data_version"
#: A role ("" for training, or an evaluation's script) and a path.
_Key = tuple[str, str]


class Difference(NamedTuple):
    #: `CODE` or `DATA`.
    kind: str
    role: str
    path: str


@dataclass
class Pool:
    """Runs that agree, with all the inputs and code that any of them used."""

    places: list[int] = field(default_factory=list)
    _read: dict[_Key, set[frozenset[Version]]] = field(default_factory=lambda: defaultdict(set))
    _extra: dict[_Key, set[frozenset[Version]]] = field(default_factory=lambda: defaultdict(set))
    _listings: dict[_Key, set[str]] = field(default_factory=dict)
    _codes: dict[tuple[str, str | None], Code] = field(default_factory=dict)

    def add(self, place: int, run: Sequence[Stage]) -> None:
        self.places.append(place)
        for own, versions in ((self._read, _read(run)), (self._extra, _extra(run))):
            for key, each in versions.items():
                own[key].add(each)
        self._listings |= _listings(run)
        self._codes |= {(_role(stage), _code_version(stage)): stage.code for stage in run}

    def differences(self, run: Sequence[Stage]) -> Iterator[Difference]:
        read = _read(run)
        for own, known in ((read, self._read), (read, self._extra), (_extra(run), self._read)):
            for (role, name), versions in own.items():
                if not all(_agree(versions, each) for each in known.get((role, name), ())):
                    yield Difference(DATA, role, name.partition("/*")[0])
        for (role, pattern), found in _listings(run).items():
            others = found ^ self._listings.get((role, pattern), found)
            yield from (Difference(DATA, role, name) for name in others)
        for stage in run:
            if (role := _role(stage), _code_version(stage)) not in self._codes:
                for code in (code for (own, _), code in self._codes.items() if own == role):
                    names = code.differs_from(stage.code)
                    yield from (Difference(CODE, role, name) for name in names)


def pools_of(
    runs: Sequence[Sequence[Stage]], ignored: Collection[str] = ()
) -> tuple[list[list[int]], set[Difference]]:
    """Returns each pool as indexes into `runs`, and the differences that separate the pools.

    Each run, oldest first, joins the newest pool that it agrees with. Differences of the `ignored`
    kinds do not count.
    """
    pools: list[Pool] = []
    found = set()
    for place in sorted(range(len(runs)), key=lambda place: runs[place][0].record.start or 0):
        for pool in reversed(pools):
            if not (own := {d for d in pool.differences(runs[place]) if d.kind not in ignored}):
                break
            found |= own
        else:
            pools.append(pool := Pool())
        pool.add(place, runs[place])
    return [sorted(pool.places) for pool in pools], found


def with_own_parents(
    runs: Sequence[Sequence[Stage]], seeds: Collection[str]
) -> list[Sequence[Stage]]:
    """Compare runs by their parents, if each loaded a checkpoint of a parent with the same seed.

    Those checkpoints are meant to differ. `seeds` are the names of the seed flags. If any run has
    no such parent, all runs are returned unchanged.
    """
    found: list[Sequence[Stage]] = []
    for training, *evaluations in runs:
        if not (seeds and any(read.is_checkpoint for read in training.reads)):
            return list(runs)
        own, reads, parents = read_journal(training.run).flags, [], {}
        for read in training.lineage.reads or ():
            if read.is_checkpoint and not read.is_replaced:
                parent = find_run(store_of(training.run.root), str(read.written_by))
                theirs = read_journal(parent).flags if parent else {}
                if not (parent and all(n in own and theirs.get(n) == own[n] for n in seeds)):
                    return list(runs)
                parents[parent] = stage = stages_of(parent.root)[0]
                rest = sorted(theirs.keys() - {*seeds, *stage.lineage.output_flags})
                work = digest([stage.record.script, [(name, theirs[name]) for name in rest]])
                read = replace(read, version=Version(0, "", work))
            reads.append(read)
        training = replace(training, lineage=replace(training.lineage, reads=reads))
        found.append([training, *evaluations, *parents.values()])
    return found


def version_of(
    pool: Sequence[Sequence[Stage]], kind: str, differences: Collection[Difference]
) -> str | None:
    """The code or data version that labels a pool: its runs' version, if they all have the same.

    Otherwise, as when each seed reads its own file, it is a hash of the files that differ.
    """
    labels, found = set[str | None](), set[tuple[str, str]]()
    for stage in (stage for run in pool for stage in run):
        paths = {d.path for d in differences if (d.kind, d.role) == (kind, _role(stage))}
        if kind == CODE:
            files = stage.code.files
            own = {(name, files[name].fingerprint) for name in paths & files.keys()}
        else:
            own = {read.identity for read in stage.reads if read.version and read.path in paths}
        label = _code_version(stage) if kind == CODE else stage.lineage.data_version
        found |= own
        labels |= {None if stage.is_evaluation else label} if paths else set()
    if len(labels) == 1 and None not in labels:
        return labels.pop()
    return digest(sorted(found))[:SHORT] if found else None


def _read(run: Sequence[Stage]) -> dict[_Key, frozenset[Version]]:
    """The versions of a run's inputs. A file that changed between attempts has several."""
    found: dict[_Key, frozenset[Version]] = defaultdict(frozenset)
    for stage in run:
        for read in stage.reads:
            if read.version:
                found[_role(stage), read.key] |= {read.version}
    return found


def _extra(run: Sequence[Stage]) -> dict[_Key, frozenset[Version]]:
    """The other files that a run used, which are compared only with other runs' inputs.

    They are the data that it made, sample files of its folders, and its `../` inputs as absolute
    paths.
    """
    lineage = run[0].lineage
    found = {each.path: each.version for each in lineage.writes if each.is_own_data}
    found |= {read.path: read.version for read in lineage.samples}
    outside = (read for read in run[0].reads if read.path.startswith("../"))
    found |= {str(full_path(lineage.was_in, read.key)): read.version for read in outside}
    return {("", name): frozenset([version]) for name, version in found.items() if version}


def _listings(run: Sequence[Stage]) -> dict[_Key, set[str]]:
    """The files that a run found with each glob."""
    return {
        (_role(stage), pattern): set(names)
        for stage in run
        for pattern, names in stage.lineage.listings.items()
    }


def _agree(one: frozenset[Version], other: frozenset[Version]) -> bool:
    return all(
        any(version.is_same(each) for each in theirs)
        for own, theirs in ((one, other), (other, one))
        for version in own
    )


def _role(stage: Stage) -> str:
    return stage.record.script or "a notebook" if stage.is_evaluation else ""


def _code_version(stage: Stage) -> str | None:
    return stage.lineage.code_version or stage.code.version
