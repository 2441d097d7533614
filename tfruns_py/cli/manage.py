"""The commands that change what a store holds."""

from pathlib import Path
from typing import Annotated, Any

import typer

import tfruns_py
from tfruns_py.cli.options import (
    Archived,
    DryRun,
    Format,
    Formatted,
    Name,
    Note,
    Ranking,
    RunsDir,
    Selections,
    Yes,
    assignments,
    option,
)
from tfruns_py.cli.printing import print_listing, print_new_runs, print_table
from tfruns_py.display import counted, notice

_OF_A_SIZE = ("id", "name", "status", "start", "disk_bytes")
Force = Annotated[bool, typer.Option("--force", help="Delete even what other runs need.")]


def import_(
    source: Annotated[
        str, typer.Argument(help="A zip, a store, a folder of logs or an mlflow.db.")
    ],
    dry_run: DryRun = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Import a zip, another store or other tools' logs. A second call adds only what is new.

    It reads the logs of TensorBoard, MLflow, W&B, Hydra, Lightning and Hugging Face's Trainer.
    It exits with 1 if it finds no run, or leaves one out.
    """
    from tfruns_py.manage.importers import import_table

    table, went_well = import_table(source, dry_run, runs_dir)
    if any(table.values()) or format is not Format.table:
        (print_table if dry_run else print_new_runs)(table, format)
    raise typer.Exit(not went_well)


def tag(
    *,
    runs: Selections = None,
    add: Annotated[list[str] | None, option("TAG", "Add a tag. Repeatable.")] = None,
    remove: Annotated[list[str] | None, option("TAG", "Remove a tag. Repeatable.")] = None,
    note: Note = None,
    name: Name = None,
    flag: Annotated[list[str] | None, option("NAME=VALUE", "Correct a flag. Repeatable.")] = None,
    property: Annotated[
        list[str] | None, option("NAME=VALUE", "Correct a property. Repeatable.")
    ] = None,
    ranking: Ranking,
    archived: Archived = False,
    runs_dir: RunsDir = None,
) -> None:
    """Add or remove tags, set a note, or correct a name, a flag or a property."""
    from tfruns_py.manage import Change

    corrections = assignments("--flag", flag), assignments("--property", property)
    change = Change(add or (), remove or (), note, name, *corrections)
    found = change.apply(ranking.select_to_change(runs, runs_dir, archived).run_dirs())
    changed = sum(found.values())
    if not changed:
        notice(f"Nothing to change in {counted(len(found), 'run')}.")
    elif changed < len(found):
        notice(f"Changed {changed:,} of {counted(len(found), 'run')}.")
    else:
        notice(f"Changed {counted(changed, 'run')}.")


def copy(
    *,
    to: Annotated[str, option("PATH", "A folder, another store, or a file that ends in .zip.")],
    runs: Selections = None,
    rename: Annotated[list[str] | None, option("NAME", "A folder name for each copy.")] = None,
    files: Annotated[bool, typer.Option("--files", help="Copy only the script's files.")] = False,
    ranking: Ranking,
    archived: Archived = False,
    runs_dir: RunsDir = None,
) -> None:
    """Copy runs to a folder, a store or a zip. Nothing is overwritten.

    It exits with 1 if it copies no run, or leaves one out.
    """
    from tfruns_py.manage import copy_selected

    ranking.require(runs)
    run_dirs = ranking.select(runs, runs_dir, archived).run_dirs()
    _, count = copy_selected(run_dirs, to, rename, is_whole=not files)
    notice(f"Copied {counted(count, 'run')} to {to}")
    raise typer.Exit(not 0 < count == len(run_dirs))


def delete_files(
    *,
    runs: Selections = None,
    match: Annotated[
        list[str],
        option("PATTERN", "Files to delete, such as '*.pt', or to keep: '!best.pt'. Repeatable."),
    ],
    yes: Yes = False,
    force: Force = False,
    dry_run: DryRun = False,
    ranking: Ranking,
    archived: Archived = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Delete files of runs, such as checkpoints. Rows, curves and source stay."""
    from tfruns_py.manage import plan_deletion

    run_dirs = ranking.select_to_change(runs, runs_dir, archived).run_dirs()
    (deletion := plan_deletion(run_dirs, match, force)).announce(lists_them=not dry_run)
    if (chosen := deletion.files) and not dry_run:
        _confirm(yes)
        chosen = deletion.carry_out()
        notice(f"Deleted {counted(sum(map(len, chosen.values())), 'file')}.")
    if (chosen and dry_run) or format is not Format.table:
        rows = [(d.name, *file) for d, files in chosen.items() for file in files.items()]
        names = enumerate(("id", "file", "bytes"))
        print_table({name: [row[place] for row in rows] for place, name in names}, format)


def clean(
    *,
    runs: Selections = None,
    force: Annotated[bool, typer.Option("--force", help="Include runs of unknown status.")] = False,
    stale: Annotated[
        bool, typer.Option("--stale", help="Only runs whose training is stale.")
    ] = False,
    dry_run: DryRun = False,
    ranking: Ranking,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Move runs to the archive, from which they can be restored."""
    from tfruns_py.lineage import Checker
    from tfruns_py.tables import find_stale

    if stale:
        chosen = ranking.select_to_change(runs or ["status != 'queued'"], runs_dir).runs()
        folders = [run.run_dir for run, has in find_stale(chosen, Checker()).items() if has.trained]
    else:
        folders = ranking.select_to_change(runs, runs_dir).folders()
    rows = _sizes(folders) if dry_run or format is not Format.table else None
    moved = set(tfruns_py.clean_runs(folders, force=force, dry_run=dry_run))
    if not dry_run:
        notice(f"Moved {counted(len(moved), 'run')} to the archive.")
    _print_sizes(rows and [row for row in rows if row["id"] in moved], format)


def restore(*, runs: Selections = None, ranking: Ranking, runs_dir: RunsDir = None) -> None:
    """Move runs back from the archive."""
    moved = tfruns_py.restore_runs(
        ranking.select_to_change(runs, runs_dir, archived=True).folders()
    )
    notice(f"Restored {counted(len(moved), 'run')}.")


def purge(
    yes: Yes = False,
    force: Force = False,
    dry_run: DryRun = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Delete the archived runs for good."""
    from tfruns_py.manage import choose_purged, purge_chosen

    doomed = choose_purged(force, runs_dir)
    rows = _sizes(doomed) if dry_run or format is not Format.table else None
    if not dry_run:
        _confirm(yes or not doomed)
        purge_chosen(doomed, runs_dir)
        notice(f"Deleted {counted(len(doomed), 'run')}.")
    _print_sizes(rows, format)


def reindex(runs_dir: RunsDir = None) -> None:
    """Read every run again. Use it after you edit a finished run's files by hand."""
    notice(f"Indexed {counted(tfruns_py.reindex(runs_dir=runs_dir), 'run')}.")


def _confirm(yes: bool) -> None:
    from tfruns_py.manage import is_confirmed

    if not is_confirmed(yes or None):
        notice("Nothing was deleted.")
        raise typer.Exit(1)


def _sizes(run_dirs: list[Path]) -> list[dict[str, Any]]:
    from tfruns_py.query import load_runs

    return [{name: run[name] for name in _OF_A_SIZE} for run in load_runs(run_dirs)]


def _print_sizes(rows: list[dict[str, Any]] | None, format: Format) -> None:
    table = {name: [row[name] for row in rows or ()] for name in _OF_A_SIZE}
    if format is not Format.table:
        print_table(table, format)
    elif rows:
        print_listing(table, {name: table[name] for name in ("id", "disk_bytes")})
