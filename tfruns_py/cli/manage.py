"""The commands that change what a store holds."""

from typing import Annotated

import typer

import tfruns_py
from tfruns_py.cli.options import Format, Formatted, Ranking, RunsDir, Selections, option
from tfruns_py.cli.printing import print_new_runs, print_table
from tfruns_py.display import counted, notice


def import_(
    logdir: Annotated[str, typer.Argument(help="A folder of logs, or an mlflow.db.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what it would add.")] = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Turn other tools' logs into runs. A second call adds only what is new.

    It reads TensorBoard, MLflow, W&B, Hydra, Lightning's CSV and Hugging Face's Trainer.
    """
    from tfruns_py.manage.importers import import_table

    table = import_table(logdir, dry_run, runs_dir)
    (print_table if dry_run else print_new_runs)(table, format)


def tag(
    *,
    runs: Selections = None,
    add: Annotated[list[str] | None, option("TAG", "Repeatable.")] = None,
    remove: Annotated[list[str] | None, option("TAG", "Repeatable.")] = None,
    note: Annotated[str | None, option("TEXT", "Replace the note.")] = None,
    ranking: Ranking,
    runs_dir: RunsDir = None,
) -> None:
    """Add or remove tags, or set a note."""
    from tfruns_py.manage import apply_labels

    run_dirs = ranking.select_to_change(runs, runs_dir).folders()
    found = apply_labels(run_dirs, add or (), remove or (), note)
    changed = sum(found.values())
    if not changed:
        notice(f"Nothing to change in {counted(len(found), 'run')}.")
    elif changed < len(found):
        notice(f"Changed {changed:,} of {counted(len(found), 'run')}.")
    else:
        notice(f"Changed {counted(changed, 'run')}.")


def copy(
    *,
    to: Annotated[str, option("PATH", "A folder, or another store.")],
    runs: Selections = None,
    rename: Annotated[list[str] | None, option("NAME", "For the copy. One for each run.")] = None,
    files: Annotated[bool, typer.Option("--files", help="Just what the script wrote.")] = False,
    ranking: Ranking,
    runs_dir: RunsDir = None,
) -> None:
    """Copy runs. Nothing is overwritten."""
    ranking.require(runs)
    copy_runs = tfruns_py.copy_run_files if files else tfruns_py.copy_run
    copies = copy_runs(ranking.select(runs, runs_dir).folders(), to, rename=rename)
    notice(f"Copied {counted(len(copies), 'run')} to {to}")


def clean(
    *,
    runs: Selections = None,
    force: Annotated[bool, typer.Option("--force", help="Runs of unknown status too.")] = False,
    stale: Annotated[
        bool, typer.Option("--stale", help="Just those whose training is stale.")
    ] = False,
    ranking: Ranking,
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
    moved = tfruns_py.clean_runs(folders, force=force)
    notice(f"Moved {counted(len(moved), 'run')} to the archive.")


def restore(*, runs: Selections = None, ranking: Ranking, runs_dir: RunsDir = None) -> None:
    """Move runs back from the archive."""
    moved = tfruns_py.restore_runs(
        ranking.select_to_change(runs, runs_dir, archived=True).folders()
    )
    notice(f"Restored {counted(len(moved), 'run')}.")


def purge(
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even those that other runs build on.")
    ] = False,
    runs_dir: RunsDir = None,
) -> None:
    """Delete the archived runs for good."""
    deleted = tfruns_py.purge_runs(confirm=yes or None, force=force, runs_dir=runs_dir)
    notice(f"Deleted {counted(len(deleted), 'run')}.")


def reindex(runs_dir: RunsDir = None) -> None:
    """Read every run again. This is for after an edit inside a finished one."""
    notice(f"Indexed {counted(tfruns_py.reindex(runs_dir=runs_dir), 'run')}.")
