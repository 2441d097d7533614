"""`tfruns train`."""

import os
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Annotated, Any

import typer

from tfruns_py.cli.options import RunsDir
from tfruns_py.errors import BoardError
from tfruns_py.notices import notice
from tfruns_py.record.request import CAPTURE_KINDS


def train(
    script: Annotated[str, typer.Argument(help="A Python script, or any program.")] = "train.py",
    args: Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")] = None,
    flag: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set a flag. Repeatable.")
    ] = None,
    flags: Annotated[
        str | None, typer.Option(metavar="PATH", help="A YAML or JSON file of flags.")
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="NAME", help="A profile in flags.yml.")
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="NAME", help="A name for the run.")] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="TAG", help="A tag for the run. Repeatable.")
    ] = None,
    property: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Record a fact. Repeatable.")
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter for the script.")
    ] = None,
    no_capture: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help=f"Leave out {', '.join(CAPTURE_KINDS)} or all."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Save the output only.")] = False,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Open TensorBoard on the run as it starts.")
    ] = False,
    runs_dir: RunsDir = None,
) -> None:
    """Run a script as a tracked run. Our options come first: what follows the script is its own."""
    from tfruns_py.launch.asking import given_flags
    from tfruns_py.launch.command import build_command, build_environment
    from tfruns_py.launch.train import launch

    is_program = not python and not script.endswith(".py") and shutil.which(script)
    target = [script] if is_program else script
    if "--help" in (args or []):  # asking for help is no run
        command = build_command(target, args or [], python)
        raise typer.Exit(subprocess.call(command, env=build_environment({})))
    _, exit = launch(
        target,
        given_flags(flags) | _assignments("--flag", flag),
        args=args or [],
        config=config,
        name=name,
        tags=tag or [],
        properties=_assignments("--property", property),
        python=python,
        capture="all" not in (no_capture or []) and dict.fromkeys(no_capture or [], False),
        echo=not quiet,
        runs_dir=runs_dir,
        before_start=_open_board if tensorboard else None,
    )
    if exit.code == -signal.SIGINT:  # a shell leaves its loop only if we die of it too
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    raise typer.Exit(128 - exit.code if exit.code < 0 else exit.code)


def _open_board(run_dir: Path) -> None:
    """In a terminal, it goes on serving after the run."""
    from tfruns_py.board.opening import open_board

    try:
        open_board([run_dir])
    except BoardError as error:
        notice(f"{error}\nTraining goes on without it.")


def _assignments(option: str, words: list[str] | None) -> dict[str, Any]:
    from tfruns_py.record.values import Untyped

    found = {}
    for word in words or []:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise typer.BadParameter(f"{word!r} is not NAME=VALUE.", param_hint=option)
        found[name] = Untyped(value)
    return found
