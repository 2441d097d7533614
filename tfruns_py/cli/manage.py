"""The commands that change what a store holds."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tfruns_py.cli.options import (
    Ascending,
    Format,
    Formatted,
    Latest,
    Limit,
    Order,
    RunsDir,
    Selections,
    query_options,
)
from tfruns_py.cli.printing import print_listing, print_table
from tfruns_py.notices import counted, notice


def import_(
    logdir: Annotated[str, typer.Argument(help="A folder of TensorBoard logs.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what it would add.")] = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Turn TensorBoard logs into runs. A second call adds only what is new."""
    from tfruns_py.manage.importers.importing import import_table
    from tfruns_py.store.folder import find_store
    from tfruns_py.tables.short_names import short_ids

    table = import_table(logdir, find_store(runs_dir), dry_run)
    if dry_run or format is not Format.table:
        print_table(table, format)
    elif table["id"]:
        print_listing(table, {"id": short_ids(table["id"], among=table["id"])})


def tag(
    context: typer.Context,
    runs: Selections = None,
    add: Annotated[list[str] | None, typer.Option(metavar="TAG", help="Repeatable.")] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="TAG", help="Repeatable.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Replace the note.")] = None,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    runs_dir: RunsDir = None,
) -> None:
    """Add or remove tags, or set a note."""
    from tfruns_py.manage.tag import tag_runs

    changed = tag_runs(_selected(context.params), add=add or (), remove=remove or (), note=note)
    notice(f"Changed {counted(len(changed), 'run')}.")


def copy(
    context: typer.Context,
    to: Annotated[str, typer.Option(metavar="PATH", help="A folder, or another store.")],
    runs: Selections = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="For the copy. One for each run.")
    ] = None,
    files: Annotated[bool, typer.Option("--files", help="Just what the script wrote.")] = False,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    runs_dir: RunsDir = None,
) -> None:
    """Copy runs. Nothing is overwritten."""
    from tfruns_py.manage.copy import copy_run, copy_run_files

    copies = (copy_run_files if files else copy_run)(_selected(context.params), to, rename=rename)
    notice(f"Copied {counted(len(copies), 'run')} to {to}")


def clean(
    context: typer.Context,
    runs: Selections = None,
    force: Annotated[bool, typer.Option("--force", help="Runs of unknown status too.")] = False,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    runs_dir: RunsDir = None,
) -> None:
    """Move runs to the archive, from which they can be restored."""
    from tfruns_py.manage.archive import clean_runs

    moved = clean_runs(_selected(context.params), force=force)
    notice(f"Moved {counted(len(moved), 'run')} to the archive.")


def restore(
    context: typer.Context,
    runs: Selections = None,
    order: Order = None,
    ascending: Ascending = False,
    latest: Latest = None,
    limit: Limit = None,
    runs_dir: RunsDir = None,
) -> None:
    """Move runs back from the archive."""
    from tfruns_py.manage.archive import restore_runs

    notice(f"Restored {counted(len(restore_runs(_selected(context.params, True))), 'run')}.")


def purge(
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    runs_dir: RunsDir = None,
) -> None:
    """Delete the archived runs for good."""
    from tfruns_py.manage.archive import purge_runs

    notice(f"Deleted {counted(len(purge_runs(confirm=yes or None, runs_dir=runs_dir)), 'run')}.")


def reindex(runs_dir: RunsDir = None) -> None:
    """Read every run again. This is for after an edit inside a finished one."""
    from tfruns_py.index.refresh import reindex

    notice(f"Indexed {counted(reindex(runs_dir=runs_dir), 'run')}.")


def _selected(given: dict[str, Any], archived: bool = False) -> list[Path]:
    """These commands have no default, and an order alone would be every run."""
    from tfruns_py.query.resolver import narrow

    if not given["runs"] and given["latest"] is None and given["limit"] is None:
        raise typer.BadParameter("Say which runs: give ids, a filter, --latest or --limit.")
    options = query_options(given["order"], given["ascending"], given["latest"], given["limit"])
    return narrow(given["runs"] or [], given["runs_dir"], archived=archived, **options)
