"""The commands that print or write tables: `ls`, `stale`, `export` and `history`."""

import contextlib
import io
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from tfruns_py.cli.options import (
    Archived,
    Baseline,
    By,
    Columns,
    Curves,
    Format,
    Formatted,
    Over,
    Ranking,
    RunsDir,
    Selections,
)
from tfruns_py.cli.printing import print_lines, print_listing, print_table, terminal_width
from tfruns_py.display import counted, notice
from tfruns_py.errors import ColumnError, listed

if TYPE_CHECKING:
    from tfruns_py.query import Selection
    from tfruns_py.tables import Means


_WATCH_SECONDS = 1


@dataclass(frozen=True)
class Content:
    """The options that choose a table's columns, and whether its rows are runs or means."""

    columns: Columns = None
    over: Over = None
    by: By = None
    baseline: Baseline = None
    archived: Archived = False

    def means(self, selection: "Selection") -> "Means | None":
        """The table of means, if that is what was asked for."""
        if not (self.over or self.by or self.baseline):
            return None
        from tfruns_py.query import as_columns
        from tfruns_py.tables import ask_for_means

        return ask_for_means(selection, as_columns(self.columns), self.over, self.by, self.baseline)


def ls(
    *,
    runs: Selections = None,
    ranking: Ranking,
    content: Content,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the list up to date.")] = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """List runs, newest first. The default is every run."""
    selection = ranking.select(runs, runs_dir, content.archived)

    def show() -> None:
        if not (means := content.means(selection)):
            _print_runs(selection, content.columns, format)
            return
        if not means.groups:
            _say_why_empty(selection, content.columns)
        if format is Format.table:
            from tfruns_py.report.terminal import means_listing
            from tfruns_py.tables import better_in

            print_lines(means_listing(means, better_in(selection.store), terminal_width()))
        else:
            print_table(means.table, format)

    _watch(show) if watch else show()


def stale(
    *,
    runs: Selections = None,
    ranking: Ranking,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """List the runs whose code or data has changed since they ran. The default is every run."""
    from tfruns_py.lineage import Checker
    from tfruns_py.tables import Redoing, find_stale, stale_table
    from tfruns_py.text import short_ids

    selection, checker = ranking.select(runs, runs_dir), Checker()
    table = stale_table(found := find_stale(chosen := selection.runs(), checker))
    ids = table["id"]
    if format is not Format.table:
        print_table(table, format)
    elif ids:
        short = short_ids(ids, among=selection.all_ids(ids))
        named = {"id": short, "changed": table.pop("changed")}
        if any(through := table.pop("through")):
            named["through"] = [[name[-4:] for name in own] for own in through]
        print_listing(table, named)
    if not chosen:
        _say_why_empty(selection, None)
        return
    sentences = [f"Stale: {len(ids):,} of {counted(len(chosen), 'run')}."]
    if found and (left := Redoing(selection.store, checker).left_of(found)):
        count = counted(len(left), "run")
        sentences += [f"To redo {count} on today's code and data: tfruns rerun --stale"]
    elif any(changes.trained for changes in found.values()):
        sentences += ["None is left to redo. To archive them: tfruns clean --stale"]
    if evaluated := [run.id[-4:] for run, changes in found.items() if not changes.trained]:
        sentences += [
            f"Only the evaluations of {listed(evaluated, 3)} are stale. Repeat them. If their flags"
            ' have changed too, replace them with --prefix "", or with the prefix that they have.'
        ]
    for sentence in [" ".join(sentences[:2]), *sentences[2:]]:
        notice(sentence)


def export(
    *,
    to: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A .csv .tsv .json .jsonl .parquet .xlsx .md .html or .tex file."
        ),
    ],
    runs: Selections = None,
    ranking: Ranking,
    content: Content,
    runs_dir: RunsDir = None,
    mark_best: Annotated[
        bool, typer.Option("--mark-best", help="Make the best values bold (.md .html .tex).")
    ] = False,
    plus_minus: Annotated[
        bool, typer.Option("--plus-minus", help="Put mean ± std in one cell (.md .html .tex).")
    ] = False,
) -> None:
    """Write the runs table to a file. The default is every run."""
    from tfruns_py.query import as_columns
    from tfruns_py.tables import better_in, write_table

    selection = ranking.select(runs, runs_dir, content.archived)
    if means := content.means(selection):
        table, written, statuses = means.table, counted(len(means.groups), "configuration"), None
    else:
        answer = selection.answer(as_columns(content.columns))
        table = answer.wanted if content.columns else answer.table
        written, statuses = counted(len(table["id"]), "run"), answer.table["status"]
    if not any(table.values()):
        _say_why_empty(selection, content.columns)
    better = better_in(selection.store) if mark_best else None
    notice(f"Wrote {written} to {write_table(table, to, better, plus_minus, statuses)}")


def history(
    *,
    runs: Selections = None,
    names: Curves = None,
    ranking: Ranking,
    archived: Archived = False,
    format: Formatted = Format.table,
    runs_dir: RunsDir = None,
) -> None:
    """Print every point of some runs' curves. The default is the latest run."""
    from tfruns_py.query import as_shown, history_table

    folders = ranking.select(runs, runs_dir, archived).or_latest().folders()
    points = history_table(folders, names or None)
    print_table({name: as_shown(name, values) for name, values in points.items()}, format)


def _print_runs(selection: "Selection", columns: list[str] | None, format: Format) -> None:
    from tfruns_py.query import as_columns
    from tfruns_py.text import short_ids

    answer = selection.answer(as_columns(columns) or selection.query.columns)
    ids = answer.table["id"]
    if not ids:
        _say_why_empty(selection, columns)
    if format is not Format.table or (columns and ids):
        print_table(answer.wanted if columns else answer.table, format)
    elif ids:
        is_every_run = selection.follows_store and not selection.query.narrows
        short = short_ids(ids, among=ids if is_every_run else selection.all_ids(ids))
        print_listing(answer.table, {**answer.wanted, "id": short})


def _say_why_empty(selection: "Selection", columns: list[str] | None) -> None:
    from tfruns_py.query import as_columns

    if selection.all_columns():
        notice(f"No run matches. {selection.why_empty(as_columns(columns))}".strip())
    else:
        notice(f"There are no runs in {selection.store.name(selection.query.archived)}.")


def _watch(show: Callable[[], None]) -> None:
    """Call `show` until Ctrl-C. Redraw a terminal, and append each new listing to a pipe."""
    last = ""
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            text = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
            with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
                try:
                    show()
                except ColumnError as error:  # a later run may have the column
                    notice(str(error))
            text.seek(0)
            if (now := text.read()) != last:
                lines = now.splitlines()
                if sys.stdout.isatty():
                    sys.stdout.write("\x1b[H\x1b[J")
                    lines = lines[: shutil.get_terminal_size().lines - 1]
                print_lines(lines)
            last = now
            time.sleep(_WATCH_SECONDS)
