"""The commands that start runs: `train`, `tune` and `rerun`."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from tfruns_py.cli.options import Format, Formatted, OneRun, RunsDir
from tfruns_py.cli.printing import print_listing, print_table
from tfruns_py.errors import BoardError
from tfruns_py.layout.request import CAPTURE_KINDS
from tfruns_py.notices import notice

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

_VALUE = re.compile(
    r"""(?: \[(?:[^][]|\[[^]]*\])*\] | \([^)]*\) | "[^"]*" | '[^']*' | [^,] )+""", re.X
)


def train(
    context: typer.Context,
    script: Script = "train.py",
    args: Args = None,
    flag: Flag = None,
    flags: Flags = None,
    config: Config = None,
    name: Name = None,
    tag: Tag = None,
    property: Property = None,
    python: Python = None,
    no_capture: NoCapture = None,
    slurm: Slurm = None,
    quiet: Quiet = False,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Open TensorBoard on the run as it starts.")
    ] = False,
    runs_dir: RunsDir = None,
) -> None:
    """Run a script as a tracked run. Our options come first: what follows the script is its own."""
    from tfruns_py.launch.job import build_environment, given_flags
    from tfruns_py.launch.running import run_job

    job = job_from(context.params, given_flags(flags) | assignments("--flag", flag))
    if "--help" in (args or []):  # asking for help is no run
        raise typer.Exit(subprocess.call(job.command, env=build_environment({})))
    if (options := slurm_options(slurm)) is None:
        _, exit = run_job(job, not quiet, before_start=_open_board if tensorboard else None)
        _exit_as(exit.code)
    if tensorboard:
        raise typer.BadParameter("Run `tfruns tensorboard` beside a job.", param_hint="--slurm")

    from tfruns_py.launch.slurm.submit import train_on_slurm
    from tfruns_py.rundir.record import UNSUCCESSFUL

    run = train_on_slurm(job, options, not quiet)
    _exit_as(run.exit_code or run.status in UNSUCCESSFUL)


def tune(
    context: typer.Context,
    script: Script = "train.py",
    args: Args = None,
    grid: Annotated[
        list[str] | None, typer.Option(metavar="NAME=A,B", help="A flag's values. Repeatable.")
    ] = None,
    flags: Annotated[
        str | None, typer.Option(metavar="PATH", help="A YAML, JSON or CSV file of combinations.")
    ] = None,
    flag: Flag = None,
    sample: Annotated[
        str | None, typer.Option(metavar="N", help="Run a fraction (0.2) or a count (20) of them.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Which sample.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Runs at once.")] = None,
    gpus: Annotated[
        str | None, typer.Option(metavar="0,1", help="Device numbers, each for one run at a time.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Skip what is completed.")] = False,
    no_isolate: Annotated[
        bool, typer.Option("--no-isolate", help="Let the runs write in the project.")
    ] = False,
    share: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A folder to write in. Repeatable.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the combinations.")] = False,
    config: Config = None,
    name: Name = None,
    tag: Tag = None,
    property: Property = None,
    python: Python = None,
    no_capture: NoCapture = None,
    slurm: Slurm = None,
    quiet: Quiet = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Run a script for each combination of flags. Our options come first."""
    from tfruns_py.launch.sweep.combinations import combinations
    from tfruns_py.launch.sweep.tune import plan_sweep, planned_table, run_sweep
    from tfruns_py.layout.values import Untyped
    from tfruns_py.query.table import table_of
    from tfruns_py.rundir.record import UNSUCCESSFUL
    from tfruns_py.tables.short_names import short_ids

    if not (grid or flags):
        raise typer.BadParameter("Give --grid or --flags, before the script.")
    values = {name: _values(given.text) for name, given in assignments("--grid", grid).items()}
    parts = [*filter(None, [flags]), values, assignments("--flag", flag)]
    chosen = combinations(parts, Untyped(sample).guess() if sample else None, seed)
    jobs = plan_sweep(job_from(context.params, {}), chosen, resume)
    if dry_run:
        print_table(planned_table(jobs), format)
        return
    runs = run_sweep(
        jobs,
        workers=workers,
        gpus=gpus.split(",") if gpus else None,
        isolate=not no_isolate,
        share=share or [],
        executor=None,
        slurm=slurm_options(slurm),
        echo=not quiet,
    )
    table = table_of([run.to_dict() for run in runs])
    if format is not Format.table:
        print_table(table, format)
    elif runs:
        print_listing(table, {"id": short_ids(table["id"], among=table["id"])})
    has_failed = any(run.status in UNSUCCESSFUL for run in runs)
    raise typer.Exit(int(has_failed or len(runs) < len(jobs)))


def rerun(
    run: OneRun = None,
    flag: Flag = None,
    flags: Flags = None,
    quiet: Quiet = False,
    runs_dir: RunsDir = None,
) -> None:
    """Run a run's saved source again, with its flags. The default is the latest run."""
    from tfruns_py.launch.job import given_flags
    from tfruns_py.launch.rerun import run_again
    from tfruns_py.query.lookup import run_or_latest

    first = run_or_latest(run, runs_dir)
    changes = given_flags(flags) | assignments("--flag", flag)
    _exit_as(run_again(first, changes, not quiet)[1].code)


def _exit_as(code: int) -> NoReturn:
    if code == -signal.SIGINT:  # a shell leaves its loop only if we die of it too
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    raise typer.Exit(128 - code if code < 0 else int(code))


def _open_board(run_dir: Path) -> None:
    """In a terminal, it goes on serving after the run."""
    from tfruns_py.board.board import open_board

    try:
        open_board([run_dir])
    except BoardError as error:
        notice(f"{error}\nTraining goes on without it.")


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
    from tfruns_py.layout.values import Untyped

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


def _values(text: str) -> list[Any]:
    """Split at the commas that are outside brackets and quotes."""
    from tfruns_py.layout.values import Untyped

    words = [word.strip() for word in _VALUE.findall(text)]
    return [w[1:-1] if re.fullmatch(r"""(["']).*\1""", w) else Untyped(w) for w in words]
