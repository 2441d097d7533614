"""The arguments and options that several commands share."""

import contextlib
from enum import StrEnum
from typing import Annotated, Any

import typer

from tfruns_py.errors import TfrunsError


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def query_options(
    order: list[str] | None, ascending: bool, latest: int | None, limit: int | None
) -> dict[str, Any]:
    """The selection options, by the names that the library has for them."""
    return {"order": order or None, "decreasing": not ascending, "latest_n": latest, "limit": limit}


def _complete(ctx: typer.Context, incomplete: str, *, with_ids: bool) -> list[str]:
    from tfruns_py.query.execute import all_columns, all_ids
    from tfruns_py.store.folder import find_store

    with contextlib.suppress(TfrunsError):
        store = find_store(ctx.params.get("runs_dir"))
        words = [*all_columns(store), *(all_ids(store) if with_ids else [])]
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
Order = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMNS",
        help='Sort, greatest first: "eval_acc, lr asc".',
        autocompletion=complete_column,
    ),
]
Ascending = Annotated[bool, typer.Option("--ascending", help="Sort least first.")]
Latest = Annotated[int | None, typer.Option(metavar="N", help="Look at only the N newest runs.")]
Limit = Annotated[int | None, typer.Option(metavar="N", help="Keep only N of the matches.")]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAMES", help='Just these: "eval_acc, flag_*".', autocompletion=complete_column
    ),
]
By = Annotated[
    str | None,
    typer.Option(
        metavar="FLAGS",
        help='What makes a configuration, if not every other flag: "lr, depth".',
        autocompletion=complete_column,
    ),
]
Archived = Annotated[bool, typer.Option("--archived", help="Use the archived runs.")]
Formatted = Annotated[Format, typer.Option("--format", help="CSV and JSON keep every digit.")]
RunsDir = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="A folder or s3:// URL, if not $TFRUNS_DIR or ./tfruns."),
]
