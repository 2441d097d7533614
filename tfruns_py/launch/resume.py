"""Resuming a run: another attempt of the same run, from its saved source and with its files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfruns_py.collect import secret_options
from tfruns_py.common import RunPaths, StrPath, find_name, flatten
from tfruns_py.display import warn
from tfruns_py.errors import TfrunsError
from tfruns_py.launch.job import FlagsGiven, Job, SavedSource, given_flags, words_of
from tfruns_py.launch.later.attempts import flags_to_replay, refuse_if_live, taken_over
from tfruns_py.launch.lifecycle import run_job
from tfruns_py.launch.rerun import saved_job
from tfruns_py.launch.train import finished, send_away
from tfruns_py.query import Run, Runs, marks_as_letters, select_to_change
from tfruns_py.rundir import LIVE, load_record
from tfruns_py.store import is_archived

#: A word that sets a flag, as `--epochs`, `--no-augment` and Hydra's `+epochs=9` do.
_SETTING = re.compile(r"--?([^\W\d][\w.-]*)|[+~]*([^\W\d][\w./-]*)=")


def resume_run(
    run: Runs,
    flags: FlagsGiven = None,
    *,
    args: Sequence[object] = (),
    force: bool = False,
    slurm: Mapping[str, Any] | None = None,
    wait: bool = True,
    queue: bool = False,
    gpus: int | Sequence[int | str] | None = None,
    echo: bool = True,
    check: bool = True,
    runs_dir: StrPath | None = None,
) -> Run:
    """Start a run that has ended again, as the same run: its script finds the files that it wrote.

    It has its saved source, command and flags. `flags` changes some of those, and `args` are added
    to the command. A live run is refused, and one of unknown status unless `force` is true.
    The other options are those of `train`.

    Example:
        resume_run(latest_run(), {"epochs": 100}, args=["--resume", "last.pt"])
    """
    job = resume_job(select_to_change(run, runs_dir=runs_dir).one(), flags, args, force)
    with taken_over(job, force):
        sent = send_away(job, slurm, wait, queue, gpus, echo)
        ended, exit = (sent, None) if sent else run_job(job, echo)
    return finished(ended, exit, check=check)


def resume_job(run: Run, flags: FlagsGiven, args: Sequence[object], force: bool) -> Job:
    """The job of a run's next attempt. Nothing is changed until the run is `taken_over`."""
    paths, words, changes = RunPaths(run.run_dir), words_of(args), flatten(given_flags(flags))
    if is_archived(paths.root):
        raise TfrunsError(f"Run {run.id} is in the archive. Restore it first.")
    has_source = bool(run.provenance.source)
    if run.status in LIVE:
        refuse_if_live(paths, force)
    job, record = saved_job(run, changes, "resumed"), load_record(paths)

    # What is asked for now comes before what was asked for then.
    matches = ((word, _SETTING.match(marks_as_letters(word))) for word in words)
    typed = [word[slice(*found.span(found.lastindex or 0))] for word, found in matches if found]
    typed = [n if find_name(n, run.flags) else re.sub(r"^no[-_]?", "", n) for n in typed]
    asked = {n: v for n, v in job.request.flags.items() if n in changes or not find_name(n, typed)}
    changed = [find_name(name, run.flags) for name in (*changes, *typed)]
    replayed = flags_to_replay(paths) if all(changed) else {}  # an alias could stand for any
    replayed = replayed and {name: v for name, v in replayed.items() if name not in changed}
    request = job.request._replace(flags=asked, saved_flags=replayed)

    command = job.command if job.command[-len(words) :] == words else [*job.command, *words]
    secrets = [*job.secret_options, *secret_options(["", *words], request.script or "")]
    given = record.source and SavedSource(*record.source)
    source = SavedSource(
        str(paths.root), bool(given and given.isolate), given.share if given else []
    )
    if not has_source and given and RunPaths(Path(given.folder)).snapshot.exists():
        source = given  # it was queued, and never began
    elif not has_source:
        warn(f"Run {run.id} has no saved source, so it takes the project's as it is now.")
    job = replace(job, request=request, command=command, source=source, secret_options=secrets)
    return replace(job, parent=record.parent, run_dir=str(paths.root), is_resumed=True)
