"""`tfruns tune`."""

import re
from typing import Annotated, Any

import typer

from tfruns_py.cli import launch_options as ours
from tfruns_py.cli.options import Format, Formatted, RunsDir
from tfruns_py.cli.printing import print_listing, print_table

_VALUE = re.compile(
    r"""(?: \[(?:[^][]|\[[^]]*\])*\] | \([^)]*\) | "[^"]*" | '[^']*' | [^,] )+""", re.X
)


def tune(
    context: typer.Context,
    script: ours.Script = "train.py",
    args: ours.Args = None,
    grid: Annotated[
        list[str] | None, typer.Option(metavar="NAME=A,B", help="A flag's values. Repeatable.")
    ] = None,
    flags: Annotated[
        str | None, typer.Option(metavar="PATH", help="A YAML, JSON or CSV file of combinations.")
    ] = None,
    flag: ours.Flag = None,
    sample: Annotated[
        str | None, typer.Option(metavar="N", help="Run a fraction (0.2) or a count (20) of them.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Which sample.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Runs at once.")] = None,
    gpus: Annotated[
        str | None, typer.Option(metavar="0,1", help="Device numbers, each for one run at a time.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Skip what is completed.")] = False,
    no_isolate: Annotated[
        bool, typer.Option("--no-isolate", help="Let the runs write in the project.")
    ] = False,
    share: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A folder to write in. Repeatable.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the combinations.")] = False,
    config: ours.Config = None,
    name: ours.Name = None,
    tag: ours.Tag = None,
    property: ours.Property = None,
    python: ours.Python = None,
    no_capture: ours.NoCapture = None,
    slurm: ours.Slurm = None,
    quiet: ours.Quiet = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Run a script for each combination of flags. Our options come first."""
    from tfruns_py.launch.combinations import combinations
    from tfruns_py.launch.tune import plan_sweep, planned_table, run_sweep
    from tfruns_py.query.table import table_of
    from tfruns_py.record.values import Untyped
    from tfruns_py.rundir.record import UNSUCCESSFUL
    from tfruns_py.tables.short_names import short_ids

    if not (grid or flags):
        raise typer.BadParameter("Give --grid or --flags, before the script.")
    values = {name: _values(given.text) for name, given in ours.assignments("--grid", grid).items()}
    parts = [*filter(None, [flags]), values, ours.assignments("--flag", flag)]
    chosen = combinations(parts, Untyped(sample).guess() if sample else None, seed)
    jobs = plan_sweep(ours.job_from(context.params, {}), chosen, resume)
    if dry_run:
        print_table(planned_table(jobs), format)
        return
    runs = run_sweep(
        jobs,
        workers=workers,
        gpus=gpus.split(",") if gpus else None,
        isolate=not no_isolate,
        share=share or [],
        executor=None,
        slurm=ours.slurm_options(slurm),
        echo=not quiet,
    )
    table = table_of([run.to_dict() for run in runs])
    if format is not Format.table:
        print_table(table, format)
    elif runs:
        print_listing(table, {"id": short_ids(table["id"], among=table["id"])})
    has_failed = any(run.status in UNSUCCESSFUL for run in runs)
    raise typer.Exit(int(has_failed or len(runs) < len(jobs)))


def _values(text: str) -> list[Any]:
    """Split at the commas that are outside brackets and quotes."""
    from tfruns_py.record.values import Untyped

    words = [word.strip() for word in _VALUE.findall(text)]
    return [w[1:-1] if re.fullmatch(r"""(["']).*\1""", w) else Untyped(w) for w in words]
