"""Saves the lineage of a run, and of its inner runs, when the run ends.

This happens before the files are gathered, while each is still where the script left it.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from tfruns_py.collect.files.file_watch import FileWatch
from tfruns_py.collect.files.inputs import Inputs
from tfruns_py.collect.files.touched_files import TouchedFiles
from tfruns_py.common import WRITES, RunPaths
from tfruns_py.lineage import Listed, guess_output_flags, listings_of, saved_code, source_names
from tfruns_py.rundir import Lineage, Record, load_lineage, read_journal, save_lineage
from tfruns_py.store import store_of


def record_lineage(
    paths: RunPaths,
    record: Record,
    watch: FileWatch,
    inner_runs: Mapping[RunPaths, Collection[str]],
    alive_until: float,
) -> set[Path]:
    """Save the lineage. Returns the files that the script wrote where other runs may write too."""
    with watch.finishing(record.status == "completed"):
        files = TouchedFiles(paths, watch, inner_runs, alive_until)
    inputs, project = Inputs(files, record), str(files.places.project)
    for run in (paths, *inner_runs):
        found = inputs.of(run) if "files" in files.request.capture else Lineage()
        lineage = replace(found, project=store_of(paths.root).path_to(project), was_in=project)
        if lineage.reads is not None:
            lineage = _with_listings(_with_outputs(lineage, run, files), run, files)
        code = saved_code(run, load_lineage(run, latest=lineage), is_here=True)
        attempt = len(record.earlier_attempts) if run == paths else 0
        save_lineage(run, attempt, replace(lineage, code_version=code.version))
    return files.shared()


def _with_outputs(lineage: Lineage, run: RunPaths, files: TouchedFiles) -> Lineage:
    states = {read.path for read in lineage.reads or () if read.is_checkpoint}
    writes = [
        replace(each, is_checkpoint=each.is_checkpoint or each.path in states)
        for each in (*files.writes[run].values(), *lineage.writes)
    ]
    lineage = replace(lineage, writes=writes, folders=files.folders(run, "folder"))
    flags = guess_output_flags(read_journal(run).flags, lineage, files.folders(run, "logs"))
    return replace(lineage, output_flags=list(flags))


def _with_listings(lineage: Lineage, run: RunPaths, files: TouchedFiles) -> Lineage:
    notes = (touch for touch in files.seen_by(run) if touch.how == "list")
    listed = {Listed(files.places.of(t.path).name, t.pattern): t.time for t in notes}
    if not listed:
        return lineage
    written = {files.places.of(t.path).name for t in files.watch.touches if t.how in WRITES}
    written |= {each.path for each in lineage.writes}

    copies = (copy.read_bytes() for _, copy in source_names(files.whole, lineage, written))
    text = b"".join([repr(read_journal(run).flags).encode(), *copies])
    found = listings_of(files.places.project, listed, lineage.reads or (), written, text)
    return replace(lineage, listings=found)
