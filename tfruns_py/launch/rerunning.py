"""Step 1 for `rerun`: makes the new run's job, and warns of what differs from the first run."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.collect import files_named, written_in_project
from tfruns_py.common import RunPaths, StrPath, find_name, flatten, is_masked
from tfruns_py.display import notice, warn
from tfruns_py.errors import TfrunsError, listed
from tfruns_py.launch.job import FlagsGiven, Job, given_flags
from tfruns_py.launch.saved_job import flag_set_by, saved_job
from tfruns_py.lineage import Checker, find_run, record_of, stages_of
from tfruns_py.query import Column, Run, Selection, make_query, read_run
from tfruns_py.rundir import (
    is_resume_flag,
    load_lineage,
    load_record,
    read_evaluations,
    read_journal,
)
from tfruns_py.store import store_of
from tfruns_py.text import exact
from tfruns_py.workspace import Snapshot, snapshot_of_project, snapshot_of_run


def rerun_job(
    first: Run, flags: FlagsGiven, current: bool, python: StrPath | None
) -> tuple[Job, Snapshot]:
    """The job and the source of a new run that repeats the run `first` from its beginning.

    The source is the one that the run saved or, with `current`, the project's as it is now.
    """
    paths, changes = RunPaths(first.run_dir), flatten(given_flags(flags))
    job, journal = saved_job(first, changes, python, "rerun"), read_journal(paths)
    project = Path(job.project)
    if not (current or first.provenance.source):
        raise TfrunsError(f"Run {first.id} has no saved source, so it cannot be rerun.")
    if current and job.script_file and not job.script_file.is_file():
        raise TfrunsError(f"There is no {job.script} in {project} now, to run again.")
    changed = [find_name(name, first.flags) for name in changes]
    saved = {  # the values as parsed, or the script's `lr *= 4` would apply twice
        name: value
        for name, value in journal.parsed_flags.items()
        if name not in changed and not is_masked(name, value) and first.id not in repr(value)
    }
    # An unknown name in `changes` may be an alias of any saved flag, so then none is kept.
    job = replace(job, request=job.request._replace(saved_flags=saved if all(changed) else None))
    if load_record(paths).earlier_attempts:
        job = _without_resume_flags(job, paths, changes)
    job = replace(job, parent=first.id, isolate=True, shown=_files_to_show(first, job, changes))
    if current:
        return _built_on_fresh_runs(first, job), snapshot_of_project(project, job.script_file)
    _warn_of_changed_inputs(first, job)
    return job, snapshot_of_run(paths, project)


def _without_resume_flags(job: Job, paths: RunPaths, changes: dict[str, Any]) -> Job:
    """The job of a resumed run, without the arguments and flags that name its checkpoint."""
    journal, first = read_journal(paths), load_record(paths).earlier_attempts[0]
    # Earlier releases did not save the length of the first attempt's command.
    resume_positions = (
        n for n, w in enumerate(job.command) if find_name(flag_set_by(w), journal.resume_flags)
    )
    count = first.command_length or next(resume_positions, len(job.command))
    added: list[list[str]] = []
    for word in job.command[count:]:
        added.append([word]) if flag_set_by(word) or not added else added[-1].append(word)
    command = job.command[:count]
    for words in added:
        name, value = flag_set_by(words[0]), words[-1].rpartition("=")[2]
        command += [] if is_resume_flag(name, value, journal.written) else words
    asked = {
        name: value
        for name, value in job.request.flags.items()
        if name in changes or not find_name(name, journal.resume_flags)
    }
    return replace(job.with_flags(asked), command=command)


def _files_to_show(first: Run, job: Job, changes: dict[str, Any]) -> list[str]:
    """The files that a rerun's flags name as inputs, which its private copy must not hide.

    The first run's flags may also name its outputs, and those are left out.
    """
    project, lineage = Path(job.project), load_lineage(RunPaths(first.run_dir))
    named = set(files_named(first.flags, job.command, project))
    if lineage.reads is None:
        named -= written_in_project(RunPaths(first.run_dir)).keys()
    else:
        read = (Path(os.path.relpath(project / r.path, project)) for r in lineage.lasting_reads)
        named &= {str(path) for file in read for path in (file, *file.parents)}
    return sorted(named.union(files_named(changes, [], project)))


def _warn_of_changed_inputs(first: Run, job: Job) -> None:
    project, reads = Path(job.project), load_lineage(RunPaths(first.run_dir)).reads or ()
    writers = {read.path: read.written_by for read in reads if read.kept_as}
    if changed := sorted(Checker(project).changes(first.run_dir).data):
        message = f"Since run {first.id}, {listed(changed, 5)} changed, so the result may differ."
        if whose := sorted({str(writers[path]) for path in changed if path in writers}):
            message += f" Run {', '.join(whose)}, which it builds on, has changed its files."
        warn(message)
    for read in (read for read in reads if read.is_replaced and read.is_checkpoint):
        warn(f"Run {first.id} went on from run {read.written_by}, and a rerun starts afresh.")


def _built_on_fresh_runs(first: Run, job: Job) -> Job:
    """The job, with each stale run whose files it needs replaced by that run's fresh rerun.

    It needs the files of its parents, and of other scripts' runs that it read, as in a pipeline.
    """
    writers = {read.written_by for read in stages_of(first.run_dir)[0].reads if read.written_by}
    found = filter(None, (find_run(job.store, name) for name in sorted(writers)))
    earlier = [run.id for run in found if record_of(run.root).script != job.script]
    if not (earlier or job.built_on):
        return replace(job, is_current=True)
    from tfruns_py.tables import Redoing

    fresh = Redoing(job.store).fresh
    others = ((old, fresh(old)) for old in earlier if old not in job.built_on)
    redone = [new for old, new in others if new and (new != old or _shares_seed(first, old))]
    parents = [fresh(name) or name for name in job.built_on]
    return replace(job, is_current=True, built_on=list(dict.fromkeys([*redone, *parents])))


def _shares_seed(first: Run, writer: str) -> bool:
    """Whether `first` and `writer` share a seed that the latest run of `writer`'s script lacks."""
    store, seed = store_of(first.run_dir), first.flags.get("seed")
    if seed is None or not (paths := find_run(store, writer)):
        return False
    theirs = read_run(paths.root)
    alike = Selection(store, make_query(Column("script") == theirs["script"])).limited(1).runs()
    return theirs.flags.get("seed") == seed and any(run.flags.get("seed") != seed for run in alike)


def compare_flags(first: Run, job: Job, run: Run) -> None:
    """Warn if a flag that a rerun should have kept has a different value than in the first run."""
    was, now = first.flags, run.flags
    saved = was.keys() & now.keys() & (job.request.saved_flags or {}).keys()
    saved -= set(load_lineage(RunPaths(first.run_dir)).output_flags)  # named by the clock, perhaps
    if moved := sorted(n for n in saved if repr(now[n]) != repr(was[n]).replace(first.id, run.id)):
        warn(f"The flags {listed(moved)} differ from those of run {first.id}.")


def say_what_is_left(first: Run, again: Run) -> None:
    """After a rerun on current code: warn if it is stale too, and list evaluations to repeat."""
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
