"""What a rerun is to read, and what to tell the user of how that differs from the first time."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.collect import files_named, written_in_project
from tfruns_py.common import RunPaths
from tfruns_py.display import notice, warn
from tfruns_py.errors import listed
from tfruns_py.launch.job import Job
from tfruns_py.lineage import Checker, find_run, record_of, stages_of
from tfruns_py.query import Column, Run, Selection, make_query, read_run
from tfruns_py.rundir import load_lineage, read_evaluations
from tfruns_py.store import store_of
from tfruns_py.text import exact


def shown_again(first: Run, job: Job, changes: dict[str, Any]) -> list[str]:
    """The files that a rerun is told to read. The first run's flags may also name its outputs."""
    project, lineage = Path(job.project), load_lineage(RunPaths(first.run_dir))
    named = set(files_named(first.flags, job.command, project))
    if lineage.reads is None:
        named -= written_in_project(RunPaths(first.run_dir)).keys()
    else:
        read = (Path(os.path.relpath(project / r.path, project)) for r in lineage.lasting_reads)
        named &= {str(path) for file in read for path in (file, *file.parents)}
    return sorted(named.union(files_named(changes, [], project)))


def warn_of_changed_inputs(first: Run, job: Job) -> None:
    project, reads = Path(job.project), load_lineage(RunPaths(first.run_dir)).reads or ()
    writers = {read.path: read.written_by for read in reads if read.kept_as}
    if changed := sorted(Checker(project).changes(first.run_dir).data):
        message = f"Since run {first.id}, {listed(changed, 5)} changed, so the result may differ."
        if whose := sorted({str(writers[path]) for path in changed if path in writers}):
            message += f" Run {', '.join(whose)}, which it builds on, has changed its files."
        warn(message)
    for read in (read for read in reads if read.is_replaced and read.is_checkpoint):
        warn(f"Run {first.id} went on from run {read.written_by}, and a rerun starts afresh.")


def on_todays_runs(first: Run, job: Job) -> Job:
    """The job, built on the runs that have taken the place of those whose files it needs.

    Besides its parents, those are the runs of other scripts that it read from, as in a pipeline.
    """
    writers = {read.written_by for read in stages_of(first.run_dir)[0].reads if read.written_by}
    found = filter(None, (find_run(job.store, name) for name in sorted(writers)))
    earlier = [run.id for run in found if record_of(run.root).script != job.script]
    if not (earlier or job.built_on):
        return replace(job, is_current=True)
    from tfruns_py.tables import Redoing

    fresh = Redoing(job.store).fresh
    others = ((old, fresh(old)) for old in earlier if old not in job.built_on)
    redone = [new for old, new in others if new and (new != old or _is_of_its_seed(first, old))]
    parents = [fresh(name) or name for name in job.built_on]
    return replace(job, is_current=True, built_on=list(dict.fromkeys([*redone, *parents])))


def _is_of_its_seed(first: Run, writer: str) -> bool:
    """Whether a run read from one with its own seed, and another seed has written there since."""
    store, seed = store_of(first.run_dir), first.flags.get("seed")
    if seed is None or not (paths := find_run(store, writer)):
        return False
    theirs = read_run(paths.root)
    alike = Selection(store, make_query(Column("script") == theirs["script"])).limited(1).runs()
    return theirs.flags.get("seed") == seed and any(run.flags.get("seed") != seed for run in alike)


def say_what_is_left(first: Run, again: Run) -> None:
    """For a run that has been redone on today's code and data."""
    if through := Checker().changes(again.run_dir).through:
        warn(
            f"Run {again.id} is stale too, since it has read files of run {', '.join(through)}."
            " Redo that run first or, if they are a cache, delete them."
        )
    current = {stage.paths.id for stage in stages_of(first.run_dir)[1:]}
    for each in (each for each in read_evaluations(RunPaths(first.run_dir)) if each.id in current):
        words = ["tfruns", "evaluate", "--runs", again.id[-4:]]
        words += [] if each.prefix is None else ["--prefix", each.prefix]
        words += [word for n, v in each.given.items() for word in ("--flag", f"{n}={exact(v)}")]
        words += each.command[each.command[1:2] == [each.script] :]
        notice(f"Run {first.id} was evaluated too. To repeat that: {shlex.join(words)}")
