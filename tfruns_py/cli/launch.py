"""The commands that start a run, `train`, `rerun` and `resume`, and the options `tune` shares."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from tfruns_py.cli.options import (
    Format,
    Formatted,
    Name,
    Note,
    OneRun,
    Ranking,
    RunsDir,
    Selections,
    assignments,
    option,
)
from tfruns_py.cli.printing import print_runs, stdout_kept_for
from tfruns_py.common import CAPTURE_KINDS
from tfruns_py.display import counted, notice
from tfruns_py.errors import BoardError, RunFailed

if TYPE_CHECKING:
    from tfruns_py.launch import Job, Outcome, Placement
    from tfruns_py.query import Run


Script = Annotated[str, typer.Argument(help="A Python script, or any program.")]
Args = Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")]
Flag = Annotated[list[str] | None, option("NAME=VALUE", "Set a flag. Repeatable.")]
Flags = Annotated[str | None, option("PATH", "A YAML or JSON file of flags.")]
Metric = Annotated[
    list[str] | None,
    option("REGEX", "Read a curve from the output for each named group. Repeatable."),
]
Slurm = Annotated[
    list[str] | None, option("OPTIONS", 'Submit to Slurm: "partition=gpu time=60 wait=false".')
]
Parent = Annotated[str | None, option("RUN", "Let the script read the files of this earlier run.")]
Prefix = Annotated[
    str | None, option("WORD", "A prefix for an evaluation's results: ood gives eval_ood_acc.")
]
Tag = Annotated[list[str] | None, option("TAG", "A tag for the run. Repeatable.")]
Property = Annotated[list[str] | None, option("NAME=VALUE", "Add prop_NAME. Repeatable.")]
Python = Annotated[str | None, option("PATH", "The Python that runs the script.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Save the output, but do not show it.")]
Detach = Annotated[bool, typer.Option("--detach", help="Run in the background, even after logout.")]
Queue = Annotated[bool, typer.Option("--queue", help="Detach, and wait in your queue for a GPU.")]
Gpus = Annotated[
    str | None, option("N|0,1", "GPUs for a sweep or the queue: a count, or their numbers.")
]


@dataclass(frozen=True)
class Launching:
    """The options that `train` and `tune` share."""

    config: Annotated[str | None, option("NAME", "A profile in flags.yml.")] = None
    name: Name = None
    tag: Tag = None
    note: Note = None
    property: Property = None
    python: Python = None
    module: Annotated[
        bool, typer.Option("--module", "-m", help="The script is a module, as for python -m.")
    ] = False
    no_capture: Annotated[
        list[str] | None, option("KIND", f"Do not record {', '.join(CAPTURE_KINDS)} or all.")
    ] = None
    metric: Metric = None

    def job(self, script: str, args: Args, flags: dict[str, Any], runs_dir: RunsDir) -> "Job":
        from tfruns_py.launch import Options, make_job

        is_program = not self.python and not script.endswith(".py") and shutil.which(script)
        command = [script] if is_program else None
        if self.module:
            command = [os.path.expanduser(self.python or sys.executable), "-m", script]
        left_out = self.no_capture or []
        options = Options(
            command or script,
            args or [],
            config=self.config,
            name=self.name,
            tags=self.tag or [],
            note=self.note,
            properties=assignments("--property", self.property),
            python=None if command else self.python,
            capture="all" not in left_out and dict.fromkeys(left_out, False),
            metrics=self.metric or [],
            runs_dir=runs_dir,
        )
        return make_job(options, flags)


@dataclass(frozen=True)
class Placing:
    """The options that say where a run is executed, and how the user is told about it."""

    slurm: Slurm = None
    detach: Detach = False
    queue: Queue = False
    gpus: Gpus = None
    quiet: Quiet = False
    notify: Annotated[
        str | None, option("URL", "Send a message at the end. The default is $TFRUNS_NOTIFY.")
    ] = None

    def placement(self, workers: int | None = None) -> "Placement":
        from tfruns_py.launch import Placement

        if (gpus := self.gpus) and gpus.isdecimal() and int(gpus):
            notice(f"--gpus {gpus} is a count. For just the device with that number, add a comma.")
        where = _slurm_options(self.slurm), not self.detach, self.queue, gpus, workers
        return Placement(*where, echo=not self.quiet, notify=self.notify)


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
        str | None,
        option("RUN", "Evaluate this run: read its files, and add the results to its row."),
    ] = None,
    prefix: Prefix = None,
    format: Formatted = Format.table,
) -> None:
    """Run a script, and record it as a new run.

    Put these options before the script. Everything after the script is passed to the script.
    The exit code is the script's.
    """
    from tfruns_py.launch import build_environment, building_on, evaluated, given_flags, start_job

    asked = given_flags(flags) | assignments("--flag", flag)
    job = launching.job(script, args, asked, runs_dir)
    if "--help" in (args or []):  # asking for help is no run
        raise typer.Exit(subprocess.call(job.command, env=build_environment({})))
    place = placing.placement()
    if tensorboard and not place.starts_at_once:
        raise typer.BadParameter("Run `tfruns tensorboard` beside it.", param_hint="--tensorboard")
    job = building_on(job, parent, into, runs_dir, prefix)
    with stdout_kept_for(format):
        outcome = start_job(job, place, _open_board if tensorboard else None)
    if outcome.exit:
        _hint_at_misplaced(context, args or [], outcome.run)
    prints_its_run = job.kind == "evaluation" and format is not Format.table
    _exit_as(outcome, place, format, evaluated(job) if prints_its_run else None)


def rerun(
    *,
    runs: Selections = None,
    flag: Flag = None,
    flags: Flags = None,
    current: Annotated[
        bool, typer.Option("--current", help="Use today's code in place of the saved source.")
    ] = False,
    stale: Annotated[
        bool,
        typer.Option("--stale", help="Rerun the stale runs, on today's code and data."),
    ] = False,
    python: Python = None,
    name: Name = None,
    tag: Tag = None,
    note: Note = None,
    property: Property = None,
    ranking: Ranking,
    placing: Placing,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Repeat a run as a new run, with its saved source and flags. The default is the latest run.

    With --current or --stale, you can select several runs. With --stale, the default is every stale
    run that has not been redone yet.
    """
    from tfruns_py.launch import Repeat, given_flags, start_reruns
    from tfruns_py.rundir import UNSUCCESSFUL
    from tfruns_py.tables import Redoing

    ranking = ranking if stale or current else ranking.for_one()
    selection = ranking.select_to_change(runs, runs_dir, has_default=stale or not ranking.order)
    if stale:
        chosen = Redoing(selection.store).left_of(selection.runs())
        notice(
            f"{counted(len(chosen), 'stale run')} to redo.{' See `tfruns stale`.' * (not chosen)}"
        )
    else:
        chosen = (current and selection.or_latest().runs()) or [selection.or_latest().one()]
    changes = given_flags(flags) | assignments("--flag", flag)
    labels = name, tag or (), note, assignments("--property", property)
    how, place = Repeat(changes, current or stale, python, *labels), placing.placement()
    with stdout_kept_for(format):
        outcomes = list(start_reruns(chosen, how, place))
    if len(chosen) == 1 or (outcomes and outcomes[-1].run.status == "interrupted"):
        _exit_as(outcomes[-1], place, format)
    print_runs([outcome.run for outcome in outcomes], format)
    went_well = sum(outcome.run.status not in UNSUCCESSFUL for outcome in outcomes)
    raise typer.Exit(int(went_well < len(chosen)))


