"""Tables on stdout."""

import contextlib
import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import typer

from tfruns_py.cli.options import Format
from tfruns_py.errors import listed

if TYPE_CHECKING:
    from tfruns_py.query import Run, Table


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def print_listing(table: "Table", named: "Table") -> None:
    """Print as many columns as fit the terminal, starting with those in `named`."""
    from tfruns_py.report.listing import fitted_listing

    width = terminal_width()
    lines, left_out = fitted_listing(table, named, width)
    print_lines(lines)
    if left_out:
        text = f"Not shown: {listed(left_out, most=6)}. Pick with `tfruns ls --columns`."
        typer.secho(textwrap.fill(text, width), dim=True, err=True)


def print_table(table: "Table", format: Format) -> None:
    from tfruns_py.report.listing import full_listing
    from tfruns_py.tables import to_csv, to_json

    if format is Format.table:
        print_lines(full_listing(table) or [""])
    elif format is not Format.ids:
        print_data(to_csv(table, ending="\n") if format is Format.csv else to_json(table))
    elif "id" in table or not any(table.values()):
        print_data("".join(f"{run_id}\n" for run_id in dict.fromkeys(table.get("id", ()))))
    else:
        raise typer.BadParameter("These rows are not runs, and have no ids.", param_hint="--format")


def print_data(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    sys.stdout.flush()


@contextlib.contextmanager
def stdout_kept_for(format: Format) -> Iterator[None]:
    """With csv, json or ids, send the scripts' output to stderr, so stdout holds only data."""
    if format is Format.table:
        yield
        return
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def print_new_runs(table: "Table", format: Format) -> None:
    """Print the runs that a command has made."""
    from tfruns_py.text import short_ids

    if format is not Format.table:
        print_table(table, format)
    elif table["id"]:
        print_listing(table, {"id": short_ids(table["id"], among=table["id"])})


def print_runs(runs: Sequence["Run"], format: Format) -> None:
    from tfruns_py.query import table_of

    print_new_runs(table_of([run.to_dict() for run in runs]), format)


def print_sections(sections: list[tuple[str, list[str]]]) -> None:
    for index, (title, lines) in enumerate(sections):
        is_diff = lines[0].startswith("@@")
        colours = {"+": "green", "-": "red", "@": "cyan"} if is_diff else {}
        body = [f"  {typer.style(line, colours.get(line[:1]))}" for line in lines]
        print_lines(["\n" * bool(index) + title, *body])


def print_lines(lines: list[str]) -> None:
    """Print lines, of which the first is a heading."""
    typer.echo("\n".join([typer.style(lines[0], bold=True), *lines[1:]]))
