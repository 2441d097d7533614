"""The commands that start a run, `train`, `rerun` and `resume`, and the options `tune` shares."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from tfruns_py.cli.options import Format, OneRun, RunsDir, Selections, option
from tfruns_py.cli.printing import print_new_runs
from tfruns_py.common import CAPTURE_KINDS, Untyped
from tfruns_py.display import counted, notice
from tfruns_py.errors import BoardError

if TYPE_CHECKING:
    from tfruns_py.launch import Job, Outcome, Placement
    from tfruns_py.query import Run


Script = Annotated[str, typer.Argument(help="A Python script, or any program.")]
Args = Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")]
Flag = Annotated[list[str] | None, option("NAME=VALUE", "Set a flag. Repeatable.")]
Flags = Annotated[str | None, option("PATH", "A YAML or JSON file of flags.")]
Metric = Annotated[
    list[str] | None,
    option("REGEX", "Read curves from the output: each named group is one. Repeatable."),
]
Slurm = Annotated[
    list[str] | None, option("OPTIONS", 'Submit to Slurm: "partition=gpu time=60 wait=false".')
]
Parent = Annotated[
    str | None, option("RUN", "Build on a run: the script finds the files that it wrote.")
]
Prefix = Annotated[
    str | None, option("WORD", "Name an evaluation's results so: ood gives eval_ood_acc.")
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Save the output only.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return at once, and outlive the terminal.")]
Queue = Annotated[bool, typer.Option("--queue", help="Detach, and wait for a free GPU or machine.")]
Gpus = Annotated[
    str | None, option("N|0,1", "A count, or device numbers. Each takes one run at a time.")
]


@dataclass(frozen=True)
class Launching:
    """The options that `train` and `tune` share."""

    config: Annotated[str | None, option("NAME", "A profile in flags.yml.")] = None
    name: Annotated[str | None, option("NAME", "A name for the run.")] = None
    tag: Annotated[list[str] | None, option("TAG", "A tag for the run. Repeatable.")] = None
    property: Annotated[list[str] | None, option("NAME=VALUE", "Record a fact. Repeatable.")] = None
    python: Annotated[str | None, option("PATH", "The interpreter for the script.")] = None
    no_capture: Annotated[
        list[str] | None, option("KIND", f"Leave out {', '.join(CAPTURE_KINDS)} or all.")
    ] = None
    metric: Metric = None

    def job(self, script: str, args: Args, flags: dict[str, Any], runs_dir: RunsDir) -> "Job":
        from tfruns_py.launch import Options, make_job

        is_program = not self.python and not script.endswith(".py") and shutil.which(script)
        left_out = self.no_capture or []
        options = Options(
            [script] if is_program else script,
            args or [],
            config=self.config,
            name=self.name,
            tags=self.tag or [],
            properties=assignments("--property", self.property),
            python=self.python,
            capture="all" not in left_out and dict.fromkeys(left_out, False),
            metrics=self.metric or [],
            runs_dir=runs_dir,
        )
        return make_job(options, flags)


@dataclass(frozen=True)
class Placing:
    """The options that say where runs go, for `train`, `resume` and `tune`."""

    slurm: Slurm = None
    detach: Detach = False
    queue: Queue = False
    gpus: Gpus = None
    quiet: Quiet = False

    def placement(self, workers: int | None = None) -> "Placement":
        from tfruns_py.launch import Placement

        if (gpus := self.gpus) and gpus.isdecimal() and int(gpus):
            notice(f"--gpus {gpus} is a count. For just the device with that number, add a comma.")
        slurm = _slurm_options(self.slurm)
        return Placement(slurm, not self.detach, self.queue, gpus, workers, echo=not self.quiet)


def train(
    *,
    context: typer.Context,
    script: Script = "train.py",
    args: Args = None,
    flag: Flag = None,
    flags: Flags = None,
    launching: Launching,
    placing: Placing,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Open TensorBoard on the run as it starts.")
    ] = False,
    runs_dir: RunsDir = None,
    parent: Parent = None,
    into: Annotated[
        str | None, option("RUN", "Evaluate a run: the same, but the results join its row.")
    ] = None,
    prefix: Prefix = None,
) -> None:
    """Run a script as a tracked run. Our options come first: what follows the script is its own."""
    from tfruns_py.launch import build_environment, building_on, given_flags, start_job

    asked = given_flags(flags) | assignments("--flag", flag)
    job = launching.job(script, args, asked, runs_dir)
    if "--help" in (args or []):  # asking for help is no run
        raise typer.Exit(subprocess.call(job.command, env=build_environment({})))
    place = placing.placement()
    if tensorboard and not place.starts_at_once:
        raise typer.BadParameter("Run `tfruns tensorboard` beside it.", param_hint="--tensorboard")
    job = building_on(job, parent, into, runs_dir, prefix)
    outcome = start_job(job, place, _open_board if tensorboard else None)
    if outcome.exit:
        _hint_at_misplaced(context, args or [], outcome.run)
    _exit_as(outcome, place.is_detached)


def rerun(
    runs: Selections = None,
    flag: Flag = None,
    flags: Flags = None,
    current: Annotated[
        bool, typer.Option("--current", help="Use today's code in place of the saved source.")
    ] = False,
    stale: Annotated[
        bool,
        typer.Option("--stale", help="The same, for each stale run that has not been redone."),
    ] = False,
    quiet: Quiet = False,
    runs_dir: RunsDir = None,
) -> None:
    """Run a run's saved source again, with its flags. The default is the latest run.

    With --current or --stale, it takes many runs.
    """
    from tfruns_py.launch import given_flags, start_reruns
    from tfruns_py.query import select_to_change, table_of
    from tfruns_py.tables import Redoing

    selection = select_to_change(*runs or (), runs_dir=runs_dir)
    if stale:
        chosen = Redoing(selection.store).left_of(selection.runs())
        notice(
            f"{counted(len(chosen), 'stale run')} to redo.{' See `tfruns stale`.' * (not chosen)}"
        )
    else:
        chosen = (current and selection.or_latest().runs()) or [selection.or_latest().one()]
    changes = given_flags(flags) | assignments("--flag", flag)
    outcomes = list(start_reruns(chosen, changes, not quiet, current or stale))
    if len(chosen) == 1 or (outcomes and outcomes[-1].run.status == "interrupted"):
        _exit_as(outcomes[-1])
    print_new_runs(table_of([outcome.run.to_dict() for outcome in outcomes]), Format.table)
    completed = sum(outcome.run.status == "completed" for outcome in outcomes)
    raise typer.Exit(int(completed < len(chosen)))


def resume(
    *,
    run: OneRun = None,
    args: Args = None,
    flag: Flag = None,
    flags: Flags = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it has gone silent on another host.")
    ] = False,
    placing: Placing,
    runs_dir: RunsDir = None,
) -> None:
    """Go on with a run that has ended, from its checkpoint. The default is the latest run.

    Other options, and all that follows `--`, are added to the script's command line.
    """
    from tfruns_py.launch import given_flags, start_attempt
    from tfruns_py.query import select_to_change

    words = [*([] if run is None else [run]), *(args or [])]
    named = [words.pop(0)] if words and not words[0].startswith("-") else []
    chosen = select_to_change(*named, runs_dir=runs_dir).or_latest().one()
    changes, place = given_flags(flags) | assignments("--flag", flag), placing.placement()
    _exit_as(start_attempt(chosen, changes, words, force, place), place.is_detached)


def _hint_at_misplaced(context: typer.Context, args: list[str], run: "Run") -> None:
    """Say so if the script has complained of an option that is one of ours."""
    ours = {word for parameter in context.command.params for word in parameter.opts}
    for word in sorted(ours & {word.partition("=")[0] for word in args if word[:2] == "--"}):
        name = word[2:].replace("-", "[-_]")
        complaint = rf"(?i)(unrecognized|unknown|no such)\b.{{0,300}}\b{name}\b|--{name} names none"
        if re.search(complaint, run.output[-4000:].replace("\n", " ")):
            notice(f"Our own options go before the script: tfruns train {word} ... {run['script']}")
            return


def _exit_as(outcome: "Outcome", is_detached: bool = False) -> NoReturn:
    from tfruns_py.rundir import UNSUCCESSFUL

    run, exit = outcome
    if is_detached:
        typer.echo(run.id)
    code = (
        (exit.code or run.status == "failed")
        if exit
        else run.exit_code or run.status in UNSUCCESSFUL
    )
    if code == -signal.SIGINT:  # a shell leaves its loop only if we die of it too
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    raise typer.Exit(128 - code if code < 0 else int(code))


def _open_board(run_dir: Path) -> None:
    """Open TensorBoard on a run. In a terminal, it goes on serving after the run."""
    from tfruns_py.board import open_board

    try:
        open_board([run_dir])
    except BoardError as error:
        notice(f"{error}\nTraining goes on without it.")


def assignments(hint: str, words: list[str] | None) -> dict[str, Any]:
    found = {}
    for word in words or []:
        name, equals, value = word.partition("=")
        if not (name and equals) or name in found:
            fault = "sets its name a second time" if name in found else "is not NAME=VALUE"
            raise typer.BadParameter(f"{word!r} {fault}.", param_hint=hint)
        found[name] = Untyped(value)
    return found


def _slurm_options(given: list[str] | None) -> dict[str, Any] | None:
    """Parse `--slurm`. A name with no value is a switch, such as `exclusive`."""
    try:
        words = [word.partition("=") for text in given or [] for word in shlex.split(text)]
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint="--slurm") from None
    switches = {"": True, "true": True, "false": False}
    options = {name: switches.get(value.lower(), value) for name, _, value in words}
    return options if given else None
