"""Step 1 for a run that exists: the job of a rerun, and the next attempt of a resumed run."""

import contextlib
import getpass
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tfruns_py.collect import (
    back_up,
    changed_packages,
    clear_hidden_runs,
    close_abandoned,
    close_and_publish,
    continued,
    drop_backup,
    note_open,
    run_lock,
    secret_arguments,
    secret_options,
)
from tfruns_py.common import (
    MASK,
    Request,
    RunPaths,
    StrPath,
    find_name,
    flatten,
    is_masked,
    mask,
    mask_command,
    saved_request,
    without_stamps,
    write_privately,
)
from tfruns_py.display import in_notebook, warn
from tfruns_py.errors import FlagError, TfrunsError, listed
from tfruns_py.launch.job import FlagsGiven, Job, given_flags, load_job, refuse_on_windows, words_of
from tfruns_py.launch.prepare import enqueue, queued_here, writing_to_store
from tfruns_py.launch.rerunning import on_todays_runs, shown_again, warn_of_changed_inputs
from tfruns_py.lineage import project_of
from tfruns_py.query import Run, as_recorded, corrections_of, marks_as_letters, read_run
from tfruns_py.rundir import (
    LIVE,
    UNDER_WAY,
    Record,
    current_job,
    current_record,
    is_resume_flag,
    last_heard,
    load_lineage,
    load_record,
    read_journal,
    restart_count,
    save_heartbeat,
    withdraw_lapsed,
)
from tfruns_py.runners import QueuedRun
from tfruns_py.store import is_archived
from tfruns_py.workspace import (
    Snapshot,
    files_with_secrets,
    real_paths,
    snapshot_of_project,
    snapshot_of_run,
    was_isolated,
)

#: A word that sets a flag, as `--epochs`, `--no-augment` and Hydra's `+epochs=9` do.
_SETTING = re.compile(r"--?([^\W\d][\w.-]*)|[+~]*([^\W\d][\w./-]*)=")
_SHORTEST_MADE_UP_NAME = 6


def rerun_job(
    first: Run, flags: FlagsGiven, current: bool, python: StrPath | None
) -> tuple[Job, Snapshot]:
    """The job and the source of a new run that repeats this one from its beginning.

    The source is the run's own, or else the project's `current` one.
    """
    paths, changes = RunPaths(first.run_dir), flatten(given_flags(flags))
    job, journal = _saved_job(first, changes, python, "rerun"), read_journal(paths)
    project = Path(job.project)
    if not (current or first.provenance.source):
        raise TfrunsError(f"Run {first.id} has no saved source, so it cannot be rerun.")
    if current and job.script_file and not job.script_file.is_file():
        raise TfrunsError(f"There is no {job.script} in {project} now, to run again.")
    changed = [find_name(name, first.flags) for name in changes]
    saved = {  # as they were parsed, or `lr *= 4` would apply twice
        name: value
        for name, value in journal.parsed_flags.items()
        if name not in changed and not is_masked(name, value) and first.id not in repr(value)
    }
    # An alias could stand for any of them.
    job = replace(job, request=job.request._replace(saved_flags=saved if all(changed) else None))
    if load_record(paths).earlier_attempts:
        job = _from_the_beginning(job, paths, changes)
    job = replace(job, parent=first.id, isolate=True, shown=shown_again(first, job, changes))
    if current:
        return on_todays_runs(first, job), snapshot_of_project(project, job.script_file)
    warn_of_changed_inputs(first, job)
    return job, snapshot_of_run(paths, project)


def compare_flags(first: Run, job: Job, run: Run) -> None:
    """Warn of the flags that a rerun was to keep, and that have other values."""
    was, now = first.flags, run.flags
    saved = was.keys() & now.keys() & (job.request.saved_flags or {}).keys()
    if moved := sorted(n for n in saved if repr(now[n]) != repr(was[n]).replace(first.id, run.id)):
        warn(f"The flags {listed(moved)} differ from those of run {first.id}.")


