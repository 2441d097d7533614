"""Describes a run's lineage for the terminal and its page: inputs, related runs and staleness."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from tfruns_py.errors import ColumnError, listed
from tfruns_py.lineage import Checker, find_run, record_of
from tfruns_py.query import Column, Run, Selection, make_query, read_run
from tfruns_py.rundir import LIVE, SHORT, Record
from tfruns_py.store import store_of
from tfruns_py.text import brief, size

_MOST_RELATIVES = 20
#: How long a description of a run may spend on checking whether the run is stale.
PATIENCE_SECONDS = 3


class Relative(NamedTuple):
    #: None if the run no longer exists, and for the entry "and 5 more".
    run: Run | None
    text: str


def relatives_of(run: Run) -> dict[str, Relative]:
    """Return related runs by id: the writers of its inputs, its ancestors and its descendants."""
    ancestors = dict(reversed([*_ancestors(run)]))
    writers = {name: each for name, each in _writers(run) if name not in ancestors}
    return writers | ancestors | dict(_descendants(run))


def inputs_of(run: Run) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in run.inputs:
        text = "not measured"
        if each.size is not None and each.fingerprint:
            text = f"{size(each.size)}, {each.fingerprint[:SHORT]}"
        text += f", written by run {each.written_by}" if each.written_by else ""
        found[each.path] = f"{found[each.path]}; then {text}" if each.path in found else text
    return found


def staleness_of(run: Run) -> dict[str, str]:
    """List the paths that have changed since the run, by their kind."""
    if run.status in LIVE:
        return {}
    changes = Checker(patience=PATIENCE_SECONDS).changes(run.run_dir)
    found = {
        "code": changes.code,
        "inputs": set(changes.data),
        **{f"for run {name}": paths for name, paths in changes.through.items()},
        "for its evaluations": changes.evaluated,
        "not known": changes.unknown,
    }
    return {kind: listed(sorted(paths), 10) for kind, paths in found.items() if paths}


def _ancestors(run: Run) -> Iterator[tuple[str, Relative]]:
    """Yield the run's parent, then that run's parent, and so on."""
    store, subject = store_of(run.run_dir), "this run"
    for _ in range(_MOST_RELATIVES):
        if not (parent := (record := record_of(run.run_dir)).parent):
            return
        relation = f"{subject} {_relation(record)} it"
        name = next((name for name in record.built_on if name.endswith(parent)), parent)
        if not (found := find_run(store, name)):
            yield parent, Relative(None, f"gone; {relation}")
            return
        run, subject = read_run(found.root), parent[-4:]
        yield parent, _relative(run, relation)


def _writers(run: Run) -> Iterator[tuple[str, Relative]]:
    writers = {each.written_by for each in run.inputs if each.written_by}
    for name in sorted(writers)[:_MOST_RELATIVES]:
        relation = f"this run read its {_files_from(name, run)}"
        if found := find_run(store_of(run.run_dir), name):
            yield name, _relative(read_run(found.root), relation)
        else:
            yield name, Relative(None, f"gone; {relation}")


def _descendants(run: Run) -> Iterator[tuple[str, Relative]]:
    store = store_of(run.run_dir)
    filters = f"prop_parent == '{run.id}'", f"'{run.id}' in prop_read_from"
    conditions = Column("prop_parent") == run.id, Column("prop_read_from").contains(run.id)
    for text, condition in reversed([*zip(filters, conditions, strict=True)]):
        with contextlib.suppress(ColumnError):  # no run has that column
            found = Selection(store, make_query(condition))
            for child in reversed(found.limited(_MOST_RELATIVES).runs()):
                if (record := record_of(child.run_dir)).parent == run.id:
                    relation = f"it {_relation(record)} this run"
                else:
                    relation = f"it read this run's {_files_from(run.id, child)}"
                yield child.id, _relative(child, relation)
            if (more := found.count() - _MOST_RELATIVES) > 0:
                yield f"and {more:,} more", Relative(None, f'tfruns ls "{text}"')


def _files_from(writer: str, reader: Run) -> str:
    return listed((each.path for each in reader.inputs if each.written_by == writer), 3)


def _relation(record: Record) -> str:
    if record.kind == "trial":
        return "was made inside"
    return "is a rerun of" if record.is_rerun else "builds on"


def _relative(run: Run, relation: str) -> Relative:
    results = [f"eval_{name}={brief(value, 4)}" for name, value in run.evaluation.items()]
    outcome = ", ".join(filter(None, [run.name, run["script"], run.status, *results[:2]]))
    return Relative(run, f"{brief(outcome)}; {relation}")