def resume(
    *,
    run: OneRun = None,
    args: Args = None,
    flag: Flag = None,
    flags: Flags = None,
    force: Annotated[
        bool, typer.Option("--force", help="Resume even if the status is unknown.")
    ] = False,
    python: Python = None,
    placing: Placing,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Continue a run from its checkpoint. The default is the latest run.

    The script must load the checkpoint itself. Options that are not listed here, and everything
    after --, are added to the script's command line.
    """
    from tfruns_py.launch import given_flags, start_attempt
    from tfruns_py.query import select_to_change

    words = [*([] if run is None else [run]), *(args or [])]
    named = [words.pop(0)] if words and not words[0].startswith("-") else []
    chosen = select_to_change(*named, runs_dir=runs_dir).or_latest().one()
    changes, place = given_flags(flags) | assignments("--flag", flag), placing.placement()
    with stdout_kept_for(format):
        outcome = start_attempt(chosen, changes, words, force, python, place)
    _exit_as(outcome, place, format)


def _hint_at_misplaced(context: typer.Context, args: list[str], run: "Run") -> None:
    """If the script rejected an option of `tfruns train`, say that it goes before the script."""
    ours = {word for parameter in context.command.params for word in parameter.opts}
    for word in sorted(ours & {word.partition("=")[0] for word in args if word[:2] == "--"}):
        name = word[2:].replace("-", "[-_]")
        complaint = rf"(?i)(unrecognized|unknown|no such)\b.{{0,300}}\b{name}\b|--{name} names none"
        if re.search(complaint, run.output[-4000:].replace("\n", " ")):
            script = f"{'-m ' * ('-m' in run.command[1:2])}{run['script']}"
            notice(f"Our own options go before the script: tfruns train {word} ... {script}")
            return


def _exit_as(
    outcome: "Outcome", place: "Placement", format: Format, evaluated: "Run | None" = None
) -> NoReturn:
    from tfruns_py.rundir import UNSUCCESSFUL

    run, exit = outcome
    if format is not Format.table:
        print_runs([evaluated or run], format)
    elif place.is_detached:
        typer.echo(run.id)
    if run.status in UNSUCCESSFUL and not (place.echo and exit):  # the error was not shown
        notice(f"{RunFailed(run)}\nTo see its output: tfruns output {run.id}")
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


def _slurm_options(given: list[str] | None) -> dict[str, Any] | None:
    """Parse `--slurm`. A name with no value is a switch, such as `exclusive`."""
    try:
        words = [word.partition("=") for text in given or [] for word in shlex.split(text)]
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint="--slurm") from None
    switches = {"": True, "true": True, "false": False}
    options = {name: switches.get(value.lower(), value) for name, _, value in words}
    return options if given else None
