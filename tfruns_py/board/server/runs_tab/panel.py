"""The panel beside the Runs tab's table: a run's page and output, a comparison, and actions."""

import codecs
import contextlib
import os
from collections.abc import Sequence
from typing import Any

from werkzeug.datastructures import MultiDict

from tfruns_py.board.server.runs_tab.table import version
from tfruns_py.common import mask_message
from tfruns_py.display import counted
from tfruns_py.errors import BoardError, listed
from tfruns_py.query import Column, Run, Selection, make_query
from tfruns_py.rundir import LIVE
from tfruns_py.store import Store

_MOST_OUTPUT = 200_000


def about(runs: Sequence[Run]) -> dict[str, Any]:
    """Return what the action buttons need, and a `version` that changes with the runs' page."""
    marks = [(run.status, run.tags, run["note"], version(run.status, run["end"])) for run in runs]
    return {
        "count": len(runs),
        "live": sum(run.status in LIVE for run in runs),
        "tags": sorted({tag for run in runs for tag in run.tags}),
        "notes": sorted({note for _, _, note, _ in marks if note}),
        "version": str(hash(repr(marks))),
    }


def report(selection: Selection, ids: Sequence[str]) -> dict[str, str]:
    from tfruns_py.report.pages import comparison_page, run_page

    found = {run.id: run for run in selection.limited(len(ids)).runs()}
    if not ids or (gone := [run_id for run_id in ids if run_id not in found]):
        raise BoardError(f"No run {listed(gone, 3)} in the store." if ids else "Name a run.")
    runs = [found[run_id] for run_id in ids]
    return {"html": comparison_page(runs) if len(runs) > 1 else run_page(runs[0])}


def output(run: Run, first: int) -> dict[str, Any]:
    """Return the output from byte `first`, or only its end if long, and the `next` byte to read."""
    start, content = first, b""
    if not (path := run.output_file).is_symlink():
        with contextlib.suppress(OSError), path.open("rb") as file:
            start = file.seek(max(first, file.seek(0, os.SEEK_END) - _MOST_OUTPUT))
            content = file.read(_MOST_OUTPUT)
    text, used = codecs.utf_8_decode(content, "replace", False)  # the last character may be cut
    text = mask_message(text)  # the stored output of an earlier release is not masked
    return {"text": text, "skipped": start - first, "next": start + used, "status": run.status}


def act(store: Store, ids: Sequence[str], given: "MultiDict[str, str]") -> dict[str, Any]:
    """Apply an action to runs. Return the ids of those that it changed, and a message.

    It takes ids and no filter, since a filter may by now match runs that the viewer has not seen.
    """
    from tfruns_py import clean_runs, restore_runs, stop_runs, tag_runs

    action, left = given.get("action"), "no longer in the store"
    query = make_query(Column("id").isin(ids), archived=action == "restore")
    if not (runs := Selection(store, query).folders()):
        raise BoardError("None of these runs is there any more." if ids else "Name some runs.")
    match action:
        case "tag":
            add, remove = given.getlist("add"), given.getlist("remove")
            verb = "Changed the tags of"
            done = tag_runs(runs, add=add, remove=remove, runs_dir=store.root)
        case "note":
            note = given.get("note")
            verb, done = "Set the note of", tag_runs(runs, note=note, runs_dir=store.root)
        case "stop":
            verb, done, left = "Stopped", stop_runs(runs, runs_dir=store.root), "over already"
        case "archive":
            verb, done, left = "Archived", clean_runs(runs, runs_dir=store.root), "live or gone"
        case "restore":
            verb, done, left = "Restored", restore_runs(runs, runs_dir=store.root), "not archived"
        case _:
            raise BoardError(f"No action {action!r:.40}. Try tag, note, stop, archive or restore.")
    rest = {*ids} - {*done}
    others = f" Left {counted(len(rest), 'run')} alone: {left}." if rest else ""
    return {"ids": done, "message": f"{verb} {counted(len(done), 'run')}.{others}"}