def resume_job(
    run: Run, flags: FlagsGiven, args: Sequence[object], force: bool, python: StrPath | None
) -> Job:
    """The job of a run's next attempt."""
    paths, words, changes = RunPaths(run.run_dir), words_of(args), flatten(given_flags(flags))
    if is_archived(paths.root):
        raise TfrunsError(f"Run {run.id} is in the archive. Restore it first.")
    if "--help" in words:
        raise TfrunsError("--help would stay in the run's command. Ask the script itself for help.")
    if run.status in LIVE:
        _refuse_if_live(paths, force)
    elif paths.open_note.exists():  # which may take its last attempt out
        close_and_publish(paths)
        run = as_recorded(read_run(paths.root))
    job = _saved_job(run, changes, python, "resumed")

    # What is asked for now comes before what was asked for then.
    typed = [name for word in words if (name := _flag_set_by(word))]
    typed = [n if find_name(n, run.flags) else re.sub(r"^no[-_]?", "", n) for n in typed]
    asked = {n: v for n, v in job.request.flags.items() if n in changes or not find_name(n, typed)}
    changed = [find_name(name, run.flags) for name in (*changes, *typed)]
    replayed = flags_to_replay(paths) if all(changed) else {}  # an alias could stand for any
    replayed = replayed and {name: v for name, v in replayed.items() if name not in changed}
    request = job.request._replace(flags=asked, saved_flags=replayed)

    command = job.command if job.command[-len(words) :] == words else [*job.command, *words]
    secrets = [*job.secret_options, *secret_options(["", *words], request.script or "")]
    return replace(job, request=request, command=command, secret_options=secrets, is_resumed=True)


def prepare_attempt(run: Run, job: Job, force: bool) -> QueuedRun:
    """Queue a run's next attempt, or raise if the run is live. Of two processes, one succeeds."""
    paths, store, project = RunPaths(run.run_dir), job.store, Path(job.project)
    seen = load_record(paths).began
    clear_hidden_runs(store)
    with writing_to_store(job), run_lock(paths):
        _refuse_if_live(paths, force)
        if close_abandoned(paths, _as_ended(paths)):
            store.publish(paths.root)
        store.fetch(paths.root, lambda _: True)
        job.learn_secrets()
        source = snapshot_of_run(paths, project)  # which teaches us the secrets in it
        if not (source or paths.snapshot.exists()):
            warn(f"Run {run.id} has no saved source, so it takes the project's as it is now.")
            source = snapshot_of_project(project, job.script_file)
        for file, content in files_with_secrets(paths, project).items():
            write_privately(file, content)
        _refuse_if_live(paths, force)  # as a fetch may have shown it to be
        is_as_seen = load_record(paths).began == seen
        withdraw_lapsed(paths, corrections_of(run))
        back_up(paths)
        record = continued(_as_ended(paths), queued_here(job))
        try:
            if not (is_as_seen and store.take_over(paths.root, record)):
                raise TfrunsError(f"Run {paths.id} has just been resumed by another process.")
        except BaseException:
            drop_backup(paths)
            raise
        note_open(paths)
        save_heartbeat(paths)
        return enqueue(job, paths, record, source)


def flags_to_replay(paths: RunPaths) -> dict[str, Any] | None:
    """The first attempt's values that a script may make up anew: seeds, and names for its output.

    Other defaults are meant to change, as the device and the latest checkpoint do.
    """
    if (replayed := saved_request(paths).saved_flags) is not None:
        return replayed
    journal = read_journal(paths)

    def is_a_name(value: Any) -> bool:
        is_text = isinstance(value, str) and len(value) >= _SHORTEST_MADE_UP_NAME
        return is_text and (value != without_stamps(value) or value in str([*journal.written]))

    flags = journal.parsed_flags
    made_up = [name for name, value in flags.items() if "seed" in name.lower() or is_a_name(value)]
    return {n: flags[n] for n in made_up if not is_masked(n, flags[n])} if flags else None


