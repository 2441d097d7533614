"""`tfruns train` and `tfruns rerun`."""

import os
import signal
import subprocess
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from tfruns_py.cli import launch_options as ours
from tfruns_py.cli.options import OneRun, RunsDir
from tfruns_py.errors import BoardError
from tfruns_py.notices import notice


def train(
    context: typer.Context,
    script: ours.Script = "train.py",
    args: ours.Args = None,
    flag: ours.Flag = None,
    flags: ours.Flags = None,
    config: ours.Config = None,
    name: ours.Name = None,
    tag: ours.Tag = None,
    property: ours.Property = None,
    python: ours.Python = None,
    no_capture: ours.NoCapture = None,
    slurm: ours.Slurm = None,
    quiet: ours.Quiet = False,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Open TensorBoard on the run as it starts.")
    ] = False,
    runs_dir: RunsDir = None,
) -> None:
    """Run a script as a tracked run. Our options come first: what follows the script is its own."""
    from tfruns_py.launch.asking import given_flags
    from tfruns_py.launch.command import build_environment
    from tfruns_py.launch.running import run_job

    job = ours.job_from(context.params, given_flags(flags) | ours.assignments("--flag", flag))
    if "--help" in (args or []):  # asking for help is no run
        raise typer.Exit(subprocess.call(job.command, env=build_environment({})))
    if (options := ours.slurm_options(slurm)) is None:
        _, exit = run_job(job, not quiet, before_start=_open_board if tensorboard else None)
        _exit_as(exit.code)
    if tensorboard:
        raise typer.BadParameter("Run `tfruns tensorboard` beside a job.", param_hint="--slurm")

    from tfruns_py.launch.slurm import train_on_slurm
    from tfruns_py.rundir.record import UNSUCCESSFUL

    run = train_on_slurm(job, options, not quiet)
    _exit_as(run.exit_code or run.status in UNSUCCESSFUL)


def rerun(
    run: OneRun = None,
    flag: ours.Flag = None,
    flags: ours.Flags = None,
    quiet: ours.Quiet = False,
    runs_dir: RunsDir = None,
) -> None:
    """Run a run's saved source again, with its flags. The default is the latest run."""
    from tfruns_py.launch.asking import given_flags
    from tfruns_py.launch.rerun import run_again
    from tfruns_py.query.lookup import run_or_latest

    first = run_or_latest(run, runs_dir)
    changes = given_flags(flags) | ours.assignments("--flag", flag)
    _exit_as(run_again(first, changes, not quiet)[1].code)


def _exit_as(code: int) -> NoReturn:
    if code == -signal.SIGINT:  # a shell leaves its loop only if we die of it too
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    raise typer.Exit(128 - code if code < 0 else int(code))


def _open_board(run_dir: Path) -> None:
    """In a terminal, it goes on serving after the run."""
    from tfruns_py.board.opening import open_board

    try:
        open_board([run_dir])
    except BoardError as error:
        notice(f"{error}\nTraining goes on without it.")
