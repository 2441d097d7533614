"""A job, run to its end by this process."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from tfruns_py.errors import listed
from tfruns_py.launch.ending import ending_of_exception, ending_of_process
from tfruns_py.launch.job import Job, build_environment
from tfruns_py.launch.lifecycle import OpenRun
from tfruns_py.launch.process.script import Exit, run_process
from tfruns_py.layout.values import RUN_DIR_PLACEHOLDER
from tfruns_py.notices import notice, warn
from tfruns_py.query.run import Run
from tfruns_py.record.capture.files import save_source
from tfruns_py.record.capture.project import is_own
from tfruns_py.record.recorder import Recorder


def run_job(
    job: Job,
    echo: bool,
    *,
    before_start: Callable[[Path], None] | None = None,
    signals_asked: Callable[[], list[int]] | None = None,
) -> tuple[Run, Exit]:
    """It is left to the caller what to do about a failure. A sweep speaks for its own runs."""
    opened = OpenRun(job)
    paths, space, speaks = opened.paths, opened.workspace, echo and not job.sweep
    try:
        if speaks:
            notice(f"Run {paths.id} started in {job.store.url or _shown(paths.root.parent)}")
        recorder = Recorder(paths)
        script = job.script_file or Path(job.project, job.script or "")
        command = [word.replace(RUN_DIR_PLACEHOLDER, str(paths.root)) for word in job.command]
        variables = {**opened.variables, **job.variables}
        if space:
            script = space.twin(script) if job.script_file else script
            command, variables["PWD"] = _relocated(command, job, script), recorder.request.project
        with recorder.guard("the script"):
            if job.properties:
                recorder.note("properties", job.properties)
            # A Python script saves itself, but not if it cannot be compiled. Nor does any other.
            if recorder.captures("source") and is_own(recorder, script):
                save_source(recorder, script)
        if before_start:
            before_start(paths.root)
        exit = run_process(
            command,
            build_environment(variables),
            paths,
            echo,
            on_start=opened.add_process,
            cwd=recorder.request.project if space else job.project,
            has_stdin=echo or not job.sweep,
            signals_asked=signals_asked,
        )
    except BaseException as error:
        opened.end(ending_of_exception(error))
        raise
    run = opened.end(ending_of_process(exit, paths))
    if speaks:
        notice(f"Run {run.id} {run.status} after {run['duration'] or 0:.1f} s")
    if run.status == "completed" and not job.sweep and (names := run.provenance.unused_flags):
        warn(f"{job.script} never read the flags {listed(names)}, so they had no effect.")
    return run, exit


def _relocated(command: list[str], job: Job, script: Path) -> list[str]:
    """With the saved script, and with the real path of an interpreter that is in the project."""
    name = job.script_file and os.path.expanduser(job.script or "")
    program, *rest = (str(script) if word == name else word for word in command)
    return [os.path.join(job.project, program) if os.sep in program else program, *rest]


def _shown(folder: os.PathLike[str]) -> str:
    with contextlib.suppress(ValueError):
        if not (relative := os.path.relpath(folder)).startswith(".."):
            return relative + os.sep
    return f"{folder}{os.sep}"
