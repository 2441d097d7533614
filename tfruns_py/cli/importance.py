"""The command that says which flags mattered."""

from typing import Annotated

import typer

from tfruns_py.cli.options import Format, Formatted, Ranking, RunsDir, Selections, complete_column
from tfruns_py.cli.printing import print_sections, print_table, terminal_width


def importance(
    *,
    result: Annotated[
        str | None,
        typer.Argument(
            help='A column or an expression, such as eval_acc or "min(val_loss)".',
            autocompletion=complete_column,
        ),
    ] = None,
    runs: Selections = None,
    ranking: Ranking,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Say which flags mattered to a result. The default is every run."""
    from tfruns_py.report.terminal import describe_importance
    from tfruns_py.tables import find_importance

    found = find_importance(ranking.select(runs, runs_dir).runs(), result)
    if format is Format.table:
        print_sections(describe_importance(found, terminal_width() - 2))
    else:
        print_table(found.table, format)
