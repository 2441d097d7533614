"""Tags and notes."""

from pathlib import Path

from tfruns_py.common import RunPaths, StrPath, learn_environment, mask_message
from tfruns_py.errors import StoreError, TfrunsError
from tfruns_py.query import Runs, select_to_change
from tfruns_py.rundir import Tags, as_tags, change_labels, look_at, read_journal, read_labels
from tfruns_py.store import fetch, is_archived, store_of


def tag_runs(
    runs: Runs,
    *,
    add: Tags = (),
    remove: Tags = (),
    note: str | None = None,
    runs_dir: StrPath | None = None,
) -> list[str]:
    """Add and remove tags, or set the note, and return the runs' ids. An empty note clears it.

    Example:
        tag_runs(eval_acc > 0.98, add="best", note="For table 2")
    """
    return list(apply_labels(runs, add, remove, note, runs_dir))


def apply_labels(
    runs: Runs, add: Tags, remove: Tags, note: str | None, runs_dir: StrPath | None = None
) -> dict[str, bool]:
    """As `tag_runs`, and says by each run's id whether it is now any different."""
    added, removed = as_tags(add), as_tags(remove)
    if not added and not removed and note is None:
        raise TfrunsError("There is nothing to change. Give a tag to add or remove, or a note.")
    found = select_to_change(runs, runs_dir=runs_dir).run_dirs()
    fetch(found)
    learn_environment()
    added = [mask_message(tag, is_data=True) for tag in added]
    note, changed = None if note is None else mask_message(str(note), is_data=True), {}
    for run_dir in found:
        try:
            changed[run_dir.name] = _change(run_dir, added, removed, note)
        except FileNotFoundError:
            raise StoreError(f"Run {run_dir.name} was removed while it was being tagged.") from None
        except OSError as error:
            raise StoreError(f"Cannot tag run {run_dir.name}: {error.strerror}.") from None
    return changed


def _change(run_dir: Path, add: list[str], remove: list[str], note: str | None) -> bool:
    store, makes_a_difference = store_of(run_dir), True
    if state := look_at(run_dir):
        given = read_journal(state.paths).labels.get("tags", ())
        tags, old_note = read_labels(state.paths, [*state.record.tags, *given])
        is_noted = note is None or note == (old_note or "")
        makes_a_difference = not is_noted or {*tags, *add} - {*remove} != {*tags}
    if not makes_a_difference and store.has_latest(run_dir):
        return False
    try:
        file = change_labels(RunPaths(run_dir), add, remove, note)
    except FileNotFoundError:  # another process may have just cleaned or restored it
        run_dir = store.folder(not is_archived(run_dir)) / run_dir.name
        file = change_labels(RunPaths(run_dir), add, remove, note)
    store.publish_file(run_dir, file)
    return makes_a_difference
