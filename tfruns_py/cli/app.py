"""The commands, and how their errors and warnings are printed.

Each command imports the library only when it runs, so that `--help` and completion are quick.
"""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

import tfruns_py
from tfruns_py.cli import board, control, launch, listing, manage, reports, sweep
from tfruns_py.cli.options import QuickCommand, QuickGroup, with_groups
from tfruns_py.display import notice
from tfruns_py.errors import FlagError, QueryError, TfrunsError

app = typer.Typer(
    cls=QuickGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: list[Callable[..., None]] = [
    *(launch.train, sweep.tune, launch.rerun, launch.resume, sweep.evaluate),
    *(control.stop, control.wait, control.output),
    *(listing.ls, listing.stale, listing.history, listing.export),
    *(reports.show, reports.view, reports.compare, reports.plot),
    *(reports.better, reports.importance),
    *(board.tensorboard, board.serve),
    *(manage.import_, manage.tag, manage.copy),
    *(manage.clean, manage.restore, manage.purge, manage.reindex),
]
_SETTINGS: dict[str, dict[str, bool]] = {
    "train": {"allow_interspersed_args": False},
    "tune": {"allow_interspersed_args": False},
    "evaluate": {"allow_interspersed_args": False},
    "resume": {"ignore_unknown_options": True},
}
for command in _COMMANDS:
    name = command.__name__.rstrip("_")
    kind = board.BoardCommand if command.__module__ == board.__name__ else QuickCommand
    app.command(name, cls=kind, context_settings=_SETTINGS.get(name))(with_groups(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"tfruns_py {tfruns_py.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Track training runs, query them, and open TensorBoard on the ones that match."""


def main() -> None:
    gc.set_threshold(200_000)  # or a quarter of a short command's time goes on looking for garbage
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_, **__: notice(str(message))
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)  # also on Windows
    try:
        app(prog_name="tfruns")
    except TfrunsError as error:
        notice(str(error))
        is_usage = isinstance(error, QueryError | FlagError) or type(error) is TfrunsError
        raise SystemExit(2 if is_usage else 1) from None
