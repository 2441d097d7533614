"""What the Runs tab opens in place: a run's page and its output, or a comparison."""

import codecs
import contextlib
import os
from collections.abc import Sequence
from typing import Any

from tfruns_py.board.server.runs_tab.table import version
from tfruns_py.common import mask_message
from tfruns_py.errors import BoardError, listed
from tfruns_py.query import Run, Selection
from tfruns_py.rundir import LIVE

_MOST_OUTPUT = 200_000


def about(runs: Sequence[Run]) -> dict[str, Any]:
    """What actions need to know of some runs, with a `version` that changes as their page does."""
    marks = [(run.status, run.tags, run["note"], version(run.status, run["end"])) for run in runs]
    return {
        "count": len(runs),
        "live": sum(run.status in LIVE for run in runs),
        "tags": sorted({tag for run in runs for tag in run.tags}),
        "notes": sorted({note for _, _, note, _ in marks if note}),
        "version": str(hash(repr(marks))),
    }


def page(selection: Selection, ids: Sequence[str]) -> dict[str, str]:
    from tfruns_py.report.html import comparison_page, run_page

    found = {run.id: run for run in selection.limited(len(ids)).runs()}
    if not ids or (gone := [run_id for run_id in ids if run_id not in found]):
        raise BoardError(f"No run {listed(gone, 3)} in the store." if ids else "Name a run.")
    runs = [found[run_id] for run_id in ids]
    return {"html": comparison_page(runs) if len(runs) > 1 else run_page(runs[0])}


def output(run: Run, first: int) -> dict[str, Any]:
    """The output from byte `first` on, or only its end if that is long, and where to go on from."""
    start, content = first, b""
    if not (path := run.output_file).is_symlink():
        with contextlib.suppress(OSError), path.open("rb") as file:
            start = file.seek(max(first, file.seek(0, os.SEEK_END) - _MOST_OUTPUT))
            content = file.read(_MOST_OUTPUT)
    text, used = codecs.utf_8_decode(content, "replace", False)  # the last character may be cut
    text = mask_message(text)  # an earlier release saved it as it was
    return {"text": text, "skipped": start - first, "next": start + used, "status": run.status}
