"""Which of a sweep's runs have been done before."""

import contextlib
import filecmp
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

from tfruns_py.errors import listed
from tfruns_py.index.cells import cell
from tfruns_py.launch.job import Job
from tfruns_py.notices import counted, notice, warn
from tfruns_py.query.execute import find_run_dirs
from tfruns_py.query.expressions import Column
from tfruns_py.query.query import make_query
from tfruns_py.record.paths import RunPaths
from tfruns_py.record.request import Request, saved_request
from tfruns_py.record.secrets import mask, mask_command
from tfruns_py.record.values import flatten, plain
from tfruns_py.rundir.provenance import read_provenance
from tfruns_py.rundir.record import load_record
from tfruns_py.rundir.remote.download import fetch_all
from tfruns_py.rundir.store import subfolders


def still_to_do(jobs: Sequence[Job]) -> list[Job]:
    """From the run directories, since a cluster node must not open the database."""
    store, done = jobs[0].store, defaultdict(list)
    if store.url:
        done_there = make_query(Column("script") == jobs[0].script, Column("completed"))
        fetch_all(find_run_dirs(store, done_there), lambda name: name.endswith("/request.json"))
    for paths in (RunPaths(store.root / name) for name in sorted(subfolders(store.root))):
        with contextlib.suppress(OSError, ValueError, TypeError):
            if (record := load_record(paths)).status == "completed":
                done[_work(record.command, saved_request(paths))].append(paths)
    left, skipped = [], []
    for job in jobs:
        if earlier := done[_work(mask_command(job.command), job.request)]:
            skipped.append(earlier.pop())
        else:
            left.append(job)
    notice(f"Skipping {counted(len(skipped), 'combination')} that {jobs[0].script} has completed.")
    changed = {
        name
        for paths in skipped
        for name, copy in read_provenance(paths).source.items()
        if not Path(name).is_file() or not filecmp.cmp(name, copy, shallow=False)
    }
    if changed:
        warn(f"Since those ran, {listed(sorted(changed))} changed.")
    return left


def _work(command: list[str], request: Request) -> Hashable:
    """The same, however the flags and the script's path were spelled, and whichever Python ran."""
    flags = flatten(mask(plain(request.flags)))
    words = [str(Path(word)) for word in command[Path(command[0]).name.startswith("python") :]]
    named = frozenset((n.lower().replace("-", "_"), cell(value)) for n, value in flags.items())
    return tuple(words), request.config, named
