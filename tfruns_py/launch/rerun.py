"""Running a run again, from its saved source and with its flags."""

import getpass
import os
import shutil
import sys
from functools import cache
from pathlib import Path
from typing import Any

from tfruns_py.display import in_notebook, warn
from tfruns_py.errors import FlagError, TfrunsError, listed
from tfruns_py.isolation import SavedSource, real_paths
from tfruns_py.launch.job import FlagsGiven, Job, given_flags
from tfruns_py.launch.lifecycle import run_job
from tfruns_py.launch.machine import search_path
from tfruns_py.launch.process.script import Exit
from tfruns_py.launch.train import finished
from tfruns_py.layout import (
    MASK,
    Request,
    RunPaths,
    StrPath,
    find_name,
    flatten,
    mask,
    saved_request,
    unmask_command,
)
from tfruns_py.query import Run, Runs, run_info
from tfruns_py.record.capture import packages_in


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
    return finished(*run_again(run_info(run, runs_dir=runs_dir), flags, echo), check=check)


def run_again(first: Run, flags: FlagsGiven, echo: bool) -> tuple[Run, Exit]:
    job = _job(first, flatten(given_flags(flags)))
    _compare_packages(first, job.command[0])
    run, exit = run_job(job, echo)
    saved = job.request.saved_flags or {}
    if moved := [
        name for name in saved if repr(run.flags.get(name, saved[name])) != repr(saved[name])
    ]:
        warn(f"The flags {listed(moved)} differ from those of run {first.id}.")
    return run, exit


def _job(first: Run, changes: dict[str, Any]) -> Job:
    paths = RunPaths(first.run_dir)
    if not (first.command and first.provenance.source and paths.request.exists()):
        raise TfrunsError(f"Run {first.id} has no saved command and source, so it cannot be rerun.")
    if saved_request(paths).is_block:
        raise TfrunsError(f"Run {first.id} is a start_run block, so it cannot be rerun by itself.")

    @cache
    def secret(name: str) -> Any:
        if given := find_name(name, [*changes, *(n.rpartition(".")[2] for n in changes)]):
            value = next(v for n, v in changes.items() if given in (n, n.rpartition(".")[2]))
            return getattr(value, "text", value)
        if not (in_notebook() or sys.stdin.isatty()):
            raise FlagError(f"Run {first.id} had the secret {name!r}. Give that flag again.")
        return getpass.getpass(f"{name} for run {first.id}: ")

    def ask(name: str, _: Any = None) -> Any:
        return secret(name.lstrip("-").replace("-", "_"))

    request = Request(**mask(saved_request(paths)._asdict(), ask))
    project, share = real_paths(request)
    script, command = first["script"], unmask_command(first.command, ask)
    if not project.is_dir():  # it has moved, or this is another machine
        moved = os.path.relpath(script, project) if os.path.isabs(script) else script
        command = [moved if word == script else word for word in command]
        project, script, share = Path.cwd(), moved, []
    if Path(command[0]).name.startswith("python") and not shutil.which(command[0]):
        command[0] = sys.executable

    changed = [find_name(name, first.flags) for name in changes]
    kept = {n: v for n, v in flatten(request.flags).items() if not find_name(n, changes)}
    saved = {
        name: value
        for name, value in first.flags.items()
        if name not in changed and value != MASK and first.id not in repr(value)
    }
    is_python = request.script or script.endswith(".py")
    request = request._replace(
        flags=kept | changes,
        project=str(project),
        script=os.path.abspath(project / os.path.expanduser(script)) if is_python else None,
        workspace=None,
        saved_flags=saved if all(changed) else None,  # an alias could stand for any of them
    )
    source = SavedSource(str(paths.root), isolate=True, share=share)
    return Job(str(paths.store_root), request, command, script, parent=first.id, source=source)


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
