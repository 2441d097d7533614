"""Running a run again, from its saved source and with its flags."""

import getpass
import os
import re
import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tfruns_py.collect import search_path, secret_arguments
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
)
from tfruns_py.display import in_notebook, warn
from tfruns_py.errors import FlagError, TfrunsError, listed
from tfruns_py.launch.job import FlagsGiven, Job, SavedSource, given_flags
from tfruns_py.launch.lifecycle import run_job
from tfruns_py.launch.process.script import Exit
from tfruns_py.launch.train import finished
from tfruns_py.query import Run, Runs, select_to_change
from tfruns_py.rundir import load_record, read_journal
from tfruns_py.tracking.capture import packages_in
from tfruns_py.workspace import real_paths, snapshot_of_run


def rerun(
    run: Runs,
    flags: FlagsGiven = None,
    *,
    echo: bool = True,
    check: bool = True,
    runs_dir: StrPath | None = None,
) -> Run:
    """Run a run's saved source with its flags, and any that `flags` changes, as a new run.

    It is isolated as a sweep's runs are, so the project is left alone.

    Example:
        rerun(ls_runs(order=eval_acc, limit=1), {"epochs": 100})
    """
    first = select_to_change(run, runs_dir=runs_dir).one()
    return finished(*run_again(first, flags, echo), check=check)


def run_again(first: Run, flags: FlagsGiven, echo: bool) -> tuple[Run, Exit]:
    if not first.provenance.source and not _is_inside(first):
        raise TfrunsError(f"Run {first.id} has no saved command and source, so it cannot be rerun.")
    job = saved_job(first, flatten(given_flags(flags)), "rerun")
    run, exit = run_job(job, echo)
    was, now = first.flags, run.flags
    saved = was.keys() & now.keys() & (job.request.saved_flags or {}).keys()
    if moved := sorted(n for n in saved if repr(now[n]) != repr(was[n]).replace(first.id, run.id)):
        warn(f"The flags {listed(moved)} differ from those of run {first.id}.")
    return run, exit


def _is_inside(run: Run) -> bool:
    return bool(run["sweep"]) and run["sweep"] == run.properties.get("parent")


def saved_job(first: Run, changes: dict[str, Any], done: str) -> Job:
    """The job that a run was, with `changes` to its flags. `done` is `rerun` or `resumed`."""
    paths = RunPaths(first.run_dir)
    if _is_inside(first):
        raise TfrunsError(f"Run {first.id} was made inside run {first['sweep']}. Name that one.")
    if paths.request.exists() and saved_request(paths).is_block:
        raise TfrunsError(f"Run {first.id} is a start_run block, so it cannot be {done} by itself.")
    if not (first.command and paths.request.exists()):
        raise TfrunsError(f"Run {first.id} has no saved command, so it cannot be {done}.")

    request, command, secret_options = _with_secrets(first, saved_request(paths), changes)
    project, share = real_paths(request)
    script = first["script"]
    if not project.is_dir():  # it has moved, or this is another machine
        moved = os.path.relpath(script, project) if os.path.isabs(script) else script
        command = [moved if word == script else word for word in command]
        project, script, share = Path.cwd(), moved, []
    if Path(command[0]).name.startswith("python") and not shutil.which(command[0]):
        command[0] = sys.executable

    mask(changes)  # so that we know the secrets among them
    snapshot_of_run(paths, project)  # which raises now, before there is a run
    changed = [find_name(name, first.flags) for name in changes]
    saved = {
        name: value
        for name, value in read_journal(
            paths
        ).parsed_flags.items()  # or `lr *= 4` would apply twice
        if name not in changed and not is_masked(name, value) and first.id not in repr(value)
    }
    is_python = request.script or script.endswith(".py")
    request = request._replace(
        flags=request.flags | changes,
        project=str(project),
        script=os.path.abspath(project / os.path.expanduser(script)) if is_python else None,
        workspace=None,
        saved_flags=saved if all(changed) else None,  # an alias could stand for any of them
    )
    source = SavedSource(str(paths.root), isolate=True, share=share)
    job = Job(str(paths.store_root), request, command, script, parent=first.id, source=source)
    _compare_packages(first, command[0])
    return replace(job, secret_options=secret_options, built_on=load_record(paths).built_on)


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
            raise FlagError(f"Run {first.id} had the secret {name!r}. Give that flag again.")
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


def _compare_packages(first: Run, program: str) -> None:
    """Warn if packages have changed, in the interpreter or the one beside the program."""
    folder = os.path.dirname(shutil.which(program) or "")
    is_python = Path(program).name.startswith("python")
    python = program if is_python else shutil.which("python", path=folder)
    now = packages_in(search_path(python)) if python else {}
    changes = [
        f"{name} {version} is {now.get(name, 'gone')}"
        for name, version in first.provenance.packages.items()
        if now and now.get(name) != version
    ]
    if changes:
        warn(f"Packages have changed since run {first.id}: {listed(changes, 10)}.")
