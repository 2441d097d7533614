"""Rebuilds the job of an existing run from its directory, for a rerun or a resume."""

import contextlib
import getpass
import os
import re
import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tfruns_py.collect import changed_packages, secret_arguments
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
from tfruns_py.launch.job import Job, load_job, refuse_on_windows
from tfruns_py.lineage import project_of
from tfruns_py.query import Run, marks_as_letters
from tfruns_py.rundir import Record, load_lineage, load_record
from tfruns_py.workspace import real_paths, was_isolated

#: An argument that sets a flag, as `--epochs`, `--no-augment` and Hydra's `+epochs=9` do.
_SETTING = re.compile(r"--?([^\W\d][\w.-]*)|[+~]*([^\W\d][\w./-]*)=")


def saved_job(first: Run, changes: dict[str, Any], python: StrPath | None, done: str) -> Job:
    """The run's job, with `changes` to its flags. `done` is "rerun" or "resumed", for errors."""
    refuse_on_windows()
    paths = RunPaths(first.run_dir)
    packages = first.provenance.packages  # this also fetches the request and the source
    record = load_record(paths) if paths.record.exists() else Record(first.status)
    if record.kind == "trial":
        raise TfrunsError(f"Run {first.id} was made inside run {first['sweep']}. Use that run.")
    if record.kind == "block":
        raise TfrunsError(f"Run {first.id} is a start_run block, so it cannot be {done} by itself.")
    if not (first.command and paths.request.exists()):
        raise TfrunsError(f"Run {first.id} has no saved command, so it cannot be {done}.")

    request, command, options = _restore_secrets(first, saved_request(paths), changes)
    (project, share), isolate, script = real_paths(request), was_isolated(request), first["script"]
    for file in filter(Path.exists, (paths.job, paths.taken_job)):  # a run that never began
        with contextlib.suppress(PermissionError):
            queued = load_job(file)
            isolate, share = isolate or queued.isolate, share or list(queued.share)
    now = project_of(paths, record, load_lineage(paths)) or Path.cwd()
    if now != project:  # the project has moved, or this is another machine
        moved = os.path.relpath(script, project) if os.path.isabs(script) else script
        command = [moved if word == script else word for word in command]
        project, script, share = now, moved, []
    begins_with_python = Path(command[0]).name.startswith("python")
    if python:
        if not (begins_with_python or (request.script and command[1:2] == [script])):
            raise TfrunsError(f"Run {first.id} was started by {command[0]}, and not by Python.")
        if not (found := shutil.which(os.path.expanduser(python))):
            raise TfrunsError(f"There is no program {os.fspath(python)!r} to run.")
        command[0] = os.path.abspath(found)
    elif begins_with_python and not shutil.which(command[0]):
        command[0] = sys.executable

    mask(changes)  # masking registers the secrets among them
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
            f" To list its versions: tfruns show {first.id[-4:]} --requirements"
        )
    job = Job(str(paths.store_root), request, command, script, secret_options=options)
    return replace(job, built_on=record.built_on, isolate=isolate, share=share)


def flag_set_by(word: str) -> str:
    """The name of the flag that a command-line argument sets, or "" if it sets none."""
    found = _SETTING.match(marks_as_letters(word))
    return word[slice(*found.span(found.lastindex or 0))] if found else ""


def _restore_secrets(
    first: Run, request: Request, changes: dict[str, Any]
) -> tuple[Request, list[str], list[str]]:
    """Replace each masked secret by its value, from `changes`, the environment or a prompt.

    Returns the request without the flags in `changes`, the command, and the command's options that
    take a secret.
    """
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

    def restore(name: str, value: Any) -> Any:
        """Restore a value's masked parts from the environment, or else ask for the whole value."""
        parts = re.findall(r"\*{3}\((\w+)\)", str(value))
        is_at_hand = parts and all(part in os.environ for part in parts)
        return mask(value, ask) if is_at_hand and not find_name(name, given) else secret(name)

    command = first.command
    script = RunPaths(first.run_dir).source_of(
        os.path.relpath(request.script or ".", request.project)
    )
    positional = secret_arguments(command, str(script), Path(first["script"]).name)
    for name, text in masked.items():  # a partly masked value, such as a URL with a password
        if text != MASK and any(str(text) in word for word in command):
            command = [word.replace(str(text), str(restore(name, text))) for word in command]
    short = [word[:2] for word in command if word[2:] == MASK and word[0] == "-"]
    short += [word.partition("=")[0] for word in command if re.fullmatch(r"-\S+=\*{3}", word)]
    short += [
        str(index)
        for index, word in enumerate(command)
        if word == MASK and (str(index) in positional or command[index - 1][:1] != "-")
    ]
    kept = {n: v for n, v in flatten(request.flags).items() if not find_name(n, changes)}
    flags = {name: restore(name, v) if is_masked(name, v) else v for name, v in kept.items()}
    request = request._replace(flags=flags, flags_file=mask(request.flags_file, ask))
    return request, mask_command(command, short, ask), options
