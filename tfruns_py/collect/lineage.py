"""Saves a run's lineage as it ends, and that of each run inside its script.

This comes before its files are gathered, while each is still where the script had it.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.collect.file_watch import FileWatch
from tfruns_py.collect.inputs import Inputs
from tfruns_py.collect.touched_files import TouchedFiles
from tfruns_py.common import RunPaths
from tfruns_py.lineage import full_path, saved_code
from tfruns_py.rundir import Lineage, Record, load_lineage, read_journal, save_lineage
from tfruns_py.store import store_of

#: The name of a flag that may say where to write.
_OUTPUT_FLAG = re.compile(
    r"""(dir|directory|folder|path|file|filename|prefix)$
      | (^|[._-])(o|out|outputs?|save|logs?|dest|ckpt|checkpoints?|results?|root|to)$
      | (^|[._-])(run|exp|experiment|job)([._-]?(name|id))?$""",
    re.VERBOSE | re.IGNORECASE,
)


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
        lineage = Lineage(project=store_of(paths.root).path_to(project), was_in=project)
        if "files" in files.request.capture:
            lineage = _with_files(lineage, run, files, inputs)
        code = saved_code(run, load_lineage(run, latest=lineage), is_here=True)
        attempt = len(record.earlier_attempts) if run == paths else 0
        save_lineage(run, attempt, replace(lineage, code_version=code.version))
    return files.shared()


def _with_files(lineage: Lineage, run: RunPaths, files: TouchedFiles, inputs: Inputs) -> Lineage:
    reads, made = inputs.of(run)
    writes, folders = [*files.writes[run].values(), *made], files.folders(run, "folder")
    lineage = replace(lineage, reads=reads, writes=writes, folders=folders)
    flags = _output_flags(read_journal(run).flags, lineage, files.folders(run, "logs"))
    return replace(lineage, output_flags=list(flags))


def _output_flags(flags: Mapping[str, Any], lineage: Lineage, logs: list[str]) -> Iterator[str]:
    """Those whose value is in the path of something that the run wrote, and of nothing it used."""
    outputs = [each.path for each in lineage.writes if each.is_checkpoint or each.is_log]
    outputs += [*lineage.folders, *logs]
    used = [each.path for each in lineage.writes if each.is_own_data]
    used += [read.path for read in lineage.lasting_reads]
    for name, value in flags.items():
        if not isinstance(value, str) or not value.strip("./") or "\0" in value:
            continue
        if (is_named_so := _OUTPUT_FLAG.search(name)) or "/" in value:
            full = full_path(lineage.was_in, os.path.expanduser(value))
            spellings = (str(full).lstrip("/"), os.path.relpath(full, lineage.was_in))
            after = "[/._-]" if is_named_so else "/"
            part = re.compile(rf"(^|/)({'|'.join(map(re.escape, spellings))})($|{after})")
            if any(map(part.search, outputs)) and not any(map(part.search, used)):
                yield name
