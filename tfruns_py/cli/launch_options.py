"""The arguments and options of the commands that start runs."""

import shlex
import shutil
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfruns_py.record.request import CAPTURE_KINDS

if TYPE_CHECKING:
    from tfruns_py.launch.job import Job

Script = Annotated[str, typer.Argument(help="A Python script, or any program.")]
Args = Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")]
Flag = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set a flag. Repeatable.")
]
Flags = Annotated[str | None, typer.Option(metavar="PATH", help="A YAML or JSON file of flags.")]
Config = Annotated[str | None, typer.Option(metavar="NAME", help="A profile in flags.yml.")]
Name = Annotated[str | None, typer.Option(metavar="NAME", help="A name for the run.")]
Tag = Annotated[
    list[str] | None, typer.Option(metavar="TAG", help="A tag for the run. Repeatable.")
]
Property = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Record a fact. Repeatable.")
]
Python = Annotated[str | None, typer.Option(metavar="PATH", help="The interpreter for the script.")]
NoCapture = Annotated[
    list[str] | None,
    typer.Option(metavar="KIND", help=f"Leave out {', '.join(CAPTURE_KINDS)} or all."),
]
Slurm = Annotated[
    list[str] | None,
    typer.Option(metavar="OPTIONS", help='Submit to Slurm: "partition=gpu time=60 wait=false".'),
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Save the output only.")]


def job_from(options: dict[str, Any], flags: dict[str, Any]) -> "Job":
    """From a command's parsed options."""
    from tfruns_py.launch.job import make_job

    left_out = options["no_capture"] or []
    return make_job(
        as_script(options["script"], options["python"]),
        flags,
        args=options["args"] or [],
        config=options["config"],
        name=options["name"],
        tags=options["tag"] or [],
        properties=assignments("--property", options["property"]),
        python=options["python"],
        capture="all" not in left_out and dict.fromkeys(left_out, False),
        runs_dir=options["runs_dir"],
    )


def as_script(word: str, python: str | None) -> str | list[str]:
    is_program = not python and not word.endswith(".py") and shutil.which(word)
    return [word] if is_program else word


def assignments(option: str, words: list[str] | None) -> dict[str, Any]:
    from tfruns_py.record.values import Untyped

    found = {}
    for word in words or []:
        name, equals, value = word.partition("=")
        if not (name and equals) or name in found:
            fault = "sets its name a second time" if name in found else "is not NAME=VALUE"
            raise typer.BadParameter(f"{word!r} {fault}.", param_hint=option)
        found[name] = Untyped(value)
    return found


def slurm_options(given: list[str] | None) -> dict[str, Any] | None:
    """A name alone is a switch, such as `exclusive`."""
    try:
        words = [word.partition("=") for text in given or [] for word in shlex.split(text)]
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint="--slurm") from None
    switches = {"": True, "true": True, "false": False}
    options = {name: switches.get(value.lower(), value) for name, _, value in words}
    return options if given else None
