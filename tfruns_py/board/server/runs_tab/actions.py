"""The changes that a viewer can make to runs."""

from collections.abc import Sequence
from typing import Any

from werkzeug.datastructures import MultiDict

from tfruns_py.display import counted
from tfruns_py.errors import BoardError
from tfruns_py.query import Column, Selection, make_query
from tfruns_py.store import Store


def act(store: Store, ids: Sequence[str], given: "MultiDict[str, str]") -> dict[str, Any]:
    """Returns the ids of the runs that it was done to, and a sentence that says so.

    It takes ids alone. A filter may by now match runs that the viewer has not seen.
    """
    from tfruns_py import clean_runs, restore_runs, stop_runs, tag_runs

    action, left = given.get("action"), "no longer in the store"
    query = make_query(Column("id").isin(ids), archived=action == "restore")
    if not (runs := Selection(store, query).folders()):
        raise BoardError("None of these runs is there any more." if ids else "Name some runs.")
    match action:
        case "tag":
            tags = {"add": given.getlist("add"), "remove": given.getlist("remove")}
            verb, done = (
                "Changed the tags of",
                tag_runs(runs, note=None, runs_dir=store.root, **tags),
            )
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
    others = (
        f" Left {counted(len(rest), 'run')} alone: {left}." if (rest := {*ids} - {*done}) else ""
    )
    return {"ids": done, "message": f"{verb} {counted(len(done), 'run')}.{others}"}