def _saved_job(first: Run, changes: dict[str, Any], python: StrPath | None, done: str) -> Job:
    """The job that a run was, with `changes` to its flags. `done` is `rerun` or `resumed`."""
    refuse_on_windows()
    paths = RunPaths(first.run_dir)
    packages = first.provenance.packages  # which fetches its request and its source too
    record = load_record(paths) if paths.record.exists() else Record(first.status)
    if record.kind == "trial":
        raise TfrunsError(f"Run {first.id} was made inside run {first['sweep']}. Name that one.")
    if record.kind == "block":
        raise TfrunsError(f"Run {first.id} is a start_run block, so it cannot be {done} by itself.")
    if not (first.command and paths.request.exists()):
        raise TfrunsError(f"Run {first.id} has no saved command, so it cannot be {done}.")

    request, command, options = _with_secrets(first, saved_request(paths), changes)
    (project, share), isolate, script = real_paths(request), was_isolated(request), first["script"]
    for file in filter(Path.exists, (paths.job, paths.taken_job)):  # it may never have begun
        with contextlib.suppress(PermissionError):
            queued = load_job(file)
            isolate, share = isolate or queued.isolate, share or list(queued.share)
    now = project_of(paths, record, load_lineage(paths)) or Path.cwd()
    if now != project:  # it has moved, or this is another machine
        moved = os.path.relpath(script, project) if os.path.isabs(script) else script
        command = [moved if word == script else word for word in command]
        project, script, share = now, moved, []
    begins_with_python = Path(command[0]).name.startswith("python")
    if python:
        if not (begins_with_python or (request.script and command[1:2] == [script])):
            raise TfrunsError(f"Run {first.id} was started by {command[0]}, which is no Python.")
        if not (found := shutil.which(os.path.expanduser(python))):
            raise TfrunsError(f"There is no program {os.fspath(python)!r} to run.")
        command[0] = os.path.abspath(found)
    elif begins_with_python and not shutil.which(command[0]):
        command[0] = sys.executable

    mask(changes)  # so that we know the secrets among them
    is_python = request.script or script.endswith(".py")
    request = request._replace(
        flags=request.flags | changes,
        project=str(project),
        script=os.path.abspath(project / os.path.expanduser(script)) if is_python else None,
        workspace=None,
    )
    if changed := changed_packages(packages, command[0]):
        warn(
            f"Packages have changed since run {first.id}: {listed(changed, 10)}."
            f" For those that it had: tfruns show {first.id[-4:]} --requirements"
        )
    job = Job(str(paths.store_root), request, command, script, secret_options=options)
    return replace(job, built_on=record.built_on, isolate=isolate, share=share)


def _from_the_beginning(job: Job, paths: RunPaths, changes: dict[str, Any]) -> Job:
    """The job of a resumed run, less all that told it where to go on from."""
    journal, first = read_journal(paths), load_record(paths).earlier_attempts[0]
    # Earlier releases did not save the length of the first attempt's command.
    told = (
        n for n, w in enumerate(job.command) if find_name(_flag_set_by(w), journal.resume_flags)
    )
    count = first.command_length or next(told, len(job.command))
    added: list[list[str]] = []
    for word in job.command[count:]:
        added.append([word]) if _flag_set_by(word) or not added else added[-1].append(word)
    command = job.command[:count]
    for words in added:
        name, value = _flag_set_by(words[0]), words[-1].rpartition("=")[2]
        command += [] if is_resume_flag(name, value, journal.written) else words
    asked = {
        name: value
        for name, value in job.request.flags.items()
        if name in changes or not find_name(name, journal.resume_flags)
    }
    return replace(job.with_flags(asked), command=command)


def _flag_set_by(word: str) -> str:
    """Empty if the word sets none."""
    found = _SETTING.match(marks_as_letters(word))
    return word[slice(*found.span(found.lastindex or 0))] if found else ""


