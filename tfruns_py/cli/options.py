"""The arguments and options that several commands share."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfruns_py.errors import TfrunsError

if TYPE_CHECKING:
    from tfruns_py.query import Selection

#: These options of groups come last, after those that were released before them.
_NEWER = ("per", "actions")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def option(metavar: str, help: str, *, takes_columns: bool = False) -> Any:
    completer = complete_column if takes_columns else None
    return typer.Option(metavar=metavar, help=help, autocompletion=completer)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a dataclass parameter as an option, in that parameter's place."""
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
    flat.sort(key=lambda part: _NEWER.index(part.name) if part.name in _NEWER else -1)
    vars(call)["__signature__"] = inspect.Signature(flat)
    call.__annotations__ = {part.name: part.annotation for part in flat}
    del call.__wrapped__
    return call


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
        help='Filters such as "eval_acc > 0.98", or ids, endings of ids, names or folders.',
        autocompletion=complete_selection,
        show_default=False,
    ),
]
OneRun = Annotated[
    str | None,
    typer.Argument(
        help="An id, its ending, a name or a filter.", autocompletion=complete_selection
    ),
]
By = Annotated[
    str | None,
    option(
        "FLAGS",
        'What makes a configuration, if not every other flag: "lr, depth".',
        takes_columns=True,
    ),
]
Formatted = Annotated[Format, typer.Option("--format", help="CSV and JSON keep every digit.")]
RunsDir = Annotated[
    str | None, option("PATH", "A folder or s3:// URL, if not $TFRUNS_DIR or ./tfruns.")
]


@dataclass(frozen=True)
class Ranking:
    """The options that order and cut a selection."""

    order: Annotated[
        list[str] | None,
        option("COLUMNS", 'Sort, greatest first: "eval_acc, lr asc".', takes_columns=True),
    ] = None
    ascending: Annotated[bool, typer.Option("--ascending", help="Sort least first.")] = False
    latest: Annotated[int | None, option("N", "Look at only the N newest runs.")] = None
    limit: Annotated[int | None, option("N", "Keep only N of the matches.")] = None
    per: Annotated[
        list[str] | None,
        option("FLAGS", 'Apply the limit to each value of these: "model".', takes_columns=True),
    ] = None

    @property
    def is_limited(self) -> bool:
        return self.latest is not None or self.limit is not None

    def options(self) -> dict[str, Any]:
        """By the names that the library has for them."""
        counts = {"latest_n": self.latest, "limit": self.limit, "per": self.per or None}
        return {"order": self.order or None, "decreasing": not self.ascending, **counts}

    def select(self, runs: Selections, runs_dir: RunsDir, archived: bool = False) -> "Selection":
        from tfruns_py.query import select

        return select(*runs or (), runs_dir=runs_dir, archived=archived, **self.options())
