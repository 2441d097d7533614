"""Saves a run's lineage as it ends, and that of each run inside its script.

This comes before its files are gathered, while each is still where the script had it.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.collect.files.file_watch import FileWatch
from tfruns_py.collect.files.inputs import Inputs
from tfruns_py.collect.files.touched_files import TouchedFiles
from tfruns_py.common import RunPaths
from tfruns_py.lineage import full_path, guesses, saved_code
from tfruns_py.rundir import Lineage, Record, load_lineage, read_journal, save_lineage
from tfruns_py.store import store_of


def record_lineage(
    paths: RunPaths,
    record: Record,
    watch: FileWatch,
    inner_runs: Mapping[RunPaths, Collection[str]],
    alive_until: float,
) -> set[Path]:
    """Returns the files that the script has written where other runs may too."""
    with watch.finishing(record.status == "completed"):
        files = TouchedFiles(paths, watch, inner_runs, alive_until)
    inputs, project = Inputs(files, record), str(files.places.project)
    for run in (paths, *inner_runs):
        found = inputs.of(run) if "files" in files.request.capture else Lineage()
        lineage = replace(found, project=store_of(paths.root).path_to(project), was_in=project)
        if lineage.reads is not None:
            lineage = _with_outputs(lineage, run, files)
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
    flags = _output_flags(read_journal(run).flags, lineage, files.folders(run, "logs"))
    return replace(lineage, output_flags=list(flags))


def _output_flags(flags: Mapping[str, Any], lineage: Lineage, logs: list[str]) -> Iterator[str]:
    """Those whose value leads to something that the run wrote, and to none of its inputs."""
    outputs = [*logs, *(each.path for each in lineage.writes if each.is_checkpoint or each.is_log)]
    own_data = [each.path for each in lineage.writes if each.is_own_data]
    inputs = [read.path for read in lineage.lasting_reads]
    for name, value in flags.items():
        if isinstance(value, str) and (path := _path_given(name, value, lineage.was_in)):
            is_for_data = any(map(path.search, own_data)) and not guesses.OUTPUT_FLAG.search(name)
            written = outputs if is_for_data else [*outputs, *lineage.folders, *own_data]
            if any(map(path.search, written)) and not any(map(path.search, inputs)):
                yield name


def _path_given(name: str, value: str, project: str) -> re.Pattern[str] | None:
    """What fits the paths that a flag may lead to. A model's name may be in one by chance."""
    if not value.strip("./") or "\0" in value or guesses.CHOICE_FLAG.search(name):
        return None
    if guesses.RUN_NAME_FLAG.search(name):
        return re.compile(rf"(^|/){re.escape(value)}($|[/._-])")
    if not (guesses.PATH_FLAG.search(name) or "/" in value):
        return None
    full = full_path(project, os.path.expanduser(value))
    spellings = "|".join(map(re.escape, (str(full), os.path.relpath(full, project))))
    start = "^" if "/" in value else "(^|/)"  # a bare name may be put in some folder
    return re.compile(rf"{start}({spellings})($|[/._-])")
