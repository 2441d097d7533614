"""Running a script as a tracked run."""

import contextlib
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfruns_py.errors import RunFailed, listed
from tfruns_py.launch.asking import Capture, FlagsGiven, make_request
from tfruns_py.launch.command import (
    Script,
    build_command,
    build_environment,
    python_file,
    script_name,
)
from tfruns_py.launch.ending import STOP_SIGNALS, ending_of_exception, ending_of_process
from tfruns_py.launch.lifecycle import OpenRun, Tags
from tfruns_py.launch.process import Exit, run_process
from tfruns_py.notices import notice, warn
from tfruns_py.query.run import Run
from tfruns_py.record.capture.project import is_own
from tfruns_py.record.capture.source import save_source
from tfruns_py.record.recorder import Recorder
from tfruns_py.record.values import RUN_DIR_PLACEHOLDER
from tfruns_py.rundir.store import StrPath, find_store


def train(
    script: Script = "train.py",
    flags: FlagsGiven = None,
    *,
    args: Sequence[object] = (),
    config: str | None = None,
    name: str | None = None,
    tags: Tags = (),
    properties: Mapping[str, Any] | None = None,
    python: StrPath | None = None,
    capture: Capture = True,
    echo: bool = True,
    check: bool = True,
    runs_dir: StrPath | None = None,
) -> Run:
    """Run a script in a process of its own, and record it in a new run directory.

    `script` is a path, or a list for any command. `flags` is a mapping, or a YAML or JSON file,
    and `config` picks a profile in flags.yml. `capture={"files": False}` switches one kind of
    capture off. A run that does not complete is recorded, and then raises `RunFailed` unless
    `check` is false.

    Example:
        run = train("train.py", {"lr": 0.01}, tags=["baseline"])
        run["eval_acc"]
    """
    run, exit = launch(
        script,
        flags,
        args=args,
        config=config,
        name=name,
        tags=tags,
        properties=properties,
        python=python,
        capture=capture,
        echo=echo,
        runs_dir=runs_dir,
    )
    if run.status != "completed":
        for number in set(exit.signals) & set(STOP_SIGNALS):
            signal.raise_signal(number)  # it was meant for the caller too: Ctrl-C stops its loop
        if check:
            raise RunFailed(run)
    return run


def launch(
    script: Script,
    flags: FlagsGiven,
    *,
    args: Sequence[object],
    config: str | None,
    name: str | None,
    tags: Tags,
    properties: Mapping[str, Any] | None,
    python: StrPath | None,
    capture: Capture,
    echo: bool,
    runs_dir: StrPath | None,
    before_start: Callable[[Path], None] | None = None,
) -> tuple[Run, Exit]:
    """`train`, leaving it to the caller what to do about a failure."""
    command = build_command(script, args, python)
    request = make_request(flags, config, capture, python_file(script))
    store = find_store(runs_dir)
    opened = OpenRun(
        store, request, name=name, tags=tags, script=script_name(script), command=command
    )
    paths = opened.paths
    try:
        if echo:
            notice(f"Run {paths.id} started in {_shown(paths.root.parent)}")
        if properties:
            Recorder(paths).note("properties", properties)
        _save_script(opened, script_name(script))
        if before_start:
            before_start(paths.root)
        command = [word.replace(RUN_DIR_PLACEHOLDER, str(paths.root)) for word in command]
        environment = build_environment(opened.variables)
        exit = run_process(command, environment, paths, echo, on_start=opened.add_process)
    except BaseException as error:
        opened.end(ending_of_exception(error))
        raise
    run = opened.end(ending_of_process(exit, paths))
    if echo:
        notice(f"Run {run.id} {run.status} after {run['duration']:.1f} s")
    _report_unused(run)
    return run, exit


def _save_script(opened: OpenRun, script: str) -> None:
    """A Python script saves itself, but not if it cannot be compiled, nor does a shell script."""
    recorder = Recorder(opened.paths)
    with recorder.guard("the script"):
        if recorder.captures("source") and is_own(recorder, script):
            save_source(recorder, script)


def _report_unused(run: Run) -> None:
    if run.status == "completed" and (names := run.provenance.unused_flags):
        warn(f"{run['script']} never read the flags {listed(names)}, so they had no effect.")


def _shown(folder: os.PathLike[str]) -> str:
    with contextlib.suppress(ValueError):
        if not (relative := os.path.relpath(folder)).startswith(".."):
            return relative + os.sep
    return f"{folder}{os.sep}"
