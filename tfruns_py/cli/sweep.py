"""The commands that run a script many times: `tune` over flags, and `evaluate` over runs."""

import re
from typing import Annotated, Any

import typer

from tfruns_py.cli.launch import Args, Flag, Flags, Launching, Parent, Placing, Prefix, Script
from tfruns_py.cli.options import (
    DryRun,
    Format,
    Formatted,
    Ranking,
    RunsDir,
    assignments,
    complete_selection,
    option,
)
from tfruns_py.cli.printing import print_runs, print_table, stdout_kept_for
from tfruns_py.common import Untyped
from tfruns_py.display import notice

Workers = Annotated[int | None, option("N", "How many runs go at once.")]
_VALUE = re.compile(
    r"""(?: \[(?:[^][]|\[[^]]*\])*\] | \([^)]*\) | "[^"]*" | '[^']*' | [^,] )+""", re.X
)


def tune(
    *,
    script: Script = "train.py",
    args: Args = None,
    grid: Annotated[list[str] | None, option("NAME=A,B", "A flag's values. Repeatable.")] = None,
    flags: Annotated[
        str | None, option("PATH", "A YAML, JSON or CSV file of combinations.")
    ] = None,
    flag: Flag = None,
    sample: Annotated[
        str | None, option("N", "Run only a fraction (0.2) or a count (20) of the combinations.")
    ] = None,
    seed: Annotated[int | None, option("N", "The random seed of the sample or the search.")] = None,
    workers: Workers = None,
    resume: Annotated[bool, typer.Option("--resume", help="Skip completed combinations.")] = False,
    no_isolate: Annotated[
        bool, typer.Option("--no-isolate", help="Let the runs write in the project.")
    ] = False,
    share: Annotated[
        list[str] | None, option("PATH", "A folder that all runs write to. Repeatable.")
    ] = None,
    dry_run: DryRun = False,
    launching: Launching,
    placing: Placing,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
    range: Annotated[
        list[str] | None, option("NAME=LOW:HIGH[:log]", "A flag's range to search. Repeatable.")
    ] = None,
    trials: Annotated[int | None, option("N", "How many runs a search makes.")] = None,
    maximize: Annotated[str | None, option("EXPRESSION", "Search for its highest value.")] = None,
    minimize: Annotated[str | None, option("EXPRESSION", "Search for its lowest value.")] = None,
    prune: Annotated[
        str | None, option("CURVE", "Stop runs that fall behind in this curve.")
    ] = None,
    parent: Parent = None,
) -> None:
    """Run a script for each combination of flags.

    Put these options before the script. It exits with 1 if a run was neither completed nor pruned.
    """
    from tfruns_py.launch import building_on
    from tfruns_py.rundir import UNSUCCESSFUL
    from tfruns_py.sweep import SweepOptions, parse_range, plan_sweep, start_sweep

    if not (grid or flags or range):
        raise typer.BadParameter("Give --grid, --range or --flags, before the script.")
    values = {name: _values(given.text) for name, given in assignments("--grid", grid).items()}
    ranges = {n: parse_range(given.text) for n, given in assignments("--range", range).items()}
    parts = [*filter(None, [flags]), values, ranges, assignments("--flag", flag)]
    job = building_on(launching.job(script, args, {}, runs_dir), parent, None, runs_dir)
    size = Untyped(sample).guess() if sample else None
    goal = trials, maximize, minimize, prune
    options = SweepOptions(size, seed, resume, *goal, isolate=not no_isolate, share=share or [])
    plan = plan_sweep(job, parts, options, placing.placement(workers))
    if dry_run:
        print_table(plan.table(), format)
        return
    with stdout_kept_for(format):
        runs = start_sweep(plan)
    print_runs(runs, format)
    plan.say_best(runs)
    has_failed = any(run.status in UNSUCCESSFUL for run in runs)
    raise typer.Exit(int(has_failed or len(runs) < plan.size))


def evaluate(
    *,
    script: Script,
    args: Args = None,
    runs: Annotated[
        list[str] | None,
        typer.Option(
            "--runs",
            metavar="RUNS",
            help="A filter, or the id or name of a run or sweep. Repeatable.",
            autocompletion=complete_selection,
        ),
    ] = None,
    ranking: Ranking,
    prefix: Prefix = None,
    again: Annotated[
        bool, typer.Option("--again", help="Repeat evaluations that are done.")
    ] = False,
    flag: Flag = None,
    flags: Flags = None,
    workers: Workers = None,
    launching: Launching,
    placing: Placing,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Test each run's checkpoint with a script, and add the results to that run.

    Put these options before the script. It exits with 1 if a run could not be evaluated.
    There is no new run, so --name, --tag and --note are refused.
    """
    from tfruns_py import sweep
    from tfruns_py.launch import given_flags

    if not (runs or ranking.is_limited):
        raise typer.BadParameter("Say which runs with --runs or --latest, before the script.")
    asked = given_flags(flags) | assignments("--flag", flag)
    job = launching.job(script, args, asked, runs_dir)
    selection = ranking.select_to_change(runs, runs_dir)
    if not (chosen := selection.runs()):
        notice(f"No run matches. {selection.why_empty()}".strip())
    with stdout_kept_for(format):
        done = sweep.evaluate(chosen, job, prefix, placing.placement(workers), again)
    print_runs(done.runs, format)
    raise typer.Exit(int(bool(done.failed or done.missed or not chosen)))


def _values(text: str) -> list[Any]:
    """Split at the commas that are outside brackets and quotes."""
    words = [word.strip() for word in _VALUE.findall(text)]
    return [w[1:-1] if re.fullmatch(r"""(["']).*\1""", w) else Untyped(w) for w in words]
