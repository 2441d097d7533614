"""The arguments and options that several commands share, and how Typer is to parse them."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from tfruns_py.common import Untyped
from tfruns_py.errors import TfrunsError

if TYPE_CHECKING:
    from tfruns_py.query import Run, Selection


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    ids = "ids"


def option(metavar: str, help: str, *, takes_columns: bool = False) -> Any:
    completer = complete_column if takes_columns else None
    return typer.Option(metavar=metavar, help=help, autocompletion=completer)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command, so that Typer sees each field of a dataclass parameter as an option."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        part.name: part.annotation for part in own if is_dataclass(part.annotation)
    }

    @functools.wraps(command)
    def call(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(*(given.pop(part.name) for part in fields(group)))
        command(**given)

    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for part in own
        for each in (
            inspect.signature(groups[part.name]).parameters.values()
            if part.name in groups
            else [part]
        )
    ]
    vars(call)["__signature__"] = inspect.Signature(flat)
    call.__annotations__ = {part.name: part.annotation for part in flat}
    del call.__wrapped__
    return call


class QuickParsing:
    """Skips Typer's conversion of values that already have the right type.

    New versions of Typer convert with pydantic, whose import is a third of a short command's time.
    """

    def get_params(self, ctx: Any) -> list[Any]:
        parameters: list[Any] = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if hasattr(parameter, "type_descriptor"):  # which the Typers without pydantic lack
                parameter.process_value = functools.partial(_convert, parameter)
        return parameters


class QuickCommand(QuickParsing, TyperCommand):
    """One subcommand of `tfruns`."""


def _convert(parameter: Any, context: Any, value: Any) -> Any:
    kind = parameter.type_descriptor.annotation
    if kind is int and re.fullmatch(r"[0-9]{1,18}", str(value)):
        value = int(value)
    is_ready = value is None or type(value) is kind or kind == list[str]
    if not is_ready or (parameter.required and not value):
        return type(parameter).process_value(parameter, context, value)
    return parameter.callback(context, parameter, value) if parameter.callback else value


def _complete(ctx: typer.Context, incomplete: str, *, with_ids: bool) -> list[str]:
    from tfruns_py.query import Selection
    from tfruns_py.store import find_store, store_above

    runs_dir = ctx.params.get("runs_dir")
    with contextlib.suppress(TfrunsError):
        found = Selection(store_above(runs_dir) or find_store(runs_dir))
        words = [*found.all_columns(), *(found.all_ids() if with_ids else [])]
        return sorted(word for word in words if word.startswith(incomplete))
    return []


def complete_column(ctx: typer.Context, incomplete: str) -> list[str]:
    return _complete(ctx, incomplete, with_ids=False)


def complete_selection(ctx: typer.Context, incomplete: str) -> list[str]:
    return _complete(ctx, incomplete, with_ids=True)


Selections = Annotated[
    list[str] | None,
    typer.Argument(
        help='Filters such as "eval_acc > 0.98", or the names, ids or folders of runs.',
        autocompletion=complete_selection,
        show_default=False,
    ),
]
OneRun = Annotated[
    str | None,
    typer.Argument(help="A run's name or id, or a filter.", autocompletion=complete_selection),
]
Columns = Annotated[
    list[str] | None,
    option("NAMES", 'Only these columns or expressions: "eval_acc, flag_*".', takes_columns=True),
]
Curves = Annotated[
    list[str] | None, option("CURVES", 'Only these curves: "loss, val_loss".', takes_columns=True)
]
Over = Annotated[
    str | None, option("FLAGS", "Average over this flag, such as seed.", takes_columns=True)
]
Baseline = Annotated[
    str | None, option("FILTER", "Compare each mean with the configuration that this picks.")
]
By = Annotated[
    str | None,
    option(
        "FLAGS",
        'Average the runs that agree on these flags: "lr, depth".',
        takes_columns=True,
    ),
]
_FORMAT_HELP = "A table to read, csv or json with every digit, or ids with one id on each line."
Formatted = Annotated[Format, typer.Option("--format", help=_FORMAT_HELP)]
Archived = Annotated[bool, typer.Option("--archived", help="Use the archived runs.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list what would be done.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Name = Annotated[str | None, option("NAME", "A name for the run.")]
Note = Annotated[str | None, option("TEXT", "A note on the run.")]
RunsDir = Annotated[
    str | None,
    option("PATH", "The store: a folder or s3:// URL. The default is $TFRUNS_DIR or ./tfruns."),
]


@dataclass(frozen=True)
class Ranking:
    """The options that sort and limit the selected runs."""

    order: Annotated[
        list[str] | None,
        option("COLUMNS", 'Sort, greatest first: "eval_acc, lr asc".', takes_columns=True),
    ] = None
    ascending: Annotated[bool, typer.Option("--ascending", help="Sort least first.")] = False
    latest: Annotated[int | None, option("N", "Look at only the N newest runs.")] = None
    limit: Annotated[int | None, option("N", "Keep only the first N runs.")] = None
    per: Annotated[
        list[str] | None,
        option("FLAGS", "Apply the limit to each value of these flags.", takes_columns=True),
    ] = None

    @property
    def is_limited(self) -> bool:
        return self.latest is not None or self.limit is not None

    def options(self) -> dict[str, Any]:
        """These options as the keyword arguments of `select`."""
        counts = {"latest_n": self.latest, "limit": self.limit, "per": self.per or None}
        return {"order": self.order or None, "decreasing": not self.ascending, **counts}

    def select(self, runs: Selections, runs_dir: RunsDir, archived: bool = False) -> "Selection":
        from tfruns_py.query import select

        found = select(*runs or (), runs_dir=runs_dir, archived=archived, **self.options())
        return self._with_hint(found)

    def for_one(self) -> "Ranking":
        """For a command that takes one run: with --order, keep only the first."""
        return replace(self, limit=1) if self.order and self.limit is None else self

    def one(self, run: OneRun, runs_dir: RunsDir, archived: bool = False) -> "Run":
        """Select one run, by default the latest."""
        named = [] if run is None else [run]
        return self.for_one().select(named, runs_dir, archived).or_latest().one()

    def select_to_change(
        self, runs: Selections, runs_dir: RunsDir, archived: bool = False, has_default: bool = False
    ) -> "Selection":
        """Select runs for a command that changes them. It never uses a parent folder's store."""
        from tfruns_py.query import select_to_change

        if not has_default:
            self.require(runs)
        found = select_to_change(
            *runs or (), runs_dir=runs_dir, archived=archived, **self.options()
        )
        return self._with_hint(found)

    def _with_hint(self, selection: "Selection") -> "Selection":
        if self.order:
            from tfruns_py.tables import say_if_worst_first

            say_if_worst_first(selection, self.order, "add --ascending")
        return selection

    def require(self, runs: Selections) -> None:
        """Refuse a command that selects no runs. An --order alone would select them all."""
        if not (runs or self.is_limited):
            raise typer.BadParameter("Say which runs: give ids, a filter, --latest or --limit.")


def assignments(hint: str, words: list[str] | None) -> dict[str, Any]:
    found = {}
    for word in words or []:
        name, equals, value = word.partition("=")
        if not (name and equals) or name in found:
            fault = "sets its name a second time" if name in found else "is not NAME=VALUE"
            raise typer.BadParameter(f"{word!r} {fault}.", param_hint=hint)
        found[name] = Untyped(value)
    return found
