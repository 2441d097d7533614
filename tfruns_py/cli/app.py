"""The list of commands, and how their errors and warnings are printed.

Each command imports the library only when it runs, so that `--help` and completion are quick.
"""

import atexit
import gc
import io
import sys
import textwrap
from collections.abc import Callable
from itertools import zip_longest
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import tfruns_py
from tfruns_py.cli import board, control, launch, listing, manage, reports, sweep
from tfruns_py.cli.options import QuickCommand, QuickParsing, with_groups
from tfruns_py.display import notice, print_warnings_plainly
from tfruns_py.errors import FlagError, QueryError, TfrunsError

#: The commands, grouped by task, each with the arguments of its example.
TASKS: dict[str, dict[Callable[..., None], str]] = {
    "Start runs": {
        launch.train: "--name wide train.py --lr 0.02",
        sweep.tune: "--grid lr=0.01,0.1 --grid seed=0,1,2 train.py",
        sweep.evaluate: "--order eval_acc --limit 3 --prefix ood test.py",
        launch.rerun: "wide --flag epochs=100",
        launch.resume: "wide --resume last.pt --epochs 100",
    },
    "Follow runs": {
        control.output: "--follow",
        control.wait: "--timeout 3600",
        control.stop: "wide",
    },
    "Find runs": {
        listing.ls: '"eval_acc > 0.98" --order eval_acc',
        reports.show: "wide --format json",
        listing.stale: "--latest 20",
        listing.history: "wide --names loss --format csv",
    },
    "Look at results": {
        board.tensorboard: '"eval_acc > 0.98"',
        board.serve: "--port 8080",
        reports.view: "wide --to wide.html",
        reports.compare: "wide narrow",
        reports.plot: "--over seed --names val_loss --to loss.pdf",
        reports.importance: "eval_acc",
        reports.better: "--lower energy",
    },
    "Share runs": {
        listing.export: "best.xlsx --order eval_acc --limit 5",
        manage.copy: "--order eval_acc --limit 5 --to runs.zip",
        manage.import_: "runs.zip",
    },
    "Manage the store": {
        manage.tag: "wide --add best --flag dataset=v2",
        manage.delete_files: '"eval_acc < 0.9" --match "*.pt"',
        manage.clean: "\"status == 'failed'\" --dry-run",
        manage.restore: "--latest 1",
        manage.purge: "--dry-run",
        manage.reindex: "--runs-dir s3://lab/runs",
    },
}
#: What R's tfruns and other tools call our commands, so that an error can suggest ours.
_KNOWN_AS = {
    "train": "run start launch submit training_run",
    "tune": "sweep search tuning_run",
    "evaluate": "eval test evaluate_runs",
    "resume": "continue restart resume_run",
    "output": "logs log cat tail watch",
    "stop": "kill cancel stop_runs",
    "wait": "wait_runs",
    "ls": "list runs ps status ls_runs",
    "show": "info describe run_info latest_run",
    "tensorboard": "ui board tb dashboard",
    "view": "open view_run",
    "compare": "diff compare_runs",
    "copy": "cp zip copy_run copy_run_files",
    "tag": "label rename note mv tag_runs",
    "delete-files": "delete_files delete_run_files prune gc",
    "clean": "rm remove delete archive clean_runs",
    "purge": "purge_runs",
    "ls --order disk_bytes": "du",
}
_OURS_COME_FIRST = {"allow_interspersed_args": False}
_SETTINGS = dict.fromkeys(("train", "tune", "evaluate"), _OURS_COME_FIRST)
_SETTINGS["resume"] = {"ignore_unknown_options": True}


def name_of(command: Callable[..., None]) -> str:
    return command.__name__.rstrip("_").replace("_", "-")


class _Commands(QuickParsing, TyperGroup):
    """The `tfruns` command itself, whose help lists the subcommands by task."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands)) + 2
        for task, examples in TASKS.items():
            with formatter.section(task):
                for name, example in zip(map(name_of, examples), examples.values(), strict=True):
                    summary = self.commands[name].get_short_help_str(limit=200)
                    lines = [
                        *textwrap.wrap(summary, formatter.width - width),
                        f"  tfruns {name} {example}",
                    ]
                    for start, line in zip_longest([name], lines, fillvalue=""):
                        formatter.write(f"  {start:{width}}{line}\n")

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        for ours, theirs in () if ctx.resilient_parsing else _KNOWN_AS.items():
            if args[0] in theirs.split():
                ctx.fail(f"No such command {args[0]!r}. Use `tfruns {ours}`.")
        return super().resolve_command(ctx, args)


def make_app(asked: str | None = None) -> typer.Typer:
    """Build the app. If `asked` names a command, set up only that one, which saves time."""
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    commands = {name_of(c): (c, text) for task in TASKS.values() for c, text in task.items()}
    for name in [asked] if asked in commands else commands:
        command, example = commands[name]
        app.command(
            name,
            cls=board.BoardCommand if command.__module__ == board.__name__ else QuickCommand,
            context_settings=_SETTINGS.get(name),
            epilog=f"\b\nExample: tfruns {name} {example}",
        )(with_groups(command))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"tfruns_py {tfruns_py.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Track training runs, query them, and open TensorBoard on the ones that match."""


def main() -> None:
    gc.set_threshold(200_000)  # garbage collection took a quarter of a short command's time
    atexit.register(gc.freeze)
    print_warnings_plainly()
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)  # also on Windows
    try:
        make_app(*sys.argv[1:2])(prog_name="tfruns")
    except TfrunsError as error:
        notice(str(error))
        is_usage = isinstance(error, QueryError | FlagError) or type(error) is TfrunsError
        raise SystemExit(2 if is_usage else 1) from None