def _refuse_if_live(paths: RunPaths, force: bool) -> None:
    record = current_record(paths)
    if _is_this_jobs(record):
        return
    if record.status in UNDER_WAY:
        raise TfrunsError(f"Run {paths.id} is {record.status}. Wait for it, or stop it first.")
    if record.status == "unknown" and not force:
        raise TfrunsError(
            f"Run {paths.id} has gone silent on {record.host}, and may still be running there. If"
            " you know that it is not, pass force=True or --force."
        )


def _is_this_jobs(record: Record) -> bool:
    """Whether it is the run of the Slurm job that we are in, from before that was requeued."""
    return bool(restart_count() and record.job and record.job == current_job().get("job"))


def _as_ended(paths: RunPaths) -> Record:
    """The record of a run that we know to be over, whatever its status says."""
    if (record := current_record(paths)).status not in LIVE:
        return record
    status = "interrupted" if record.status == "queued" else "killed"
    return replace(record, status=status, end=last_heard(paths, record))


def _with_secrets(
    first: Run, request: Request, changes: dict[str, Any]
) -> tuple[Request, list[str], list[str]]:
    """The request less `changes`, the command, and its secret options. Each secret is put back."""
    given = {n: getattr(v, "text", v) for n, v in changes.items()}
    given = {n.rpartition(".")[2]: v for n, v in given.items()} | given
    masked = {name: value for name, value in first.flags.items() if is_masked(name, value)}
    options = []

    @cache
    def secret(name: str) -> Any:
        if spelling := find_name(name, given) or find_name(name.rpartition(".")[2], given):
            return given[spelling]
        if name.isupper() and name in os.environ:
            return os.environ[name]
        if not (in_notebook() or sys.stdin.isatty()):
            raise FlagError(
                f"Run {first.id} had the secret {name!r}. Give that flag again, in flags= or with"
                f" --flag {name}=..."
            )
        return getpass.getpass(f"{name} for run {first.id}: ")

    def ask(name: str, value: Any) -> Any:
        flag = name.lstrip("-").replace("-", "_")
        options.extend([name] if name[0] == "-" or name.isdecimal() else [])
        whole = [n for n in masked if masked[n] == MASK]
        if name.isdecimal():
            flag = positional.get(name) or (whole[0] if len(whole) == 1 else f"argument_{name}")
        elif name[0] == "-" and not find_name(flag, masked):  # a short form, such as `-k`
            flag = next((n for n in whole if len(whole) == 1 or n.startswith(flag)), flag)
        return secret(flag) if value == MASK else value

    def again(name: str, value: Any) -> Any:
        """A value with a part masked is asked for whole, unless the environment has that part."""
        parts = re.findall(r"\*{3}\((\w+)\)", str(value))
        is_at_hand = parts and all(part in os.environ for part in parts)
        return mask(value, ask) if is_at_hand and not find_name(name, given) else secret(name)

    command = first.command
    script = RunPaths(first.run_dir).source_of(
        os.path.relpath(request.script or ".", request.project)
    )
    positional = secret_arguments(command, str(script), Path(first["script"]).name)
    for name, text in masked.items():  # as for a URL
        if text != MASK and any(str(text) in word for word in command):
            command = [word.replace(str(text), str(again(name, text))) for word in command]
    short = [word[:2] for word in command if word[2:] == MASK and word[0] == "-"]
    short += [word.partition("=")[0] for word in command if re.fullmatch(r"-\S+=\*{3}", word)]
    short += [
        str(index)
        for index, word in enumerate(command)
        if word == MASK and (str(index) in positional or command[index - 1][:1] != "-")
    ]
    kept = {n: v for n, v in flatten(request.flags).items() if not find_name(n, changes)}
    flags = {name: again(name, v) if is_masked(name, v) else v for name, v in kept.items()}
    request = request._replace(flags=flags, flags_file=mask(request.flags_file, ask))
    return request, mask_command(command, short, ask), options
