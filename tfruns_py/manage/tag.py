"""Changes runs' tags and notes, and corrects their names, flags and properties."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfruns_py.common import (
    RunPaths,
    StrPath,
    Untyped,
    find_name,
    flatten,
    learn_environment,
    mask,
    mask_message,
    plain,
)
from tfruns_py.display import notice
from tfruns_py.errors import QueryError, StoreError, TfrunsError, listed
from tfruns_py.lineage import find_run
from tfruns_py.query import Run, Runs, as_recorded, load_runs, select_to_change
from tfruns_py.rundir import UNDER_WAY, Labels, Tags, as_tags, save_labels
from tfruns_py.store import is_archived, store_of

#: These properties come from a run's lineage, which other commands rely on.
_OF_LINEAGE = ("parent", "read_from", "files_read", "code_version", "data_version")


def tag_runs(
    runs: Runs,
    *,
    add: Tags = (),
    remove: Tags = (),
    note: str | None = None,
    name: str | None = None,
    flags: Mapping[str, Any] | None = None,
    properties: Mapping[str, Any] | None = None,
    runs_dir: StrPath | None = None,
) -> list[str]:
    """Change the labels of `runs`, or correct what they recorded, and return their ids.

    Args:
        add, remove: Tags.
        note: The new note. An empty text clears it.
        name, flags, properties: Corrected values, which the runs table then shows.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        tag_runs(eval_acc > 0.98, add="best", note="For table 2")
        tag_runs(latest_run(), name="wide", flags={"dataset": "v2"})
    """
    change = Change(add, remove, note, name, flags or {}, properties or {})
    return list(change.apply(select_to_change(runs, runs_dir=runs_dir).run_dirs()))


@dataclass(frozen=True)
class Change:
    """The changes that were given to `tag_runs`."""

    add: Tags = ()
    remove: Tags = ()
    note: str | None = None
    name: str | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    properties: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        given = self.add or self.remove or self.flags or self.properties
        if not given and self.note is None and self.name is None:
            raise TfrunsError(
                "There is nothing to change. Give a tag to add or remove, a note, a name, a flag"
                " or a property."
            )
        if not (isinstance(self.flags, Mapping) and isinstance(self.properties, Mapping)):
            raise TfrunsError("flags and properties must be mappings, such as {'lr': 0.1}.")
        if "" in {*self.flags, *self.properties}:
            raise TfrunsError("A flag or a property needs a name.")
        for name in self.properties:
            if find_name(str(name).removeprefix("prop_"), _OF_LINEAGE):
                raise TfrunsError(f"{name} comes from a run's lineage, and cannot be corrected.")

    def apply(self, run_dirs: list[Path]) -> dict[str, bool]:
        """Change the runs. Returns, for each run's id, whether that made a difference."""
        learn_environment()
        runs, changed = _loaded(run_dirs), {}
        live = [run.id for run in runs if run.status in UNDER_WAY]
        if live and (self.flags or self.properties):
            raise TfrunsError(
                f"Only a run that has ended can be corrected: wait for {listed(live)}."
            )
        common = Labels([_text(tag) for tag in as_tags(self.add)], as_tags(self.remove))
        common = replace(common, note=None if self.note is None else _text(self.note))
        changes = {run: replace(common, corrected=self._corrections(run)) for run in runs}
        for run, labels in changes.items():
            try:
                changed[run.id] = _save(run, labels)
            except FileNotFoundError:
                raise StoreError(f"Run {run.id} was removed while it was being tagged.") from None
            except OSError as error:
                raise StoreError(f"Cannot tag run {run.id}: {error.strerror}.") from None
        corrections = ((run, *pair) for run in runs for pair in changes[run].corrected.items())
        if added := {c for run, c, new in corrections if c not in run.to_dict() and new != [None]}:
            notice(f"Added {listed(sorted(added))}, which had not been recorded.")
        return changed

    def _corrections(self, run: Run) -> dict[str, list[Any]]:
        recorded, found = as_recorded(run), {}
        if self.name is not None:
            found["name"] = [_text(self.name) or None, *filter(None, [recorded.name])]
        for prefix, given, was, now in (
            ("flag_", self.flags, recorded.flags, run.flags),
            ("prop_", self.properties, recorded.properties, run.properties),
        ):
            for key, value in flatten(plain(given, keep_untyped=True)).items():
                name = find_name(key, now) or find_name(key.removeprefix(prefix), now) or key
                is_text = isinstance(value, Untyped) and isinstance(was.get(name), str)
                right = mask({name: value.text if is_text else plain(value)})[name]
                found[prefix + name] = [right, *([was[name]] if name in was else [])]
        return found


def _loaded(run_dirs: list[Path]) -> list[Run]:
    """Load the runs, and find them again if another process archives or restores them meanwhile."""
    while True:
        try:
            return load_runs(run_dirs)
        except QueryError:
            found = (find_run(store_of(run_dir), run_dir.name) for run_dir in run_dirs)
            if run_dirs == (run_dirs := [paths.root for paths in found if paths]):
                raise


def _text(given: object) -> str:
    return mask_message(str(given), is_data=True)


def _save(run: Run, change: Labels) -> bool:
    store, run_dir, row = store_of(run.run_dir), run.run_dir, run.to_dict()
    then = Labels(run.tags, note=row["note"]).then(change)
    makes_a_difference = ({*then.add}, then.note or None) != ({*run.tags}, row["note"]) or any(
        repr(right) != repr(row.get(column)) for column, (right, *_) in change.corrected.items()
    )
    if not makes_a_difference and store.has_latest(run_dir):
        return False
    try:
        file = save_labels(RunPaths(run_dir), change)
    except FileNotFoundError:  # another process may have just cleaned or restored it
        run_dir = store.folder(not is_archived(run_dir)) / run.id
        file = save_labels(RunPaths(run_dir), change)
    store.publish_file(run_dir, file)
    return makes_a_difference
